"""Looks for data on which the outputs that stayed the same in the default passes do change."""

from __future__ import annotations

from typing import NamedTuple

from partcheck.engine.reference import Reference
from partcheck.engine.scenarios import REVIVAL, Scenario, edge_pass
from partcheck.ir.graph import Tensor
from partcheck.numerics.edge_values import USUAL
from partcheck.numerics.sketch import has_changed

# A label that two draws share by chance is the usual case, and a few more draws end that.
_DRAWS, _DRAWS_IF_COSTLY = 8, 2


class Revival(NamedTuple):
    #: The passes that revived an output.
    scenario: Scenario
    still_dead: frozenset[Tensor]


def revive(reference: Reference, with_edges: bool) -> Revival:
    dead, passes = set(reference.liveness().dead_outputs), []
    draws = [(USUAL, n) for n in range(_DRAWS_IF_COSTLY if reference.model.is_costly else _DRAWS)]
    before = reference.output_sketches(reference.default_scenario.passes[0]) if dead else {}
    for kind, number in (
        [*draws[:2], *[(kind, 0) for kind in reference.edge_kinds if with_edges], *draws[2:]] if dead else ()
    ):
        each = edge_pass(reference.feeds, kind, number)
        after = reference.output_sketches(each)
        if revived := {head for head in dead & after.keys() if has_changed(before[head], after[head])}:
            dead -= revived
            passes.append(each)
        if not dead:
            break
    return Revival(Scenario(REVIVAL, passes), frozenset(dead))
