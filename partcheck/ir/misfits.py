"""Finds shapes that MXNet's inference lets through, though the kernel then fails or leaves its arrays."""

from __future__ import annotations

from typing import Callable, Mapping

from partcheck.ir.blob import Shape, Spec
from partcheck.ir.graph import Graph, Node, Tensor

#: Each takes the shapes of a node's inputs, and then that of its result.
FITS: dict[str, Callable[..., bool]] = {
    "Reshape": lambda data, result: Spec(data, "").size == Spec(result, "").size,
    "where": lambda condition, x, y, result: x == y == result and condition in (x, x[:1]),
    "_contrib_box_decode": lambda offsets, anchors, result: anchors[0] == 1,
}


def first_misfit(graph: Graph, shapes: Mapping[Tensor, Shape]) -> Node | None:
    """Returns the first node that cannot run on these shapes. One with a shape that is not listed may."""
    for place, node in graph.operators():
        tensors = [*node.inputs, Tensor(place)]
        if node.op in FITS and shapes.keys() >= set(tensors) and not FITS[node.op](*map(shapes.get, tensors)):
            return node
    return None
