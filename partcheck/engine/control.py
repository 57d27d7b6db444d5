"""The control: the reference by the candidate's route, without the backend. What it shares is no fault.

It runs only once the candidate has gone wrong, and excuses only the very same thing.
"""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from partcheck.checks.failures import failure_finding, in_general
from partcheck.checks.values import having
from partcheck.engine.candidate import Candidate, Kinship
from partcheck.engine.result import ScenarioResult
from partcheck.engine.scenarios import Pass, Scenario
from partcheck.ir.blob import Blob
from partcheck.ir.graph import Graph
from partcheck.models.feeds import Feeds
from partcheck.numerics.judgement import AGREED, Judgement, Status
from partcheck.protocol.facts import Comparison, Observed, Quantity, Replayed, Trained, TrainingJudged
from partcheck.protocol.jobs import Setup
from partcheck.runtime.failure import Failure
from partcheck.runtime.process import Outcome

Result = TypeVar("Result")
CompareOutputs = Callable[[Pass, Sequence[Blob], Sequence[Blob]], list[Comparison]]
Replay = Callable[[Pass, Observed], Replayed]
# Two runs with one defect err alike, but for their rounding.
_SAME_ERROR = 1e-2


class Control:
    def __init__(self, feeds: Feeds) -> None:
        self._feeds, self._graph = feeds, feeds.model.graph
        self._outcomes: dict[Hashable, Outcome[Any] | None] = {}
        self._running = threading.Lock()

    def of(self, candidate: Candidate) -> Candidate | None:
        """Saved results cannot run again. Without a backend, their candidate would be its own control."""
        if candidate.kinship is Kinship.AGAINST_SAVED and not candidate.setup.backend:
            return None
        setup = Setup(candidate.control_route, fusion=candidate.setup.fusion and candidate.has_own_graph)
        return Candidate(self._feeds, setup, "without the backend")

    def outcome(
        self, candidate: Candidate, attempt: Callable[[Candidate], Outcome[Result]], key: Hashable = None
    ) -> Outcome[Result]:
        """What the candidate's control makes of an attempt. With a `key`, one attempt serves each route."""
        control = self.of(candidate)
        if control is None:
            return Outcome(None)
        if key is None:
            return attempt(control)
        with self._running:
            key = (control.setup.route, control.setup.fusion, key)
            outcome = self._outcomes[key] = self._outcomes.get(key) or attempt(control)
            return outcome

    def account_for(
        self, candidate: Candidate, failure: Failure, attempt: Callable[[Candidate], Outcome[Any]], key: Hashable = None
    ) -> ScenarioResult:
        """The candidate's failure in an attempt: a fault, nothing, or a doubt."""
        return weigh_failures(self._graph, failure, self.outcome(candidate, attempt, key).failure)

    def shared_differences(
        self, candidate: Candidate, scenario: Scenario, each: Pass, observed: Observed, comparisons: list[Comparison]
    ) -> list[Comparison]:
        """The wrong tensors that the control gives too, bit for bit."""
        wrong = having(Status.WRONG, comparisons)
        wrong = [comparison for comparison in wrong if _digests(observed, comparison)]
        if not wrong or candidate.kinship is Kinship.AGAINST_SAVED:
            return []

        def unfused(control: Candidate) -> Outcome[list[Observed]]:
            return replace(control, setup=Setup(control.setup.route)).run(scenario, None, tapped=True)

        passes = self.outcome(candidate, unfused, (scenario.labels, "tapped")).value
        own = passes[scenario.passes.index(each)] if passes else None
        return [
            comparison for comparison in wrong if own and _digests(observed, comparison) == _digests(own, comparison)
        ]

    def shared_state(
        self, candidate: Candidate, scenario: Scenario, each: Pass, comparisons: list[Comparison], replay: Replay
    ) -> list[Comparison]:
        """The wrong tensors of CustomOps that are as wrong in the control, since they remember earlier passes."""
        wrong = [
            comparison
            for comparison in having(Status.WRONG, comparisons)
            if [self._graph.nodes[place].op for place in comparison.nodes] == ["Custom"]
        ]
        if not wrong or candidate.kinship is Kinship.AGAINST_SAVED:
            return []
        with self._feeds.model.framework.session.spool() as spool:
            passes = self.outcome(candidate, lambda it: it.run(scenario, spool, tapped=True)).value
            own = replay(each, passes[scenario.passes.index(each)]).comparisons if passes else []
        return [
            comparison
            for comparison in wrong
            if any(it.tensor == comparison.tensor and is_same_error(it.judgement, comparison.judgement) for it in own)
        ]

    def shares_outputs(
        self, candidate: Candidate, scenario: Scenario, outputs: Sequence[Sequence[Blob]], compare: CompareOutputs
    ) -> bool:
        """Whether the control gives these outputs too, in each pass, but for rounding."""
        with self._feeds.model.framework.session.spool() as spool:
            passes = self.outcome(candidate, lambda it: it.run(scenario, spool, tapped=True)).value or []
            own = [[seen.blob for seen in observed.outputs if seen.blob] for observed in passes]
            compared = (each for triple in zip(scenario.passes, outputs, own) for each in compare(*triple))
            return len(own) == len(outputs) and all(each.judgement.status in AGREED for each in compared)

    def quirks(
        self,
        candidate: Candidate,
        judgements: Mapping[Quantity, Judgement],
        train: Callable[[Candidate], Outcome[Trained]],
        judge: Callable[[Trained], TrainingJudged],
    ) -> tuple[list[Quantity], set[Quantity]]:
        """The gradients that the control gets wrong, and those of them that the candidate gets wrong alike.

        Each way of asking for gradients is judged against a first step with grad_req write. Some operators break that
        with or without a backend, and another build or model may have mended it.
        """

        def quirks_in(found: Mapping[Quantity, Judgement]) -> list[Quantity]:
            return [q for q, each in found.items() if q.request not in ("", "write") and each.status is Status.WRONG]

        trained = self.outcome(candidate, train).value if quirks_in(judgements) or candidate.has_own_graph else None
        own = judge(trained).judgements if trained else {}
        return quirks_in(own), {q for q in quirks_in(judgements) if q in own and is_same_error(own[q], judgements[q])}


