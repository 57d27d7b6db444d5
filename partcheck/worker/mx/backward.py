"""Runs a training pass and its backward pass, once for each way of asking for gradients."""

from __future__ import annotations

from typing import Mapping

import mxnet as mx
import numpy as np

from partcheck.ir.blob import Array, TensorFile
from partcheck.protocol.facts import Trained
from partcheck.protocol.jobs import Backward
from partcheck.worker import progress
from partcheck.worker.mx import compat
from partcheck.worker.mx.routes import Route
from partcheck.worker.mx.runners import Runner


def backward(job: Backward) -> Trained:
    spool, requests = TensorFile(job.spool), job.runs["write"]
    runner = _open(job, "write", requests, {})
    outputs, written = _step(job, runner, requests)
    aux = set(runner.symbol.list_auxiliary_states()) - set(runner.supplied)
    trained = Trained(
        [spool.put(output) for output in outputs],
        {name: spool.put(compat.to_numpy(array)) for name, array in runner.inputs() if name in aux},
        {"write": {name: spool.put(gradient) for name, gradient in written.items()}},
        runner.partition(job.target.graph).changed,
    )
    # MXNet cannot add to a sparse gradient.
    sparse = {name for name, buffer in runner.gradients() if buffer.stype != "default"}
    progress.keep(trained)
    progress.stage("backward, a second step")
    runner.assign({name: job.feeds[name] for name in aux & job.feeds.keys()})
    trained.gradients["again"] = {name: spool.put(each) for name, each in _step(job, runner, requests)[1].items()}
    del runner
    for label, asked in list(job.runs.items())[1:]:
        progress.keep(trained)
        requests = {name: request for name, request in asked.items() if request != "add" or name not in sparse}
        # Something to add to, of the gradient's own size so that taking it off again loses no precision.
        earlier = {n: float(np.abs(g).max()) or 1.0 for n, g in written.items() if requests.get(n) == "add"}
        found = _step(job, _open(job, label, requests, earlier), requests)[1] if requests else {}
        trained.gradients[label] = {name: spool.put(each - earlier.get(name, 0)) for name, each in found.items()}
    return trained


def _open(job: Backward, label: str, requests: Mapping[str, str], earlier: Mapping[str, float]) -> Runner:
    runner = Route(job.target, job.setup, job.feeds, requests).open()
    progress.stage("backward, with frozen weights" if label == "frozen" else f"backward, grad_req {label}")
    for name, buffer in runner.gradients():
        if buffer.stype == "default":
            buffer[:] = earlier.get(name, 0)
    return runner


def _step(job: Backward, runner: Runner, requests: Mapping[str, str]) -> tuple[list[Array], dict[str, Array]]:
    mx.random.seed(job.seed)
    outputs = runner.train([blob.load() for blob in job.output_gradients])
    gradients: dict[str, Array] = {}
    for name, buffer in runner.gradients():
        if name in requests and name not in runner.supplied:  # A rewritten weight has another gradient.
            gradients.setdefault(name, compat.to_numpy(buffer))
    mx.nd.waitall()
    return outputs, gradients
