"""The reference's side of every comparison: replays, and what they have shown so far."""

from __future__ import annotations

import shutil
import threading
import weakref
from collections.abc import Callable, Collection, Hashable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar

from partcheck.checks.coverage import Liveness, find_liveness, implied_liveness
from partcheck.checks.values import having
from partcheck.engine.control import Control
from partcheck.engine.scenarios import DEFAULT, Pass, Scenario, make_scenario
from partcheck.ir.blob import Blob, digest
from partcheck.ir.graph import Tensor
from partcheck.ir.operators import read_tensors
from partcheck.models.cache import Trace
from partcheck.models.feeds import Feeds
from partcheck.numerics.edge_values import kinds_for
from partcheck.numerics.judgement import Judgement, Status
from partcheck.numerics.precision import Tolerance
from partcheck.protocol.facts import Comparison, Observed, Replayed, Seen
from partcheck.protocol.jobs import Replay
from partcheck.runtime.runtime import JobError

Made = TypeVar("Made")


class Reference:
    """One serves any number of candidates, from any thread."""

    def __init__(
        self, feeds: Feeds, tolerance: Tolerance, serves_many_lists: bool = False, serves_a_data_set: bool = False
    ) -> None:
        """Over many op lists it pays to take the digest of every tensor, and to let binds share a process."""
        self._replays_often = serves_many_lists or serves_a_data_set
        self.feeds, self.model, self.graph = feeds, feeds.model, feeds.model.graph
        self.tolerance, self.serves_many_lists = tolerance, serves_many_lists
        self.session, self.control, model = feeds.model.framework.session, Control(feeds), feeds.model
        self._preparing = threading.RLock()
        self._made: dict[Hashable, Any] = {}
        trace = model.cache.trace() if model.cache else Trace()
        #: By the label of a pass: the digests of the reference's own tensors, and their sketches.
        self.digests = {label: dict(pairs) for label, pairs in trace.digests.items()}
        self._sketches: dict[str, dict[Tensor, bytes]] = {}
        self._liveness, self._has_news = trace.liveness, False
        # What only zeros reach cannot be asked to change, unless there is nothing else: then all is dead.
        self._varied = set(model.data) - set(feeds.zeros) or set(model.data)
        self._implied = implied_liveness(self.graph, model.signature.tensors, self._varied)
        self.operator_count = len(list(self.graph.operators()))
        self._tensor_count = len(read_tensors(self.graph)) - len(model.uses)
        self._replays: dict[Hashable, Replayed] = {}
        self._memos = self.session.new_path()
        weakref.finalize(self, shutil.rmtree, self._memos, ignore_errors=True)

    def draw_data(self) -> None:
        """Ahead of the first scenario, which otherwise does it."""
        with self._preparing:
            self.feeds.passes  # noqa: B018

    def scenario(self, name: str) -> Scenario | None:
        return self.once(name, lambda: make_scenario(self.feeds, name))

    @property
    def default_scenario(self) -> Scenario:
        scenario = self.scenario(DEFAULT)
        assert scenario is not None
        return scenario

    def replay(self, each: Pass, observed: Observed, exact: bool = False) -> Replayed:
        """`exact` says that bit-identical tensors are likely, so that the reference's digests are worth keeping."""
        if self.gives(each, observed):
            identical = Judgement(Status.IDENTICAL)
            compared = [
                *((tensor, None) for tensor in observed.taps),
                *((h, n) for n, h in enumerate(self.graph.heads)),
            ]
            return Replayed([Comparison(tensor, position, identical) for tensor, position in compared])
        key = (each.label, _identity(observed))
        if key not in self._replays:
            self._replays[key] = self._learn(each, observed, exact)
        return self._replays[key]

    def learn_outputs(self, each: Pass) -> None:
        """Takes the digests of the reference's own outputs. If it fails, so will a replay, which says why."""
        if not self.digests.get(each.label, {}).keys() >= set(self.graph.heads):
            with suppress(JobError):
                self._learn(each, Observed(), exact=True)

    def gives(self, each: Pass, observed: Observed) -> bool:
        """Whether all of it is known to be the reference's own, bit for bit."""
        digests = self.digests.get(each.label, {})
        seen = [(tensor, tap) for tensor, taps in observed.taps.items() for tap in taps]
        seen += zip(self.graph.heads, observed.outputs)
        return not observed.overwritten and all(digests.get(tensor) == tap.digest for tensor, tap in seen)

    def _learn(self, each: Pass, observed: Observed, exact: bool) -> Replayed:
        is_default = DEFAULT in self._made and any(each is default for default in self.default_scenario.passes)
        sketches = is_default and self._liveness is None and each.label not in self._sketches
        digests = exact and self.serves_many_lists and not self._has_all_digests(each)
        has_only_outputs = observed.outputs and not (observed.taps or observed.overwritten)
        memo = str(self._memos / each.label) if has_only_outputs else None
        replayed = self._run(each, observed, self._implied if sketches else None, digests, memo)
        if replayed.digests:
            self.digests[each.label] = self.digests.get(each.label, {}) | replayed.digests
            self._has_news = True
        if sketches and not having(Status.WRONG, replayed.comparisons):
            self._sketches[each.label] = replayed.sketches
        return Replayed(replayed.comparisons, replayed.inputs)

    def liveness(self) -> Liveness:
        with self._preparing:
            if self._liveness is None:
                self._liveness, self._has_news = self._find_liveness(), True
            if self.model.cache and self._has_news:
                self._has_news = False
                digests = {label: list(found.items()) for label, found in list(self.digests.items())}
                self.model.cache.keep_trace(Trace(digests, self._liveness))
            return self._liveness

    def _find_liveness(self) -> Liveness:
        def sketch(each: Pass, skipped: Collection[int]) -> dict[Tensor, bytes]:
            return self._run(each, Observed(), skipped).sketches

        passes, data = self.default_scenario.passes, self._varied
        sketches = [self._sketches.get(each.label) or sketch(each, self._implied) for each in passes]
        liveness = find_liveness(self.graph, data, sketches, self._implied)
        if liveness.downstream & self._implied.keys() <= liveness.live:
            return liveness
        # Values die somewhere along a chain of layers, and only reading each of them shows where.
        return find_liveness(self.graph, data, [sketch(each, ()) for each in passes], {})

    @property
    def edge_kinds(self) -> tuple[str, ...]:
        return kinds_for(self.model.dtypes, self.tolerance)

    def sketches(self, each: Pass, tensors: Collection[Tensor]) -> dict[Tensor, bytes]:
        """Empty if the reference cannot run this pass."""
        others = set(range(len(self.graph.nodes))) - {tensor.node for tensor in tensors}
        try:
            return self._run(each, Observed(), others).sketches
        except JobError:
            return {}

    def once(self, key: Hashable, make: Callable[[], Made]) -> Made:
        """What `make` returns, made once for all candidates."""
        with self._preparing:
            if key not in self._made:
                self._made[key] = make()
            return self._made[key]

    def values_of(self, each: Pass, observed: Observed, tensors: Collection[Tensor]) -> dict[Tensor, Blob]:
        """What a replay computes for these tensors."""
        job = Replay(each.target, each.step, observed, self.tolerance, self.model.inputs.seed, keep=frozenset(tensors))
        return self.model.require(job, "saving tensors").kept

    def replay_exchanged(self, each: Pass, observed: Observed, exchanges: Collection[tuple[str, str]]) -> Replayed:
        """A replay in which each first input gets the values of the second."""
        feeds = each.step.feeds | {name: each.step.feeds[other] for name, other in exchanges}
        return self._run(each._replace(step=each.step._replace(feeds=feeds)), observed)

    def compare_outputs(self, each: Pass, outputs: Sequence[Blob], others: Sequence[Blob]) -> list[Comparison]:
        """Two runs' outputs against each other, where neither need be what the graph gives."""
        observed = Observed([Seen(digest(blob.load()), blob) for blob in outputs])
        return self._run(each, observed, memo=str(self._memos / each.label), stand_ins=others).comparisons

    def _run(
        self,
        each: Pass,
        observed: Observed,
        sketch_all_but: Collection[int] | None = None,
        digests: bool = False,
        memo: str | None = None,
        stand_ins: Sequence[Blob] = (),
    ) -> Replayed:
        unsketched = None if sketch_all_but is None else frozenset(sketch_all_but)
        seed = self.model.inputs.seed
        job = Replay(each.target, each.step, observed, self.tolerance, seed, unsketched, digests, memo, stand_ins)
        return self.model.require(replace(job, is_one_of_many=self._replays_often), f"reference, {each.label}")

    def _has_all_digests(self, each: Pass) -> bool:
        return len(self.digests.get(each.label, ())) >= self._tensor_count


def _identity(observed: Observed) -> Hashable:
    return (
        tuple(seen.digest for seen in observed.outputs),
        frozenset((tensor, seen.digest) for tensor, taps in observed.taps.items() for seen in taps),
        frozenset((name, seen.digest) for name, seen in observed.overwritten.items()),
    )
