"""Pairs the tensors of two different graphs by the names of their nodes."""

from __future__ import annotations

from collections import defaultdict
from typing import Mapping

from partcheck.model.blob import Spec
from partcheck.model.graph import Graph, Tensor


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


def _by_name(graph: Graph) -> dict[str, list[int]]:
    places = defaultdict(list)
    for place, node in graph.operators():
        places[node.name].append(place)
    return places
