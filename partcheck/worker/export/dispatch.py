"""The exporter's worker: it writes a file, or runs a script that needs both MXNet and ONNX."""

from __future__ import annotations

import onnx

from partcheck.protocol.channel import Channel, Request
from partcheck.protocol.jobs import RunScript
from partcheck.protocol.onnx_jobs import NATIVE_OPSET, OPSET, Exported, ExportOnnx, ListConverters
from partcheck.worker import progress
from partcheck.worker.export import mxnets_own
from partcheck.worker.export.translation import translated
from partcheck.worker.scripts import run_script


def run(request: Request, channel: Channel) -> Exported | list[str] | int:
    progress.connect(channel)
    if isinstance(request.job, ListConverters):
        return mxnets_own.converters()
    return run_script(request.job) if isinstance(request.job, RunScript) else _export(request.job)


def _export(job: ExportOnnx) -> Exported:
    progress.stage("export")
    known = set(mxnets_own.converters())
    unknown = {place: "" for place, node in job.graph.operators() if node.op not in known}
    if unknown:
        return Exported({}, unknown)
    graph, exported = translated(job) if job.cures else (mxnets_own.whole_graph(job), Exported({}, {}))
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
            progress.stage("onnx.checker")
            onnx.checker.check_model(job.path, full_check=True)
    return exported
