"""Compares a build with results that were saved earlier: a recording, or outputs alone.

The old build is gone, so the roles turn round. The new build replays the graph on the saved tensors.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import msgspec

from partcheck.checks import values
from partcheck.commands.shipped import add_departures, explained, setups
from partcheck.engine.candidate import Candidate
from partcheck.engine.reference import Reference
from partcheck.engine.schedule import new_report, run_trials
from partcheck.engine.trial import Trial
from partcheck.errors import PartcheckError, counted, listing
from partcheck.formats.checkpoint import Model
from partcheck.formats.recording import Recording, read_expected
from partcheck.ir import operators
from partcheck.ir.blob import Blob, digest
from partcheck.ir.counterparts import counterparts, in_output_order, translated
from partcheck.ir.graph import Graph, Tensor
from partcheck.ir.roles import Role
from partcheck.models.prepared import Subject
from partcheck.models.zoo import open_model
from partcheck.numerics.judgement import Status
from partcheck.options import CompareOptions
from partcheck.protocol.facts import Comparison, Observed, Seen
from partcheck.results.detail import keep_detail
from partcheck.results.report import BuildRecord, Report
from partcheck.runtime.framework import Framework
from partcheck.runtime.session import Session


def compare_expected(session: Session, name: str, options: CompareOptions) -> Report:
    side, path = Framework(session, options.of_side("candidate")), Path(options.expected or "")
    if options.static:
        raise PartcheckError("--expected holds values, and --static compares none. Drop one of the two.")
    saved, model = read_expected(path), open_model(session, name, side.options.params)
    if isinstance(saved, Recording):
        subject, outputs = _recorded_subject(side, model, saved, path), saved.outputs
    else:
        subject = _saved_subject(side, model, path)
        outputs = in_output_order(subject.graph, subject.output_names, saved)
    if len(outputs) != len(subject.graph.heads):
        raise PartcheckError(
            f"{path} holds {counted(len(outputs), 'array')}, and {name} has {len(subject.graph.heads)} outputs. "
            "Save one array for each."
        )

    reference, words = Reference(subject), ("compare", name)
    report = new_report(subject, options, *words)
    old = saved.mxnet if isinstance(saved, Recording) else "saved outputs"
    report.builds = [BuildRecord("reference", old, str(path)), side.record("candidate")]
    itself = {tensor: tensor for tensor in subject.target.signature.tensors}
    labelled, remarks = setups(subject, options)
    report.remarks += remarks
    trials = [Trial(Candidate(subject, setup, label, counterparts=itself)) for label, setup in labelled]
    run_trials(reference, trials, options, report, words)

    comparisons = _replay_saved(reference, outputs, saved if isinstance(saved, Recording) else None)
    keep_detail(report, reference, trials, outputs, comparisons)
    report.doubts += values.doubts(subject.graph, comparisons)
    report.remarks += values.remarks(subject.graph, comparisons)
    departures = list(values.check_values(subject.graph, (), comparisons))
    if isinstance(saved, Recording):
        departures = explained(departures, subject, old, side.build.version)
    elif departures:
        report.remarks.append("Outputs alone cannot locate a change. A recording from `partcheck record` can.")
    add_departures(report, reference, departures, [outputs], trials)
    for run in report.runs if departures and report.findings else ():
        run.outcome = "different"
    return report


def _recorded_subject(side: Framework, model: Model, recording: Recording, path: Path) -> Subject:
    if not model.params_file:
        model = replace(
            model, weights=translated(recording.weights, recording.graph, model.graph), params_file=str(path)
        )
    names = set(model.graph.input_names())
    if recording.data and not names & recording.data.keys():
        raise PartcheckError(f"{path} was recorded with the data {listing(recording.data)}, which {model.label} lacks.")
    if side.options.input or side.options.shape:
        model = replace(
            model, remarks=(*model.remarks, f"The data is that of {path}; --input and --shape are not used.")
        )
        side.options = msgspec.structs.replace(side.options, input={}, shape={})
    return Subject(side, model, given={name: blob for name, blob in recording.data.items() if name in names})


def _saved_subject(side: Framework, model: Model, path: Path) -> Subject:
    subject = Subject(side, model, zeroed=model.graph.input_names())
    unknown = [name for name in subject.data if name not in side.options.input and not _may_be_zeros(subject, name)]
    if unknown:
        raise PartcheckError(
            f"{path} holds outputs alone. Give the data that they came from: --input {unknown[0]}=FILE."
        )
    if not model.params_file and len(subject.uses) > len(subject.data):
        raise PartcheckError(f"{path} holds outputs alone. Give the weights that they came from: --params FILE.")
    return subject


def _may_be_zeros(subject: Subject, name: str) -> bool:
    """First states usually are, and a label that only the backward pass reads makes no difference."""
    graph = subject.graph
    reached = graph.downstream(graph.input_places(name), operators.forward_inputs)
    return subject.uses[name].role is Role.STATE or not any(head.node in reached for head in graph.heads)


def _replay_saved(reference: Reference, outputs: list[Blob], recording: Recording | None) -> list[Comparison]:
    subject, first = reference.subject, reference.default_scenario.passes[0]
    seen = [_seen(blob, recording) for blob in outputs]
    taps: dict[Tensor, list[Seen]] = {}
    if recording:
        specs = {tensor: blob.spec for tensor, blob in recording.tensors.items()}
        pairs = counterparts(recording.graph, specs, subject.graph, subject.target.signature.tensors)
        taps = {ours: [_seen(recording.tensors[theirs], recording)] for theirs, ours in pairs.items()}
    comparisons = reference.replay(first, Observed(seen, taps)).comparisons
    if recording and values.having(Status.WRONG, comparisons) and not _is_same_model(subject, recording):
        alone = reference.replay(first, Observed(seen)).comparisons
        comparisons = comparisons if values.having(Status.WRONG, alone) else alone
    return list(map(_turned_round, comparisons))


def _is_same_model(subject: Subject, recording: Recording) -> bool:
    def outline(graph: Graph) -> list[object]:
        return [(node.name, node.inputs, node.is_variable or node.op_attrs) for node in graph.nodes]

    def digests(weights: Mapping[str, Blob]) -> dict[str, str]:
        return {name: recording.digest(blob) for name, blob in weights.items()}

    return outline(subject.graph) == outline(recording.graph) and digests(subject.weights) == digests(recording.weights)


def _seen(blob: Blob, recording: Recording | None) -> Seen:
    return Seen(recording.digest(blob) if recording else digest(blob.load()), blob)


def _turned_round(comparison: Comparison) -> Comparison:
    """It is the saved value that was expected."""
    worst = comparison.judgement.worst
    worst = worst and worst._replace(got=worst.expected, expected=worst.got)
    return comparison._replace(judgement=comparison.judgement._replace(worst=worst))
