"""Places things so that none hides another: a directed graph on a grid, and labels on a picture.

The graph runs from top to bottom, and is placed in about linear time and without recursion.
An item keeps its column free down to its last reader. Edges run down that column, and so never cross an item.
"""

from __future__ import annotations

import math
from bisect import bisect_left, insort
from collections.abc import Collection, Sequence
from functools import partial
from itertools import product

import networkx as nx

Edge = tuple[int, int]


def place_on_grid(items: Sequence[int], edges: Collection[Edge]) -> dict[int, tuple[int, int]]:
    """Each item's row and column. If edges form a cycle, the order of `items` says which of them lead back."""
    rank = {item: number for number, item in enumerate(items)}
    graph = nx.DiGraph()
    graph.add_nodes_from(items)
    graph.add_edges_from(edges)
    if not nx.is_directed_acyclic_graph(graph):
        graph.remove_edges_from([(source, reader) for source, reader in edges if rank[source] >= rank[reader]])
    # Counting rows from the outputs puts each input just above its first reader.
    rows = [sorted(row, key=rank.__getitem__) for row in nx.topological_generations(graph.reverse(copy=False))][::-1]
    row_of = {item: number for number, row in enumerate(rows) for item in row}

    column: dict[int, int] = {}
    free = _FreeColumns()
    released: list[list[int]] = [[] for _ in range(len(rows) + 1)]
    for number, row in enumerate(rows):
        for each in released[number]:
            free.add(each)
        for item in row:  # Straight lines first.
            if straight := [column[source] for source in graph.pred[item] if column[source] in free]:
                column[item] = free.take_near(min(straight))
        for item in sorted((item for item in row if item not in column), key=lambda item: not graph.pred[item]):
            kin = graph.pred[item] or (other for reader in graph.succ[item] for other in graph.pred[reader])
            column[item] = free.take_near(next((column[other] for other in kin if other in column), 0))
        for item in row:
            released[max((row_of[reader] for reader in graph.succ[item]), default=number + 1)].append(column[item])
    return {item: (row_of[item], column[item]) for item in items}


def place_labels(
    corners: Sequence[Sequence[float]], label: tuple[float, float], picture: tuple[float, float]
) -> list[tuple[float, float] | None]:
    """For each box, the empty spot nearest its top left corner; None once the picture is full. Sizes are (x, y)."""
    (width, height), (right, bottom) = label, (picture[0] - label[0], picture[1] - label[1])
    placed: list[tuple[float, float] | None] = []
    for left, top, *_ in corners:
        x, y = max(0, min(left, right)), max(0, min(top, bottom))
        spots = [
            (x + across * width, y + down * height)
            for across, down in product(range(-2, 3), range(-len(corners), len(corners) + 1))
        ]
        empty = [
            (a, b)
            for a, b in spots
            if 0 <= a <= right
            and 0 <= b <= bottom
            and all(max(abs(a - c) / width, abs(b - d) / height) > 0.99 for c, d in filter(None, placed))
        ]
        placed.append(min(empty, key=partial(math.dist, (x, y + height / 4)), default=None))
    return placed


class _FreeColumns:
    def __init__(self) -> None:
        self._sorted: list[int] = []
        self._width = 0

    def __contains__(self, column: int) -> bool:
        at = bisect_left(self._sorted, column)
        return self._sorted[at : at + 1] == [column]

    def add(self, column: int) -> None:
        insort(self._sorted, column)

    def take_near(self, column: int) -> int:
        if not self._sorted:
            self._width += 1
            return self._width - 1
        at = bisect_left(self._sorted, column)
        beside = range(max(at - 1, 0), min(at + 1, len(self._sorted)))
        return self._sorted.pop(min(beside, key=lambda index: abs(self._sorted[index] - column)))
