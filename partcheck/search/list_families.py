"""Op lists that are likely to break a partitioner on one graph."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, zip_longest
from random import Random

import networkx as nx

from partcheck.ir import operators
from partcheck.ir.graph import Graph

OpList = tuple[str, ...]
_DRAWS_PER_LIST = 20
_RADII = (4, 12)


def sweep_lists(graph: Graph, allowed: Sequence[str], count: int, seed: int) -> list[OpList]:
    """Up to `count` distinct lists. The families take turns, so that a short sweep has some of each."""
    ops = set(graph.op_types()) & set(allowed) if allowed else set(graph.op_types())
    random = Random(seed)
    families = [
        _distinct(family, ops)
        for family in (
            _reordering(graph),
            _cyclic(graph, random, count * _DRAWS_PER_LIST),
            ({op} for op in sorted(ops)),
            (ops - {op} for op in sorted(ops)),
            (_random(ops, random) for _ in range(count * _DRAWS_PER_LIST)),
        )
    ]
    in_turn = (each for turn in zip_longest(*families) for each in turn if each)
    return list(islice(_distinct(chain([ops, operators.DENSE], in_turn), ops), count))


def _distinct(lists: Iterable[Iterable[str]], ops: set[str]) -> Iterator[OpList]:
    seen: set[OpList] = {()}
    for each in lists:
        if (listed := tuple(sorted(ops.intersection(each)))) not in seen:
            seen.add(listed)
            yield listed


def _reordering(graph: Graph) -> Iterator[set[str]]:
    """A region that spans a fork takes in both branches' inputs at once, ahead of whatever lay between them."""
    for place, readers in enumerate(graph.readers()):
        if len({reader for reader, _ in readers}) > 1 and not graph.nodes[place].is_variable:
            fork = {graph.nodes[place].op, *(graph.nodes[reader].op for reader, _ in readers)}
            yield fork
            yield fork | operators.DENSE


def _cyclic(graph: Graph, random: Random, draws: int) -> Iterator[set[str]]:
    """All the ops around a fork, but for a gap or two. The gaps split it into regions that may feed each other."""
    pairs = ((source.node, place) for place, node in graph.operators() for source in node.inputs)
    edges = nx.Graph(pair for pair in pairs if not graph.nodes[pair[0]].is_variable)
    forks = [place for place, readers in enumerate(graph.readers()) if len(readers) > 1 and place in edges]
    for _ in range(draws if forks else 0):
        near = nx.single_source_shortest_path_length(edges, random.choice(forks), cutoff=random.randint(*_RADII))
        around = sorted({graph.nodes[place].op for place in near})
        yield set(around) - set(random.choices(around, k=random.randint(1, 2)))


def _random(ops: set[str], random: Random) -> set[str]:
    share = random.uniform(0.2, 0.9)
    return {op for op in sorted(ops) if random.random() < share}
