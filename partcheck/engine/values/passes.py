"""Puts one candidate through one scenario, and judges its values."""

from __future__ import annotations

import threading
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import msgspec

from partcheck.checks import values
from partcheck.checks.shapes import check_output_forms, positional_mixups
from partcheck.engine.candidate import Candidate, Kinship
from partcheck.engine.int8.passes import beyond_kernels, replay_quantised
from partcheck.engine.reference import Reference
from partcheck.engine.result import ScenarioResult
from partcheck.engine.scenarios import DEFAULT, Pass, Scenario, Scope
from partcheck.engine.values.races import FreeRuns
from partcheck.engine.values.saving import with_tensors
from partcheck.engine.values.two_models import allow_own_rounding, let_outputs_decide, narrowed_to_changes
from partcheck.errors import listing
from partcheck.ir.partition import Partition
from partcheck.numerics.judgement import AGREED, Status
from partcheck.protocol.facts import Comparison, Observed, Replayed
from partcheck.results import causes
from partcheck.results.finding import Finding
from partcheck.runtime.failure import own_words
from partcheck.runtime.process import Outcome
from partcheck.runtime.runtime import JobError

Run = Outcome[list[Observed]]
_KEPT_OUTPUT_BYTES = 1 << 22


def judge_values(
    reference: Reference,
    candidate: Candidate,
    scenario: Scenario,
    partition: Partition | None,
    scope: Scope,
    free_runs: int = 1,
) -> ScenarioResult:
    """With no `free_runs`, the tapped run's outputs are judged, which no race disturbs."""
    result = _judge_runs(reference, candidate, scenario, partition, scope, free_runs)
    wrong = [finding for finding in result.findings if causes.is_located(finding)]
    if (closer := candidate.closer) and (wrong or (scenario.name == DEFAULT and not result.findings)):
        each = next((each for each in scenario.passes if wrong and each.label == wrong[0].stage), scenario.passes[0])
        _refine(result, _judge_runs(reference, closer, replace(scenario, passes=[each]), partition, scope, 0))
    return result


def _refine(result: ScenarioResult, closely: ScenarioResult) -> None:
    """A fused stretch can hide a small fault, and names too many nodes for a large one."""
    finer = [finding for finding in closely.findings if causes.is_located(finding)]
    blamed = {place for finding in finer for place in finding.places}
    result.findings = finer + [finding for finding in result.findings if blamed.isdisjoint(finding.places)]
    result.comparisons += closely.comparisons


def _judge_runs(
    reference: Reference,
    candidate: Candidate,
    scenario: Scenario,
    partition: Partition | None,
    scope: Scope,
    free_runs: int,
) -> ScenarioResult:
    session = reference.session
    with session.spool() as tapped_spool, session.spool() as free_spool:

        def run_tapped() -> Run:
            expected = [reference.digests.get(each.label) for each in scenario.passes]
            return candidate.run(scenario, tapped_spool, True, expected)

        def run_freely() -> Run:
            return candidate.run(scenario, free_spool, tapped=False)

        if not free_runs:
            tapped = free = run_tapped()
        elif _shows_only_outputs(reference, candidate, partition):
            free = _beside_the_reference(reference, scenario, run_freely)
            is_exact = not free.failure and all(map(reference.gives, scenario.passes, free.value or ()))
            tapped = free if is_exact else run_tapped()
        else:
            tapped, free = session.map(lambda run: run(), [run_tapped, run_freely])
        result = ScenarioResult()
        if tapped.failure:
            # Whatever fails only while it is being watched is not the candidate's fault.
            free = free if free_runs else run_freely()
            if free.failure:
                return reference.control.account_for(candidate, free.failure, lambda it: it.run(scenario, None, False))
            if candidate.quantisation:
                return ScenarioResult(doubts=[f"The integer tensors cannot be read ({tapped.failure})."])
            result.remarks.append(
                f"By route {candidate.setup.route}, inner tensors cannot be read ({tapped.failure}), "
                "so only the outputs were compared."
            )
            tapped = free
        assert tapped.value is not None
        passes = _Passes(reference, candidate, scenario, partition, scope)
        triples = zip(scenario.passes, tapped.value, free.value or tapped.value)
        for judged in session.map(lambda triple: passes.one_pass(*triple), triples):
            result.add(judged)
        result.findings = [msgspec.structs.replace(each, printed=own_words(tapped.log)) for each in result.findings]
        if free_runs and (free.failure or not result.findings):
            result.add(
                FreeRuns(reference, candidate, scenario, tapped.value).judge(free, free_runs, scope.investigates)
            )
        return result


