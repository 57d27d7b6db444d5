"""Compares a random tensor with draws of the reference, since the same seed need not give the same numbers."""

from __future__ import annotations

from typing import Callable, Sequence

import numpy as np

from partcheck.model.blob import Array
from partcheck.numerics.gap import as_float, measure_gap
from partcheck.numerics.judgement import Judgement, Status

_DRAWS = 16
# A draw of a tiny tensor can look calm by chance. That the candidate's does, and none of these, is under 1 in 1,000.
_CONFIRMING_DRAWS, _MANY_ELEMENTS = 400, 1 << 12
# Student's t with 15 degrees of freedom passes this once in a million times.
_DEVIATIONS = 8
# Each statistic is a share of elements, and a few elements more or less never count.
_SPARE_ELEMENTS = 4
_MOST_ELEMENTS = 1 << 18
_STATISTICS = (
    "below the lower quartile",
    "below the median",
    "above the upper quartile",
    "that are zero",
    "that are not finite",
    "that equal another draw's",
    "outside the range of the other draws",
)


def thinned(array: Array) -> Array:
    return as_float(array).reshape(-1)[:: array.size // _MOST_ELEMENTS * 2 + 1].copy()


def judge_by_distribution(candidate: Array, draw: Callable[[], Array], calm: Array | None, plain: float) -> Judgement:
    """Takes thinned tensors. `calm` is the reference with its randomness off, if it can be."""

    def is_calm(values: Array) -> bool:
        return calm is not None and measure_gap(values, calm).error <= plain

    judgement = _judge_statistics(candidate, [draw() for _ in range(_DRAWS)], plain)
    # Statistics say little about a small tensor, and least about one whose randomness is gone.
    draws = (draw() for _ in range(_CONFIRMING_DRAWS if candidate.size < _MANY_ELEMENTS else _DRAWS))
    if judgement.status is Status.RANDOM and is_calm(candidate) and not any(map(is_calm, draws)):
        note = "it is what the reference gives with its randomness turned off, and no draw of the reference is"
        return Judgement(Status.WRONG, measure_gap(candidate, draw()).error, plain, note=note)
    return judgement


def _judge_statistics(candidate: Array, draws: Sequence[Array], plain: float) -> Judgement:
    """Each statistic of the candidate must lie within the scatter of the draws' own."""
    stack = np.stack(draws)
    finite = stack[np.isfinite(stack)]
    slack = plain * float(np.abs(finite).max(initial=0))
    quartiles = np.percentile(finite, [25, 50, 75]) if finite.size else np.zeros(3)
    usual = np.array([_shares(draw, np.delete(stack, at, 0), quartiles, slack) for at, draw in enumerate(stack)])
    found = _shares(candidate, stack[1:], quartiles, slack)
    off = np.abs(found - usual.mean(axis=0))
    allowed = _DEVIATIONS * usual.std(axis=0, ddof=1) + _SPARE_ELEMENTS / max(1, candidate.size)
    worst = int(np.argmax(off / allowed))
    if off[worst] <= allowed[worst]:
        return Judgement(Status.RANDOM)
    note = (
        f"random values are distributed differently: the share of elements {_STATISTICS[worst]} "
        f"is {found[worst]:.0%}, and {usual[:, worst].mean():.0%} in the reference"
    )
    return Judgement(Status.WRONG, float(off[worst]), float(allowed[worst]), note=note)


def _shares(values: Array, others: Array, quartiles: Array, slack: float) -> Array:
    with np.errstate(invalid="ignore"):
        masks = (
            values < quartiles[0] - slack,
            values < quartiles[1] - slack,
            values > quartiles[2] + slack,
            np.abs(values) <= slack,
            ~np.isfinite(values),
            np.abs(values - others[0]) <= slack,
            (values < others.min(axis=0) - slack) | (values > others.max(axis=0) + slack),
        )
    return np.array([mask.mean() for mask in masks])
