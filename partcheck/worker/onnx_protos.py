"""What both ONNX workers do with a graph."""

from __future__ import annotations

from typing import Any, Container, Iterable, Iterator

Proto = Any


def reads(node: Proto) -> Iterator[str]:
    """The body of a loop or a branch may read any tensor around it."""
    yield from node.input
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from reads(inner)


def drop_unused(graph: Proto, names: Iterable[str], known: Container[str] = ()) -> None:
    """Keeps what it takes to compute these tensors from inputs and `known` ones."""
    needed = set(names)
    for number in reversed(range(len(graph.node))):
        if needed.isdisjoint(graph.node[number].output):
            del graph.node[number]
        else:
            needed.update(name for name in reads(graph.node[number]) if name and name not in known)
    for entries in (graph.initializer, graph.input, graph.value_info):
        for number in reversed(range(len(entries))):
            if entries[number].name not in needed:
                del entries[number]
