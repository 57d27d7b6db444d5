"""Recomputes tensors of the reference in ways that show how steady they are."""

from __future__ import annotations

import pickle
from itertools import count
from pathlib import Path
from typing import Callable, Container, Dict, NamedTuple, Sequence, TypeVar

import numpy as np

from partcheck.formats import files
from partcheck.ir import operators
from partcheck.ir.bfloat16 import BFLOAT16
from partcheck.ir.blob import Array
from partcheck.ir.graph import Tensor
from partcheck.numerics import rounding
from partcheck.numerics.gap import distance, measure_gap
from partcheck.numerics.precision import LONG_SUM, STORED_BFLOAT16, Tolerance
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

    def rounds(self, place: int) -> bool:
        return bool(self._tolerance.precision) or not operators.is_exact(self._graph.nodes[place])

    def plain(self) -> Values:
        return self._remembered("plain", self.drawn)

    def drawn(self) -> Values:
        """Computed anew at each call, so that random operators draw again."""
        return self._walk(self._interpreter.run)

    def without_randomness(self) -> Values:
        return self._walk(self._interpreter.run_without_randomness)

    def perturbed(self, size: float, seed: int) -> Values:
        seeds, counting = count(seed * 100_003), self._counting()
        magnified = operators.magnified(self._graph) if self._tolerance.has_rough_sigmoid else ()
        to_numpy, from_numpy = self._interpreter.to_numpy, self._interpreter.from_numpy

        def nudge(tensor: Tensor, array: Value, gain: float = 1) -> Value:
            gain *= STORED_BFLOAT16 if tensor in self._interpreter.bfloat16 else 1
            return from_numpy(rounding.perturbed(to_numpy(array), size * gain, next(seeds), tensor.node in counting))

        def compute(place: int, inputs: list[Value]) -> list[Value]:
            if not self.rounds(place):
                return self._interpreter.run(place, inputs)
            node = self._graph.nodes[place]
            moved = [nudge(source, a) if self._needs_nudge(source, a) else a for source, a in zip(node.inputs, inputs)]
            outputs = self._interpreter.run(place, moved)
            terms = operators.terms_summed(node, inputs[0].size, inputs[:2][-1].size, outputs[0].size) if inputs else 1
            sums_in_float32 = node.op in operators.LINEAR and self._is_bfloat16(place)
            gain = 1 if sums_in_float32 else max(1, LONG_SUM * terms**0.5)
            outputs = [nudge(Tensor(place, number), output, gain) for number, output in enumerate(outputs)]
            scale = operators.cancellation(node, inputs[0].shape if inputs else ())
            if scale:
                result, source = to_numpy(outputs[0]), to_numpy(inputs[0])
                outputs[0] = from_numpy(rounding.perturbed_absolute(result, source, size * scale, next(seeds)))
            if self._tolerance.has_rough_sigmoid and operators.has_sigmoid(node) and place not in magnified:
                # An RNN's gates multiply its states.
                peak = np.max([0.0, *(np.abs(to_numpy(state)).max() for state in inputs[2:])])
                outputs = [
                    from_numpy(rounding.perturbed_absolute(to_numpy(o), peak, size, next(seeds))) for o in outputs
                ]
            return outputs

        return self._remembered(f"perturbed {size} {seed}", lambda: self._walk(compute))

    def unsteadiness(self, plain: float) -> Unsteadiness:
        """Runs each node twice, over differently filled memory. Errors up to `plain` do not count."""
        found, read = Unsteadiness(set(), {}), operators.read_tensors(self._graph)

        def compute(place: int, inputs: list[Value]) -> list[Value]:
            first, second = (self._interpreter.run(place, inputs, filler) for filler in _FILLERS[:2])
            for output, pair in enumerate(zip(first, second)):
                if Tensor(place, output) not in read:
                    continue
                ours, theirs = map(self._interpreter.to_numpy, pair)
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

    def _is_bfloat16(self, place: int) -> bool:
        return self._tolerance.precision == BFLOAT16 or Tensor(place) in self._interpreter.bfloat16

    def _counting(self) -> set[int]:
        """The nodes whose whole numbers may end up as indices, or be tested for equality."""
        readers = [place for place in self.places if not operators.is_arithmetic(self._graph.nodes[place])]
        found = set(readers)
        for place in reversed(self.places):
            found.update(source.node for source in self._graph.nodes[place].inputs if place in found)
        return found

    def _needs_nudge(self, source: Tensor, array: Value) -> bool:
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
