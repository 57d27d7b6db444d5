"""The candidate gives the reference's values, in each pass of one scenario."""

from __future__ import annotations

import threading
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from partcheck.diagnostics import values
from partcheck.diagnostics.shapes import check_output_forms, positional_mixups
from partcheck.engine import excuses, two_models
from partcheck.engine.checks.base import Check, covering
from partcheck.engine.checks.races import FreeRuns
from partcheck.engine.correspondence import Relation
from partcheck.engine.departures import weigh_departures
from partcheck.engine.excuses import Hearing
from partcheck.engine.ledger import REFERENCE, Ledger
from partcheck.engine.result import STOPPED, Result, Skip
from partcheck.engine.saving import with_tensors
from partcheck.engine.scenarios import DEFAULT, EDGES, ForwardRun, Scenario
from partcheck.engine.scope import VALUES
from partcheck.engine.trial import Trial
from partcheck.ir.blob import Blob
from partcheck.numerics.judgement import AGREED, BEHIND, NEAR, Status
from partcheck.protocol.facts import Comparison, Observed
from partcheck.results import causes
from partcheck.runtime.failure import own_words
from partcheck.runtime.process import Outcome
from partcheck.runtime.runtime import JobError

Ran = Outcome[list[Observed]]
_KEPT_OUTPUT_BYTES = 1 << 22


class Values(Check):
    def __init__(self, name: str) -> None:
        self.name, self.scenario = name, DEFAULT if name == VALUES else name

    def passes(self, trial: Trial) -> Scenario | None:
        return trial.scope.passes or trial.reference.scenario(self.scenario)

    def obstacle(self, trial: Trial) -> Skip | None:
        # Unasked, it would show the same faults again. The probes try the other nodes with new weights.
        if (
            self.name not in trial.scope.demanded
            and not trial.scope.only
            and "all" not in trial.scope.scenarios
            and trial.result.findings
        ):
            return STOPPED
        return super().obstacle(trial) or (None if self.passes(trial) else Skip("the model gives it nothing to vary"))

    def chosen(self, able: list[Trial]) -> list[Trial]:
        return covering(able)

    def discharge(self, trial: Trial) -> Result:
        scenario = self.passes(trial)
        assert scenario
        return judge_values(trial, scenario, trial.scope.repeat)

    def discharge_all(self, trials: list[Trial], ledger: Ledger) -> list[Result]:
        # The first shows what the reference gives. Those that give the same bits then need no replay and no scratch.
        results = {trials[0]: self.discharge(trials[0])}
        exact = [trial for trial in trials[1:] if trial.candidate.is_bit_exact]
        results |= dict(zip(exact, ledger.reference.session.map(self.discharge, exact)))
        return [results.get(trial) or self.discharge(trial) for trial in trials]

    def conclude(self, ledger: Ledger) -> None:
        ran = [trial for trial in ledger.trials if trial.ran(self.name)]
        if ran and ledger.reference.side.may_depart and (scenario := self.passes(ran[0])):
            ledger.enter(REFERENCE, self.stamped(weigh_departures(ran, self.name, scenario)))


def judge_values(trial: Trial, scenario: Scenario, free_runs: int) -> Result:
    """Judges the passes. With no `free_runs`, the tapped run's outputs are judged, which no race disturbs."""
    result = _judge_runs(trial, scenario, free_runs)
    wrong = [finding for finding in result.findings if causes.is_located(finding)]
    closer = trial.candidate.with_all_taps()
    if closer and (wrong or (scenario.name == DEFAULT and not result.findings)):
        # A fused stretch can hide a small fault, and names too many nodes for a large one.
        run = next((run for run in scenario.passes if wrong and run.label == wrong[0].stage), scenario.passes[0])
        closely = _judge_runs(replace(trial, candidate=closer), replace(scenario, passes=[run]), 0)
        finer = [finding for finding in closely.findings if causes.is_located(finding)]
        blamed = {place for finding in finer for place in finding.places}
        result.findings = finer + [finding for finding in result.findings if blamed.isdisjoint(finding.places)]
        result.comparisons += closely.comparisons
        result.doubts += values.doubts(trial.reference.graph, _suspect(closely))
    if scenario.name == EDGES:
        _keep_what_edges_show(trial, scenario, result)
    return result


def _suspect(result: Result) -> list[Comparison]:
    """Returns the undecided tensors against which something speaks, and not those that are only hard to judge."""
    return [each for each in result.comparisons if each.judgement.note in (NEAR, BEHIND)]


