"""Runs a training pass and its backward pass, once for each way of asking for gradients."""

from __future__ import annotations

from typing import Mapping

import mxnet as mx
import numpy as np

from partcheck.ir.blob import Array, TensorFile
from partcheck.ir.partition import read_partition
from partcheck.protocol.facts import Trained
from partcheck.protocol.jobs import Backward
from partcheck.worker import progress
from partcheck.worker.mx import compat
from partcheck.worker.mx.routes import Route
from partcheck.worker.mx.runners import Runner


def backward(job: Backward) -> Trained:
    spool, names = TensorFile(job.spool), job.differentiate
    runner, outputs, written = _train(job, "write", dict.fromkeys(names, "write"), {})
    aux = set(runner.symbol.list_auxiliary_states())
    trained = Trained(
        [spool.put(output) for output in outputs],
        {name: spool.put(array.asnumpy()) for name, array in runner.inputs() if name in aux},
        {"write": {name: spool.put(gradient) for name, gradient in written.items()}},
        read_partition(job.target.graph, compat.to_graph(runner.executed)).changed,
    )
    # MXNet cannot add to a sparse gradient.
    sparse = {name for name, buffer in runner.gradients() if buffer.stype != "default"}
    del runner
    progress.keep(trained)
    # Something to add to, of the gradient's own size so that taking it off again loses no precision.
    earlier = {name: float(np.abs(gradient).max()) or 1.0 for name, gradient in written.items()}
    addable = [name for name in names if name not in sparse]
    added = _train(job, "add", dict.fromkeys(addable, "add"), earlier)[2] if addable else {}
    trained.gradients["add"] = {name: spool.put(gradient - earlier[name]) for name, gradient in added.items()}
    progress.keep(trained)
    if len(names) > 1:
        some = _train(job, "null", dict.fromkeys(names[1::2], "write"), {})[2]
        trained.gradients["null"] = {name: spool.put(gradient) for name, gradient in some.items()}
    return trained


def _train(
    job: Backward, label: str, requests: Mapping[str, str], earlier: Mapping[str, float]
) -> tuple[Runner, list[Array], dict[str, Array]]:
    runner = Route(job.target, job.setup, job.feeds, requests).open()
    progress.stage(f"backward, grad_req {label}")
    for name, buffer in runner.gradients():
        if buffer.stype == "default":
            buffer[:] = earlier.get(name, 0)
    mx.random.seed(job.seed)
    outputs = runner.train([blob.load() for blob in job.output_gradients])
    gradients: dict[str, Array] = {}
    for name, buffer in runner.gradients():
        if name in requests:
            gradients.setdefault(name, buffer.asnumpy())
    mx.nd.waitall()
    return runner, outputs, gradients
