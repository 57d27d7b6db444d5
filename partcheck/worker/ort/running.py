"""Runs an ONNX file with all of ONNX Runtime's optimisations, as its users do."""

from __future__ import annotations

import os
import re
import tempfile
from contextlib import suppress

import numpy as np
import onnx
import onnxruntime

from partcheck.ir.blob import Array, TensorFile, digest
from partcheck.protocol.facts import Observed, Seen
from partcheck.protocol.onnx_jobs import (
    CountKernels,
    LoadOnnx,
    OnnxRuntime,
    RunOnnx,
    SurveyOnnxRuntime,
)
from partcheck.protocol.provider_jobs import Provider
from partcheck.worker import progress
from partcheck.worker.onnx_protos import Proto, drop_unused
from partcheck.worker.ort.reading import opened, outline
from partcheck.worker.ort.sessions import as_source, in_plain_words, open_session, optimised, session_options


def survey(_: SurveyOnnxRuntime) -> OnnxRuntime:
    library = os.path.dirname(onnxruntime.__file__)
    return OnnxRuntime(onnxruntime.__version__, library, tuple(onnxruntime.get_available_providers()))


def load(job: LoadOnnx) -> frozenset[str]:
    progress.stage("load")
    source = as_source(opened(job.path), job.scratch)
    with suppress(RuntimeError):  # What a provider has compiled cannot be saved.
        return frozenset(outline(optimised(source, Provider(job.provider))).tensors)
    progress.stage("load")
    open_session(source, Provider(job.provider))
    return frozenset()


def count_kernels(job: CountKernels) -> int:
    """Counts by a profile, which is the one account that every release gives of what a provider ran."""
    progress.stage("load")
    source, options = as_source(opened(job.path), job.scratch), session_options()
    options.enable_profiling = True
    session = open_session(source, Provider(job.provider), options)
    progress.stage("pass 1")
    with in_plain_words():
        session.run(None, {each.name: job.feeds[each.name].load() for each in session.get_inputs()})
    with open(session.end_profiling(), encoding="utf-8", errors="replace") as profile:
        return len(re.findall(rf'"provider"\s*:\s*"{job.provider}"', profile.read()))


def run(job: RunOnnx) -> list[Observed]:
    progress.stage("load")
    model, outputs = _tapped(job)
    with tempfile.TemporaryDirectory(dir=os.path.dirname(job.spool)) as scratch:
        session, spool = open_session(as_source(model, scratch), Provider(job.provider)), TensorFile(job.spool)
    del model
    names = list(dict.fromkeys([*outputs, *(f"{name}:tap" for name in job.taps.values())]))
    passes = []
    for number, feeds in enumerate(job.steps):
        progress.stage(f"pass {number + 1}")
        with in_plain_words():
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


def _kept(array: Array, spool: TensorFile) -> Seen:
    return Seen(digest(array), spool.put(array))