def _keep_what_edges_show(trial: Trial, scenario: Scenario, result: Result) -> None:
    """Drops what both sides show alike at an edge. Only a suspect tensor is a doubt there."""
    result.findings = [finding for finding in result.findings if finding.cause != causes.INPUT_ORDER]
    if result.findings and result.outputs and excuses.shares_outputs(trial, scenario, result.outputs):
        result.findings = []
    suspect = _suspect(result)
    result.comparisons = suspect + (values.having(Status.WRONG, result.comparisons) if result.findings else [])
    result.doubts, result.remarks, result.outputs = list(values.doubts(trial.reference.graph, suspect)), [], []


def _judge_runs(trial: Trial, scenario: Scenario, free_runs: int) -> Result:
    reference, candidate, session = trial.reference, trial.candidate, trial.reference.session
    with session.spool() as tapped_spool, session.spool() as free_spool:

        def run_tapped() -> Ran:
            expected = [reference.digests.get(run.label) for run in scenario.passes]
            return candidate.run(scenario, tapped_spool, True, expected)

        def run_freely() -> Ran:
            return candidate.run(scenario, free_spool, tapped=False)

        if not free_runs:
            tapped = free = run_tapped()
        elif _shows_only_outputs(trial):
            learning = (partial(reference.learn_outputs, run) for run in scenario.passes)
            tasks: list[Callable[[], Any]] = [run_freely, *learning]
            free = session.map(lambda task: task(), tasks)[0]
            is_exact = not free.failure and all(map(reference.gives, scenario.passes, free.value or ()))
            tapped = free if is_exact else run_tapped()
        else:
            tapped, free = session.map(lambda run: run(), [run_tapped, run_freely])
        result = Result()
        if tapped.failure:
            # Whatever fails only while it is being watched is not the candidate's fault.
            free = free if free_runs else run_freely()
            if free.failure:
                return reference.control.account_for(candidate, free.failure, lambda it: it.run(scenario, None, False))
            unreadable = f"By route {candidate.setup.route}, inner tensors cannot be read ({tapped.failure})"
            if trial.correspondence.relation is Relation.KERNELS:
                return Result(doubts=[f"{unreadable}, and the outputs alone say nothing."])
            result.remarks.append(f"{unreadable}, so only the outputs were compared.")
            tapped = free
        assert tapped.value is not None
        passes, final = _Passes(trial, scenario), free.value or tapped.value
        judged = session.map(lambda three: passes.judge(*three), zip(scenario.passes, tapped.value, final))
        for each in judged:
            result.add(each)
        # A node that is a little off in one pass and far off in another is reported for the second.
        found = sorted((finding for each in judged for finding in each.findings), key=values.is_slight)
        result.findings = [each.but(printed=own_words(tapped.log)) for each in causes.distinct(found)]
        if free_runs and (free.failure or not result.findings):
            runs = FreeRuns.after(trial, scenario, tapped.value)
            result.add(runs.judge(free_runs, first=free))
        if result.findings or scenario.name != EDGES:
            result.outputs = _kept_outputs(trial, scenario, final)
        return result


def _kept_outputs(trial: Trial, scenario: Scenario, observed: list[Observed]) -> list[list[Blob]]:
    """Copies the outputs that may have to be held against another run's, once their own run's file is gone."""
    reference = trial.reference
    return [
        [reference.feeds.keep(blob.load()) for blob in each.output_blobs]
        for run, each in zip(scenario.passes, observed)
        if reference.side.may_depart
        or run.step.is_edge
        or sum(blob.spec.nbytes for blob in each.output_blobs) <= _KEPT_OUTPUT_BYTES
    ]


def _shows_only_outputs(trial: Trial) -> bool:
    """One region of all nodes has no tensor to tap, and if it only regroups them, gives the reference's very bits."""
    partition = trial.correspondence.partition
    is_whole = partition and [len(region.nodes) for region in partition.regions] == [trial.reference.operator_count]
    return bool(is_whole) and trial.candidate.only_regroups


