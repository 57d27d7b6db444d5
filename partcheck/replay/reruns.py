"""Recomputes tensors of the reference in ways that show how steady they are."""

from __future__ import annotations

import pickle
from itertools import count
from pathlib import Path
from typing import Callable, Container, Dict, Iterator, NamedTuple, Sequence, TypeVar

import numpy as np

from partcheck.formats import files
from partcheck.ir import operators
from partcheck.ir.bfloat16 import BFLOAT16
from partcheck.ir.blob import Array
from partcheck.ir.graph import Tensor
from partcheck.numerics import rounding
from partcheck.numerics.gap import as_float, distance, measure_gap
from partcheck.numerics.precision import (
    DECLARED_SHARE,
    LEVEL_SUM,
    LONG_SUM,
    SHORT_SUM,
    SQUASHING,
    STORED_BFLOAT16,
    Tolerance,
)
from partcheck.replay.interpreter import Compute, Fetch, Interpreter, Value

Values = Dict[Tensor, Array]
Result = TypeVar("Result")
#: From this many nodes, a rerun covers a good part of a model, and costs about a pass.
LONG_RERUN = 64
_LARGE_WEIGHT = 1 << 14
# Any values that an operator is unlikely to write itself.
_FILLERS = (0, 77, -77)


class Unsteadiness(NamedTuple):
    #: The nodes that differ from themselves.
    places: set[int]
    #: Where they do, for those of the wanted tensors that such a node computes.
    elements: Values


