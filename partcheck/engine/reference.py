"""The reference's side of every comparison: replays, and what they have shown so far."""

from __future__ import annotations

import shutil
import threading
import weakref
from collections.abc import Callable, Collection, Hashable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from partcheck.diagnostics.coverage import Liveness, find_liveness, implied_liveness
from partcheck.diagnostics.values import having
from partcheck.engine.control import Control
from partcheck.engine.scenarios import DEFAULT, EDGES, GRADIENTS, ForwardRun, Scenario, make_scenario
from partcheck.engine.side import Side
from partcheck.ir.blob import Blob, digest
from partcheck.ir.graph import Tensor
from partcheck.ir.operators import read_tensors
from partcheck.models.cache import Trace
from partcheck.models.dimensions import Dimension, dimensions
from partcheck.models.feeds import Feeds
from partcheck.numerics.edge_values import kinds_for
from partcheck.numerics.judgement import AGREED, Judgement, Status
from partcheck.numerics.precision import Tolerance
from partcheck.protocol.facts import Comparison, Observed, Replayed, Seen
from partcheck.protocol.jobs import Replay
from partcheck.results.finding import Finding
from partcheck.runtime.runtime import JobError

Made = TypeVar("Made")


class Reference:
    """One serves any number of candidates, from any thread."""

    def __init__(
        self, side: Side, tolerance: Tolerance, serves_many_lists: bool = False, serves_a_data_set: bool = False
    ) -> None:
        """Over many op lists it pays to take the digest of every tensor, and to let binds share a process."""
        self._replays_often = serves_many_lists or serves_a_data_set
        feeds, model = side.feeds, side.model
        self.side, self.feeds, self.model, self.graph = side, feeds, model, model.graph
        self.tolerance, self.serves_many_lists = tolerance, serves_many_lists
        self.session, self.control = model.framework.session, Control(side)
        self._preparing = threading.RLock()
        self._made: dict[Hashable, Any] = {}
        trace = model.cache.trace() if model.cache else Trace()
        #: By the label of a pass: the digests of the reference's own tensors, and their sketches.
        self.digests = {label: dict(pairs) for label, pairs in trace.digests.items()}
        self._sketches: dict[str, dict[Tensor, bytes]] = {}
        self._liveness, self._has_news = trace.liveness, False
        # What only constant data reaches cannot be asked to change, unless there is nothing else: then all is dead.
        self._varied = feeds.varied or set(model.data)
        self._implied = implied_liveness(self.graph, model.signature.tensors, self._varied)
        self.operator_count = len(list(self.graph.operators()))
        self._tensor_count = len(read_tensors(self.graph)) - len(model.uses)
        self._replays: dict[Hashable, Replayed] = {}
        self._memos = self.session.new_path()
        weakref.finalize(self, shutil.rmtree, self._memos, ignore_errors=True)

    def derived(self, feeds: Feeds) -> Reference:
        """Returns the reference for another model, such as a part of this one."""
        return Reference(self.side.on(feeds), self.tolerance)

    def one_node_at_a_time(self) -> Reference:
        """Returns this reference, or one that keeps to its graph if this one's side may not."""
        return self.once("plain", lambda: self.derived(self.feeds)) if self.side.may_depart else self

    def draw_data(self, with_weights: bool = False) -> None:
        """Draws it ahead of the first scenario, which otherwise does."""
        with self._preparing:
            self.feeds.passes  # noqa: B018
            if with_weights:
                self.feeds.weights  # noqa: B018

    def scenario(self, name: str) -> Scenario | None:
        return self.once(name, lambda: make_scenario(self.feeds, name))

    @property
    def dimensions(self) -> list[Dimension]:
        """The data's axes that the model takes at other lengths. Finding them takes many runs of inference."""
        return self.once("dimensions", lambda: dimensions(self.feeds))

    def remember(self, scenario: Scenario) -> None:
        """Keeps passes that a check has made up, so that its findings can be traced to them."""
        self._made[scenario.name] = scenario

    def passes_behind(self, finding: Finding) -> list[ForwardRun]:
        """Returns the passes of a finding's scenario, or the default ones if it has none."""
        return (self.passes_of(finding) or self.default_scenario).passes

    def passes_of(self, finding: Finding) -> Scenario | None:
        """Returns the passes of a finding's scenario. A static fault has none, and those of an edge are gone."""
        if finding.scenario in ("", EDGES):
            return None
        return self.scenario(DEFAULT if finding.scenario == GRADIENTS else finding.scenario)

    @property
    def default_scenario(self) -> Scenario:
        scenario = self.scenario(DEFAULT)
        assert scenario is not None
        return scenario

    def replay(self, run: ForwardRun, observed: Observed, exact: bool = False, is_exhaustive: bool = False) -> Replayed:
        """`exact` says that bit-identical tensors are likely, so that the reference's digests are worth keeping."""
        if self.gives(run, observed):
            identical = Judgement(Status.IDENTICAL)
            compared = [
                *((tensor, None) for tensor in observed.taps),
                *((h, n) for n, h in enumerate(self.graph.heads)),
            ]
            return Replayed([Comparison(tensor, position, identical) for tensor, position in compared])
        if is_exhaustive:
            return self._run(run, observed, is_exhaustive=True)
        key = (run.key, _identity(observed))
        if key not in self._replays:
            self._replays[key] = self._learn(run, observed, exact)
        return self._replays[key]

    def learn_outputs(self, run: ForwardRun) -> None:
        """Takes the digests of the reference's own outputs. If it fails, so will a replay, which says why."""
        if not self.digests.get(run.label, {}).keys() >= set(self.graph.heads):
            with suppress(JobError):
                self._learn(run, Observed(), exact=True)

    def gives(self, run: ForwardRun, observed: Observed) -> bool:
        """Whether all of it is known to be the reference's own, bit for bit."""
        digests = self.digests.get(run.label, {})
        seen = [(tensor, tap) for tensor, taps in observed.taps.items() for tap in taps]
        seen += zip(self.graph.heads, observed.outputs)
        return not observed.overwritten and all(digests.get(tensor) == tap.digest for tensor, tap in seen)

    def _learn(self, run: ForwardRun, observed: Observed, exact: bool) -> Replayed:
        is_default = DEFAULT in self._made and any(run is default for default in self.default_scenario.passes)
        sketches = is_default and self._liveness is None and run.label not in self._sketches
        digests = exact and self.serves_many_lists and not self._has_all_digests(run)
        has_only_outputs = observed.outputs and not (observed.taps or observed.overwritten)
        memo = str(self._memos / run.key) if has_only_outputs else None
        replayed = self._run(
            run, observed, sketch_all_but=frozenset(self._implied) if sketches else None, all_digests=digests, memo=memo
        )
        if replayed.digests:
            self.digests[run.label] = self.digests.get(run.label, {}) | replayed.digests
            self._has_news = True
        if sketches and not having(Status.WRONG, replayed.comparisons):
            self._sketches[run.label] = replayed.sketches
        return Replayed(replayed.comparisons, replayed.inputs, replayed.deferred)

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
        def sketch(run: ForwardRun, skipped: Collection[int]) -> dict[Tensor, bytes]:
            return self._run(run, Observed(), sketch_all_but=frozenset(skipped)).sketches

        passes, data = self.default_scenario.passes, self._varied
        sketches = [self._sketches.get(run.label) or sketch(run, self._implied) for run in passes]
        liveness = find_liveness(self.graph, data, sketches, self._implied)
        if liveness.downstream & self._implied.keys() <= liveness.live:
            return liveness
        # Values die somewhere along a chain of layers, and only reading each of them shows where.
        return find_liveness(self.graph, data, [sketch(run, ()) for run in passes], {})

    @property
    def edge_kinds(self) -> tuple[str, ...]:
        return kinds_for(self.model.dtypes, self.tolerance)

    def sketches(self, run: ForwardRun, tensors: Collection[Tensor]) -> dict[Tensor, bytes]:
        """Empty if the reference cannot run this pass."""
        others = set(range(len(self.graph.nodes))) - {tensor.node for tensor in tensors}
        try:
            return self._run(run, Observed(), sketch_all_but=frozenset(others)).sketches
        except JobError:
            return {}

    def once(self, key: Hashable, make: Callable[[], Made]) -> Made:
        """What `make` returns, made once for all candidates."""
        with self._preparing:
            if key not in self._made:
                self._made[key] = make()
            return self._made[key]

    def values_of(self, run: ForwardRun, observed: Observed, tensors: Collection[Tensor]) -> dict[Tensor, Blob]:
        """What a replay computes for these tensors."""
        return self._run(run, observed, keep=frozenset(tensors)).kept

    def replay_exchanged(self, run: ForwardRun, observed: Observed, exchanges: Collection[tuple[str, str]]) -> Replayed:
        """A replay in which each first input gets the values of the second."""
        feeds = run.step.feeds | {name: run.step.feeds[other] for name, other in exchanges}
        return self._run(run._replace(step=run.step._replace(feeds=feeds)), observed)

    def compare_outputs(self, run: ForwardRun, outputs: Sequence[Blob], others: Sequence[Blob]) -> list[Comparison]:
        """Two runs' outputs against each other, where neither need be what the graph gives."""
        observed = Observed([Seen(digest(blob.load()), blob) for blob in outputs])
        return self._run(run, observed, memo=str(self._memos / run.key), stand_ins=others).comparisons

    def outputs_agree(
        self, passes: Sequence[ForwardRun], outputs: Sequence[Sequence[Blob]], others: Sequence[Sequence[Blob]]
    ) -> bool:
        """Says whether two runs give the same outputs in each pass that both have, but for rounding."""
        compared = (each for three in zip(passes, outputs, others) for each in self.compare_outputs(*three))
        return bool(outputs and others) and all(each.judgement.status in AGREED for each in compared)

    def _run(self, run: ForwardRun, observed: Observed, **options: Any) -> Replayed:
        """Runs a replay, with these further fields of its job."""
        seed, is_one_of_many = self.model.inputs.seed, self._replays_often
        job = Replay(run.target, run.step, observed, self.tolerance, seed, is_one_of_many=is_one_of_many, **options)
        return self.model.require(job, f"reference, {run.label}")

    def _has_all_digests(self, run: ForwardRun) -> bool:
        return len(self.digests.get(run.label, ())) >= self._tensor_count


def _identity(observed: Observed) -> Hashable:
    return (
        tuple(seen.digest for seen in observed.outputs),
        frozenset((tensor, seen.digest) for tensor, taps in observed.taps.items() for seen in taps),
        frozenset((name, seen.digest) for name, seen in observed.overwritten.items()),
    )
