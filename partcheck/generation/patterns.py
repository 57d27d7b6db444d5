"""Finds the chains of nodes in a user's model that a backend may fuse, and draws among them."""

from __future__ import annotations

from dataclasses import replace
from random import Random
from typing import Container, Hashable, Iterable, Sequence

from partcheck.generation.taste import GeneratorWeights
from partcheck.ir.graph import Graph, Node
from partcheck.ir.widths import kind_without_width

_LONGEST, _MOST = 4, 200


def chains(graphs: Iterable[Graph], usable: Container[str]) -> list[list[Node]]:
    """Returns the distinct chains of usable operators. Their nodes have neither names nor inputs."""
    found: dict[Hashable, list[Node]] = {}
    for graph in graphs:
        ending: dict[int, list[list[Node]]] = {}
        for place, node in graph.operators():
            if node.op in usable:
                before = [chain for source in node.inputs[:1] for chain in ending.get(source.node, [])]
                bare = replace(node, name="", inputs=())
                ending[place] = [[*chain, bare] for chain in [[], *before] if len(chain) < _LONGEST]
                found.update({tuple(map(kind_without_width, chain)): chain for chain in ending[place]})
    return sorted(found.values(), key=len)[:_MOST]


def drawn_chain(random: Random, taste: GeneratorWeights, patterns: Sequence[Sequence[Node]]) -> Sequence[Node]:
    """Prefers those whose neighbours the candidate has taken together."""
    ops = (["", *(node.op for node in chain)] for chain in patterns)
    return random.choices(patterns, [min(map(taste.weight, each, each[1:])) for each in ops])[0]
