"""What both ONNX workers do with a graph."""

from __future__ import annotations

from typing import Any, Container, Iterable, Iterator

Proto = Any


def bodies(node: Proto) -> Iterator[Proto]:
    return (body for attribute in node.attribute for body in (attribute.g, *attribute.graphs) if body.output)


def captured_by(node: Proto) -> Iterator[str]:
    """Yields what the bodies of a loop or a branch read, which includes tensors around them."""
    for body in bodies(node):
        yield from (output.name for output in body.output)
        for inner in body.node:
            yield from reads(inner)


def reads(node: Proto) -> Iterator[str]:
    yield from (*node.input, *captured_by(node))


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
