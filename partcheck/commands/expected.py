"""Compares a build with results that were saved earlier: a recording, or outputs alone.

The old build is gone, so the roles turn round. The new build replays the graph on the saved tensors.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from partcheck.checks import values
from partcheck.commands.explanation import explained
from partcheck.commands.onnx_files import open_file, open_onnx_runtime
from partcheck.commands.reporting import onnx_report, report_of
from partcheck.commands.setups import open_framework, shipped_setups, unused_libraries
from partcheck.engine.candidate import Candidate, Kinship
from partcheck.engine.onnx.candidate import OnnxCandidate
from partcheck.engine.reference import Reference
from partcheck.engine.result import ScenarioResult
from partcheck.engine.scenarios import DEFAULT, Scenario
from partcheck.engine.schedule import run_trials
from partcheck.errors import PartcheckError, counted, listing
from partcheck.formats.checkpoint import Model
from partcheck.formats.recording import Recording, read_expected
from partcheck.ir import operators
from partcheck.ir.blob import Blob, digest
from partcheck.ir.counterparts import counterparts, in_output_order, translated
from partcheck.ir.graph import Graph, Tensor
from partcheck.ir.roles import Role
from partcheck.models.data import Inputs
from partcheck.models.feeds import Feeds
from partcheck.models.prepared import PreparedModel
from partcheck.models.zoo import open_model
from partcheck.numerics.judgement import Status
from partcheck.options import CompareOptions
from partcheck.protocol.facts import Comparison, Observed, Seen
from partcheck.results.report import BuildRecord, Report
from partcheck.runtime.framework import Framework
from partcheck.runtime.session import Session


def recorded_model(path: str) -> Model:
    if not isinstance(saved := read_expected(Path(path)), Recording):
        raise PartcheckError(
            f"{path} holds outputs alone. Give MXNet's model too: `compare MODEL FILE.onnx --expected …`."
        )
    return Model(path, saved.graph)


def compare_expected(session: Session, name: Model | str, onnx: str | None, options: CompareOptions) -> Report:
    """With an `onnx` file, that is the candidate, and MXNet only replays."""
    own, path = options.of_side("reference" if onnx else "candidate"), Path(options.expected or "")
    if options.static:
        raise PartcheckError("--expected holds values, and --static compares none. Drop one of the two.")
    framework, saved, source = open_framework(session, own), read_expected(path), open_model(session, name, own.params)
    recording = saved if isinstance(saved, Recording) else None
    if isinstance(saved, Recording):
        feeds, outputs = _recorded_feeds(framework, source, own.inputs, saved, path), saved.outputs
    else:
        feeds = _saved_feeds(framework, source, own.inputs, path)
        outputs = in_output_order(feeds.model.graph, feeds.model.output_names, saved)
    model = feeds.model
    if len(outputs) != len(model.graph.heads):
        raise PartcheckError(
            f"{path} holds {counted(len(outputs), 'array')}, and {source.label} has {len(model.graph.heads)} outputs. "
            "Save one array for each."
        )

    reference, file = (
        Reference(feeds, options.onnx_tolerance if onnx else options.tolerance),
        onnx and open_file(open_onnx_runtime(session, options), onnx, source),
    )
    setups, remarks = ([], []) if file else shipped_setups(model, options)
    candidates = [Candidate(feeds, setup, label, Kinship.AGAINST_SAVED) for label, setup in setups]
    candidates += [OnnxCandidate.of(feeds, file)] if file else []

    def departures(scenario: Scenario) -> ScenarioResult:
        return _departures(reference, outputs, recording) if scenario.name == DEFAULT else ScenarioResult()

    tried = run_trials(reference, candidates, options.scope, departures)
    tried.shared.remarks += remarks
    tried.shared.doubts += unused_libraries(framework, options.backend, model.graph)
    if file:
        words = ("compare", *[source.label] * (source.label != options.expected), file.label)
        report = onnx_report(tried, file.framework, file.label, options, words, outputs)
    else:
        report = report_of(tried, options, ("compare", source.label), outputs)
    old = recording.mxnet if recording else "saved outputs"
    report.builds = [
        BuildRecord("reference", old, str(path)),
        file.framework.record() if file else framework.record("candidate"),
    ]
    return report


def _departures(reference: Reference, outputs: list[Blob], recording: Recording | None) -> ScenarioResult:
    """Where the saved results are not what the graph gives on this build."""
    graph, comparisons = reference.graph, _replay_saved(reference, outputs, recording)
    findings, remarks = list(values.check_values(graph, (), comparisons)), list(values.remarks(graph, comparisons))
    if recording:
        findings = explained(findings, reference.model, recording.mxnet, reference.model.framework.build.version)
    elif findings:
        remarks.append("Outputs alone cannot locate a change. A recording from `partcheck record` can.")
    return ScenarioResult(findings, list(values.doubts(graph, comparisons)), remarks, comparisons, [outputs])


def _recorded_feeds(framework: Framework, model: Model, inputs: Inputs, recording: Recording, path: Path) -> Feeds:
    if not model.params_file:
        model = replace(
            model, weights=translated(recording.weights, recording.graph, model.graph), params_file=str(path)
        )
    names = set(model.graph.input_names())
    if recording.data and not names & recording.data.keys():
        raise PartcheckError(f"{path} was recorded with the data {listing(recording.data)}, which {model.label} lacks.")
    if inputs.files or inputs.shapes:
        remark = f"The data is that of {path}; --input and --shape are not used."
        model, inputs = replace(model, remarks=(*model.remarks, remark)), replace(inputs, files={}, shapes={})
    given = {name: blob for name, blob in recording.data.items() if name in names}
    return Feeds(PreparedModel(framework, model, inputs, given))


def _saved_feeds(framework: Framework, source: Model, inputs: Inputs, path: Path) -> Feeds:
    model = PreparedModel(framework, source, inputs)
    unknown = [name for name in model.data if name not in inputs.files and not _may_be_zeros(model, name)]
    if unknown:
        raise PartcheckError(
            f"{path} holds outputs alone. Give the data that they came from: --input {unknown[0]}=FILE."
        )
    if not source.params_file and len(model.uses) > len(model.data):
        raise PartcheckError(f"{path} holds outputs alone. Give the weights that they came from: --params FILE.")
    return Feeds(model, zeroed=model.graph.input_names())


def _may_be_zeros(model: PreparedModel, name: str) -> bool:
    """First states usually are, and a label that only the backward pass reads makes no difference."""
    graph = model.graph
    reached = graph.downstream(graph.input_places(name), operators.forward_inputs)
    return model.uses[name].role is Role.STATE or not any(head.node in reached for head in graph.heads)


def _replay_saved(reference: Reference, outputs: list[Blob], recording: Recording | None) -> list[Comparison]:
    model, first = reference.model, reference.default_scenario.passes[0]
    seen = [_seen(blob, recording) for blob in outputs]
    taps: dict[Tensor, list[Seen]] = {}
    if recording:
        specs = {tensor: blob.spec for tensor, blob in recording.tensors.items()}
        pairs = counterparts(recording.graph, specs, model.graph, model.signature.tensors)
        taps = {ours: [_seen(recording.tensors[theirs], recording)] for theirs, ours in pairs.items()}
    comparisons = reference.replay(first, Observed(seen, taps)).comparisons
    if recording and values.having(Status.WRONG, comparisons) and not _is_same_model(reference.feeds, recording):
        alone = reference.replay(first, Observed(seen)).comparisons
        comparisons = comparisons if values.having(Status.WRONG, alone) else alone
    return list(map(_turned_round, comparisons))


def _is_same_model(feeds: Feeds, recording: Recording) -> bool:
    def outline(graph: Graph) -> list[object]:
        return [(node.name, node.inputs, node.is_variable or node.op_attrs) for node in graph.nodes]

    def digests(weights: Mapping[str, Blob]) -> dict[str, str]:
        return {name: recording.digest(blob) for name, blob in weights.items()}

    return outline(feeds.model.graph) == outline(recording.graph) and digests(feeds.weights) == digests(
        recording.weights
    )


def _seen(blob: Blob, recording: Recording | None) -> Seen:
    return Seen(recording.digest(blob) if recording else digest(blob.load()), blob)


def _turned_round(comparison: Comparison) -> Comparison:
    """It is the saved value that was expected."""
    worst = comparison.judgement.worst
    worst = worst and worst._replace(got=worst.expected, expected=worst.got)
    return comparison._replace(judgement=comparison.judgement._replace(worst=worst))
