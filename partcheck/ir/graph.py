"""The graph: valid once built, and always in MXNet's depth-first order."""

from __future__ import annotations

import re
from dataclasses import dataclass, field, replace
from typing import Callable, Container, Hashable, Iterable, Iterator, Mapping, NamedTuple, Sequence

VARIABLE = "null"


class Tensor(NamedTuple):
    """One output of a node. Names repeat, so a node is known by its place in the graph."""

    node: int
    output: int = 0


@dataclass(frozen=True)
class Node:
    op: str
    name: str
    inputs: tuple[Tensor, ...] = ()
    attrs: Mapping[str, str] = field(default_factory=dict)
    subgraphs: tuple[Graph, ...] = ()

    @property
    def is_variable(self) -> bool:
        return self.op == VARIABLE

    @property
    def op_attrs(self) -> dict[str, str]:
        """The attributes that the operator reads, without annotations such as `__lr_mult__`."""
        return {key: value for key, value in self.attrs.items() if not key.startswith("__")}

    @property
    def kind(self) -> Hashable:
        """What it computes from its inputs, whatever it and the nodes of its subgraphs are called."""
        bodies = tuple((body.heads, tuple((n.kind, n.inputs) for n in body.nodes)) for body in self.subgraphs)
        return self.op, tuple(sorted(self.op_attrs.items())), bodies

    def flag(self, key: str) -> bool:
        return self.attrs.get(key, "").lower() in ("true", "1")


class CycleError(ValueError):
    def __init__(self, names: Sequence[str]) -> None:
        super().__init__(" -> ".join([*names, names[0]]))
        self.names = tuple(names)


@dataclass(frozen=True)
class Graph:
    """Nodes in depth-first post-order from the heads, which is the order in which MXNet lists inputs."""

    nodes: tuple[Node, ...]
    heads: tuple[Tensor, ...]
    #: The release that wrote the file, as 10901. MXNet upgrades older graphs as it loads them.
    saved_by: int | None = None

    @classmethod
    def build(cls, nodes: Sequence[Node], heads: Iterable[Tensor], saved_by: int | None = None) -> Graph:
        """Orders `nodes` and drops those that no head reaches. Raises CycleError."""
        heads = tuple(heads)
        order = depth_first(nodes, [head.node for head in heads])
        if order == list(range(len(nodes))):
            return cls(tuple(nodes), heads, saved_by)
        place = {old: new for new, old in enumerate(order)}

        def moved(tensors: Iterable[Tensor]) -> tuple[Tensor, ...]:
            return tuple(Tensor(place[node], output) for node, output in tensors)

        return cls(tuple(replace(nodes[old], inputs=moved(nodes[old].inputs)) for old in order), moved(heads), saved_by)

    def operators(self) -> Iterator[tuple[int, Node]]:
        return ((place, node) for place, node in enumerate(self.nodes) if not node.is_variable)

    def variables(self) -> Iterator[tuple[int, Node]]:
        return ((place, node) for place, node in enumerate(self.nodes) if node.is_variable)

    def input_names(self) -> list[str]:
        """What `Symbol.list_inputs` returns."""
        return [node.name for node in self.nodes if node.op == VARIABLE]

    def input_places(self, name: str) -> list[int]:
        """There may be several: MXNet lets variables share a name."""
        return [place for place, node in self.variables() if node.name == name]

    def op_types(self) -> list[str]:
        return sorted({node.op for _, node in self.operators()})

    def uses(self, ops: Container[str]) -> bool:
        """Says whether one of these operators occurs, in a subgraph or outside."""
        return any(node.op in ops or any(inner.uses(ops) for inner in node.subgraphs) for node in self.nodes)

    @property
    def is_numpy_style(self) -> bool:
        """Its operators need numpy's shape rules, under which () is a scalar and 0 is a length, not "unknown"."""
        return any(node.op.startswith(("_np_", "_npi_", "_npx_")) for node in self.nodes)

    def names(self, places: Iterable[int]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.nodes[place].name for place in sorted(places)))

    def label(self, tensor: Tensor) -> str:
        name = self.nodes[tensor.node].name
        return f"{name}[{tensor.output}]" if tensor.output else name

    def readers(self) -> list[list[tuple[int, int]]]:
        """For each node, the (reader, input slot) pairs that read one of its outputs."""
        found: list[list[tuple[int, int]]] = [[] for _ in self.nodes]
        for place, node in self.operators():
            for slot, source in enumerate(node.inputs):
                found[source.node].append((place, slot))
        return found

    def producers(
        self,
        tensors: Iterable[Tensor],
        known: Container[Tensor] = (),
        inputs_of: Callable[[Node], Iterable[Tensor]] = lambda node: node.inputs,
    ) -> list[int]:
        """The operators that must run, in order, to compute `tensors` from variables and `known` tensors."""
        needed: set[int] = set()
        pending = [tensor.node for tensor in tensors]
        while pending:
            place = pending.pop()
            if place not in needed and not self.nodes[place].is_variable:
                needed.add(place)
                pending.extend(source.node for source in inputs_of(self.nodes[place]) if source not in known)
        return sorted(needed)

    def downstream(self, sources: Iterable[int], inputs_of: Callable[[Node], Iterable[Tensor]]) -> set[int]:
        """`sources` and every node that they reach along the edges that `inputs_of` picks."""
        reached = set(sources)
        for place, node in self.operators():
            if any(source.node in reached for source in inputs_of(node)):
                reached.add(place)
        return reached


def attribute_numbers(text: str) -> tuple[int, ...]:
    """The integers in an attribute such as `(64, 0, 7, 7)`."""
    return tuple(int(number) for number in re.findall(r"-?\d+", text))


def depth_first(nodes: Sequence[Node], roots: Iterable[int]) -> list[int]:
    """Post-order from `roots`, inputs left to right. Iterative, because unrolled graphs are deep."""
    done: dict[int, None] = {}
    for root in roots:
        path = {} if root in done else {root: iter(nodes[root].inputs)}
        while path:
            place, remaining = path.popitem()
            source = next((tensor.node for tensor in remaining if tensor.node not in done), None)
            if source is None:
                done[place] = None
                continue
            path[place] = remaining
            if source in path:
                walked = list(path)
                raise CycleError([nodes[step].name for step in reversed(walked[walked.index(source) :])])
            path[source] = iter(nodes[source].inputs)
    return list(done)
