"""The nodes between the last agreed tensors and one that differs, and the verdict on why it differs."""

from __future__ import annotations

import numpy as np

from partcheck.ir import operators
from partcheck.ir.blob import Array
from partcheck.ir.graph import Tensor
from partcheck.numerics import distribution, rounding
from partcheck.numerics.gap import Gap, find_giants, measure_gap
from partcheck.numerics.judgement import Judgement, Status, judge_by_tolerance
from partcheck.numerics.precision import Precision, coarsest
from partcheck.protocol.jobs import Tolerance
from partcheck.worker.reference.interpreter import Interpreter
from partcheck.worker.reference.reruns import Reruns


class Segment:
    def __init__(
        self, interpreter: Interpreter, tensor: Tensor, places: list[int], reruns: Reruns, tolerance: Tolerance
    ) -> None:
        """`reruns` must cover `places`, and may cover more."""
        self._interpreter, self._tensor, self._places = interpreter, tensor, places
        self._reruns, self._tolerance = reruns, tolerance
        self._nodes = [interpreter.graph.nodes[place] for place in places]
        self._giants: list[Array] = []
        #: Filled in by `judge`: the nodes that differ from themselves.
        self.unstable: list[int] = []

    def judge(self, candidate: Array, reference: Array) -> Judgement:
        if candidate.shape != reference.shape:
            return Judgement(Status.WRONG, np.inf, note=f"its shape is {candidate.shape}, not {reference.shape}")
        gap = measure_gap(candidate, reference)
        judgement = self._judge(candidate, reference, gap)
        if judgement.status not in (Status.ROUNDING, Status.SENSITIVE) or self._tolerance.explicit:
            return judgement
        # On the scale of a few huge values, any error in the others would pass for rounding.
        giants = find_giants(reference, gap.scale) if gap.error else None
        if giants is None:
            return judgement
        self._giants.append(giants)
        finer = self.judge(self._without_giants(candidate), self._without_giants(reference))
        note = f"leaving aside magnitudes near {gap.scale:.0e}"
        return finer._replace(note=finer.note or note) if finer.status is Status.WRONG else judgement

    def _judge(self, candidate: Array, reference: Array, gap: Gap) -> Judgement:
        precision = self._precision(reference)
        if self._tolerance.explicit:
            judgement = judge_by_tolerance(candidate, reference, *self._tolerance.explicit)
            if judgement.status is not Status.WRONG:
                return judgement
        elif rounding.is_plain_rounding(gap, precision):
            return Judgement(Status.ROUNDING, gap.error, precision.plain)

        if any(operators.is_random(node, self._interpreter.training) for node in self._nodes):
            return self._judge_random(candidate, precision)
        unsteady = self._reruns.unsteadiness(precision.plain)
        self.unstable = sorted(unsteady.places.intersection(self._places))
        elements = unsteady.elements.get(self._tensor, np.zeros((), bool))
        if self.unstable == [self._tensor.node] and not elements.all():
            candidate = np.where(elements, reference, candidate)
            gap = measure_gap(candidate, reference)
            if rounding.is_plain_rounding(gap, precision):
                return Judgement(Status.ROUNDING, gap.error, precision.plain)
        elif self.unstable:
            return Judgement(Status.UNSTABLE, gap.error)
        if self._tolerance.explicit:
            return judge_by_tolerance(candidate, reference, *self._tolerance.explicit)
        ranked = any(node.op in operators.RANKING for node in self._nodes)
        return rounding.judge_by_noise(candidate, reference, gap, precision, self._nudged, ranked)

    def _judge_random(self, candidate: Array, precision: Precision) -> Judgement:
        def draw() -> Array:
            return distribution.thinned(self._reruns.drawn()[self._tensor])

        samples = any(map(operators.is_sampler, self._nodes))
        calm = None if samples else distribution.thinned(self._reruns.calm()[self._tensor])
        return distribution.judge_by_distribution(distribution.thinned(candidate), draw, calm, precision.plain)

    def _nudged(self, size: float, seed: int) -> Array:
        return self._without_giants(self._reruns.nudged(size, seed)[self._tensor])

    def _without_giants(self, array: Array) -> Array:
        for giants in self._giants:
            array = np.where(giants, np.zeros((), array.dtype), array) if array.shape == giants.shape else array
        return array

    def _precision(self, reference: Array) -> Precision:
        specs = self._interpreter.specs
        touched = [source for node in self._nodes for source in node.inputs if source in specs]
        dtypes = [reference.dtype.name, self._tolerance.precision or "", *(specs[source].dtype for source in touched)]
        precision = coarsest(dtypes)
        exact = reference.dtype.kind != "f" or not any(map(self._reruns.rounds, self._places))
        return precision._replace(plain=0.0) if exact and not self._tolerance.precision else precision
