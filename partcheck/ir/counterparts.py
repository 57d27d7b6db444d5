"""Pairs the tensors, weights and outputs of one model with those of another, by name."""

from __future__ import annotations

from collections import defaultdict
from typing import Iterable, Mapping, Sequence

from partcheck.ir.blob import Blob, Spec
from partcheck.ir.graph import Graph, Tensor
from partcheck.ir.rnn_packing import Packing


def counterparts(
    graph: Graph,
    specs: Mapping[Tensor, Spec],
    other: Graph,
    other_specs: Mapping[Tensor, Spec],
    read: Iterable[Tensor] = (),
) -> dict[Tensor, Tensor]:
    """For each tensor of `graph`, the one in `other` with its name and shape. Namesakes pair up in order.

    Those that are `read` also pair up where neither side knows the shape before a pass.
    """
    ours, theirs = _by_name(graph), _by_name(other)
    places = {
        place: twin
        for name, namesakes in ours.items()
        if len(namesakes) == len(theirs[name])
        for place, twin in zip(namesakes, theirs[name])
    }
    pairs = {tensor: Tensor(places[tensor.node], tensor.output) for tensor in (*specs, *read) if tensor.node in places}
    shapes, other_shapes = ({tensor: spec.shape for tensor, spec in each.items()} for each in (specs, other_specs))
    return {tensor: twin for tensor, twin in pairs.items() if shapes.get(tensor) == other_shapes.get(twin)}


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


def _by_name(graph: Graph) -> dict[str, list[int]]:
    places = defaultdict(list)
    for place, node in graph.operators():
        places[node.name].append(place)
    return places
