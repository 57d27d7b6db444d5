"""A fused RNN keeps all its weights in one vector. This maps that vector to the weights of unrolled cells."""

from __future__ import annotations

import re
from typing import Collection, Mapping

import numpy as np

from partcheck.ir.blob import Array
from partcheck.ir.graph import Graph, Node

_GATES = {"rnn_relu": 1, "rnn_tanh": 1, "gru": 3, "lstm": 4}
_CELL = re.compile(r"(.*)i2h_weight")


class Packing:
    """Pairs each packed vector of `fused` that `unrolled` lacks with cells of `unrolled` that `fused` lacks."""

    def __init__(self, fused: Graph, unrolled: Graph) -> None:
        ours, theirs = set(fused.input_names()), unrolled.input_names()
        # Depth-first order meets cells layer by layer, forward before backward, which is the order of the vector.
        cells = [match[1] for match in map(_CELL.fullmatch, theirs) if match and match[0] not in ours]
        self._vectors: dict[str, tuple[Node, list[str]]] = {}
        for _, node in fused.operators():
            vector = fused.nodes[node.inputs[1].node] if node.op == "RNN" else None
            if vector and vector.is_variable and vector.name not in theirs:
                count = int(node.attrs["num_layers"]) * _directions(node)
                if len(cells) >= count:
                    self._vectors[vector.name], cells = (node, cells[:count]), cells[count:]

    @property
    def names(self) -> Collection[str]:
        return [name for vector, (_, cells) in self._vectors.items() for name in (vector, *_pieces(cells))]

    def packed(self, arrays: Mapping[str, Array]) -> dict[str, Array]:
        return {
            vector: np.concatenate([arrays[name].ravel() for name in _pieces(cells)])
            for vector, (_, cells) in self._vectors.items()
            if set(_pieces(cells)) <= arrays.keys()
        }

    def unpacked(self, arrays: Mapping[str, Array]) -> dict[str, Array]:
        found = {}
        for vector in self._vectors.keys() & arrays.keys():
            node, cells = self._vectors[vector]
            shapes = _shapes(node, len(cells), arrays[vector].size)
            ends = np.cumsum([np.prod(shape) for shape in shapes])
            if min(map(min, shapes)) > 0 and ends[-1] == arrays[vector].size:
                parts = np.split(arrays[vector].ravel(), ends[:-1])
                found.update({name: part.reshape(shape) for name, part, shape in zip(_pieces(cells), parts, shapes)})
        return found


def _directions(node: Node) -> int:
    return 2 if node.flag("bidirectional") else 1


def _pieces(cells: list[str]) -> list[str]:
    return [f"{cell}{side}_{kind}" for kind in ("weight", "bias") for cell in cells for side in ("i2h", "h2h")]


def _shapes(node: Node, cells: int, size: int) -> list[tuple[int, ...]]:
    states, directions = int(node.attrs["state_size"]), _directions(node)
    rows = _GATES[node.attrs["mode"]] * states
    # Only the first layer's input width is not in the attributes. It is what remains of the vector.
    later_widths = [states * directions] * (cells - directions)
    first_width = (size // rows - cells * (states + 2) - sum(later_widths)) // directions
    weights: list[tuple[int, ...]] = [
        shape for width in [first_width] * directions + later_widths for shape in ((rows, width), (rows, states))
    ]
    return weights + [(rows,)] * (2 * cells)
