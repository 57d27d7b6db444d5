"""Finds a formula for a length that changes with the data's size, from its values at several sizes."""

from __future__ import annotations

from fractions import Fraction
from itertools import combinations
from typing import NamedTuple, Sequence

import numpy as np

_MOST_FACTORS = 3


class Formula(NamedTuple):
    """(times * the product of some known lengths + plus) / over."""

    factors: tuple[int, ...]
    times: int
    plus: int
    over: int


def fitted(wanted: Sequence[int], known: Sequence[Sequence[int]]) -> Formula | None:
    """Returns the simplest formula that gives `wanted` at every size. Its factors are places in `known`."""
    groups = (group for count in range(1, _MOST_FACTORS + 1) for group in combinations(range(len(known)), count))
    found = (_line(group, np.prod([known[place] for place in group], axis=0).tolist(), wanted) for group in groups)
    return min(filter(None, found), key=lambda each: bool(each.plus), default=None)


def _line(factors: tuple[int, ...], products: Sequence[int], wanted: Sequence[int]) -> Formula | None:
    points = sorted(set(zip(products, wanted)))
    (x, y), (far_x, far_y) = points[0], points[-1]
    if x == far_x:
        return None
    slope = Fraction(far_y - y, far_x - x)
    times, over = slope.numerator, slope.denominator
    plus = y * over - times * x
    # Any two points lie on a line, so it takes a third to believe in one that misses the origin.
    is_sure = not plus or (len(points) > 2 and len(factors) == 1)
    return (
        Formula(factors, times, plus, over)
        if is_sure and all(times * a + plus == b * over for a, b in points)
        else None
    )
