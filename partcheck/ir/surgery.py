"""Edits that make a new graph from an old one."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from typing import Collection, Iterable, Iterator, Mapping, Sequence

from partcheck.ir import operators
from partcheck.ir.blob import Blob, Spec
from partcheck.ir.builder import declared
from partcheck.ir.graph import VARIABLE, Graph, Node, Tensor


def with_nodes(graph: Graph, changed: Mapping[int, Node], added: Sequence[Node] = ()) -> Graph:
    """Swaps nodes in place. They may read `added` ones, whose places follow the graph's last."""
    nodes = [changed.get(place, node) for place, node in enumerate(graph.nodes)]
    return Graph.build([*nodes, *added], graph.heads, graph.saved_by)


def with_attrs(graph: Graph, place: int, **attrs: object) -> Graph:
    node = graph.nodes[place]
    return with_nodes(graph, {place: replace(node, attrs={**node.attrs, **{k: str(v) for k, v in attrs.items()}})})


def with_declared(graph: Graph, data: Mapping[str, Blob]) -> Graph:
    """Its variables state the shapes and dtypes of this data."""
    stated = {place: declared(node, data[node.name].spec) for place, node in graph.variables() if node.name in data}
    return with_nodes(graph, stated)


def with_heads(graph: Graph, heads: Iterable[Tensor]) -> Graph:
    return Graph.build(graph.nodes, heads, graph.saved_by)


def rerouted(graph: Graph, substitutes: Mapping[Tensor, Tensor], added: Sequence[Node] = ()) -> Graph:
    """Has the graph's own nodes and heads read substitutes. `added` nodes read what they say."""

    def moved(tensors: Iterable[Tensor]) -> tuple[Tensor, ...]:
        return tuple(substitutes.get(tensor, tensor) for tensor in tensors)

    nodes = [replace(node, inputs=moved(node.inputs)) for node in graph.nodes]
    return Graph.build([*nodes, *added], moved(graph.heads), graph.saved_by)


def cut(graph: Graph, removed: Collection[int], specs: Mapping[Tensor, Spec], expose: bool = False) -> Graph | None:
    """The graph without these operators. What they fed gets new inputs, and what only they read becomes an output.

    With `expose`, everything that they read becomes an output, so that its producer still has two uses.
    """
    kept = [node for place, node in graph.operators() if place not in removed]
    read = {source for node in kept for source in node.inputs}
    needed = sorted(tensor for tensor in read if tensor.node in removed)
    if not kept or not all(tensor in specs for tensor in needed):
        return None
    names = set(graph.input_names())
    variables = [declared(Node(VARIABLE, _fresh(graph.nodes[t.node].name, names)), specs[t]) for t in needed]
    substitutes = {tensor: Tensor(len(graph.nodes) + number) for number, tensor in enumerate(needed)}
    heads = [part for head in graph.heads for part in _behind(graph, head, removed, set() if expose else read)]
    loose = {source for place in removed for source in graph.nodes[place].inputs if source.node not in removed}
    # A branch that fed only the middle of the graph goes where the depth-first walk used to meet it.
    for tensor in sorted(loose if expose else loose - read):
        if tensor not in heads and not graph.nodes[tensor.node].is_variable:
            heads.insert(sum(head.node < tensor.node for head in heads), tensor)
    return rerouted(replace(graph, heads=tuple(dict.fromkeys(heads))), substitutes, variables) if heads else None


def sources_of(graph: Graph, places: Collection[int]) -> list[Tensor]:
    """What these operators read of the rest of the graph."""
    read = (source for place in sorted(places) for source in graph.nodes[place].inputs)
    return [source for source in dict.fromkeys(read) if source.node not in places]


