"""Pairs the nodes of one graph with those of another: by what they compute, by name, and by their place in the wiring.

A converter may rename every node, so names come second. A pair is a place at which to compare, and no claim: the two
tensors may differ on purpose.
"""

from __future__ import annotations

from collections import defaultdict
from typing import Callable, Hashable, Iterable, Mapping

from partcheck.ir import operators
from partcheck.ir.blob import Spec
from partcheck.ir.graph import Graph, Node, Tensor
from partcheck.ir.roles import variable_uses

Specs = Mapping[Tensor, Spec]


def paired_tensors(
    graph: Graph, specs: Specs, other: Graph, other_specs: Specs, read: Iterable[Tensor] = ()
) -> dict[Tensor, Tensor]:
    """Returns the tensor of `other` for each operator's tensor of `graph` that has one of its shape.

    Those that are `read` also pair up where neither side knows the shape before a pass.
    """
    twins = _Pairing(graph, specs, other, other_specs).run()
    ours, theirs = operators.order_keepers(graph, specs), operators.order_keepers(other, other_specs)

    def is_only_ranked(place: int) -> bool:
        """Both keep the order of one pair's values for a ranking, which sees no more of them."""
        is_kept = place in ours or twins[place] in theirs
        return is_kept and twins.get(ours.get(place, place)) == theirs.get(twins[place], twins[place])

    places = {p: twin for p, twin in twins.items() if not (graph.nodes[p].is_variable or is_only_ranked(p))}
    pairs = {tensor: Tensor(places[tensor.node], tensor.output) for tensor in (*specs, *read) if tensor.node in places}
    shapes, other_shapes = ({tensor: spec.shape for tensor, spec in each.items()} for each in (specs, other_specs))
    return {tensor: twin for tensor, twin in pairs.items() if shapes.get(tensor) == other_shapes.get(twin)}


def namesakes(graph: Graph, other: Graph) -> dict[int, int]:
    """Pairs operators by name. Those that share one pair up in order."""
    return _matched(graph.operators(), other.operators(), lambda node: node.name, lambda node: node.name)


def unchanged(graph: Graph, other: Graph, pairs: Mapping[Tensor, Tensor]) -> set[int]:
    """Returns the nodes of `other` that `graph` has too, with the same inputs but for any that it has dropped."""
    twins, kept = {ours.node: theirs.node for ours, theirs in pairs.items()}, set(pairs.values())

    def nearest(source: Tensor) -> object:
        while source not in kept and other.nodes[source.node].inputs:
            source = other.nodes[source.node].inputs[0]
        return other.label(source) if other.nodes[source.node].is_variable else source

    return {
        twin
        for place, twin in twins.items()
        for ours, theirs in [(graph.nodes[place], other.nodes[twin])]
        if ours.kind == theirs.kind
        and [pairs.get(source, graph.label(source)) for source in ours.inputs] == list(map(nearest, theirs.inputs))
    }


class _Pairing:
    def __init__(self, graph: Graph, specs: Specs, other: Graph, other_specs: Specs) -> None:
        self._ours, self._theirs, self._specs = graph, other, (specs, other_specs)
        self._twins: dict[int, int] = {}
        self._taken: set[int] = set()

    def run(self) -> dict[int, int]:
        ours, theirs = self._ours, self._theirs
        self._add(_matched(ours.variables(), theirs.variables(), lambda node: node.name, lambda node: node.name))
        self._forwards()
        self._add(namesakes(ours, theirs))
        self._add(_matched(ours.operators(), theirs.operators(), _by_weights(ours), _by_weights(theirs), 1))
        self._add({a.node: b.node for a, b in zip(ours.heads, theirs.heads) if a.output == b.output})
        before = 0
        while before < len(self._twins):
            before = len(self._twins)
            self._forwards()
            self._backwards()
        return self._twins

    def _add(self, pairs: Mapping[int, int]) -> None:
        for place, twin in pairs.items():
            is_alike = self._ours.nodes[place].is_variable == self._theirs.nodes[twin].is_variable
            if is_alike and place not in self._twins and twin not in self._taken:
                self._twins[place] = twin
                self._taken.add(twin)

    def _forwards(self) -> None:
        """Pairs nodes that do the same to paired inputs."""
        free = defaultdict(list)
        for twin, node in self._theirs.operators():
            free[node.kind, node.inputs].append(twin)
        for place, node in self._ours.operators():
            if place not in self._twins:
                inputs = tuple(Tensor(self._twins.get(source.node, -1), source.output) for source in node.inputs)
                alike = [twin for twin in free[node.kind, inputs] if twin not in self._taken]
                alike.sort(key=lambda twin: self._theirs.nodes[twin].name != node.name)
                self._add(dict(zip([place], alike)))

    def _backwards(self) -> None:
        """Pairs the inputs of paired nodes that do the same, where it is clear which is which."""
        for place in range(len(self._ours.nodes) - 1, -1, -1):
            if place not in self._twins:
                continue
            ours, theirs = self._ours.nodes[place], self._theirs.nodes[self._twins[place]]
            are_steps = all(map(operators.is_piecewise_constant, (ours, theirs)))
            if (ours.kind != theirs.kind and not are_steps) or len(ours.inputs) != len(theirs.inputs):
                continue
            left = [(a, b) for a, b in zip(ours.inputs, theirs.inputs) if self._twins.get(a.node) != b.node]
            # Two inputs of one shape may have changed places.
            shapes = [self._specs[0].get(a) for a, _ in left]
            is_clear = len(set(shapes)) == len(shapes) or operators.selects(ours)
            if is_clear and all(a.node not in self._twins and b.node not in self._taken for a, b in left):
                self._add({a.node: b.node for a, b in left if self._has_one_shape(a, b)})

    def _has_one_shape(self, ours: Tensor, theirs: Tensor) -> bool:
        shapes = {each[tensor].shape if tensor in each else None for each, tensor in zip(self._specs, (ours, theirs))}
        return len(shapes) == 1 and ours.output == theirs.output


def _by_weights(graph: Graph) -> Callable[[Node], Hashable]:
    """Returns a key that is the same for layers of one kind with the same weights."""
    weights = {name for name, use in variable_uses(graph).items() if use.role.is_parameter and use.reader is not None}

    def key(node: Node) -> Hashable:
        sources = [graph.nodes[source.node] for source in node.inputs[1:]]
        has_weights = sources and all(source.is_variable and source.name in weights for source in sources)
        return (node.op, *(source.name for source in sources)) if has_weights else object()

    return key


def _matched(
    ours: Iterable[tuple[int, Node]],
    theirs: Iterable[tuple[int, Node]],
    our_key: Callable[[Node], Hashable],
    their_key: Callable[[Node], Hashable],
    most: float = float("inf"),
) -> dict[int, int]:
    """Pairs, in order, the nodes of each key that both sides have equally often, and no more than `most` times."""
    groups: dict[Hashable, tuple[list[int], list[int]]] = defaultdict(lambda: ([], []))
    for side, (nodes, key) in enumerate(((ours, our_key), (theirs, their_key))):
        for place, node in nodes:
            groups[key(node)][side].append(place)
    return {a: b for one, other in groups.values() if len(one) == len(other) <= most for a, b in zip(one, other)}
