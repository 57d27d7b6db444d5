"""Runs a graph one node at a time, so that nothing can partition it. Each runtime supplies the kernels."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from typing import Any, Callable, Collection, Sequence

from partcheck.ir import operators
from partcheck.ir.blob import Array, Blob
from partcheck.ir.graph import Tensor
from partcheck.protocol.jobs import BindSpec

#: A tensor as the runtime holds it. It has numpy's `shape`, `size`, `dtype` and `astype`.
Value = Any
Fetch = Callable[[Tensor], Value]
Compute = Callable[[int, "list[Value]"], "list[Value]"]


class Interpreter(ABC):
    """A runtime whose values are numpy's arrays implements `run` alone."""

    #: The tensors that the runtime stores in bfloat16, though callers see them as float32.
    bfloat16: Collection[Tensor] = ()

    def __init__(self, target: BindSpec, training: bool = False) -> None:
        self.graph, self.specs, self.training = target.graph, target.signature.tensors, training
        self.read, self.magnified = operators.read_tensors(self.graph), operators.magnified(self.graph)

    @property
    def structural(self) -> Collection[int]:
        """The nodes whose values say what shape another has, and that no nudge may move."""
        return ()

    @abstractmethod
    def run(self, place: int, inputs: list[Value], filler: float | None = None) -> list[Value]:
        """Runs one node. With `filler`, its outputs hold that value beforehand, which shows what stays unwritten."""

    def run_without_randomness(self, place: int, inputs: list[Value]) -> list[Value]:
        """Runs one node with dropout, and whatever else is random only in training, turned off."""
        return self.run(place, inputs)

    def load(self, blob: Blob) -> Value:
        return blob.load()

    def from_numpy(self, array: Array) -> Value:
        return array

    def to_numpy(self, value: Value) -> Array:
        return value

    def peek(self, value: Value) -> Array:
        """Returns the values in a buffer that the next call may reuse."""
        return self.to_numpy(value)

    def announce(self, stage: str) -> None:  # noqa: B027
        """Tells the host that a long walk begins, which restarts its time limit."""

    def walk(
        self, places: Sequence[int], fetch: Fetch, compute: Compute, keep: Sequence[Tensor] = ()
    ) -> dict[Tensor, Value]:
        """Has `compute` do each place in turn, frees each tensor after its last use, and returns `keep`."""
        uses = Counter(source for place in places for source in self.graph.nodes[place].inputs)
        uses.update(keep)
        values: dict[Tensor, Value] = {}
        for place in places:
            sources = self.graph.nodes[place].inputs
            values.update({source: fetch(source) for source in sources if source not in values})
            inputs = [values[source] for source in sources]
            for source in sources:
                uses[source] -= 1
                if not uses[source]:
                    del values[source]
            outputs = compute(place, inputs)
            values.update({Tensor(place, k): output for k, output in enumerate(outputs) if uses[Tensor(place, k)]})
            del inputs, outputs
        return {tensor: values[tensor] if tensor in values else fetch(tensor) for tensor in keep}

    def each(self, places: Sequence[int], fetch: Fetch, visit: Callable[[Tensor, Value], None]) -> None:
        """Runs the places, and shows each result to `visit`."""

        def compute(place: int, inputs: list[Value]) -> list[Value]:
            outputs = self.run(place, inputs)
            for number, output in enumerate(outputs):
                visit(Tensor(place, number), output)
            return outputs

        self.walk(places, fetch, compute)