class Reruns:
    def __init__(
        self,
        interpreter: Interpreter,
        tensors: Sequence[Tensor],
        agreed: Container[Tensor],
        fetch: Fetch,
        tolerance: Tolerance,
        memo: str | None = None,
    ) -> None:
        """Each rerun goes from the `agreed` tensors to `tensors`. Jobs with the same `memo` folder share results."""
        self._interpreter, self._graph, self._tensors = interpreter, interpreter.graph, tensors
        self._fetch, self._tolerance, self._memo = fetch, tolerance, memo
        self.places = self._graph.producers(tensors, agreed)
        self._members = set(self.places)

    def nudge_for(self, dtypes: Sequence[str]) -> float:
        return self._tolerance.precision_of(dtypes).nudge

    def rounds(self, place: int) -> bool:
        is_exact = operators.is_exact(self._graph.nodes[place])
        return self._tolerance.rounds_everything or not is_exact or bool(self.declared(place))

    def declared(self, place: int) -> float:
        return operators.declared_error(self._graph.nodes[place], self._tolerance.accuracy)

    def plain(self) -> Values:
        return self._remembered("plain", self.drawn)

    def drawn(self) -> Values:
        """Computed anew at each call, so that random operators draw again."""
        return self._walk(self._interpreter.run)

    def without_randomness(self) -> Values:
        return self._walk(self._interpreter.run_without_randomness)

    def perturbed(self, size: float, seed: int, widening: float) -> Values:
        """Nudges by a signed relative `size`, which is `widening` times the usual one."""
        seeds, counting, magnified = count(seed * 100_003), self._counting(), self._interpreter.magnified
        to_numpy, from_numpy = self._interpreter.to_numpy, self._interpreter.from_numpy

        def nudge(tensor: Tensor, value: Value, gain: float = 1) -> Array:
            gain *= STORED_BFLOAT16 if tensor in self._interpreter.bfloat16 else 1
            may_count, stored = tensor.node in counting, self._tolerance.precision
            return rounding.perturbed(to_numpy(value), size * gain, next(seeds), may_count, stored)

        def absolute_errors(place: int, inputs: list[Value], result: Array) -> Iterator[tuple[Array, float]]:
            """Yields each error that does not shrink with the result, as magnitudes and a share of them."""
            node = self._graph.nodes[place]
            scale, declared = operators.cancellation(node, inputs[0].shape if inputs else ()), self.declared(place)
            if scale:
                yield np.abs(as_float(to_numpy(inputs[0]))) + 1, size * scale
            if operators.squashes(node) and place not in magnified:  # An RNN's gates multiply its states.
                yield 1 + sum(rounding.largest_magnitude(to_numpy(state)) for state in inputs[2:]), size * SQUASHING
            if declared:
                yield rounding.largest_magnitude(result), widening * declared * DECLARED_SHARE

        def compute(place: int, inputs: list[Value]) -> list[Value]:
            node = self._graph.nodes[place]
            if operators.leaves_ties_open(node):
                inputs = [from_numpy(rounding.untied(to_numpy(inputs[0]), size, next(seeds))), *inputs[1:]]
            if not self.rounds(place) or place in self._interpreter.structural:
                return self._interpreter.run(place, inputs)
            pairs = zip(node.inputs, inputs)
            moved = [from_numpy(nudge(source, a)) if self._needs_nudge(source, a) else a for source, a in pairs]
            outputs = []
            for number, output in enumerate(self._interpreter.run(place, moved)):
                result = nudge(Tensor(place, number), output, self._gain(place, inputs, output))
                for magnitudes, share in list(absolute_errors(place, inputs, result)):
                    result = rounding.perturbed_absolute(result, magnitudes, share, next(seeds))
                outputs.append(from_numpy(result))
            return outputs

        return self._remembered(f"perturbed {size} {seed}", lambda: self._walk(compute))

    def unsteadiness(self, plain: float) -> Unsteadiness:
        """Runs each node twice, over differently filled memory. Errors up to `plain` do not count."""
        found, read = Unsteadiness(set(), {}), self._interpreter.read

        def compute(place: int, inputs: list[Value]) -> list[Value]:
            first, second = (self._interpreter.run(place, inputs, filler) for filler in _FILLERS[:2])
            for output, pair in enumerate(zip(first, second)):
                if Tensor(place, output) not in read:
                    continue
                ours, theirs = (np.array(self._interpreter.peek(value)) for value in pair)
                gap = measure_gap(theirs, ours)
                if gap.error > plain:
                    found.places.add(place)
                    if Tensor(place, output) in self._tensors:
                        found.elements[Tensor(place, output)] = distance(theirs, ours) > plain * gap.scale
            return first

        def find() -> Unsteadiness:
            self._walk(compute)
            return found

        return self._remembered(f"unsteadiness {plain}", find)

    def reach_of(self, unstable: Container[int]) -> Values:
        """Where each wanted tensor changes with what these nodes find in memory."""

        def filled_with(filler: float) -> Values:
            return self._walk(
                lambda place, inputs: self._interpreter.run(place, inputs, filler if place in unstable else None)
            )

        def find() -> Values:
            first, *others = map(filled_with, _FILLERS)
            changed = {
                t: [distance(other[t], first[t]) > 0 for other in others if other[t].shape == first[t].shape]
                for t in first
            }
            return {
                t: np.any(each, axis=0) if len(each) == len(others) else np.ones((), bool)
                for t, each in changed.items()
            }

        return self._remembered("reach", find)

    def _gain(self, place: int, inputs: list[Value], output: Value) -> float:
        """Says how many times more a node's result rounds than one product does, as it is a long sum."""
        node, precision = self._graph.nodes[place], self._tolerance.precision
        is_bfloat16 = precision == BFLOAT16 or Tensor(place) in self._interpreter.bfloat16
        if not inputs or (node.op in operators.LINEAR and is_bfloat16):  # Those sum in float32.
            return 1
        terms = operators.terms_summed(node, inputs[0].size, inputs[:2][-1].size, output.size)
        gain = float(max(1, (SHORT_SUM if precision == "float16" else LONG_SUM) * terms**0.5))
        if LEVEL_SUM * terms > gain and not operators.is_layer(node) and _is_level(self._interpreter.peek(inputs[0])):
            return LEVEL_SUM * terms
        return gain

    def _counting(self) -> set[int]:
        """The nodes whose whole numbers may end up as indices, or be tested for equality."""
        readers = [place for place in self.places if not operators.is_arithmetic(self._graph.nodes[place])]
        found = set(readers)
        for place in reversed(self.places):
            found.update(source.node for source in self._graph.nodes[place].inputs if place in found)
        return found

    def _needs_nudge(self, source: Tensor, array: Value) -> bool:
        if source.node in self._interpreter.structural or not hasattr(array, "dtype"):
            return False
        if self._graph.nodes[source.node].is_variable:
            # Nudging a layer's data has the same effect, and is much cheaper than nudging a whole model's weights.
            return len(self.places) < LONG_RERUN or array.size < _LARGE_WEIGHT
        return source.node not in self._members or not self.rounds(source.node)

    def _walk(self, compute: Compute) -> Values:
        self._interpreter.announce(f"rerun up to {self._graph.label(self._tensors[-1])}")
        kept = self._interpreter.walk(self.places, self._fetch, compute, self._tensors)
        return {tensor: self._interpreter.to_numpy(array) for tensor, array in kept.items()}

    def _remembered(self, name: str, make: Callable[[], Result]) -> Result:
        if self._memo is None:
            return make()
        path = Path(self._memo, name)  # In the command's private scratch folder.
        if not path.exists():
            with files.replacing(path) as draft:
                draft.write_bytes(pickle.dumps(make(), pickle.HIGHEST_PROTOCOL))
        result: Result = pickle.loads(path.read_bytes())
        return result


def _is_level(terms: Array) -> bool:
    """Says whether they are all within about 1% of one value."""
    return bool(terms.dtype == "float32" and 100 * terms.std() < abs(terms.mean()))
