"""Fills a report from its trials. Each row is derived once, last, so that none can contradict a finding."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import msgspec

from partcheck.checks import quantised
from partcheck.engine.candidate import Candidate
from partcheck.engine.reference import Reference
from partcheck.engine.result import ScenarioResult
from partcheck.engine.schedule import TrialSet
from partcheck.engine.trial import Trial
from partcheck.errors import counted, listing
from partcheck.ir.blob import Blob
from partcheck.ir.graph import Tensor
from partcheck.numerics.judgement import Judgement, Status
from partcheck.protocol.facts import Comparison
from partcheck.protocol.jobs import Setup
from partcheck.results.detail import ReportDetail, RunDetail, attach
from partcheck.results.detections import detection_outputs, picture_of, read_detections
from partcheck.results.report import Report, Run
from partcheck.results.verdict import run_outcome

_MEASURED = (Status.ROUNDING, Status.WRONG)


def summarise(tried: TrialSet, report: Report, saved_outputs: Sequence[Blob] = ()) -> None:
    """Saved outputs, if there are any, stand for the reference's."""
    trials, shared = tried.trials, tried.shared
    harmless = not any(trial.result.findings for trial in trials)
    for trial in trials:
        setup = trial.candidate.setup
        report.runs.append(_row(trial, shared))
        report.findings += [msgspec.structs.replace(f, route=setup.route, ops=setup.ops) for f in trial.result.findings]
        report.doubts += trial.result.doubts
        report.remarks += [*trial.result.remarks, *_remarks(trial, harmless)]
        report.remarks += quantised.precision_remark(precision) if (precision := report.runs[-1].precision) else []
    report.findings += [msgspec.structs.replace(finding, route="bind") for finding in shared.findings]
    report.doubts += shared.doubts
    report.remarks += shared.remarks
    partitions = [t.partition for t in trials if t.candidate.setup.backend and not t.result.control_failure]
    has_stopped = any(finding.stage == "partition" for finding in report.findings)
    if partitions and not has_stopped and all(partition and not partition.changed for partition in partitions):
        report.doubts.append(f"Backend {report.backend} left the graph as it was, so nothing was put to the test.")
    elif unchanged := [run.name for run in report.runs if run.outcome == "unchanged"]:
        report.remarks.append(f"The backend left the graph as it was in these runs: {'; '.join(unchanged)}.")
    if tried.reference.session.keeps_detail:
        attach(report, _detail(tried, saved_outputs))


def _row(trial: Trial, shared: ScenarioResult) -> Run:
    """What all trials share counts for each one whose passes ran."""
    own, setup = trial.result, trial.candidate.setup
    shared = shared if trial.scenarios else ScenarioResult()
    comparisons, findings = [*own.comparisons, *shared.comparisons], [*own.findings, *shared.findings]
    errors = [each.judgement.error for each in comparisons if each.judgement.status in _MEASURED]
    return Run(
        route=setup.route,
        label=trial.candidate.label,
        ops=setup.ops,
        outcome=run_outcome(
            faults=findings,
            doubts=own.doubts or (shared.doubts and not trial.is_vacuous),
            skipped=bool(own.control_failure) or trial.is_vacuous,
            unchanged=not trial.differs,
        ),
        regions=len(trial.partition.regions) if trial.partition else 0,
        nodes_taken=len(trial.taken),
        moved_inputs=tuple(trial.moved_inputs),
        scenarios=trial.scenarios,
        tensors_compared=len({each.tensor for each in comparisons}),
        largest_error=max([*errors, *(finding.error or 0 for finding in findings)], default=0),
        edge_probes=trial.probes,
        coverage=trial.coverage,
        precision=quantised.precision_record(trial.reference.graph, own.losses) if own.losses else None,
    )


def _remarks(trial: Trial, harmless: bool) -> Iterator[str]:
    if failure := trial.result.control_failure:
        yield f"Route {trial.candidate.setup.route} cannot run this model even without the backend: {failure}"
    if trial.partition and trial.partition.is_opaque:
        yield "The backend shows neither its regions nor the tensors between them, so only the outputs were compared."
    yield from quantised.shortcut_remarks(trial.reference.graph, trial.result.shortcuts)
    if rewritten := trial.rewritten:
        yield (
            f"The backend rewrites {listing(rewritten, 3)}. Their gradients and the inner tensors after them may "
            "differ on purpose, and were not compared."
        )
    if (moved := trial.moved_inputs) and harmless:
        under = f" under {trial.candidate.label}" if trial.candidate.label else ""
        yield f"Partitioning{under} changes the DFS order of {counted(len(moved), 'input')}: {listing(moved, 3)}."


def _detail(tried: TrialSet, saved_outputs: Sequence[Blob]) -> ReportDetail:
    reference, trials = tried.reference, tried.trials
    shapes = next(
        ([blob.spec.shape for blob in trial.result.outputs[0]] for trial in trials if trial.result.outputs), []
    )
    picture = picture_of(reference.feeds.passes[0].values()) if detection_outputs(shapes) else None
    expected = (saved_outputs or _unpartitioned_outputs(reference)) if picture else ()
    runs = tuple(
        RunDetail(
            trial.partition.regions if trial.partition else (),
            trial.partition.input_order if trial.partition and not trial.candidate.outputs_decide else (),
            _worst([*trial.result.comparisons, *tried.shared.comparisons]),
            read_detections(expected, trial.result.outputs[0], picture) if picture and trial.result.outputs else None,
        )
        for trial in trials
    )
    shown = picture if any(run.detections for run in runs) else None
    return ReportDetail(reference.graph, reference.model.signature.tensors, runs, shown)


def _unpartitioned_outputs(reference: Reference) -> list[Blob]:
    """A replay carries on from the candidate's tensors, so the reference's own outputs take a run of their own."""
    scenario = reference.default_scenario
    with reference.session.spool() as spool:
        plain = Candidate(reference.feeds, Setup(reference.model.plain_route), "the reference's boxes")
        passes = plain.run(replace(scenario, passes=scenario.passes[:1]), spool, tapped=False).value
        return [Blob.of(seen.blob.load()) for observed in passes or () for seen in observed.outputs if seen.blob]


def _worst(comparisons: Iterable[Comparison]) -> dict[Tensor, Judgement]:
    severity = {status: rank for rank, status in enumerate(Status)}
    ranked = sorted(comparisons, key=lambda each: (severity[each.judgement.status], each.judgement.error))
    return {each.tensor: each.judgement for each in ranked}
