"""Finds the axes of a model's data that it takes at other lengths, and which of them must change together."""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, combinations, groupby, islice, product
from operator import itemgetter
from typing import NamedTuple

from partcheck.ir.blob import Shape
from partcheck.ir.graph import Tensor
from partcheck.models.feeds import Feeds
from partcheck.protocol.jobs import BindSpec

Axis = tuple[str, int]
# A model that halves its picture five times and joins the levels takes only multiples of 32.
_STEPS = (1, 2, 8, 32, 64)
_MOST_GROUPS, _LONGEST_SIDE = 64, 1024


class Dimension(NamedTuple):
    """Axes that must be equally long."""

    axes: tuple[Axis, ...]
    length: int
    #: The least by which it can grow.
    step: int


def resized(shapes: Mapping[str, Shape], lengths: Mapping[Dimension, int]) -> dict[str, Shape]:
    new = {axis: length for dimension, length in lengths.items() for axis in dimension.axes}
    return {name: tuple(new.get((name, n), old) for n, old in enumerate(shape)) for name, shape in shapes.items()}


def dimensions(feeds: Feeds) -> list[Dimension]:
    """Asks inference, with the weights as they are. They come in the order of their first axes."""
    shapes, by_length = feeds.model.data_shapes, defaultdict(list)
    for name, shape in shapes.items():
        for axis, length in enumerate(shape):
            by_length[length].append((name, axis))
    found: list[Dimension] = []
    for length, axes in by_length.items():
        while axes and (dimension := _first_free(feeds, shapes, length, axes)):
            found.append(dimension)
            # Any other axis of length 1 that can grow is only broadcast.
            axes = [axis for axis in axes if axis not in dimension.axes and length > 1]
    return sorted(found, key=lambda each: (each.axes[0][1], list(shapes).index(each.axes[0][0])))


def _first_free(feeds: Feeds, shapes: Mapping[str, Shape], length: int, axes: Sequence[Axis]) -> Dimension | None:
    tried = [Dimension(group, length, step) for group in _groups(axes, length) for step in _STEPS]
    tried = [each for each in tried if length > 1 or each.step == 1]
    attempts = [resized(shapes, {each: length + each.step}) for each in tried]
    if not (target := feeds.model.with_shapes(feeds.weights, attempts)):
        return None
    return tried[attempts.index({name: target.signature.inputs[name].shape for name in shapes})]


def _groups(axes: Sequence[Axis], length: int) -> list[tuple[Axis, ...]]:
    """Returns groups of few axes, and then of many, at most one of each input, as a batch would be.

    An axis of length 1 can often grow alone by being broadcast, so there only the second kind counts.
    """
    few = (group for count in range(1, len(axes) + 1) for group in combinations(axes, count))
    by_input = [list(own) for _, own in groupby(axes, itemgetter(0))]
    inputs = (chosen for count in range(len(by_input), 0, -1) for chosen in combinations(by_input, count))
    # Inputs of one form most likely share an axis at the same position.
    aligned = (tuple(own[min(n, len(own) - 1)] for own in by_input) for n in range(max(map(len, by_input))))
    many = chain(aligned, (group for chosen in inputs for group in product(*chosen)))
    return list(dict.fromkeys([*islice(few, _MOST_GROUPS * (length > 1)), *islice(many, _MOST_GROUPS)]))


def other_sizes(feeds: Feeds, free: Sequence[Dimension]) -> Iterator[BindSpec]:
    """Yields the model at other sizes, those first that show most: all lengths longer and unlike, then each alone."""
    longer = {each: each.length + each.step * (1 if each.length == 1 else 2 * n + 1) for n, each in enumerate(free)}
    changes = [
        longer,
        *({each: each.length + each.step} for each in free),
        *({each: 1} for each in free),
        {each: each.length - each.step for each in free if each.length > each.step},
    ]
    return at_each(feeds, (resized(feeds.model.data_shapes, change) for change in changes))


def giving_side(feeds: Feeds, tensor: Tensor, side: int) -> list[dict[str, Shape]]:
    """Returns data shapes at which an inner tensor's last axis is this long, if square pictures give that."""
    own = feeds.model.data_shapes

    def squares(length: int) -> dict[str, Shape]:
        return {name: (*shape[:2], *[length] * len(shape[2:])) for name, shape in own.items()}

    def inner(length: int) -> int:
        target = feeds.model.at(squares(length), feeds.weights)
        return target.signature.tensors[tensor].shape[-1] if target and tensor in target.signature.tensors else 0

    length = bisect_left(range(_LONGEST_SIDE), side, lo=1, key=inner)
    return [squares(length)] if inner(length) == side else []


def at_each(feeds: Feeds, shapes: Iterable[dict[str, Shape]]) -> Iterator[BindSpec]:
    """Yields the model at each of these other shapes that it takes, once."""
    seen = [feeds.model.data_shapes]
    for each in shapes:
        if each not in seen and (target := feeds.model.at(each, feeds.weights)):
            yield target
        seen.append(each)
