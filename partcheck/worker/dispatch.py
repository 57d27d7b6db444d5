"""Which function does which job."""

from __future__ import annotations

import os
from typing import Any, Callable

from partcheck.protocol import jobs
from partcheck.protocol.channel import Channel, Request
from partcheck.worker import imports, progress
from partcheck.worker.int8 import quantiser
from partcheck.worker.int8.replay import replay_quantised
from partcheck.worker.mx import backward, binding, choosing, compat, forward, generation, inference, survey, words, zoo
from partcheck.worker.reference import gradient_judge, interpreter, synthesis
from partcheck.worker.scripts import run_script

_HANDLERS: dict[type, Callable[[Any], Any]] = {
    jobs.Survey: survey.survey,
    jobs.TryBfloat16: survey.try_bfloat16,
    jobs.Load: inference.load,
    jobs.Infer: inference.infer,
    jobs.Choose: choosing.choose,
    jobs.ReadSchemas: generation.schemas,
    jobs.Generate: generation.generate,
    jobs.Synthesise: synthesis.synthesise,
    jobs.Bind: binding.bind,
    jobs.Forward: forward.forward,
    jobs.Replay: interpreter.replay,
    jobs.Quantise: quantiser.quantise,
    jobs.ReplayQuantised: replay_quantised,
    jobs.Backward: backward.backward,
    jobs.JudgeTraining: gradient_judge.judge_training,
    jobs.RunScript: run_script,
    jobs.ExportZooModel: zoo.export,
}


def run(request: Request, channel: Channel) -> Any:
    progress.connect(channel)
    words.unbuffer_native_output()
    words.die_at_once()
    compat.start_openmp()
    for each in request.imports:
        imports.run(each)
    for library in request.libraries:
        progress.stage("library")
        compat.load_library(library)
    setup = getattr(request.job, "setup", jobs.Setup())
    if setup.traces_crashes:
        words.trace_crashes()
    if not setup.fusion:  # On a GPU, a bind fuses pointwise operators whatever the backend.
        os.environ.setdefault("MXNET_USE_FUSION", "0")
    try:
        return _HANDLERS[type(request.job)](request.job)
    finally:
        words.print_error_messages(request.libraries)
