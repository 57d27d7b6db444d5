"""Which function does which job, in a worker for ONNX Runtime."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from partcheck.protocol import jobs, onnx_jobs, provider_jobs
from partcheck.protocol.channel import Channel, Request
from partcheck.worker import progress
from partcheck.worker.ort import graphs, interpreter, providers, reading, running, sessions
from partcheck.worker.ort.generation import models, seen_patterns
from partcheck.worker.scripts import run_script

_HANDLERS: dict[type, Callable[[Any], Any]] = {
    onnx_jobs.SurveyOnnxRuntime: running.survey,
    onnx_jobs.ReadOnnx: reading.read,
    onnx_jobs.CutOnnx: reading.cut,
    onnx_jobs.LoadOnnx: running.load,
    onnx_jobs.CountKernels: running.count_kernels,
    onnx_jobs.RunOnnx: running.run,
    jobs.Load: interpreter.load,
    jobs.Infer: interpreter.infer,
    jobs.Replay: interpreter.replay,
    jobs.RunScript: run_script,
    provider_jobs.ReadOnnxSchemas: models.schemas,
    provider_jobs.ReadOnnxPatterns: seen_patterns.read,
    provider_jobs.GenerateOnnx: models.generate,
    provider_jobs.SimplifyOnnx: models.simplify,
    provider_jobs.ImportOnnx: graphs.imported,
    provider_jobs.ListProviders: sessions.providers,
    provider_jobs.Assign: providers.assign,
    provider_jobs.RunSession: providers.run,
    provider_jobs.ListPasses: providers.passes_that_fire,
    provider_jobs.WriteOnnx: providers.write,
}


def run(request: Request, channel: Channel) -> Any:
    progress.connect(channel)
    for library in request.libraries:
        sessions.register(library)
    return _HANDLERS[type(request.job)](request.job)
