"""Which function does which job, in a worker for ONNX Runtime."""

from __future__ import annotations

from typing import Any, Callable

from partcheck.protocol import onnx_jobs
from partcheck.protocol.channel import Channel, Request
from partcheck.worker import progress
from partcheck.worker.ort import reading, running

_HANDLERS: dict[type, Callable[[Any], Any]] = {
    onnx_jobs.SurveyOnnxRuntime: running.survey,
    onnx_jobs.ReadOnnx: reading.read,
    onnx_jobs.CutOnnx: reading.cut,
    onnx_jobs.LoadOnnx: running.load,
    onnx_jobs.CountKernels: running.count_kernels,
    onnx_jobs.RunOnnx: running.run,
}


def run(request: Request, channel: Channel) -> Any:
    progress.connect(channel)
    return _HANDLERS[type(request.job)](request.job)
