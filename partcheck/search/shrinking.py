"""Ways to make a case smaller. Each yields proposals, the boldest first; none needs MXNet."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from partcheck.ir import surgery
from partcheck.ir.blob import Spec
from partcheck.ir.builder import declared
from partcheck.ir.graph import Node, Tensor, attribute_numbers
from partcheck.ir.roles import variable_uses
from partcheck.search.case import SIZE_KEYS, Case
from partcheck.search.oddities import less_odd

Specs = Mapping[Tensor, Spec]
Pass = Callable[[Case, Specs], Iterator[Case]]
# Without these an operator is invalid or means something else, so dropping them is not worth an attempt.
ESSENTIAL = frozenset(
    """kernel num_filter num_hidden act_type num_args num_outputs scalar dtype a_min a_max no_bias pool_type
    __shape__ __dtype__""".split()
)


def drop_values(case: Case, _: Specs) -> Iterator[Case]:
    yield replace(case, weights={}, data={})
    yield replace(case, weights={})
    yield replace(case, data={})


def drop_stretches(length: int) -> Pass:
    def drop(case: Case, specs: Specs) -> Iterator[Case]:
        places = [place for place, _ in case.graph.operators()]
        for end in range(len(places), 0, -length):
            for expose in (False, True) if length == 1 else (False,):
                if graph := surgery.cut(case.graph, set(places[max(0, end - length) : end]), specs, expose):
                    yield case.with_graph(graph)

    return drop


def drop_outputs(case: Case, _: Specs) -> Iterator[Case]:
    heads = case.graph.heads
    for number in range(len(heads)) if len(heads) > 1 else ():
        yield case.with_graph(surgery.with_heads(case.graph, heads[:number] + heads[number + 1 :]))


def bypass_nodes(case: Case, specs: Specs) -> Iterator[Case]:
    """Unlike a cut, this keeps the path through the node."""
    for place, node in case.graph.operators():
        for source in dict.fromkeys(node.inputs[:2]):
            if source in specs and specs[source] == specs.get(Tensor(place)):
                yield case.with_graph(surgery.rerouted(case.graph, {Tensor(place): source}))


def drop_ops(case: Case, _: Specs) -> Iterator[Case]:
    for op in case.ops if case.ops and len(case.ops) > 1 else ():
        yield replace(case, ops=tuple(other for other in case.ops or () if other != op))


def drop_annotations(case: Case, specs: Specs) -> Iterator[Case]:
    """Learning rates, initialisers and the shapes of weights, which inference gives anyway."""
    uses, changed = variable_uses(case.graph), {}
    for place, node in case.graph.variables():
        bare = replace(node, attrs={})
        inferred = uses[node.name].role.is_parameter and uses[node.name].reader is not None
        changed[place] = bare if inferred else declared(bare, specs[Tensor(place)])
    yield case.with_graph(surgery.with_nodes(case.graph, changed))


def drop_attributes(case: Case, _: Specs) -> Iterator[Case]:
    for place, node in case.graph.operators():
        optional = [key for key in node.attrs if key not in ESSENTIAL]
        simplest = {**node.attrs, "kernel": "(1, 1)"} if "kernel" in node.attrs else node.attrs
        proposals = [{key: value for key, value in node.attrs.items() if key not in optional}]
        proposals += [{key: value for key, value in simplest.items() if key not in ("pad", "dilate")}]
        proposals += [{key: value for key, value in node.attrs.items() if key != dropped} for dropped in optional]
        for attrs in proposals:
            yield case.with_graph(surgery.with_nodes(case.graph, {place: replace(node, attrs=attrs)}))


def drop_oddities(case: Case, _: Specs) -> Iterator[Case]:
    return map(case.with_graph, less_odd(case.graph))


def shrink_shapes(case: Case, _: Specs) -> Iterator[Case]:
    """A length shrinks wherever it occurs, which keeps most graphs valid."""
    for length in sorted(set(case.lengths()), reverse=True):
        for smaller in sorted({small for small in (2, 3, 4, length // 2) if 1 < small < length}):
            changed = {place: _resized(node, length, smaller) for place, node in enumerate(case.graph.nodes)}
            yield Case(surgery.with_nodes(case.graph, changed), case.ops)


def _resized(node: Node, old: int, new: int) -> Node:
    attrs = dict(node.attrs)
    for key in attrs.keys() & SIZE_KEYS:
        lengths = tuple(new if length == old else length for length in attribute_numbers(attrs[key]))
        attrs[key] = str(lengths if key == "__shape__" else lengths[0])
    return replace(node, attrs=attrs)


def passes(operators: int) -> list[Pass]:
    lengths = [operators >> halvings for halvings in range(1, operators.bit_length())] or [1]
    simplifying = [bypass_nodes, drop_outputs, drop_ops, drop_annotations, drop_attributes, drop_oddities]
    return [drop_values, *map(drop_stretches, lengths), *simplifying, shrink_shapes]