class _Passes:
    def __init__(self, trial: Trial, scenario: Scenario) -> None:
        self._trial, self._scenario, self._reference, self._graph = (
            trial,
            scenario,
            trial.reference,
            trial.reference.graph,
        )
        self._outputs_decide = trial.correspondence.outputs_decide
        self._partition = None if self._outputs_decide else trial.correspondence.partition
        self._is_decided, self._deciding = False, threading.Lock()

    def judge(self, run: ForwardRun, tapped: Observed, free: Observed) -> Result:
        reference, candidate = self._reference, self._trial.candidate
        may_be_coarser = bool(self._outputs_decide and reference.tolerance.precision)
        specs = [blob.spec for blob in free.output_blobs]
        result = Result(check_output_forms("a forward pass", self._graph, run.target.signature, specs, may_be_coarser))
        if not result.findings:
            observed = replace(self._trusted(tapped), overwritten={} if self._outputs_decide else free.overwritten)
            hearing = Hearing(self._trial, self._scenario, run, observed)
            self._check_tensors(hearing, result)
            if self._outputs_decide and (result.findings or (result.doubts and not run.step.is_edge)):
                with self._deciding:  # Wrong outputs in one pass settle it for all, and are dear to show.
                    if not (self._is_decided and result.findings):
                        two_models.let_outputs_decide(hearing, result)
                    self._is_decided |= bool(result.findings)
            if self._trial.scope.saves:
                result.findings = [with_tensors(self._trial, run, observed, found) for found in result.findings]
        if run.step.is_edge and not run.is_usual:  # At extreme values, only a clear fault counts.
            near = [each for each in result.comparisons if each.judgement.note == NEAR]
            lifted = set(values.doubts(self._graph, near))
            result.doubts = [doubt for doubt in result.doubts if doubt not in lifted]
            result.comparisons = [each for each in result.comparisons if each.judgement.note != NEAR]
        # A result that is far off may hold short numbers by chance, as one that is capped does.
        stored = {each.stored for each in result.comparisons if not 0.25 < each.judgement.error < float("inf")}
        dtypes = reference.model.dtypes, candidate.model.dtypes | stored - {""}
        findings = values.with_precision_hint(result.findings, *dtypes, reference.tolerance)
        result.findings = [finding.but(stage=run.label) for finding in findings]
        if self._outputs_decide and not candidate.setup.backend:
            result.remarks += values.unused_precision({*dtypes[0], *dtypes[1]}, reference.tolerance)
        return result

    def _check_tensors(self, hearing: Hearing, result: Result) -> None:
        try:
            replayed = excuses.judged(hearing, result)
        except JobError:
            if self._trial.correspondence.relation is Relation.KERNELS:
                raise
            # A wrong tensor, such as an index out of range, can stop the reference. On its own, it must run.
            hearing = hearing._replace(observed=replace(hearing.observed, taps={}))
            replayed = excuses.judged(hearing, result)
            if not values.having(Status.WRONG, replayed.comparisons):
                result.doubts.append(
                    "The original graph cannot run on the candidate's inner tensors, so one may be wrong."
                )
        result.comparisons = two_models.narrowed_to_changes(self._trial, replayed.comparisons)
        regions = self._partition.regions if self._partition else ()
        findings = list(values.check_values(self._graph, regions, result.comparisons))
        if findings and (mixup := self._mixup(hearing.run, hearing.observed)):
            result.findings = [values.mixup_finding(mixup, findings)]  # Mislabelled inputs look overwritten too.
        else:
            allowed = self._trial.scope.allowed_changes
            result.findings = [*findings, *values.check_inputs_kept(self._graph, replayed.inputs, allowed)]
        result.doubts += values.doubts(self._graph, result.comparisons)
        result.remarks += values.remarks(self._graph, result.comparisons)
        result.add(self._trial.candidate.assess(self._reference, replayed))

    def _trusted(self, observed: Observed) -> Observed:
        """A backend that absorbs inputs may fold a node into the one before, which keeps its name but not its value."""
        lost = self._partition.lost if self._partition and self._trial.scope.allowed_changes else ()
        folded = {source for place in lost for source in self._graph.nodes[place].inputs}
        return replace(observed, taps={tensor: seen for tensor, seen in observed.taps.items() if tensor not in folded})

    def _mixup(self, run: ForwardRun, observed: Observed) -> dict[str, str] | None:
        """Looks for a confusion of input orders under which the reference gives what the candidate gave."""
        order, feeds = self._partition.input_order if self._partition else (), run.step.feeds
        model, names = self._reference.model, self._graph.input_names()
        # After a reshape the weights are already in place, and only the data can be confused.
        before, after = ([name for name in listed if name in model.data] for listed in (names, order))
        for mixup in (*positional_mixups(names, order, set(model.aux)), *positional_mixups(before, after, set())):
            if all(feeds[name].spec == feeds[other].spec for name, other in mixup.items()):
                replayed = self._reference.replay_exchanged(run, observed, mixup.items())
                if all(comparison.judgement.status in AGREED for comparison in replayed.comparisons):
                    return mixup
        return None
