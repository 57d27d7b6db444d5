"""The exporter's worker: it writes a file, or runs a script that needs both MXNet and ONNX."""

from __future__ import annotations

import re

import onnx

from partcheck.ir.onnx_graph import spellings
from partcheck.protocol.channel import Channel, Request
from partcheck.protocol.jobs import RunScript
from partcheck.protocol.onnx_jobs import NATIVE_OPSET, OPSET, Exported, ExportOnnx, ListConverters
from partcheck.worker import progress
from partcheck.worker.export import mxnets_own
from partcheck.worker.export.cures import own_operators
from partcheck.worker.export.translation import translated
from partcheck.worker.scripts import run_script

_REJECTION = re.compile(r"\(op_type:(\w+), node name: (.*?)/\w+\): (.*)")


def run(request: Request, channel: Channel) -> Exported | list[str] | int:
    progress.connect(channel)
    if isinstance(request.job, ListConverters):
        return _operators(request.job.cures)
    return run_script(request.job) if isinstance(request.job, RunScript) else _export(request.job)


def _operators(with_cures: bool) -> list[str]:
    return sorted({*mxnets_own.converters(), *(own_operators() if with_cures else ())})


def _export(job: ExportOnnx) -> Exported:
    progress.stage(OPSET)
    if job.opset > onnx.defs.onnx_opset_version():
        raise ValueError(f"its newest is {onnx.defs.onnx_opset_version()}")
    progress.stage("export")
    known = set(_operators(job.cures))
    unknown = {place: "" for place, node in job.graph.operators() if node.op not in known}
    if unknown:
        return Exported({}, unknown, {})
    graph, exported = translated(job) if job.cures else (mxnets_own.whole_graph(job), Exported({}, {}, {}))
    if not exported.refused:
        opset = NATIVE_OPSET if job.cures else job.opset
        model = onnx.helper.make_model(
            graph, opset_imports=[onnx.helper.make_opsetid("", opset)], producer_name="partcheck"
        )
        if opset != job.opset:
            progress.stage(OPSET)
            model = onnx.version_converter.convert_version(model, job.opset)
        model.ir_version = onnx.helper.find_min_ir_version_for(model.opset_import)
        onnx.save(model, job.path, format="protobuf")
        if job.cures:
            exported.refused.update(_rejected(job))
    return exported


def _rejected(job: ExportOnnx) -> dict[int, str]:
    """The node whose translation ONNX's checker rejects. An error that names none is raised."""
    progress.stage("onnx.checker")
    try:
        onnx.checker.check_model(job.path, full_check=True)
    except onnx.shape_inference.InferenceError as error:
        found = _REJECTION.search(str(error))
        places = {names[0]: tensor.node for tensor, names in spellings(job.graph, job.specs).items()}
        if not found or found[2] not in places:
            raise
        return {places[found[2]]: f"it writes a {found[1]} that ONNX rejects ({found[3].strip()})"}
    return {}
