"""Pairs the tensors, weights and outputs of one model with those of another, by name."""

from __future__ import annotations

from collections import defaultdict
from typing import Mapping

from partcheck.model.blob import Blob, Spec
from partcheck.model.graph import Graph, Tensor
from partcheck.model.rnn_packing import Packing


def counterparts(
    graph: Graph, specs: Mapping[Tensor, Spec], other: Graph, other_specs: Mapping[Tensor, Spec]
) -> dict[Tensor, Tensor]:
    """For each tensor of `graph`, the one in `other` with its name and shape. Namesakes pair up in order."""
    ours, theirs = _by_name(graph), _by_name(other)
    places = {
        place: twin
        for name, namesakes in ours.items()
        if len(namesakes) == len(theirs[name])
        for place, twin in zip(namesakes, theirs[name])
    }
    pairs = {tensor: Tensor(places[tensor.node], tensor.output) for tensor in specs if tensor.node in places}
    return {t: twin for t, twin in pairs.items() if twin in other_specs and other_specs[twin].shape == specs[t].shape}


def translated(values: Mapping[str, Blob], source: Graph, target: Graph) -> dict[str, Blob]:
    """Values for inputs of `source`, under the names of `target`. RNN weights are packed or unpacked on the way."""
    wanted = set(target.input_names())
    into, out_of = Packing(target, source), Packing(source, target)
    arrays = {name: values[name].load() for name in (*into.names, *out_of.names) if name in values}
    converted = {**into.packed(arrays), **out_of.unpacked(arrays)}
    return {**{n: blob for n, blob in values.items() if n in wanted}, **{n: Blob.of(a) for n, a in converted.items()}}


def in_output_order(graph: Graph, saved: Mapping[str, Blob]) -> list[Blob]:
    """One array for each output: by key if the keys are the outputs' names, and otherwise as they were saved."""
    names = [graph.nodes[head.node].name for head in graph.heads]
    for keys in (names, [f"{name}_output" for name in names]):
        if sorted(keys) == sorted(saved):
            return [saved[key] for key in keys]
    return list(saved.values())


def _by_name(graph: Graph) -> dict[str, list[int]]:
    places = defaultdict(list)
    for place, node in graph.operators():
        places[node.name].append(place)
    return places
