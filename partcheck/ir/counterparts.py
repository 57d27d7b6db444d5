"""Pairs the weights and the outputs of one model with those of another, by name."""

from __future__ import annotations

from typing import Mapping, Sequence

from partcheck.ir.blob import Blob
from partcheck.ir.graph import Graph
from partcheck.ir.rnn_packing import Packing


def translated(values: Mapping[str, Blob], source: Graph, target: Graph) -> dict[str, Blob]:
    """Values for inputs of `source`, under the names of `target`. RNN weights are packed or unpacked on the way."""
    wanted = set(target.input_names())
    into, out_of = Packing(target, source), Packing(source, target)
    arrays = {name: values[name].load() for name in (*into.names, *out_of.names) if name in values}
    converted = {**into.packed(arrays), **out_of.unpacked(arrays)}
    return {**{n: blob for n, blob in values.items() if n in wanted}, **{n: Blob.of(a) for n, a in converted.items()}}


def in_output_order(graph: Graph, output_names: Sequence[str], saved: Mapping[str, Blob]) -> list[Blob]:
    """An array whose key names an output, or its node, goes there. The others fill the gaps as they were saved."""
    left, placed = dict(saved), {}
    for keys in (output_names, [graph.nodes[head.node].name for head in graph.heads]):
        for position, key in enumerate(keys):
            if key in left and position not in placed and len(saved) == len(keys):
                placed[position] = left.pop(key)
    others = iter(left.values())
    return [placed.get(position) or next(others) for position in range(len(saved))]
