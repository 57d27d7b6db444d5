"""Edits that make a new graph from an old one."""

from __future__ import annotations

from dataclasses import replace
from typing import Iterable, Mapping, Sequence

from partcheck.model.graph import Graph, Node, Tensor


def with_nodes(graph: Graph, changed: Mapping[int, Node], added: Sequence[Node] = ()) -> Graph:
    """Swaps nodes in place. They may read `added` ones, whose places follow the graph's last."""
    nodes = [changed.get(place, node) for place, node in enumerate(graph.nodes)]
    return Graph.build([*nodes, *added], graph.heads, graph.saved_by)


def with_attrs(graph: Graph, place: int, **attrs: object) -> Graph:
    node = graph.nodes[place]
    return with_nodes(graph, {place: replace(node, attrs={**node.attrs, **{k: str(v) for k, v in attrs.items()}})})


def with_heads(graph: Graph, heads: Iterable[Tensor]) -> Graph:
    return Graph.build(graph.nodes, heads, graph.saved_by)


def rerouted(graph: Graph, substitutes: Mapping[Tensor, Tensor], added: Sequence[Node] = ()) -> Graph:
    """Has the graph's own nodes and heads read substitutes. `added` nodes read what they say."""

    def moved(tensors: Iterable[Tensor]) -> tuple[Tensor, ...]:
        return tuple(substitutes.get(tensor, tensor) for tensor in tensors)

    nodes = [replace(node, inputs=moved(node.inputs)) for node in graph.nodes]
    return Graph.build([*nodes, *added], moved(graph.heads), graph.saved_by)