def _shows_only_outputs(reference: Reference, candidate: Candidate, partition: Partition | None) -> bool:
    """One region of all nodes has no tensor to tap, and if it only regroups them, gives the reference's very bits."""
    is_whole = partition and [len(region.nodes) for region in partition.regions] == [reference.operator_count]
    return bool(is_whole) and candidate.setup.only_regroups and candidate.kinship is Kinship.PARTITIONED


def _beside_the_reference(reference: Reference, scenario: Scenario, run: Callable[[], Run]) -> Run:
    tasks: list[Callable[[], Any]] = [run, *(partial(reference.learn_outputs, each) for each in scenario.passes)]
    return reference.session.map(lambda task: task(), tasks)[0]


class _Passes:
    def __init__(
        self, reference: Reference, candidate: Candidate, scenario: Scenario, partition: Partition | None, scope: Scope
    ) -> None:
        self._reference, self._candidate, self._scenario, self._partition = reference, candidate, scenario, partition
        self._graph, self._allowed = reference.graph, scope.allowed_changes
        self._scope = scope
        self._is_decided, self._deciding = False, threading.Lock()

    def one_pass(self, each: Pass, tapped: Observed, free: Observed) -> ScenarioResult:
        judged = ScenarioResult(self._check_form(each, free))
        blobs = [seen.blob for seen in free.outputs if seen.blob]
        # A side that fuses as it ships may have to be held against the other side's outputs later.
        if (
            self._candidate.setup.fusion
            or each.step.is_edge
            or sum(blob.spec.nbytes for blob in blobs) <= _KEPT_OUTPUT_BYTES
        ):
            judged.outputs = [[self._reference.feeds.keep(blob.load()) for blob in blobs]]
        if not judged.findings:
            overwritten = {} if self._candidate.outputs_decide else free.overwritten
            observed = replace(self._trusted(tapped), overwritten=overwritten)
            self._check_tensors(each, observed, judged)
            if self._candidate.outputs_decide and (judged.findings or (judged.doubts and not each.step.is_edge)):
                with self._deciding:  # Wrong outputs in one pass settle it for all, and are dear to show.
                    if not (self._is_decided and judged.findings):
                        let_outputs_decide(self._reference, self._candidate, each, observed, judged)
                    self._is_decided |= bool(judged.findings)
            if self._scope.saves:
                judged.findings = [
                    with_tensors(self._reference, self._candidate, each, observed, found, self._scope.suspect)
                    for found in judged.findings
                ]
        dtypes = self._reference.model.dtypes, self._candidate.model.dtypes
        judged.findings = values.with_precision_hint(judged.findings, *dtypes, self._reference.tolerance)
        if self._candidate.outputs_decide and not self._candidate.setup.backend:
            judged.remarks += values.unused_precision({*dtypes[0], *dtypes[1]}, self._reference.tolerance)
        judged.findings = [msgspec.structs.replace(finding, stage=each.label) for finding in judged.findings]
        return judged

    def _check_form(self, each: Pass, free: Observed) -> list[Finding]:
        specs = [seen.blob.spec for seen in free.outputs if seen.blob]
        may_be_coarser = bool(self._candidate.outputs_decide and self._reference.tolerance.precision)
        return check_output_forms("a forward pass", self._graph, each.target.signature, specs, may_be_coarser)

    def _check_tensors(self, each: Pass, observed: Observed, judged: ScenarioResult) -> None:
        try:
            replayed = self._replay(each, observed)
        except JobError:
            if self._candidate.quantisation:  # Its outputs alone would differ from float, fault or none.
                raise
            # A wrong tensor, such as an index out of range, can stop the reference. On its own, it must run.
            observed = replace(observed, taps={})
            replayed = self._reference.replay(each, observed)
            if not values.having(Status.WRONG, replayed.comparisons):
                judged.doubts.append(
                    "The original graph cannot run on the candidate's inner tensors, so one may be wrong."
                )
        judged.comparisons = self._backends_own(each, observed, replayed.comparisons, judged)
        judged.comparisons = allow_own_rounding(self._reference, self._candidate, each, observed, judged.comparisons)
        judged.comparisons = narrowed_to_changes(self._reference, self._candidate, judged.comparisons)
        regions = self._partition.regions if self._partition else ()
        findings = list(values.check_values(self._graph, regions, judged.comparisons))
        if findings and (mixup := self._mixup(each, observed)):
            judged.findings = [values.mixup_finding(mixup, findings)]  # Mislabelled inputs look overwritten too.
        else:
            judged.findings = [*findings, *values.check_inputs_kept(self._graph, replayed.inputs, self._allowed)]
        judged.doubts += values.doubts(self._graph, judged.comparisons)
        judged.remarks += values.remarks(self._graph, judged.comparisons)
        judged.add(beyond_kernels(self._reference, replayed))

    def _replay(self, each: Pass, observed: Observed) -> Replayed:
        if self._candidate.quantisation:
            return replay_quantised(self._reference, self._candidate, each, observed)
        return self._reference.replay(each, observed, exact=self._candidate.setup.only_regroups)

    def _trusted(self, observed: Observed) -> Observed:
        """A backend that absorbs inputs may fold a node into the one before, which keeps its name but not its value."""
        lost = self._partition.lost if self._partition and self._allowed else ()
        folded = {source for place in lost for source in self._graph.nodes[place].inputs}
        return replace(observed, taps={tensor: seen for tensor, seen in observed.taps.items() if tensor not in folded})

    def _backends_own(
        self, each: Pass, observed: Observed, comparisons: list[Comparison], judged: ScenarioResult
    ) -> list[Comparison]:
        """Leaves out the differences that the control shows too."""
        control = self._reference.control
        shared = control.shared_differences(self._candidate, self._scenario, each, observed, comparisons)
        others = [comparison for comparison in comparisons if comparison not in shared]
        shared += control.shared_state(self._candidate, self._scenario, each, others, self._reference.replay)
        if shared:
            names = listing(self._graph.names(comparison.tensor.node for comparison in shared))
            judged.remarks.append(
                f"By route {self._candidate.setup.route}, MXNet gives other results at {names} than when it runs "
                "one operator at a time, with or without the backend."
            )
        return [comparison for comparison in comparisons if comparison not in shared]

    def _mixup(self, each: Pass, observed: Observed) -> dict[str, str] | None:
        """The confusion of input orders under which the reference gives what the candidate gave, if there is one."""
        order, feeds = self._partition.input_order if self._partition else (), each.step.feeds
        model, names = self._reference.model, self._graph.input_names()
        # After a reshape the weights are already in place, and only the data can be confused.
        before, after = ([name for name in listed if name in model.data] for listed in (names, order))
        for mixup in (*positional_mixups(names, order, set(model.aux)), *positional_mixups(before, after, set())):
            if all(feeds[name].spec == feeds[other].spec for name, other in mixup.items()):
                replayed = self._reference.replay_exchanged(each, observed, mixup.items())
                if all(comparison.judgement.status in AGREED for comparison in replayed.comparisons):
                    return mixup
        return None
