"""Reads the tensors between a candidate's regions, and files them under their place in the original graph."""

from __future__ import annotations

from collections import Counter, defaultdict
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Callable, Collection

from partcheck.ir import operators
from partcheck.ir.blob import Array
from partcheck.ir.graph import Graph, Tensor
from partcheck.ir.partition import tensor_origins
from partcheck.protocol.facts import Seen
from partcheck.worker.mx import compat
from partcheck.worker.mx.compat import NDArray, Symbol

Keep = Callable[[Tensor, Array], Seen]


def tap_names(original: Graph, executed: Symbol, supplied: Collection[str] = ()) -> dict[str, list[Tensor | None]]:
    """For each name that MXNet will call back with, the original tensor behind each call, or None to skip it."""
    graph, internals = compat.to_graph(executed), executed.get_internals()
    origins = tensor_origins(original, graph)
    worth_reading, worth_comparing = operators.read_tensors(graph), operators.read_tensors(original)
    # After a rewritten weight, a tensor may differ on purpose: a later weight can make up for it.
    rewritten = (place for place, node in original.variables() if node.name in supplied)
    moved = original.downstream(rewritten, lambda node: node.inputs)
    worth_comparing = {tensor for tensor in worth_comparing if tensor.node not in moved}
    names: dict[str, list[Tensor | None]] = defaultdict(list)
    for name, tensor in zip(internals.list_outputs(), compat.visible_tensors(internals)):
        node, origin = graph.nodes[tensor.node], origins.get(tensor)
        if not node.is_variable:
            # Some releases, and every CachedOp, number an output that the operator does not name.
            for spelling in {name, f"{node.name}_{tensor.output}"}:
                names[spelling].append(origin if tensor in worth_reading and origin in worth_comparing else None)
    return names


class Taps:
    """The callback for one pass. A thread keeps each tensor while MXNet computes the next."""

    def __init__(self, names: dict[str, list[Tensor | None]], keep: Keep) -> None:
        self._names, self._keep = names, keep
        self._reader, self._thread = compat.Reader(), ThreadPoolExecutor(1)
        self._calls: Counter[str] = Counter()
        self._seen: list[tuple[str, Tensor, Future[Seen]]] = []
        self._error: Exception | None = None

    def __call__(self, name: str, array: NDArray) -> None:
        expected, number = self._names.get(name, []), self._calls[name]
        self._calls[name] += 1
        origin = expected[number] if number < len(expected) else None
        if origin is not None and self._error is None:
            try:
                array.wait_to_read()
                if self._seen:
                    self._seen[-1][2].result()  # The reader has one buffer.
                self._seen.append((name, origin, self._thread.submit(self._keep, origin, self._reader.read(array))))
            except Exception as error:  # ctypes would print it and carry on.
                self._error = error

    def collected(self) -> dict[Tensor, list[Seen]]:
        self._thread.shutdown()
        if self._error is not None:
            raise self._error
        taps: dict[Tensor, list[Seen]] = {}
        for name, origin, kept in self._seen:
            seen = kept.result()
            # Where namesakes were merged or skipped, there is no telling which of them called.
            if self._calls[name] == len(self._names[name]) and seen not in taps.get(origin, []):
                taps.setdefault(origin, []).append(seen)
        return taps
