"""The reference's side of every comparison: replays, and what they have shown so far."""

from __future__ import annotations

import threading
from collections.abc import Collection, Hashable

from partcheck.checks.coverage import Liveness, find_liveness
from partcheck.checks.values import having
from partcheck.engine.scenarios import DEFAULT, Pass, Scenario, make_scenario
from partcheck.engine.subject import Subject
from partcheck.model.graph import Tensor
from partcheck.numerics.judgement import Judgement, Status
from partcheck.protocol.facts import Comparison, Observed, Replayed
from partcheck.protocol.jobs import Replay


class Reference:
    """One serves any number of candidates, from any thread."""

    def __init__(self, subject: Subject) -> None:
        self.subject, self.graph = subject, subject.graph
        self._preparing = threading.RLock()
        self._scenarios: dict[str, Scenario | None] = {}
        #: By the label of a pass: the digests of the reference's own tensors, and their sketches.
        self.digests: dict[str, dict[Tensor, str]] = {}
        self._sketches: dict[str, dict[Tensor, bytes]] = {}
        self._liveness: Liveness | None = None
        self._replays: dict[Hashable, Replayed] = {}

    def scenario(self, name: str) -> Scenario | None:
        with self._preparing:
            if name not in self._scenarios:
                self._scenarios[name] = make_scenario(self.subject, name)
            return self._scenarios[name]

    @property
    def default_scenario(self) -> Scenario:
        scenario = self.scenario(DEFAULT)
        assert scenario is not None
        return scenario

    def replay(self, each: Pass, observed: Observed, exact: bool = False) -> Replayed:
        """`exact` says that bit-identical tensors are likely, so that the reference's digests are worth keeping."""
        if self._is_known(each, observed):
            identical = Judgement(Status.IDENTICAL)
            compared = [
                *((tensor, None) for tensor in observed.taps),
                *((h, n) for n, h in enumerate(self.graph.heads)),
            ]
            return Replayed([Comparison(tensor, position, identical) for tensor, position in compared])
        key = (each.label, _identity(observed))
        if key not in self._replays:
            wants_sketches = self._liveness is None and each.label not in self._sketches
            sketches = wants_sketches and any(each is default for default in self.default_scenario.passes)
            replayed = self._run(each, observed, sketches, digests=exact and each.label not in self.digests)
            if replayed.digests:
                self.digests[each.label] = replayed.digests
            if sketches and not having(Status.WRONG, replayed.comparisons):
                self._sketches[each.label] = replayed.sketches
            self._replays[key] = Replayed(replayed.comparisons, replayed.inputs)
        return self._replays[key]

    def liveness(self) -> Liveness:
        with self._preparing:
            if self._liveness is None:
                passes = self.default_scenario.passes
                sketches = [self._sketches.get(each.label) or self._sketch(each) for each in passes]
                self._liveness = find_liveness(self.graph, self.subject.data, *sketches)
            return self._liveness

    def replay_exchanged(self, each: Pass, observed: Observed, exchanges: Collection[tuple[str, str]]) -> Replayed:
        """A replay in which each first input gets the values of the second."""
        feeds = each.step.feeds | {name: each.step.feeds[other] for name, other in exchanges}
        return self._run(each._replace(step=each.step._replace(feeds=feeds)), observed)

    def _sketch(self, each: Pass) -> dict[Tensor, bytes]:
        return self._run(each, Observed(), sketches=True).sketches

    def _run(self, each: Pass, observed: Observed, sketches: bool = False, digests: bool = False) -> Replayed:
        subject, options = self.subject, self.subject.side.options
        job = Replay(each.target, each.step, observed, options.tolerance, options.seed, sketches, digests)
        return subject.side.runtime.require(job, *subject.cannot_run, f"reference, {each.label}", subject.is_large)

    def _is_known(self, each: Pass, observed: Observed) -> bool:
        digests = self.digests.get(each.label, {})
        seen = [(tensor, tap) for tensor, taps in observed.taps.items() for tap in taps]
        seen += zip(self.graph.heads, observed.outputs)
        return not observed.overwritten and all(digests.get(tensor) == tap.digest for tensor, tap in seen)


def _identity(observed: Observed) -> Hashable:
    return (
        tuple(seen.digest for seen in observed.outputs),
        frozenset((tensor, seen.digest) for tensor, taps in observed.taps.items() for seen in taps),
        frozenset((name, seen.digest) for name, seen in observed.overwritten.items()),
    )
