"""Judges another side's training results against this graph's, allowing for ReLUs that rounding flipped.

A ReLU whose input is within rounding of zero may fall on either side, which moves one sample's gradient by far.
So each ReLU is gated from outside. A difference is explained only if flipping such gates reproduces it.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Mapping

import numpy as np

from partcheck.ir import kinks, operators
from partcheck.ir.blob import Array, Blob, Spec
from partcheck.ir.graph import Tensor
from partcheck.numerics.gap import distance, measure_gap
from partcheck.numerics.judge import judge
from partcheck.numerics.judgement import Judgement, Status
from partcheck.numerics.precision import CASCADE, MARGIN, MOST_FLIPS, WIDENINGS
from partcheck.protocol.facts import Quantity, TrainingJudged
from partcheck.protocol.jobs import JudgeTraining
from partcheck.worker import progress
from partcheck.worker.mx import compat
from partcheck.worker.mx.compat import NDArray
from partcheck.worker.reference.interpreter import MXNetInterpreter
from partcheck.worker.reference.trainer import QuantityNoise, Results, Trainer, TrainingNoise


def judge_training(job: JudgeTraining) -> TrainingJudged:
    progress.stage("backward")
    return _Judge(job).run()


class _Judge:
    def __init__(self, job: JudgeTraining) -> None:
        # No noise can be put inside a whole step. So what is declared for one operator holds for all.
        declared = max(operators.declared_error(node, job.tolerance.accuracy) for node in job.target.graph.nodes)
        self._job = job = replace(job, tolerance=job.tolerance._replace(looseness=declared))
        self._theirs = {quantity: blob.load() for quantity, blob in job.theirs.items()}
        self._precision = job.tolerance.precision_of(blob.spec.dtype for blob in job.feeds.values())
        self._gates = kinks.find_gates(job.target.graph)

    def run(self) -> TrainingJudged:
        job = self._job
        ours = Trainer(job, job.target, job.feeds).results()
        self._theirs = {quantity: array for quantity, array in self._theirs.items() if quantity in ours}
        alive = any(q.kind == "gradient" and np.nan_to_num(ours[q]).any() for q in self._theirs)
        self._noise: TrainingNoise | None = None
        flips: list[str] = []
        undecided = False
        is_off = any(self._judge(quantity, ours).status is not Status.ROUNDING for quantity in self._theirs)
        if is_off and not job.tolerance.explicit:
            ours, flips, undecided = self._explain()
        judgements = {quantity: self._judge(quantity, ours) for quantity in self._theirs}
        wrong = [quantity for quantity, judgement in judgements.items() if judgement.status is Status.WRONG]
        judgements.update({q: judgements[q]._replace(status=Status.UNDECIDED) for q in wrong if undecided})
        zeros = frozenset(quantity for quantity in wrong if not self._theirs[quantity].any())
        owners = {q: owner for q in wrong if q not in zeros for owner in self._owners(q, ours)}
        return TrainingJudged(judgements, alive, tuple(flips), zeros, owners)

    @property
    def _first_step(self) -> list[Quantity]:
        """The quantities that flips must explain. An operator may mishandle the other ways of asking."""
        return [quantity for quantity in self._theirs if quantity.request in ("", "write")]

    def _explain(self) -> tuple[Results, list[str], bool]:
        """The results that come nearest to theirs, the flips that gave them, and whether more could be hidden."""
        sources = self._gate_sources()
        slopes = {g.variable: np.where(x > 0, 1, g.low).astype(x.dtype) for g, x in zip(self._gates, sources)}
        trainer = self._gated_trainer(slopes)
        self._noise = TrainingNoise(self._job, trainer)
        best = self._noise.base
        self._units = {quantity: self._unit(quantity, self._noise) for quantity in self._first_step}

        flips, furthest = [], 0.0
        candidates = self._near_kinks(sources)
        differs = self._differs(best)
        for _, number, index in candidates[:MOST_FLIPS]:
            if not differs:
                break
            gate = self._gates[number]
            flipped = trainer.feeds[gate.variable].load().copy()
            flipped.flat[index] = 1 + gate.low - flipped.flat[index]
            flip = {gate.variable: Blob.of(flipped)}
            tried = trainer.results(flip)
            furthest = max(furthest, self._apart(tried, best))
            if self._apart(tried, self._theirs) < self._apart(best, self._theirs):
                best, differs = tried, self._differs(tried)
                trainer.feeds.update(flip)
                label = self._job.target.graph.label(gate.output)
                position = [int(at) for at in np.unravel_index(index, flipped.shape)]
                flips.append(f"{label}{position} (input {sources[number].flat[index]:.1e})")
        if not differs:
            return best, flips, False

        reach = furthest * max(0, len(candidates) - MOST_FLIPS) ** 0.5
        if kinks.has_hidden_kinks(self._job.target.graph):
            reach = max(reach, self._hidden_reach(self._noise))
        return best, flips, self._apart(best, self._theirs) <= CASCADE * reach

    def _gate_sources(self) -> list[Array]:
        job, graph = self._job, self._job.target.graph
        interpreter, wanted = MXNetInterpreter(job.target, training=True), {gate.source for gate in self._gates}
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

    def _gated_trainer(self, slopes: Mapping[str, Array]) -> Trainer:
        target = self._job.target
        inputs = {**target.signature.inputs, **{name: Spec.of(array) for name, array in slopes.items()}}
        gated = replace(
            target, graph=kinks.gated(target.graph, self._gates), signature=replace(target.signature, inputs=inputs)
        )
        return Trainer(self._job, gated, {**self._job.feeds, **{name: Blob.of(a) for name, a in slopes.items()}})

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

    def _judge(self, quantity: Quantity, results: Results, theirs: Array | None = None) -> Judgement:
        noise = QuantityNoise(self._job, quantity, results[quantity], self._noise)
        return judge(
            self._theirs[quantity] if theirs is None else theirs, results[quantity], self._job.tolerance, noise
        )

    def _differs(self, results: Results) -> bool:
        return any(self._judge(quantity, results).status is not Status.ROUNDING for quantity in self._first_step)

    def _owners(self, quantity: Quantity, results: Results) -> list[Quantity]:
        """The other quantity whose value this one holds, if there is one."""
        theirs = self._theirs[quantity]
        others = (other for other in self._theirs if other != quantity and results[other].shape == theirs.shape)
        near = (other for other in others if measure_gap(theirs, results[other]).error <= self._precision.channel)
        return [other for other in near if self._judge(other, results, theirs).status is Status.ROUNDING][:1]

    def _unit(self, quantity: Quantity, noise: TrainingNoise) -> float:
        """About what rounding does to it. The search measures its progress in these."""
        base, moved = noise.base[quantity], noise.perturbed(quantity, self._precision.nudge, 1)
        scatter = float(np.nan_to_num(distance(moved, base), posinf=0).max(initial=0))
        return max(self._precision.plain * measure_gap(base, base).scale, MARGIN * scatter)

    def _hidden_reach(self, noise: TrainingNoise) -> float:
        """How far wider nudges throw the results, where they cross kinks that have no gate."""
        reach = 0.0
        for seed, widening in enumerate(WIDENINGS):
            moved = {q: noise.perturbed(q, widening * self._precision.nudge, seed) for q in self._units}
            if any(distance(moved[q], noise.base[q]).max() > WIDENINGS[-1] * unit for q, unit in self._units.items()):
                reach = max(reach, self._apart(moved, noise.base))
        return reach

    def _apart(self, one: Results, other: Results) -> float:
        """A distance over all quantities together."""
        squares = (
            np.square(distance(one[q], other[q]) / unit, dtype="float64").sum() for q, unit in self._units.items()
        )
        return float(sum(squares)) ** 0.5
