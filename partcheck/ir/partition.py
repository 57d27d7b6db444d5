"""Reads a partitioned graph in terms of the original: which nodes each region took, and what became of the rest."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from typing import Collection, Sequence

from partcheck.ir import operators
from partcheck.ir.graph import Graph, Node, Tensor


@dataclass(frozen=True)
class Region:
    name: str
    op: str
    #: Its operators, as places in the original graph.
    nodes: tuple[int, ...]
    #: What those operators compute, as numbers that equal subexpressions share.
    values: frozenset[int]


@dataclass(frozen=True)
class Partition:
    regions: tuple[Region, ...]
    #: Original operators that are gone, and that occur more than once.
    lost: tuple[int, ...]
    doubled: tuple[int, ...]
    #: False if this is the original graph with its own weights, give or take the merging of equal subexpressions.
    changed: bool
    input_order: tuple[str, ...]
    #: The backend shows no graph. All that it took counts as one region.
    is_opaque: bool = False
    #: The inputs whose arrays come from the backend: those that it added, and the weights that it rewrote.
    supplied: tuple[str, ...] = ()
    #: The operators outside regions that have other attributes, loop bodies, inputs or weights than in the original.
    altered: tuple[int, ...] = ()

    @property
    def taken(self) -> set[int]:
        return {place for region in self.regions for place in region.nodes}

    @property
    def changed_nodes(self) -> frozenset[int]:
        return frozenset({*self.taken, *self.lost, *self.altered})


def tensor_origins(original: Graph, partitioned: Graph) -> dict[Tensor, Tensor]:
    """The original tensor that each of the partitioned graph's tensors stands for."""
    return _Matcher(original).match_graph(partitioned)[0]


def read_partition(original: Graph, partitioned: Graph, supplied: Collection[str] = ()) -> Partition:
    matcher = _Matcher(original)
    values = _ValueNumbers({node.name for node in original.nodes})
    numbers = values.of(original)
    regions = [
        Region(node.name, node.op, tuple(sorted(members)), frozenset(numbers[member] for member in members))
        for node, members in matcher.match_graph(partitioned)[1]
    ]
    present = {numbers[place] for place in matcher.uses}
    lost = {place for place, _ in original.operators() if numbers[place] not in present}

    def is_altered(place: int, node: Node, sources: list[Tensor | None]) -> bool:
        ours = original.nodes[place]
        if ours.kind != node.kind or len(ours.inputs) != len(sources):
            return True
        # A node that reads past a lost one is as it was: the lost one answers for that.
        pairs = [(before, now) for before, now in zip(ours.inputs, sources) if before.node not in lost]
        return any(not now or (numbers[a.node], a.output) != (numbers[now.node], now.output) for a, now in pairs)

    altered = {place for place, node, sources in matcher.outside if is_altered(place, node, sources)}
    rewritten = {place for place, node in original.variables() if node.name in supplied}
    altered.update(place for place, node in original.operators() if any(s.node in rewritten for s in node.inputs))
    changed = bool(regions or supplied) or values.of_heads(original) != values.of_heads(partitioned)
    if changed and not (regions or lost or altered):  # Only the outputs were touched.
        altered = {head.node for head in original.heads}
    return Partition(
        tuple(regions),
        lost=tuple(sorted(lost)),
        doubled=tuple(place for place, _ in original.operators() if matcher.uses.get(place, 0) > 1),
        changed=changed,
        input_order=tuple(partitioned.input_names()),
        supplied=tuple(supplied),
        altered=tuple(sorted(altered)) if changed else (),
    )


def opaque_partition(original: Graph, executed: Sequence[tuple[str, str]]) -> Partition:
    """From the op and the name of each node that an executor runs, which is all that some backends let out."""
    left, known = set(executed), {(node.op, node.name) for node in original.nodes}
    taken = tuple(place for place, node in original.operators() if (node.op, node.name) not in left)
    op, name = next((each for each in executed if each not in known), ("", ""))
    return Partition((Region(name, op, taken, frozenset(taken)),), (), (), True, tuple(original.input_names()), True)


def is_region(node: Node) -> bool:
    return bool(node.subgraphs) and node.op not in operators.CONTROL_FLOW


