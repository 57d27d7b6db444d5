"""Finds sizes at which a known change between two releases would show, where the model's own size hides it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from partcheck.ir.blob import Spec
from partcheck.ir.graph import Graph, Tensor
from partcheck.releases.changes import CHANGES, Change
from partcheck.releases.site import Site

_LONGEST_SIDE = 1024


class LatentChange(NamedTuple):
    place: int
    change: Change
    #: The least side of the node's input at which it applies.
    side: int


def latent_changes(graph: Graph, specs: Mapping[Tensor, Spec], one: str, other: str) -> Iterator[LatentChange]:
    between = [change for change in CHANGES if change.is_old(one) != change.is_old(other)]
    for place, node in graph.operators():
        for change in between:
            if node.op in change.ops and all(source in specs for source in node.inputs):
                site = Site(node, tuple(specs[source] for source in node.inputs))
                sides = () if change.applies(site) or len(site.shape) < 3 else range(2, _LONGEST_SIDE)
                if side := next((side for side in sides if change.applies(_with_side(site, side))), None):
                    yield LatentChange(place, change, side)


def _with_side(site: Site, side: int) -> Site:
    first, *others = site.inputs
    return replace(site, inputs=(first._replace(shape=(*first.shape[:2], *[side] * len(first.shape[2:]))), *others))
