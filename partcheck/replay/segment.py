"""The nodes between the last agreed tensors and one that differs: the noise that the judge holds it against."""

from __future__ import annotations

import numpy as np

from partcheck.ir import operators
from partcheck.ir.blob import Array
from partcheck.ir.graph import Tensor
from partcheck.numerics.noise import Noise
from partcheck.numerics.rounding import moved_alike
from partcheck.replay.interpreter import Interpreter
from partcheck.replay.reruns import Reruns


class Segment(Noise):
    def __init__(self, interpreter: Interpreter, tensor: Tensor, places: list[int], reruns: Reruns) -> None:
        """`reruns` must cover `places`, and may cover more."""
        self._tensor, self._places, self._reruns = tensor, places, reruns
        self._graph = interpreter.graph
        self._nodes = nodes = [interpreter.graph.nodes[place] for place in places]
        specs = interpreter.specs
        passed = [tensor, *(source for node in nodes for source in node.inputs)]
        self.dtypes = [specs[each].dtype for each in passed if each in specs]
        self.is_exact = not any(map(reruns.rounds, places))
        self.declared = max(map(reruns.declared, places), default=0)
        self.is_ranked = any(node.op in operators.RANKING for node in nodes)
        self.has_steps = any(map(operators.is_piecewise_constant, nodes))
        self.is_random = any(operators.is_random(node, interpreter.training) for node in nodes)
        self.has_open_shape = tensor not in specs
        #: The nodes that differ from themselves, once the judge has asked.
        self.unstable: list[int] = []

    @property
    def may_tie(self) -> bool:
        """Saturated scores tie where another formula's just do not, and no nudge shows what a step makes of that."""
        first = next((number for number, node in enumerate(self._nodes) if operators.saturates(node)), None)
        return first is not None and any(map(operators.is_piecewise_constant, self._nodes[first:]))

    def perturbed(self, size: float, seed: int) -> Array:
        return self._reruns.perturbed(size, seed, size / self._reruns.nudge_for(self.dtypes))[self._tensor]

    def unsteady(self, plain: float) -> Array:
        found = self._reruns.unsteadiness(plain)
        self.unstable = sorted(found.places.intersection(self._places))
        if not self.unstable or self.unstable == [self._tensor.node]:
            return found.elements[self._tensor] if self.unstable else np.zeros((), bool)
        reached = self._graph.downstream(self.unstable, operators.value_inputs)
        if any(
            operators.is_piecewise_constant(self._graph.nodes[place]) for place in reached.intersection(self._places)
        ):
            return np.ones((), bool)
        # A few fillers do not show all that memory could do to a sample, so they stand for the whole of it.
        elements = self._reruns.reach_of(found.places)[self._tensor]
        samples = elements.any(axis=tuple(range(1, elements.ndim)), keepdims=True)
        return np.broadcast_to(samples, elements.shape)

    def drawn(self) -> Array:
        return self._reruns.drawn()[self._tensor]

    def without_randomness(self) -> Array | None:
        return None if any(map(operators.is_sampler, self._nodes)) else self._reruns.without_randomness()[self._tensor]


class StandIn(Segment):
    """For a tensor that is judged against another run's value: the segment's noise, moved to that value."""

    def __init__(self, segment: Segment, own: Array, other: Array) -> None:
        vars(self).update(vars(segment))
        self._own, self._other = own, other

    def perturbed(self, size: float, seed: int) -> Array:
        moved = super().perturbed(size, seed)
        return moved_alike(self._other, self._own, moved) if moved.shape == self._own.shape else moved