class _Matcher:
    """Finds the original of a node by op and name and, where those repeat, by what the node reads."""

    def __init__(self, original: Graph) -> None:
        self._original = original
        self._namesakes: dict[tuple[str, str], list[int]] = defaultdict(list)
        for place, node in enumerate(original.nodes):
            self._namesakes[node.op, node.name].append(place)
        self._readers = original.readers()
        self.uses: dict[int, int] = {}
        #: Each operator outside the regions: its original, itself, and the originals of its inputs.
        self.outside: list[tuple[int, Node, list[Tensor | None]]] = []

    def match_graph(self, partitioned: Graph) -> tuple[dict[Tensor, Tensor], list[tuple[Node, list[int]]]]:
        """The originals of the graph's tensors, and each region with the originals of its operators."""
        origins: dict[Tensor, Tensor] = {}
        regions = []
        read: dict[int, set[int]] = defaultdict(set)
        for source in (*partitioned.heads, *(source for node in partitioned.nodes for source in node.inputs)):
            read[source.node].add(source.output)
        for place, node in enumerate(partitioned.nodes):
            sources = [origins.get(source) for source in node.inputs]
            if self._is_new_region(node):
                outputs, members = self.match_region(node, sources)
                origins.update({Tensor(place, k): origin for k, origin in enumerate(outputs) if origin is not None})
                regions.append((node, members))
            else:
                match = self.match(node, sources)
                origins.update({Tensor(place, k): Tensor(match, k) for k in read[place] if match is not None})
                if match is not None and not node.is_variable:
                    self.outside.append((match, node, sources))
        return origins, regions

    def _is_new_region(self, node: Node) -> bool:
        """A symbol that was saved after fusion has regions of its own, which are no work of this backend."""
        namesakes = self._namesakes.get((node.op, node.name), [])
        return is_region(node) and all(self._original.nodes[place].kind != node.kind for place in namesakes)

    def match(self, node: Node, sources: list[Tensor | None]) -> int | None:
        namesakes = self._namesakes.get((node.op, node.name), [])
        if len(namesakes) > 1:
            namesakes = self._reading(node, sources) or namesakes
        if not namesakes:
            return None
        best = namesakes[0] if len(namesakes) == 1 else max(namesakes, key=lambda p: self._likeness(p, node, sources))
        self.uses[best] = self.uses.get(best, 0) + 1
        return best

    def match_region(self, region: Node, sources: list[Tensor | None]) -> tuple[list[Tensor | None], list[int]]:
        """The originals of a region's outputs and of its operators. Inner variables are its inputs, by position."""
        inner = region.subgraphs[0]
        bound = dict(zip((place for place, _ in inner.variables()), sources))
        nested: dict[int, list[Tensor | None]] = {}
        matches: dict[int, int | None] = {}
        members = []

        def origin(tensor: Tensor) -> Tensor | None:
            if tensor.node in nested:
                return nested[tensor.node][tensor.output]
            match = matches.get(tensor.node)
            return bound.get(tensor.node) if match is None else Tensor(match, tensor.output)

        for place, node in inner.operators():
            inner_sources = [origin(source) for source in node.inputs]
            if self._is_new_region(node):
                nested[place], inner_members = self.match_region(node, inner_sources)
                members += inner_members
            else:
                matches[place] = self.match(node, inner_sources)
        members += [match for match in matches.values() if match is not None]
        return [origin(head) for head in inner.heads], members

    def _reading(self, node: Node, sources: list[Tensor | None]) -> list[int]:
        """The unmatched namesakes that read the node's least-read source. An unrolled graph has too many to rank."""
        fewest = min((self._readers[source.node] for source in sources if source is not None), key=len, default=[])
        nodes = self._original.nodes
        return [p for p, _ in fewest if (nodes[p].op, nodes[p].name) == (node.op, node.name) and p not in self.uses]

    def _likeness(self, place: int, node: Node, sources: list[Tensor | None]) -> tuple[bool, int, bool, int]:
        namesake = self._original.nodes[place]
        shared = sum(ours == theirs for ours, theirs in zip(namesake.inputs, sources))
        return namesake.op_attrs == node.op_attrs, shared, place not in self.uses, -place


class _ValueNumbers:
    """Gives nodes that compute the same thing the same number. MXNet merges such nodes at bind, from 1.6."""

    def __init__(self, original_names: set[str]) -> None:
        self._original_names = original_names
        self._numbers: dict[object, int] = {}

    def of(self, graph: Graph) -> list[int]:
        numbers: list[int] = []
        for node in graph.nodes:
            sources = tuple((numbers[source.node], source.output) for source in node.inputs)
            key = (node.name,) if node.is_variable else (node.kind, sources)
            numbers.append(self._numbers.setdefault(key, len(self._numbers)))
        return numbers

    def of_heads(self, graph: Graph) -> list[tuple[int, int]]:
        # Where merging makes two outputs one tensor, MXNet puts a copy before the second.
        def uncopied(head: Tensor) -> Tensor:
            node = graph.nodes[head.node]
            return node.inputs[0] if node.op == "_copy" and node.name not in self._original_names else head

        numbers = self.of(graph)
        return [(numbers[node], output) for node, output in map(uncopied, graph.heads)]