def outside_readers(graph: Graph) -> dict[int, list[tuple[int, Tensor]]]:
    """For each node, the readers of its values, each with what it reads. The graph's outputs are read by -1."""
    found: dict[int, list[tuple[int, Tensor]]] = {place: [] for place in range(len(graph.nodes))}
    reads = [(place, source) for place, node in graph.operators() for source in operators.value_inputs(node)]
    for reader, source in (*reads, *((-1, head) for head in graph.heads)):
        found[source.node].append((reader, source))
    return found


def all_readers(graph: Graph) -> dict[int, list[tuple[int, Tensor]]]:
    """Is like `outside_readers`, with those that read only a shape too."""
    found = {
        place: [(reader, graph.nodes[reader].inputs[slot]) for reader, slot in own]
        for place, own in enumerate(graph.readers())
    }
    for head in graph.heads:
        found[head.node].append((-1, head))
    return found


def results_of(places: Collection[int], readers: Mapping[int, Sequence[tuple[int, Tensor]]]) -> list[Tensor]:
    """What the rest of the graph reads of these operators."""
    return sorted({tensor for place in places for reader, tensor in readers[place] if reader not in places})


def extract(
    graph: Graph,
    places: Collection[int],
    names: Mapping[Tensor, str],
    specs: Mapping[Tensor, Spec],
    readers: Mapping[int, Sequence[tuple[int, Tensor]]],
) -> Graph | None:
    """These operators alone, reading variables with these `names`. None if a shape is unknown or they are unused."""
    sources, heads = sources_of(graph, places), results_of(places, readers)
    if not heads or not all(tensor in specs for tensor in (*sources, *heads)):
        return None
    numbers = {place: number for number, place in enumerate(sorted(places), len(sources))}

    def moved(tensor: Tensor) -> Tensor:
        return Tensor(numbers[tensor.node], tensor.output) if tensor.node in numbers else Tensor(sources.index(tensor))

    nodes = [declared(Node(VARIABLE, names[source]), specs[source]) for source in sources]
    nodes += [replace(graph.nodes[place], inputs=tuple(map(moved, graph.nodes[place].inputs))) for place in numbers]
    return Graph.build(nodes, map(moved, heads), graph.saved_by)


def side_by_side(graphs: Sequence[Graph]) -> Graph:
    """One graph with the outputs of all, whose inputs must differ in name. Operators that share a name get new ones."""
    nodes: list[Node] = []
    heads: list[Tensor] = []
    taken: set[str] = set()
    for number, graph in enumerate(graphs):
        start, own = len(nodes), {node.name for node in graph.nodes}
        for node in graph.nodes:
            name = f"{node.name}_in{number}" if node.name in taken else node.name
            nodes.append(replace(node, name=name, inputs=tuple(Tensor(start + n, k) for n, k in node.inputs)))
        heads += [Tensor(start + node, output) for node, output in graph.heads]
        taken |= own
    return Graph.build(nodes, heads, graphs[0].saved_by)


def _behind(graph: Graph, head: Tensor, removed: Collection[int], still_read: set[Tensor]) -> Iterator[Tensor]:
    """The kept operators' tensors that an output was made from, from left to right."""
    pending, seen = [head], set()
    while pending:
        tensor = pending.pop()
        if tensor.node in removed and tensor.node not in seen:
            seen.add(tensor.node)
            pending.extend(reversed(graph.nodes[tensor.node].inputs))
        elif tensor.node not in removed and not graph.nodes[tensor.node].is_variable:
            yield from [tensor] if tensor == head or tensor not in still_read else []


def _fresh(stem: str, taken: set[str]) -> str:
    names = (f"{stem}_out{number or ''}" for number in range(len(taken) + 1))
    name = next(name for name in names if name not in taken)
    taken.add(name)
    return name


def with_own_names(graph: Graph) -> Graph:
    """Returns the graph with a name of its own for each operator that shares one."""
    counts = Counter(node.name for node in graph.nodes)
    renamed = {at: replace(node, name=f"{node.name}_{at}") for at, node in graph.operators() if counts[node.name] > 1}
    return with_nodes(graph, renamed)
