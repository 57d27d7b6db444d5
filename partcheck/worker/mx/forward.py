"""Runs the candidate whole, step after step in one process."""

from __future__ import annotations

from dataclasses import replace

import mxnet as mx
import numpy as np

from partcheck.ir import operators
from partcheck.ir.bfloat16 import as_stored
from partcheck.ir.blob import Array, Blob, Spec, TensorFile, digest
from partcheck.ir.graph import Tensor
from partcheck.protocol.facts import Observed, Seen
from partcheck.protocol.jobs import Forward, Step
from partcheck.worker import progress
from partcheck.worker.mx import compat
from partcheck.worker.mx.routes import Route
from partcheck.worker.mx.runners import Runner
from partcheck.worker.mx.taps import Taps, tap_names


def forward(job: Forward) -> list[Observed]:
    progress.stage("load")
    runner = Route(job.target, job.setup, job.steps[0].feeds).open()
    names = (
        tap_names(job.target.graph, runner.executed, runner.supplied)
        if job.tapped and runner.executed is not None
        else None
    )
    passes, executors = [], {job.steps[0].executor: (runner, job.steps[0])}
    for number, step in enumerate(job.steps):
        progress.stage(f"pass {number + 1}")
        runner, previous = executors.get(step.executor, (runner, None))
        if previous is None or _outdates_rewriting(runner, previous, step, job.target.data):
            runner = Route(job.target, job.setup, step.feeds).open()
        elif number:
            _advance(runner, previous, step, job.target.data)
        executors[step.executor] = runner, step
        keeper = _Keeper(TensorFile(job.spool) if job.spool else None, job.expected[number] if job.expected else None)
        taps = None if names is None else Taps(names, keeper.keep)
        if job.tapped:
            mx.nd.waitall()  # The tapped run is the one without races, also with the setting of its inputs.
        if taps:
            runner.tap(taps)
        if any(operators.is_random(node, step.training) for node in job.target.graph.nodes):
            mx.random.seed(job.seed)  # As the replay does, so that a sound candidate often draws the very same numbers.
        outputs = runner.forward(step.training)
        observed = Observed(taps=taps.collected() if taps else {})
        observed.outputs = [keeper.keep_output(output) for output in outputs]
        passes.append(observed)
    if not job.tapped:  # Only now: reading an input makes the engine wait, and can change the input's layout.
        passes[-1].overwritten = _overwritten(runner, step.feeds, keeper)
    mx.nd.waitall()
    return passes


def _outdates_rewriting(runner: Runner, previous: Step, step: Step, data: tuple[str, ...]) -> bool:
    """A backend that rewrites weights must be applied again to new ones."""
    changed = {name for name, blob in step.feeds.items() if blob != previous.feeds[name]}
    rewritten = step.feeds.keys() & runner.supplied
    return bool(rewritten and (changed & rewritten or changed - set(data)))


def _advance(runner: Runner, previous: Step, step: Step, data: tuple[str, ...]) -> None:
    changed = {name: blob for name, blob in step.feeds.items() if blob != previous.feeds[name]}
    if any(blob.spec != previous.feeds[name].spec for name, blob in changed.items()):
        runner.reshape({name: step.feeds[name] for name in data})
    runner.assign(changed)


class _Keeper:
    """Spools each tensor once. Up to the first one that differs from the reference's, a digest is enough."""

    def __init__(self, spool: TensorFile | None, expected: dict[Tensor, str] | None) -> None:
        self._spool, self._expected = spool, expected
        self._kept: dict[str, Blob] = {}

    def keep(self, origin: Tensor | None, array: Array) -> Seen:
        fingerprint = digest(array)
        if self._spool is None:
            return Seen(fingerprint, None)
        if origin is not None and self._expected is not None:
            if self._expected.get(origin) == fingerprint:
                return Seen(fingerprint, None)
            self._expected = None
        if fingerprint not in self._kept:
            self._kept[fingerprint] = self._spool.put(array)
        return Seen(fingerprint, self._kept[fingerprint])

    def keep_output(self, output: compat.NDArray) -> Seen:
        """With its own dtype, which is checked."""
        fingerprint, blob = self.keep(None, compat.to_numpy(output))
        return Seen(fingerprint, blob and replace(blob, spec=Spec.of(output)))


def _overwritten(runner: Runner, given: dict[str, Blob], keeper: _Keeper) -> dict[str, Seen]:
    found, reader = {}, compat.Reader()
    for name, array in runner.inputs():
        if name in given and name not in runner.supplied:
            now, before = reader.read(array), as_stored(given[name].load(), Spec.of(array).dtype)
            if not np.array_equal(now, before) and now.tobytes() != before.tobytes():
                found[name] = keeper.keep(None, now)
    return found
