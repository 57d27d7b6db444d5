"""Runs an ONNX file with all of ONNX Runtime's optimisations, as its users do."""

from __future__ import annotations

import os
import re
import tempfile
from contextlib import contextmanager, suppress
from typing import Any, Iterator

import numpy as np
import onnx
import onnxruntime

from partcheck.ir.blob import Array, TensorFile, digest
from partcheck.protocol.facts import Observed, Seen
from partcheck.protocol.onnx_jobs import (
    PROVIDER,
    PROVIDER_SETTINGS,
    CountKernels,
    LoadOnnx,
    OnnxRuntime,
    RunOnnx,
    SurveyOnnxRuntime,
)
from partcheck.worker import progress
from partcheck.worker.onnx_protos import Proto, drop_unused
from partcheck.worker.ort.reading import opened, outline

# Its status codes, the path of the file, and the places in its own source.
_CLUTTER = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : |Load model from .*? failed: ?|Non-zero status code returned "
    r"|Name:'' |Node \(\) |Status Message: "
    r"|/\S+\.(cc|h|cpp):\d+ (.*?\)( const)?( \[with .*?\])? )?"
)
_FATAL_ONLY = 4
_LARGEST_PROTO = 1 << 30


def survey(_: SurveyOnnxRuntime) -> OnnxRuntime:
    library = os.path.dirname(onnxruntime.__file__)
    return OnnxRuntime(onnxruntime.__version__, library, tuple(onnxruntime.get_available_providers()))


def load(job: LoadOnnx) -> frozenset[str]:
    progress.stage("load")
    source, options = _source(opened(job.path), job.scratch), _options()
    options.optimized_model_filepath = optimised = "optimised.onnx"
    options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "weights")
    with suppress(RuntimeError):  # What a provider has compiled cannot be saved.
        _session(source, job.provider, options)
        return frozenset(outline(onnx.load(optimised, load_external_data=False).graph).tensors)
    progress.stage("load")
    _session(source, job.provider, _options())
    return frozenset()


def count_kernels(job: CountKernels) -> int:
    """Counts by a profile, which is the one account that every release gives of what a provider ran."""
    progress.stage("load")
    source, options = _source(opened(job.path), job.scratch), _options()
    options.enable_profiling = True
    session = _session(source, job.provider, options)
    progress.stage("pass 1")
    with _in_plain_words():
        session.run(None, {each.name: job.feeds[each.name].load() for each in session.get_inputs()})
    with open(session.end_profiling(), encoding="utf-8", errors="replace") as profile:
        return len(re.findall(rf'"provider"\s*:\s*"{job.provider}"', profile.read()))


def run(job: RunOnnx) -> list[Observed]:
    progress.stage("load")
    model, outputs = _tapped(job)
    with tempfile.TemporaryDirectory(dir=os.path.dirname(job.spool)) as scratch:
        session, spool = _session(_source(model, scratch), job.provider, _options()), TensorFile(job.spool)
    del model
    names = list(dict.fromkeys([*outputs, *(f"{name}:tap" for name in job.taps.values())]))
    passes = []
    for number, feeds in enumerate(job.steps):
        progress.stage(f"pass {number + 1}")
        with _in_plain_words():
            results = session.run(names, {each.name: feeds[each.name].load() for each in session.get_inputs()})
        seen = {name: _kept(np.asarray(result), spool) for name, result in zip(names, results)}
        taps = {tensor: [seen[f"{name}:tap"]] for tensor, name in job.taps.items()}
        passes.append(Observed([seen[name] for name in outputs], taps))
    return passes


def _tapped(job: RunOnnx) -> tuple[Proto, list[str]]:
    """The model with an output for each tap, and its own outputs."""
    model = opened(job.path)
    if job.taps_only:
        drop_unused(model.graph, job.taps.values())
        del model.graph.output[:]
    outputs = [each.name for each in model.graph.output]
    for name in job.taps.values():
        model.graph.node.append(onnx.helper.make_node("Identity", [name], [f"{name}:tap"]))
        model.graph.output.append(onnx.ValueInfoProto(name=f"{name}:tap"))
    return model, outputs


def _source(model: Proto, scratch: str) -> str | bytes:
    """Returns the model as a session takes it, and works in `scratch` from here on.

    ONNX Runtime takes only paths that are UTF-8, so it never gets the user's path, or any absolute one.
    """
    os.chdir(scratch)
    if sum(len(constant.raw_data) for constant in model.graph.initializer) < _LARGEST_PROTO:
        return model.SerializeToString()
    onnx.save(model, "model.onnx", save_as_external_data=True, location="model.weights")
    return "model.onnx"


def _kept(array: Array, spool: TensorFile) -> Seen:
    return Seen(digest(array), spool.put(array))


def _options() -> Any:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = _FATAL_ONLY
    options.intra_op_num_threads = int(os.environ.get("OMP_NUM_THREADS") == "1")
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # Other jobs want the cores.
    return options


def _session(source: str | bytes, provider: str, options: Any) -> Any:
    with _in_plain_words():
        session = onnxruntime.InferenceSession(
            source, options, providers=[(provider, PROVIDER_SETTINGS.get(provider, {}))]
        )
    session.disable_fallback()
    if provider not in session.get_providers():
        progress.stage(PROVIDER)
        raise RuntimeError(f"ONNX Runtime fell back to {session.get_providers()[0]}")
    return session


@contextmanager
def _in_plain_words() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Its exceptions have no common class.
        raise RuntimeError(" ".join(_CLUTTER.sub("", str(error)).split())) from None
