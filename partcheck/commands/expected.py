"""Holds a build or an ONNX file to results that were saved earlier: a recording, or outputs alone."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from partcheck.commands.assemble import Checked, check_file, require_used_libraries, sides_for
from partcheck.commands.onnx_files import open_file, open_onnx_runtime
from partcheck.commands.opening import open_adapted
from partcheck.commands.setups import open_framework, shipped_setups
from partcheck.engine.driver import check_pairs
from partcheck.engine.reference import Reference
from partcheck.errors import PartcheckError, counted, listing
from partcheck.formats.checkpoint import Model
from partcheck.formats.recording import Recording, read_expected
from partcheck.ir import operators
from partcheck.ir.counterparts import in_output_order, translated
from partcheck.ir.roles import Role
from partcheck.models.data import Inputs
from partcheck.models.feeds import Feeds
from partcheck.models.prepared import PreparedModel
from partcheck.options import CompareOptions
from partcheck.protocol.jobs import Setup
from partcheck.results.report import BuildRecord
from partcheck.runtime.framework import Framework
from partcheck.runtime.session import Session
from partcheck.sides.recording import SavedSide


def recorded_model(path: str) -> Model:
    if not isinstance(saved := read_expected(Path(path)), Recording):
        raise PartcheckError(
            f"{path} holds outputs alone. Give MXNet's model too: `compare MODEL FILE.onnx --expected …`."
        )
    return Model(path, saved.graph)


def check_expected(session: Session, name: Model | str, onnx: str | None, options: CompareOptions) -> Checked:
    """With an `onnx` file, that is the candidate, and MXNet only replays."""
    own, path = options.of_side("reference" if onnx else "candidate"), Path(options.expected or "")
    if options.static:
        raise PartcheckError("--expected holds values, and --static compares none. Drop one of the two.")
    framework, saved, source = open_framework(session, own), read_expected(path), open_adapted(session, name, own)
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

    side = SavedSide(feeds, Setup(model.plain_route), outputs=outputs, recording=recording)
    reference = Reference(side, options.tolerance)
    scope, old = (
        replace(options.scope, investigates=True),
        BuildRecord("reference", recording.mxnet if recording else "saved outputs", str(path)),
    )
    if onnx:
        checked = check_file(reference, open_file(open_onnx_runtime(session, options), onnx, source), scope)
        return checked._replace(builds=[old, checked.builds[1]])
    setups, remarks = shipped_setups(model, options)
    ledger = check_pairs(reference, sides_for(feeds, setups, is_foreign=True), scope)
    ledger.remarks += remarks
    require_used_libraries(ledger, framework, options, model.graph)
    return Checked(ledger, [old, framework.record("candidate")])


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
