"""Reads a quantised graph in terms of the float original: what each integer tensor claims to be."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import islice
from typing import Iterator, Mapping, NamedTuple, Sequence

from partcheck.ir import operators, surgery
from partcheck.ir.blob import Spec
from partcheck.ir.builder import Builder
from partcheck.ir.graph import Graph, Node, Tensor
from partcheck.ir.partition import Partition, is_region, read_partition, tensor_origins

QUANTISE, REQUANTISE, DEQUANTISE = "_contrib_quantize_v2", "_contrib_requantize", "_contrib_dequantize"
_CONVERSIONS = (QUANTISE, REQUANTISE, DEQUANTISE, "_contrib_quantize", "_contrib_quantize_asym")
_OP_PREFIX, _NAME_PREFIX = "_contrib_quantized_", "quantized_"
#: A weight that was quantised ahead of time has its range in two more inputs, named with these.
RANGE_SUFFIXES = ("_min", "_max")


class Claim(NamedTuple):
    """A tensor of the quantised graph is, but for rounding, what some of the original's nodes make of its operands."""

    result: Tensor
    origin: Tensor
    #: The original's nodes, which are none for a change of type.
    nodes: tuple[int, ...]
    #: For each tensor of the original that they read, its form in the quantised graph. Float inputs are left out.
    operands: Mapping[Tensor, Tensor]
    #: The original's nodes that answer for it.
    blamed: tuple[int, ...]
    #: The node that gives the result makes the claim. Otherwise a reader does, by taking it for another tensor.
    is_computed: bool = True


@dataclass(frozen=True)
class Quantisation:
    graph: Graph
    claims: tuple[Claim, ...]
    #: The integer tensors that stand for real numbers.
    coded: frozenset[Tensor]
    #: The original of each tensor that a float operator computes.
    floats: Mapping[Tensor, Tensor]
    partition: Partition
    #: The kernels that stand for nodes of the original under other names, so that nothing says what they must give.
    renamed: tuple[str, ...]

    @property
    def kernels(self) -> list[Claim]:
        return [claim for claim in self.claims if claim.is_computed and claim.nodes]

    def range_of(self, tensor: Tensor) -> tuple[Tensor, ...]:
        """Where the least and the most of a coded tensor are."""
        node = self.graph.nodes[tensor.node]
        if not node.is_variable:
            return Tensor(tensor.node, 1), Tensor(tensor.node, 2)
        return tuple(Tensor(self.graph.input_places(node.name + suffix)[0]) for suffix in RANGE_SUFFIXES)

    def with_all_outputs(self) -> Graph:
        """The graph, whose own outputs are followed by every other tensor that is judged."""
        judged = {*self.floats, *(claim.result for claim in self.claims), *self.coded}
        inner = {tensor for tensor in judged if not self.graph.nodes[tensor.node].is_variable}
        inner |= {limit for tensor in inner & self.coded for limit in self.range_of(tensor)}
        return surgery.with_heads(self.graph, [*self.graph.heads, *sorted(inner - set(self.graph.heads))])


def is_kernel(node: Node) -> bool:
    return node.op.startswith(_OP_PREFIX) or (is_region(node) and node.flag("quantized"))


def is_quantised(graph: Graph) -> bool:
    return any(map(is_kernel, graph.nodes))


def calibrated_range(node: Node) -> tuple[float, float] | None:
    low, high = (node.attrs.get(f"{end}_calib_range", "None") for end in ("min", "max"))
    return None if "None" in (low, high) else (float(low), float(high))


def input_ranges(graph: Graph) -> dict[str, tuple[float, float]]:
    """What the inputs held during calibration, for those that are quantised as they are."""
    ranges = ((node.inputs[0], calibrated_range(node)) for _, node in graph.operators() if node.op == QUANTISE)
    return {graph.label(source): ends for source, ends in ranges if ends and graph.nodes[source.node].is_variable}


