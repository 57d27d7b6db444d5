"""Judges another side's training results against this graph's, allowing for ReLUs that rounding flipped.

A ReLU whose input is within rounding of zero may fall on either side, which moves one sample's gradient by far.
So each ReLU is gated from outside. A difference is explained only if flipping such gates reproduces it.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Mapping

import mxnet as mx
import numpy as np

from partcheck.ir import kinks
from partcheck.ir.blob import Array, Blob, Spec
from partcheck.ir.graph import Tensor
from partcheck.numerics import rounding
from partcheck.numerics.gap import distance, measure_gap
from partcheck.numerics.judgement import Judgement, Status, judge_by_tolerance, worst_element
from partcheck.numerics.precision import CASCADE, MARGIN, MOST_FLIPS, WIDENINGS, coarsest
from partcheck.protocol.facts import Quantity, TrainingJudged
from partcheck.protocol.jobs import JudgeTraining, Setup, Target
from partcheck.worker import progress
from partcheck.worker.mx import compat
from partcheck.worker.mx.compat import NDArray
from partcheck.worker.mx.routes import Route
from partcheck.worker.reference.interpreter import Interpreter

Results = Mapping[Quantity, Array]
_NOISE_DRAWS = 3


def judge_training(job: JudgeTraining) -> TrainingJudged:
    progress.stage("backward")
    return _Judge(job).run()


class _Trainer:
    """The unpartitioned graph, bound once and trained on any values."""

    def __init__(self, job: JudgeTraining, target: Target, feeds: Mapping[str, Blob]) -> None:
        self._job, self.feeds = job, dict(feeds)
        self._runner = Route(target, Setup("bind-arrays"), feeds, dict.fromkeys(job.differentiate, "write")).open()
        self._aux = set(self._runner.symbol.list_auxiliary_states())
        self._held = dict(feeds)

    def results(self, changed: Mapping[str, Blob] | None = None) -> Results:
        progress.stage("backward")
        wanted = {**self.feeds, **(changed or {})}
        # Each step updates the auxiliary states. Every other input still holds what it was given.
        self._runner.assign({n: blob for n, blob in wanted.items() if n in self._aux or blob is not self._held[n]})
        self._held = wanted
        outputs = self._runner.train([blob.load() for blob in self._job.output_gradients])
        mx.nd.waitall()  # BatchNorm updates its statistics in the backward pass, without telling the engine.
        found = {Quantity("output", str(position)): output for position, output in enumerate(outputs)}
        found.update({Quantity("aux", name): a.asnumpy() for name, a in self._runner.inputs() if name in self._aux})
        gradients = {name: buffer.asnumpy() for name, buffer in self._runner.gradients()}
        found.update({q: gradients[q.name] for q in self._job.theirs if q.kind == "gradient" and q.name in gradients})
        return found


class _Judge:
    def __init__(self, job: JudgeTraining) -> None:
        self._job = job
        self._theirs = {quantity: blob.load() for quantity, blob in job.theirs.items()}
        self._precision = coarsest([job.tolerance.precision or "", *(b.spec.dtype for b in job.feeds.values())])
        self._gates = kinks.find_gates(job.target.graph)

    def run(self) -> TrainingJudged:
        job = self._job
        ours = _Trainer(job, job.target, job.feeds).results()
        self._theirs = {quantity: array for quantity, array in self._theirs.items() if quantity in ours}
        alive = any(q.kind == "gradient" and np.nan_to_num(ours[q]).any() for q in self._theirs)
        if job.tolerance.explicit:
            verdicts = {q: judge_by_tolerance(t, ours[q], *job.tolerance.explicit) for q, t in self._theirs.items()}
            return TrainingJudged(verdicts, alive)
        self._budgets = {q: self._precision.plain * measure_gap(t, ours[q]).scale for q, t in self._theirs.items()}
        flips: list[str] = []
        undecided = False
        if self._excess(ours):
            ours, flips, undecided = self._explain()
        return TrainingJudged({q: self._judgement(q, ours, undecided) for q in self._theirs}, alive, tuple(flips))

    def _explain(self) -> tuple[Results, list[str], bool]:
        """The results that come nearest to theirs, the flips that gave them, and whether more could be hidden."""
        sources = self._gate_sources()
        slopes = {g.variable: np.where(x > 0, 1, g.low).astype(x.dtype) for g, x in zip(self._gates, sources)}
        trainer = self._gated_trainer(slopes)
        best = trainer.results()
        for seed in range(_NOISE_DRAWS):
            moved = self._nudged(trainer, 1, seed)
            for q, budget in self._budgets.items():
                self._budgets[q] = max(
                    budget, MARGIN * float(np.nan_to_num(distance(moved[q], best[q]), posinf=0).max())
                )

        flips, furthest = [], 0.0
        candidates = self._near_kinks(sources)
        for _, number, index in candidates[:MOST_FLIPS]:
            if not self._excess(best):
                break
            gate = self._gates[number]
            flipped = trainer.feeds[gate.variable].load().copy()
            flipped.flat[index] = 1 + gate.low - flipped.flat[index]
            flip = {gate.variable: Blob.of(flipped)}
            tried = trainer.results(flip)
            furthest = max(furthest, self._apart(tried, best))
            if self._apart(tried, self._theirs) < self._apart(best, self._theirs):
                best = tried
                trainer.feeds.update(flip)
                label = self._job.target.graph.label(gate.output)
                position = [int(at) for at in np.unravel_index(index, flipped.shape)]
                flips.append(f"{label}{position} (input {sources[number].flat[index]:.1e})")
        if not self._excess(best):
            return best, flips, False

        reach = furthest * max(0, len(candidates) - MOST_FLIPS) ** 0.5
        if kinks.has_hidden_kinks(self._job.target.graph):
            thrown = (self._nudged(trainer, widening, seed) for seed, widening in enumerate(WIDENINGS))
            reach = max(reach, *(self._apart(moved, best) for moved in thrown if self._is_thrown(moved, best)), 0)
        return best, flips, self._apart(best, self._theirs) <= CASCADE * reach

    def _gate_sources(self) -> list[Array]:
        job, graph = self._job, self._job.target.graph
        interpreter, wanted = Interpreter(job.target, training=True), {gate.source for gate in self._gates}
        values: dict[Tensor, Array] = {
            tensor: job.feeds[graph.label(tensor)].load() for tensor in wanted if graph.nodes[tensor.node].is_variable
        }

        def compute(place: int, inputs: list[NDArray]) -> list[NDArray]:
            outputs = interpreter.run(place, inputs)
            values.update({Tensor(place, k): o.asnumpy() for k, o in enumerate(outputs) if Tensor(place, k) in wanted})
            return outputs

        def fetch(tensor: Tensor) -> NDArray:
            return compat.load(job.feeds[graph.label(tensor)], interpreter.context)

        interpreter.walk(graph.producers(wanted), fetch, compute)
        return [values[gate.source] for gate in self._gates]

    def _gated_trainer(self, slopes: Mapping[str, Array]) -> _Trainer:
        target = self._job.target
        inputs = {**target.signature.inputs, **{name: Spec.of(array) for name, array in slopes.items()}}
        gated = replace(
            target, graph=kinks.gated(target.graph, self._gates), signature=replace(target.signature, inputs=inputs)
        )
        return _Trainer(self._job, gated, {**self._job.feeds, **{name: Blob.of(a) for name, a in slopes.items()}})

    def _near_kinks(self, sources: list[Array]) -> list[tuple[float, int, int]]:
        """The elements within rounding of their kink, likeliest first: those that the other side saw across it."""
        found = []
        for number, (gate, source) in enumerate(zip(self._gates, sources)):
            nearness = np.abs(source.ravel()) / measure_gap(source, source).scale
            known = self._job.their_tensors.get(gate.output)
            hint = known.load() if known else None
            for index in np.flatnonzero(nearness <= self._precision.plain):
                crossed = hint is not None and (hint.flat[index] > 0) != (source.flat[index] > 0)
                if crossed or source.flat[index]:
                    found.append((float(nearness[index]) - crossed, number, int(index)))
        return sorted(found)

    def _nudged(self, trainer: _Trainer, widening: int, seed: int) -> Results:
        size = widening * self._precision.nudge
        feeds = enumerate(self._job.feeds.items(), start=seed * 100_003)
        return trainer.results({name: Blob.of(rounding.nudged(blob.load(), size, n)) for n, (name, blob) in feeds})

    def _excess(self, results: Results) -> bool:
        return any(distance(theirs, results[q]).max() > self._budgets[q] for q, theirs in self._theirs.items())

    def _is_thrown(self, moved: Results, base: Results) -> bool:
        return any(distance(moved[q], base[q]).max() > WIDENINGS[-1] * budget for q, budget in self._budgets.items())

    def _apart(self, one: Results, other: Results) -> float:
        """A distance over all quantities together, each in units of its budget."""
        squares = (np.square(distance(one[q], other[q]) / b, dtype="float64").sum() for q, b in self._budgets.items())
        return float(sum(squares)) ** 0.5

    def _judgement(self, quantity: Quantity, results: Results, undecided: bool) -> Judgement:
        theirs, ours, budget = self._theirs[quantity], results[quantity], self._budgets[quantity]
        gap, off = measure_gap(theirs, ours), distance(theirs, ours) > budget
        if not off.any():
            return Judgement(Status.ROUNDING, gap.error, budget / gap.scale)
        status = Status.UNDECIDED if undecided else Status.WRONG
        note = "all zeros" if not theirs.any() else self._owner(quantity, results)
        return Judgement(status, gap.error, budget / gap.scale, worst_element(theirs, ours, off), note)

    def _owner(self, quantity: Quantity, results: Results) -> str:
        theirs = self._theirs[quantity]
        for other, budget in self._budgets.items():
            if results[other].shape == theirs.shape and distance(theirs, results[other]).max() <= budget:
                return f"the {other.kind} of {other.name}"
        return ""
