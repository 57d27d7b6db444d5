"""What lies behind a report, as plain data that outlives the session. The HTML report draws it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from partcheck.engine.candidate import Candidate
from partcheck.engine.reference import Reference
from partcheck.engine.trial import Trial
from partcheck.ir.blob import Blob, Spec
from partcheck.ir.graph import Graph, Tensor
from partcheck.ir.partition import Region
from partcheck.numerics.judgement import Judgement, Status
from partcheck.protocol.facts import Comparison
from partcheck.protocol.jobs import Setup
from partcheck.results.detections import Detections, detection_outputs, picture_of, read_detections
from partcheck.results.report import Report


@dataclass(frozen=True)
class RunDetail:
    regions: tuple[Region, ...]
    #: Empty if there is no partitioned graph to read it from.
    input_order: tuple[str, ...]
    #: Each compared tensor's worst result in any pass.
    judgements: dict[Tensor, Judgement]
    detections: Detections | None = None


@dataclass(frozen=True)
class ReportDetail:
    graph: Graph
    specs: dict[Tensor, Spec]
    #: One for each of the report's runs.
    runs: tuple[RunDetail, ...]
    #: What a detector was shown, as bytes of shape (height, width, 3).
    picture: Blob | None = None


def detail_of(report: Report) -> ReportDetail | None:
    return vars(report).get("detail")


def attach(report: Report, detail: ReportDetail) -> None:
    """Not a field, so that it stays out of the JSON."""
    vars(report)["detail"] = detail


def keep_detail(
    report: Report,
    reference: Reference,
    trials: Sequence[Trial] = (),
    saved_outputs: Sequence[Blob] = (),
    saved_comparisons: Sequence[Comparison] = (),
) -> None:
    """Does nothing unless the session asks for it. Saved results, if there are any, stand for the reference."""
    subject = reference.subject
    if not subject.side.runtime.session.keeps_detail:
        return
    shapes = next(([blob.spec.shape for blob in trial.outputs[0]] for trial in trials if trial.outputs), [])
    picture = picture_of(subject.passes[0].values()) if detection_outputs(shapes) else None
    expected = (saved_outputs or _unpartitioned_outputs(reference)) if picture else ()
    runs = tuple(
        RunDetail(
            trial.partition.regions if trial.partition else (),
            trial.partition.input_order if trial.partition and not trial.candidate.outputs_decide else (),
            _worst([*trial.comparisons, *saved_comparisons]),
            read_detections(expected, trial.outputs[0], picture) if picture and trial.outputs else None,
        )
        for trial in trials
    )
    shown = picture if any(run.detections for run in runs) else None
    attach(report, ReportDetail(subject.graph, subject.target.signature.tensors, runs, shown))


def _unpartitioned_outputs(reference: Reference) -> list[Blob]:
    """A replay carries on from the candidate's tensors, so the reference's own outputs take a run of their own."""
    subject, scenario = reference.subject, reference.default_scenario
    with subject.side.runtime.session.spool() as spool:
        plain = Candidate(subject, Setup(), "the reference's boxes")
        passes = plain.run(replace(scenario, passes=scenario.passes[:1]), spool, tapped=False).value
        return [Blob.of(seen.blob.load()) for observed in passes or () for seen in observed.outputs if seen.blob]


def _worst(comparisons: Iterable[Comparison]) -> dict[Tensor, Judgement]:
    severity = {status: rank for rank, status in enumerate(Status)}
    ranked = sorted(comparisons, key=lambda each: (severity[each.judgement.status], each.judgement.error))
    return {each.tensor: each.judgement for each in ranked}
