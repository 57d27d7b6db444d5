"""Looks for data on which the outputs and conditions that stayed the same in the default passes do change."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

from partcheck.engine.candidate import Candidate
from partcheck.engine.reference import Reference
from partcheck.engine.scenarios import REVIVAL, Scenario, edge_pass
from partcheck.ir import operators
from partcheck.ir.graph import Graph, Node, Tensor
from partcheck.numerics.edge_values import USUAL
from partcheck.numerics.sketch import has_changed

# A label that two draws share by chance is the usual case, and a few more draws end that.
_DRAWS, _DRAWS_IF_COSTLY = 8, 2


class Revival(NamedTuple):
    #: The passes that revived an output.
    scenario: Scenario
    still_dead: frozenset[Tensor]


def untried_conditions(reference: Reference, candidate: Candidate) -> dict[Tensor, int]:
    """The conditions that never changed, each with a `where` or `cond` that another model has otherwise or lacks."""
    if not candidate.outputs_decide:
        return {}
    ours, theirs, liveness = reference.graph, candidate.model.graph, reference.liveness()

    def wiring(graph: Graph, node: Node) -> object:
        return [(graph.nodes[source.node].name, source.output) for source in node.inputs], _bodies(node)

    alike = [wiring(theirs, node) for _, node in theirs.operators() if operators.selects(node)]
    return {
        node.inputs[0]: place
        for place, node in ours.operators()
        if operators.selects(node) and node.inputs[0].node in liveness.downstream - liveness.live
        if wiring(ours, node) not in alike
    }


def _bodies(node: Node) -> object:
    """What its subgraphs compute, whatever their nodes are called."""
    return [
        (body.heads, [(each.op, each.op_attrs, each.inputs, _bodies(each)) for each in body.nodes])
        for body in node.subgraphs
    ]


def revive(reference: Reference, conditions: Collection[Tensor], with_edges: bool) -> Revival:
    dead, passes = {*reference.liveness().dead_outputs, *conditions}, []
    draws = [(USUAL, n) for n in range(_DRAWS_IF_COSTLY if reference.model.is_costly else _DRAWS)]
    before = reference.sketches(reference.default_scenario.passes[0], dead) if dead else {}
    for kind, number in (
        [*draws[:2], *[(kind, 0) for kind in reference.edge_kinds if with_edges], *draws[2:]] if dead else ()
    ):
        each = edge_pass(reference.feeds, kind, number)
        after = reference.sketches(each, dead)
        if revived := {t for t in dead & after.keys() if has_changed(before[t], after[t])}:
            dead -= revived
            passes.append(each)
        if not dead:
            break
    return Revival(Scenario(REVIVAL, passes), frozenset(dead))
