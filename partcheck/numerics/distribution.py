"""Compares a random tensor with draws of the reference, since the same seed need not give the same numbers."""

from __future__ import annotations

from functools import partial
from itertools import chain, product
from typing import Callable, Sequence

import numpy as np

from partcheck.ir.blob import Array
from partcheck.numerics.gap import as_float, measure_gap
from partcheck.numerics.judgement import Judgement, Status

_DRAWS = 16
# A draw can be odd by chance. That the candidate's is, and none of these, is under 1 in 1,000.
_CONFIRMING_DRAWS = 400
# How many times further out than all of those a candidate must lie.
_FAR = 3
# Below this, no statistic could fail even if every element were wrong.
_FEWEST_ELEMENTS = 20
# Student's t with 15 degrees of freedom passes this once in a million times.
_DEVIATIONS = 8
# Each statistic is a share of elements, and a few elements more or less never count.
_SPARE_ELEMENTS = 4
_MOST_ELEMENTS = 1 << 18
# Correlations that differ by less are not worth the draws that would confirm it.
_LEAST_LIKENESS = 0.3
_CLEAR_OF_ROUNDING = 3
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


def judge_by_distribution(
    candidate: Array, draw: Callable[[], Array], calm: Array | None, plain: float, shape: tuple[int, ...] = ()
) -> Judgement:
    """Takes thinned tensors. `calm` is the reference with its randomness off, if it can be. `shape` is the whole's."""
    draws = [draw() for _ in range(_DRAWS)]
    judgement = _judge_statistics(candidate, draws, plain)
    if judgement.status is Status.WRONG:
        return judgement
    # Shares of elements say little about a small tensor. What no draw comes near is wrong at any size.
    centre = np.median(draws, axis=0)
    error = measure_gap(candidate, centre).error

    def no_draw(is_like: Callable[[Array], bool]) -> bool:
        return not any(map(is_like, chain(draws, (draw() for _ in range(_CONFIRMING_DRAWS)))))

    def is_calm(values: Array) -> bool:
        return calm is not None and measure_gap(values, calm).error <= plain

    if is_calm(candidate) and no_draw(is_calm):
        note = "it is what the reference gives with its randomness turned off, and no draw of the reference is"
        return Judgement(Status.WRONG, measure_gap(candidate, draws[0]).error, plain, note=note)
    if error > plain and no_draw(lambda values: _FAR * measure_gap(values, centre).error >= error):
        note = f"it is over {_FAR} times as far from the reference's typical draw as any other draw is"
        return Judgement(Status.WRONG, error, error / _FAR, note=note)
    axes = [axis for axis, length in enumerate(shape) if length > 1 and np.prod(shape) == candidate.size]
    # The first draws are in the mean and the deviation that noise is measured by, so fresh ones set the scale.
    fresh = [draw() for _ in range(_DRAWS if axes else 0)]
    mean, deviation = np.mean(draws, axis=0), np.std(draws, axis=0)
    # Where an element is hardly random, rounding would pass for noise that its neighbours share.
    deviation = np.where(deviation > _CLEAR_OF_ROUNDING * plain * np.abs(mean), deviation, np.inf)
    axes = axes if np.isfinite(deviation).any() else []
    for by_size, axis in product((False, True), axes):
        likeness = partial(_likeness, mean=mean, deviation=deviation, shape=shape, axis=axis, by_size=by_size)
        usual = list(map(likeness, fresh))
        middle = float(np.mean(usual))
        far = abs(likeness(candidate) - middle)
        is_suspect = far > max(_LEAST_LIKENESS, _FAR * float(np.std(usual)))
        if is_suspect and no_draw(lambda values: abs(likeness(values) - middle) > far * 2 / 3):  # noqa: B023
            note = (
                f"random values are shared differently: neighbours along axis {axis} have a correlation of "
                f"{likeness(candidate):.2f}, and {middle:.2f} in the reference"
            )
            return Judgement(Status.WRONG, float(far), _LEAST_LIKENESS, note=note)
    if candidate.size < _FEWEST_ELEMENTS:
        return Judgement(Status.UNDECIDED, note="it is random, and needs a larger batch to be compared by distribution")
    return judgement


def _likeness(values: Array, mean: Array, deviation: Array, shape: tuple[int, ...], axis: int, by_size: bool) -> float:
    """Returns the correlation of each element's noise with that of the next along an axis.

    Noise that is multiplied by data of either sign is alike only `by_size`.
    """
    with np.errstate(all="ignore"):
        noise = np.clip(np.nan_to_num((values - mean) / deviation), -_FAR, _FAR)
    noise = np.abs(noise) - np.abs(noise).mean() if by_size else noise
    rows = np.moveaxis(noise.reshape(shape), axis, 0)
    energy = float(np.sqrt(np.square(rows[1:]).sum() * np.square(rows[:-1]).sum()))
    return float((rows[1:] * rows[:-1]).sum()) / energy if energy else 0.0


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
