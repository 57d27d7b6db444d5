"""Trains the unpartitioned graph one step, again and again, and measures how its results move under nudges."""

from __future__ import annotations

from itertools import count
from typing import Mapping, Sequence

import mxnet as mx

from partcheck.ir import kinks
from partcheck.ir.blob import Array, Blob, TensorFile
from partcheck.numerics import rounding
from partcheck.numerics.gap import measure_gap
from partcheck.numerics.noise import Noise
from partcheck.numerics.precision import coarsest
from partcheck.protocol.facts import Quantity
from partcheck.protocol.jobs import BindSpec, JudgeTraining, Setup
from partcheck.worker import progress
from partcheck.worker.mx import compat
from partcheck.worker.mx.routes import Route

Results = Mapping[Quantity, Array]


class Trainer:
    """The unpartitioned graph, bound once and trained on any values."""

    def __init__(self, job: JudgeTraining, target: BindSpec, feeds: Mapping[str, Blob]) -> None:
        self._job, self.feeds = job, dict(feeds)
        self._runner = Route(target, Setup("bind-arrays"), feeds, dict.fromkeys(job.differentiate, "write")).open()
        self._aux = set(self._runner.symbol.list_auxiliary_states())
        self._held = dict(feeds)

    def results(self, changed: Mapping[str, Blob] | None = None, output_gradients: Sequence[Blob] = ()) -> Results:
        progress.stage("backward")
        wanted = {**self.feeds, **(changed or {})}
        # Each step updates the auxiliary states. Every other input still holds what it was given.
        self._runner.assign({n: blob for n, blob in wanted.items() if n in self._aux or blob is not self._held[n]})
        self._held = wanted
        outputs = self._runner.train([blob.load() for blob in output_gradients or self._job.output_gradients])
        mx.nd.waitall()  # BatchNorm updates its statistics in the backward pass, without telling the engine.
        found = {Quantity("output", str(position)): output for position, output in enumerate(outputs)}
        found.update(
            {Quantity("aux", name): compat.to_numpy(a) for name, a in self._runner.inputs() if name in self._aux}
        )
        gradients = {name: compat.to_numpy(buffer) for name, buffer in self._runner.gradients()}
        found.update({q: gradients[q.name] for q in self._job.theirs if q.kind == "gradient" and q.name in gradients})
        return found


class TrainingNoise:
    """Whole steps under nudges. One serves every quantity, and waits for the next in a file."""

    def __init__(self, job: JudgeTraining, trainer: Trainer) -> None:
        self._job, self._trainer, self._file = job, trainer, TensorFile(job.spool)
        self._feeds = dict(trainer.feeds)
        self._kept: dict[tuple[float, int], dict[Quantity, Blob]] = {}
        self.base = trainer.results()
        #: The quantities that no kink can throw. The ReLUs are gated, and a gradient that is all rounding, such as
        #: that of a bias before a BatchNorm, stays so on either side of any other.
        self.smooth = set(self.base)
        if kinks.has_hidden_kinks(job.target.graph):
            scales = {q: measure_gap(a, a).scales.max(initial=0) for q, a in self.base.items() if q.kind == "gradient"}
            floor = coarsest(a.dtype.name for a in self.base.values()).plain * max(scales.values(), default=0)
            self.smooth = {quantity for quantity, scale in scales.items() if scale <= floor}

    def perturbed(self, quantity: Quantity, size: float, seed: int) -> Array:
        if (size, seed) not in self._kept:
            seeds = count(seed * 100_003)

            def nudge(blob: Blob) -> Blob:
                return Blob.of(rounding.perturbed(blob.load(), size, next(seeds)))

            feeds = {**self._feeds, **{name: nudge(blob) for name, blob in self._job.feeds.items()}}
            results = self._trainer.results(feeds, list(map(nudge, self._job.output_gradients)))
            self._kept[size, seed] = {each: self._file.put(array) for each, array in results.items()}
        return self._kept[size, seed][quantity].load()


class QuantityNoise(Noise):
    """The noise of one quantity, around the value that it has once some ReLUs are flipped."""

    def __init__(self, job: JudgeTraining, quantity: Quantity, around: Array, noise: TrainingNoise | None) -> None:
        self._quantity, self._around, self._noise = quantity, around, noise
        self.dtypes = [blob.spec.dtype for blob in job.feeds.values()]
        self.is_smooth = noise is not None and quantity in noise.smooth
        self.has_leading_channels = quantity.kind != "output" and quantity.name not in job.target.data

    def perturbed(self, size: float, seed: int) -> Array | None:
        if self._noise is None:
            return None
        moved = self._noise.perturbed(self._quantity, size, seed)
        return rounding.moved_alike(self._around, self._noise.base[self._quantity], moved)
