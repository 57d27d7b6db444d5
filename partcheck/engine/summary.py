"""Fills a report from the ledger. Each row is derived once, last, so that none can contradict a finding."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from partcheck.engine.ledger import Ledger, obligations_of
from partcheck.engine.reference import Reference
from partcheck.engine.result import UNSTEADY, Result
from partcheck.engine.scenarios import DEFAULT, EDGES, GRADIENTS, NEW_WEIGHTS, REVIVAL, SCENARIOS
from partcheck.engine.scope import LIVENESS, VALUES
from partcheck.engine.trial import Trial
from partcheck.errors import counted, listing
from partcheck.ir.blob import Blob
from partcheck.ir.graph import Tensor
from partcheck.ir.roles import Kind
from partcheck.numerics.judgement import Judgement, Status
from partcheck.protocol.facts import Comparison
from partcheck.results.detail import ReportDetail, RunDetail, attach
from partcheck.results.detections import detection_outputs, picture_of, read_detections
from partcheck.results.report import Report, Run
from partcheck.results.verdict import RunOutcome, outcome_of

_MEASURED = (Status.ROUNDING, Status.WRONG)
_SCENARIOS = {VALUES: DEFAULT} | {name: name for name in (REVIVAL, *SCENARIOS, GRADIENTS, EDGES)}


def summarise(ledger: Ledger, report: Report, route: str) -> None:
    """Fills the report. `route` is for the findings that belong to no one run."""
    shared = Result()
    for result in ledger.shared.values():
        shared.add(result)
    for trial in ledger.trials:
        setup, row = trial.candidate.setup, _row(trial, shared if trial.ran(VALUES) else Result())
        report.runs.append(row)
        report.findings += [f.but(route=setup.route, ops=setup.ops) for f in trial.result.findings]
        report.remarks += [
            *trial.result.remarks,
            *_remarks(trial, ledger),
            *trial.candidate.annotate(trial.reference, row),
        ]
    report.findings += [finding.but(route=route) for finding in shared.findings]
    report.checks, report.doubts = ledger.obligations(), ledger.doubts()
    report.assumes += _taken_for_granted(ledger)
    report.remarks += [*shared.remarks, *ledger.remarks]
    unchanged = [run.name for run in report.runs if run.outcome == "unchanged"]
    if 0 < len(unchanged) < len(report.runs):
        report.remarks.append(f"The backend left the graph as it was in these runs: {'; '.join(unchanged)}.")
    if ledger.reference.session.keeps_detail:
        attach(report, _detail(ledger, shared))


def _taken_for_granted(ledger: Ledger) -> list[str]:
    """Lists what a pass assumes though nobody declared it."""
    model, scope = ledger.reference.model, ledger.scope
    indices = [name for name in model.data if (c := model.uses[name].content) and c.kind is Kind.INDEX]
    has_kernels = any(
        t.candidate.setup.backend and not (t.candidate.is_bit_exact or t.refusal(NEW_WEIGHTS)) for t in ledger.trials
    )
    assumed = {
        f"that each index in {listing(indices, 3)} lies within its table": bool(indices),
        "that an executor keeps the weights of its first pass, as built-in backends do": has_kernels
        and not (scope.frozen_weights or NEW_WEIGHTS in scope.checks),
    }
    return [] if scope.static else [text for text, holds in assumed.items() if holds]


def _row(trial: Trial, shared: Result) -> Run:
    """What all trials share counts for each one whose passes ran."""
    own, setup, partition = trial.result, trial.candidate.setup, trial.correspondence.partition
    comparisons, findings = [*own.comparisons, *shared.comparisons], [*own.findings, *shared.findings]
    errors = [each.judgement.error for each in comparisons if each.judgement.status in _MEASURED]
    taken = trial.correspondence.taken
    return Run(
        route=setup.route,
        label=trial.candidate.label,
        ops=setup.ops,
        outcome=_outcome(trial, shared),
        regions=len(partition.regions) if partition else 0,
        nodes_taken=len(taken),
        nodes_left=tuple(node.name for at, node in trial.reference.graph.operators() if taken and at not in taken),
        moved_inputs=tuple(trial.candidate.moved_inputs),
        scenarios=[
            _SCENARIOS[name] for name, result in trial.results.items() if name in _SCENARIOS and _has_run(result)
        ],
        tensors_compared=len({each.tensor for each in comparisons}),
        largest_error=max([*errors, *(finding.error or 0 for finding in findings)], default=0),
        edge_probes=own.probes,
        coverage=trial.results.get(LIVENESS, Result()).coverage,
    )


def _has_run(result: Result) -> bool:
    return bool(result.findings) or not result.skip


def _outcome(trial: Trial, shared: Result) -> RunOutcome:
    outcomes = {each.outcome for each in obligations_of(trial) if each.required}
    outcomes.add(outcome_of(shared.findings, shared.doubts))
    if outcomes != {"held"}:
        return "different" if "failed" in outcomes else "inconclusive"
    if trial.result.control_failure or trial.results.get(LIVENESS, Result()).skip is UNSTEADY:
        return "skipped"
    return "equivalent" if trial.correspondence.differs else "unchanged"


def _remarks(trial: Trial, ledger: Ledger) -> Iterator[str]:
    side, partition = trial.candidate, trial.correspondence.partition
    for check, result in trial.results.items():
        if result.control_failure:
            what = "run this model" if result.control_failure is trial.result.control_failure else f"do {check}"
            yield f"Route {side.setup.route} cannot {what} even without the backend: {result.control_failure}"
    if partition and partition.is_opaque:
        yield "The backend shows neither its regions nor the tensors between them, so only the outputs were compared."
    if partition and (rewritten := [name for name in partition.supplied if name in side.model.signature.inputs]):
        yield (
            f"The backend rewrites {listing(rewritten, 3)}. Their gradients and the inner tensors after them may "
            "differ on purpose, and were not compared."
        )
    if (moved := side.moved_inputs) and not ledger.findings:
        under = f" under {side.label}" if side.label else ""
        yield f"Partitioning{under} changes the DFS order of {counted(len(moved), 'input')}: {listing(moved, 3)}."


def _detail(ledger: Ledger, shared: Result) -> ReportDetail:
    reference = ledger.reference
    outputs = [next(iter(trial.result.outputs), []) for trial in ledger.trials]
    shapes = [blob.spec.shape for blob in next(filter(None, outputs), [])]
    picture = picture_of(reference.feeds.passes[0].values()) if detection_outputs(shapes) else None
    expected = (shared.outputs[0] if shared.outputs else _unpartitioned_outputs(reference)) if picture else ()

    def of(trial: Trial, own: Sequence[Blob]) -> RunDetail:
        partition = trial.correspondence.partition
        return RunDetail(
            partition.regions if partition else (),
            partition.input_order if partition and not trial.correspondence.outputs_decide else (),
            _worst([*trial.result.comparisons, *shared.comparisons]),
            read_detections(expected, own, picture) if picture and own else None,
        )

    runs = tuple(map(of, ledger.trials, outputs))
    shown = picture if any(run.detections for run in runs) else None
    return ReportDetail(reference.graph, reference.model.signature.tensors, runs, shown)


def _unpartitioned_outputs(reference: Reference) -> list[Blob]:
    """A replay carries on from the candidate's tensors, so the reference's own outputs take a run of their own."""
    scenario = reference.default_scenario
    with reference.session.spool() as spool:
        passes = reference.side.plain().run(replace(scenario, passes=scenario.passes[:1]), spool, tapped=False).value
        return [Blob.of(blob.load()) for observed in passes or () for blob in observed.output_blobs]


def _worst(comparisons: Iterable[Comparison]) -> dict[Tensor, Judgement]:
    severity = {status: rank for rank, status in enumerate(Status)}
    ranked = sorted(comparisons, key=lambda each: (severity[each.judgement.status], each.judgement.error))
    return {each.tensor: each.judgement for each in ranked}