def coded_weights(graph: Graph) -> list[str]:
    names = graph.input_names()
    known = set(names)
    return [name for name in names if all(name + suffix in known for suffix in RANGE_SUFFIXES)]


def read_quantisation(original: Graph, graph: Graph, specs: Mapping[Tensor, Spec]) -> Quantisation:
    """`specs` are those of the quantised `graph`."""
    return _Reader(original, graph, specs).quantisation()


class _Reader:
    def __init__(self, original: Graph, graph: Graph, specs: Mapping[Tensor, Spec]) -> None:
        self._original, self._graph = original, graph
        weights = set(coded_weights(graph))
        self._integers = {tensor for tensor, spec in specs.items() if not spec.dtype.startswith("float")}
        self._coded = frozenset(
            Tensor(place)
            for place, node in enumerate(graph.nodes)
            if is_kernel(node) or node.op in _CONVERSIONS or (node.is_variable and node.name in weights)
            if Tensor(place) in self._integers
        )
        view = self._as_a_partition()
        self._partition = replace(read_partition(original, view), input_order=())
        self._origins = tensor_origins(original, view)
        known = {(node.op, node.name) for node in original.nodes}
        # Where no node is missing, a kernel without a namesake is one too many, and its readers show that.
        self._renamed = tuple(
            graph.nodes[place].name
            for place, node in view.operators()
            if self._partition.lost and is_kernel(graph.nodes[place])
            if known.isdisjoint((first.op, first.name) for _, first in islice(node.subgraphs[0].operators(), 1))
        )
        places = [place for place, node in view.operators() if is_region(node)]
        self._members = {place: region.nodes for place, region in zip(places, self._partition.regions)}
        for place, members in self._members.items():
            if members and is_kernel(graph.nodes[place]):  # It answers for any node that the backend put at its end.
                self._origins.setdefault(Tensor(place), Tensor(members[-1]))
        #: The first form of each of the original's tensors.
        self._forms: dict[Tensor, Tensor] = {}

    def quantisation(self) -> Quantisation:
        graph, floats = self._graph, {}
        claims: list[Claim] = []
        read = sorted(operators.read_tensors(graph) & self._origins.keys())
        for tensor in (tensor for tensor in read if not graph.nodes[tensor.node].is_variable):
            self._forms.setdefault(self._origins[tensor], tensor)
            if not is_kernel(graph.nodes[tensor.node]):
                floats[tensor] = self._origins[tensor]
        for place, node in graph.operators():
            if is_kernel(node) and self._members[place]:
                claims += self._kernel_claims(place, floats)
        for place, node in graph.operators():
            if node.op in _CONVERSIONS and self._source(Tensor(place)) in self._origins:
                origin = self._origins[self._source(Tensor(place))]
                claims.append(Claim(Tensor(place), origin, (), {origin: node.inputs[0]}, self._answering(place)))
        claims.sort(key=_in_order)
        return Quantisation(graph, tuple(claims), self._coded, floats, self._partition, self._renamed)

    def _as_a_partition(self) -> Graph:
        """With the same places. Each quantised operator is a region, and reads past the changes of type."""
        namesakes: dict[str, list[str]] = {}
        for _, node in self._original.operators():
            namesakes.setdefault(node.name, []).append(node.op)

        def region(node: Node) -> Node:
            node = replace(node, inputs=tuple(map(self._source, node.inputs)))
            if not node.op.startswith(_OP_PREFIX):
                return replace(node, op=f"quantised {node.op}") if is_kernel(node) else node
            inner, name = Builder(), node.name[len(_NAME_PREFIX) :]
            inputs = tuple(inner.var(str(slot)) for slot in range(len(node.inputs)))
            stem = node.op[len(_OP_PREFIX) :].replace("_", "")  # As `act` is of Activation.
            op = max(namesakes.get(name, [node.op]), key=lambda op: op.lower().replace("_", "").startswith(stem))
            return replace(node, subgraphs=(inner.graph(inner.add(Node(op, name, inputs))),))

        return Graph(tuple(map(region, self._graph.nodes)), tuple(map(self._source, self._graph.heads)))

    def _source(self, tensor: Tensor) -> Tensor:
        """The tensor before all changes of its type."""
        while not tensor.output and self._graph.nodes[tensor.node].op in _CONVERSIONS:
            tensor = self._graph.nodes[tensor.node].inputs[0]
        return tensor

    def _kernel_claims(self, place: int, floats: dict[Tensor, Tensor]) -> Iterator[Claim]:
        """Its own, and what it claims about its inputs by reading them."""
        members, taken = self._members[place], self._operands(place)
        for origin, operand in taken.items():
            source = self._source(operand)
            if self._graph.nodes[source.node].is_variable and source in self._coded:
                yield Claim(operand, origin, (), {}, members)
            elif self._origins.get(source) == origin:
                continue
            elif source in self._origins or origin in self._forms or self._original.nodes[origin.node].is_variable:
                # It is some other tensor, which must then hold what the nodes in between would have made.
                between = () if origin in self._forms else tuple(self._original.producers([origin], self._forms))
                own = {self._origins[source]: operand} if source in self._origins else {}
                operands = {**self._forms_of(surgery.sources_of(self._original, between) or [origin]), **own}
                yield Claim(operand, origin, between, operands, between or members, is_computed=False)
            else:  # A float operator that the backend renamed.
                self._origins[source] = floats[source] = origin
                self._forms[origin] = source
        origin = self._origins[Tensor(place)]
        inner = {*members} & {*self._original.producers([origin], taken)}
        # A node that was dropped from the middle of a region still has to be computed.
        nodes = sorted(inner | set(self._original.producers([origin], {*taken, *self._forms} - {origin})))
        operands = {**self._forms_of(surgery.sources_of(self._original, nodes)), **taken}
        yield Claim(Tensor(place), origin, tuple(nodes), operands, tuple(nodes))

    def _operands(self, place: int) -> dict[Tensor, Tensor]:
        """A kernel's inputs start with those of its first node. A further integer one is the addend."""
        members, nodes = self._members[place], self._original.nodes
        first = nodes[members[0]].inputs
        addends = [
            s for p in members[1:] if len(nodes[p].inputs) == 2 for s in nodes[p].inputs if s.node not in members
        ]
        inputs = [self._codes_behind(source) for source in self._graph.nodes[place].inputs]
        later = [source for source in inputs[len(first) :] if source in self._coded]
        pairs = [*zip(addends, later), *zip(first, inputs)]
        return {origin: operand for origin, operand in pairs if operand in self._coded}

    def _codes_behind(self, tensor: Tensor) -> Tensor:
        """A kernel answers for what the backend does to codes on their way to it, such as a cast."""
        inputs = self._graph.nodes[tensor.node].inputs
        is_foreign = tensor in self._integers and tensor not in self._coded and tensor not in self._origins
        return self._codes_behind(inputs[0]) if is_foreign and inputs else tensor

    def _forms_of(self, tensors: Sequence[Tensor]) -> dict[Tensor, Tensor]:
        return {tensor: self._forms[tensor] for tensor in tensors if tensor in self._forms}

    def _answering(self, conversion: int) -> tuple[int, ...]:
        """The kernel whose result it converts or, after a float operator, the kernels that need it."""
        source = self._source(Tensor(conversion))
        if is_kernel(self._graph.nodes[source.node]):
            return self._members[source.node]
        readers = (p for p, node in self._graph.operators() if is_kernel(node) and Tensor(conversion) in node.inputs)
        return tuple(sorted({member for reader in readers for member in self._members[reader]}))


def _in_order(claim: Claim) -> tuple[Tensor, bool]:
    return claim.result, not claim.is_computed
