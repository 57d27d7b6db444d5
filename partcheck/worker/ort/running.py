"""Runs an ONNX file with all of ONNX Runtime's optimisations, as its users do."""

from __future__ import annotations

import os
import re
from contextlib import contextmanager, suppress
from typing import Any, Iterator

import numpy as np
import onnx
import onnxruntime

from partcheck.ir.blob import Array, TensorFile, digest
from partcheck.protocol.facts import Observed, Seen
from partcheck.protocol.onnx_jobs import PROVIDER, LoadOnnx, OnnxRuntime, RunOnnx, SurveyOnnxRuntime
from partcheck.worker import progress
from partcheck.worker.onnx_protos import drop_unused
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
    options = _options()
    options.optimized_model_filepath = optimised = os.path.join(job.scratch, "optimised.onnx")
    options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "weights")
    with suppress(RuntimeError):  # What a provider has compiled cannot be saved.
        _session(job.path, job.provider, options)
        return frozenset(outline(onnx.load(optimised, load_external_data=False).graph).tensors)
    progress.stage("load")
    _session(job.path, job.provider, _options())
    return frozenset()


def run(job: RunOnnx) -> list[Observed]:
    progress.stage("load")
    source, outputs = _tapped(job) if job.taps else (job.path, None)
    session, spool = _session(source, job.provider, _options()), TensorFile(job.spool)
    outputs = [each.name for each in session.get_outputs()] if outputs is None else outputs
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


def _tapped(job: RunOnnx) -> tuple[str | bytes, list[str]]:
    """The model with an output for each tap, and its own outputs."""
    model = opened(job.path)
    if job.taps_only:
        drop_unused(model.graph, job.taps.values())
        del model.graph.output[:]
    outputs = [each.name for each in model.graph.output]
    for name in job.taps.values():
        model.graph.node.append(onnx.helper.make_node("Identity", [name], [f"{name}:tap"]))
        model.graph.output.append(onnx.ValueInfoProto(name=f"{name}:tap"))
    if sum(len(constant.raw_data) for constant in model.graph.initializer) < _LARGEST_PROTO:
        return model.SerializeToString(), outputs
    path = f"{job.spool}.onnx"
    onnx.save(model, path, save_as_external_data=True, location=f"{os.path.basename(job.spool)}.weights")
    return path, outputs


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
        session = onnxruntime.InferenceSession(source, options, providers=[provider])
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
