"""The nodes between the last agreed tensors and one that differs, rerun to learn why it differs."""

from __future__ import annotations

from itertools import count
from typing import Container

import mxnet as mx
import numpy as np

from partcheck.model import operators
from partcheck.model.blob import Array
from partcheck.model.graph import Tensor
from partcheck.numerics import distribution, rounding
from partcheck.numerics.gap import distance, measure_gap
from partcheck.numerics.judgement import Judgement, Status, judge_by_tolerance
from partcheck.numerics.precision import Precision, coarsest
from partcheck.protocol.jobs import Tolerance
from partcheck.worker import api, progress
from partcheck.worker.api import NDArray
from partcheck.worker.interpreter import Compute, Fetch, Interpreter

# Any two values that an operator is unlikely to write itself.
_FILLERS = (0, 77)
#: From this many nodes, a segment is a good part of a model, and each rerun costs about a pass.
LONG_SEGMENT = 64
_LARGE_WEIGHT = 1 << 14


class Segment:
    def __init__(
        self, interpreter: Interpreter, tensor: Tensor, agreed: Container[Tensor], fetch: Fetch, tolerance: Tolerance
    ) -> None:
        self._interpreter, self._tensor, self._fetch, self._tolerance = interpreter, tensor, fetch, tolerance
        self.places = interpreter.graph.producers([tensor], agreed)
        self._members = set(self.places)
        self._nodes = [interpreter.graph.nodes[place] for place in self.places]
        #: Filled in by `judge`: the nodes that differ from themselves.
        self.unstable: list[int] = []

    def judge(self, candidate: Array, reference: Array) -> Judgement:
        if candidate.shape != reference.shape:
            return Judgement(Status.WRONG, np.inf, note=f"its shape is {candidate.shape}, not {reference.shape}")
        precision = self._precision(reference)
        gap = measure_gap(candidate, reference)
        if self._tolerance.explicit:
            judgement = judge_by_tolerance(candidate, reference, *self._tolerance.explicit)
            if judgement.status is not Status.WRONG:
                return judgement
        elif rounding.is_plain_rounding(gap, precision):
            return Judgement(Status.ROUNDING, gap.error, precision.plain)

        if any(operators.is_random(node, self._interpreter.training) for node in self._nodes):
            draws = [distribution.thinned(self._rerun()) for _ in range(distribution.DRAWS)]
            return distribution.judge_by_distribution(distribution.thinned(candidate), draws, precision.plain)
        unsteady = self._unsteady_elements(precision)
        if self.unstable == [self._tensor.node] and not unsteady.all():
            candidate = np.where(unsteady, reference, candidate)
            gap = measure_gap(candidate, reference)
            if rounding.is_plain_rounding(gap, precision):
                return Judgement(Status.ROUNDING, gap.error, precision.plain)
        elif self.unstable:
            return Judgement(Status.UNSTABLE, gap.error)
        if self._tolerance.explicit:
            return judge_by_tolerance(candidate, reference, *self._tolerance.explicit)
        ranked = any(node.op in operators.RANKING for node in self._nodes)
        return rounding.judge_by_noise(candidate, reference, gap, precision, self._nudged_rerun, ranked)

    def _precision(self, reference: Array) -> Precision:
        specs = self._interpreter.specs
        touched = [source for node in self._nodes for source in node.inputs if source in specs]
        dtypes = [reference.dtype.name, self._tolerance.precision or "", *(specs[source].dtype for source in touched)]
        precision = coarsest(dtypes)
        exact = reference.dtype.kind != "f" or not any(map(self._rounds, self.places))
        return precision._replace(plain=0.0) if exact and not self._tolerance.precision else precision

    def _rounds(self, place: int) -> bool:
        return bool(self._tolerance.precision) or not operators.is_exact(self._interpreter.graph.nodes[place])

    def _rerun(self, compute: Compute | None = None) -> Array:
        progress.stage(f"rerun up to {self._interpreter.graph.label(self._tensor)}")
        if not self.places:
            return self._fetch(self._tensor).asnumpy()
        result = self._interpreter.walk(self.places, self._fetch, compute or self._interpreter.run, self._tensor)
        return result.asnumpy()

    def _nudged_rerun(self, size: float, seed: int) -> Array:
        seeds = count(seed * 100_003)

        def nudge(array: NDArray) -> NDArray:
            return api.to_ndarray(rounding.nudged(array.asnumpy(), size, next(seeds)), array.context)

        def compute(place: int, inputs: list[NDArray]) -> list[NDArray]:
            if not self._rounds(place):
                return self._interpreter.run(place, inputs)
            sources = self._interpreter.graph.nodes[place].inputs
            moved = [nudge(a) if self._needs_nudge(source, a) else a for source, a in zip(sources, inputs)]
            return [nudge(output) for output in self._interpreter.run(place, moved)]

        return self._rerun(compute)

    def _needs_nudge(self, source: Tensor, array: NDArray) -> bool:
        if self._interpreter.graph.nodes[source.node].is_variable:
            # Nudging a layer's data has the same effect, and is much cheaper than nudging a whole model's weights.
            return len(self.places) < LONG_SEGMENT or array.size < _LARGE_WEIGHT
        return source.node not in self._members or not self._rounds(source.node)

    def _unsteady_elements(self, precision: Precision) -> Array:
        """Runs each node twice, over differently filled memory. Returns where the segment's own tensor differed."""
        unsteady = np.zeros((), bool)
        read = operators.read_tensors(self._interpreter.graph)

        def compute(place: int, inputs: list[NDArray]) -> list[NDArray]:
            nonlocal unsteady
            first, second = (self._interpreter.run(place, inputs, filler) for filler in _FILLERS)
            for output, pair in enumerate(zip(first, second)):
                if Tensor(place, output) not in read:
                    continue
                ours, theirs = (array.asnumpy() for array in pair)
                gap = measure_gap(theirs, ours)
                if gap.error > precision.plain:
                    self.unstable = sorted({*self.unstable, place})
                    if Tensor(place, output) == self._tensor:
                        unsteady = distance(theirs, ours) > precision.plain * gap.scale
            return first

        mx.nd.waitall()
        self._rerun(compute)
        return unsteady