def weigh_failures(graph: Graph, failure: Failure, control: Failure | None) -> ScenarioResult:
    result = ScenarioResult(control_failure=control)
    if control is None or control.kind != failure.kind:
        result.findings.append(failure_finding(graph, failure))
        return result
    # A backend may run the model as it partitions it, where the control has nothing to do yet.
    is_as_far = control.progress <= failure.progress or failure.stage == "partition"
    if is_as_far and in_general(graph, control.line) == in_general(graph, failure.line):
        return result if failure.kind == "error" or control.stage == failure.stage else _doubted(result, failure)
    if control.progress > failure.progress:
        result.findings.append(failure_finding(graph, failure))
        return result
    return _doubted(result, failure)


def known_failure(candidate: Candidate) -> Failure | None:
    """What MXNet gets wrong in only some runs, and in another way each time, so that no control could show it."""
    if candidate.setup.route == "gluon-static" and "_foreach" in candidate.model.graph.op_types():
        return Failure("error", "a pass", "with static_alloc and static_shape, a foreach often gives garbage")
    return None


def is_same_error(one: Judgement, other: Judgement) -> bool:
    return one.status is other.status and math.isclose(one.error, other.error, rel_tol=_SAME_ERROR)


def _doubted(result: ScenarioResult, failure: Failure) -> ScenarioResult:
    result.doubts.append(
        f"The candidate fails ({failure}). By the same route the reference fails in another way "
        f"({result.control_failure}), so it is unclear whether the candidate is at fault. Try another --route."
    )
    return result


def _digests(observed: Observed, comparison: Comparison) -> set[str]:
    if comparison.output is not None:
        return {observed.outputs[comparison.output].digest}
    return {seen.digest for seen in observed.taps.get(comparison.tensor, [])}
