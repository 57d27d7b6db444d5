"""The one judge of tensors: outputs, inner tensors, gradients and overwritten inputs all come here."""

from __future__ import annotations

from typing import Callable

import numpy as np

from partcheck.ir.blob import Array
from partcheck.numerics import distribution, rounding
from partcheck.numerics.gap import Gap, as_float, distance, find_outliers, measure_gap
from partcheck.numerics.judgement import NEAR, Judgement, Status, worst_element
from partcheck.numerics.noise import Noise
from partcheck.numerics.precision import Tolerance

View = Callable[[Array], Array]
_HEADROOM = 4
_PASSED = (Status.ROUNDING, Status.SENSITIVE)


class _RandomShapeError(Exception):
    """Draws differ in shape, as speech does whose durations are drawn. Two of them may still agree by chance."""


def judge(candidate: Array, reference: Array, tolerance: Tolerance, noise: Noise) -> Judgement:
    if candidate.shape != reference.shape:
        status = Status.UNDECIDED if noise.is_random and noise.has_open_shape else Status.WRONG
        return Judgement(status, np.inf, note=f"its shape is {candidate.shape}, not {reference.shape}")
    if tolerance.is_at_edge:
        candidate = _short_of_overflow(candidate, reference)
    if tolerance.is_at_edge and tolerance.explicit:
        # It was meant for the model's own scale. Beyond that, it says how well each operator computes.
        stated = _by_stated_tolerance(candidate, reference, measure_gap(candidate, reference), *tolerance.explicit)
        if stated.status is Status.ROUNDING or not tolerance.looseness:
            return stated
        tolerance = tolerance._replace(explicit=None)
    case = _Case(candidate, reference, tolerance, noise)
    judgement = case.judge(lambda array: array)
    if noise.has_leading_channels and reference.ndim and judgement.status in _PASSED and judgement.error:
        by_row = case.judge(lambda array: array.reshape(1, len(array), 1, -1))
        if _counts(by_row):
            return _located_in(reference.shape, by_row)
    return judgement


class _Case:
    def __init__(self, candidate: Array, reference: Array, tolerance: Tolerance, noise: Noise) -> None:
        self._candidate, self._reference, self._noise = candidate, reference, noise
        self._stated = tolerance.explicit
        self._precision = tolerance.precision_of([reference.dtype.name, *noise.dtypes]).spreading(noise.declared)
        if (noise.is_exact or reference.dtype.kind != "f") and not tolerance.rounds_everything:
            self._precision = self._precision._replace(plain=0.0)

    def judge(self, view: View) -> Judgement:
        """Judges the part or the layout of both tensors that `view` gives."""
        candidate, reference = view(self._candidate), view(self._reference)
        gap = measure_gap(candidate, reference)
        judgement = self._on_one_scale(candidate, reference, gap, view)
        if judgement.status not in _PASSED or self._stated or not gap.error:
            return judgement
        # On the scale of a few huge values, any error in the others would pass for rounding.
        outliers = find_outliers(reference, gap.scale)
        if outliers is None:
            return judgement
        finer = self.judge(lambda array: np.where(outliers, np.zeros((), array.dtype), view(array)))
        note = f"leaving aside magnitudes near {gap.scale:.0e}"
        return finer._replace(note=finer.note or note) if _counts(finer) else judgement

    def _on_one_scale(self, candidate: Array, reference: Array, gap: Gap, view: View) -> Judgement:
        noise, precision = self._noise, self._precision
        first = self._at_first_sight(candidate, reference, gap)
        if first.status is Status.ROUNDING:
            return first
        if noise.is_random:
            return self._by_distribution(candidate, view)
        unsteady = noise.unsteady(precision.plain)
        if unsteady.all():
            return Judgement(Status.UNSTABLE, gap.error)

        def steady(array: Array) -> Array:
            """Unwritten memory must not set the scale, or pass for noise."""
            return np.where(view(unsteady), np.zeros((), array.dtype), array) if unsteady.any() else array

        if unsteady.any():
            candidate, reference = steady(candidate), steady(reference)
            gap = measure_gap(candidate, reference)
            first = self._at_first_sight(candidate, reference, gap)
        if self._stated or first.status is Status.ROUNDING:
            return first

        def rerun(size: float, seed: int) -> Array:
            sample = noise.perturbed(size, seed)
            return reference if sample is None or sample.shape != self._reference.shape else steady(view(sample))

        return rounding.judge_by_noise(candidate, reference, gap, precision, rerun, noise)

    def _at_first_sight(self, candidate: Array, reference: Array, gap: Gap) -> Judgement:
        """What can be said without running anything."""
        if self._stated:
            return _by_stated_tolerance(candidate, reference, gap, *self._stated)
        is_plain = rounding.is_plain_rounding(gap, self._precision)
        return Judgement(Status.ROUNDING if is_plain else Status.UNDECIDED, gap.error, self._precision.plain)

    def _by_distribution(self, candidate: Array, view: View) -> Judgement:
        def draw() -> Array:
            drawn = self._noise.drawn()
            if drawn.shape != self._reference.shape:
                raise _RandomShapeError
            return distribution.thinned(view(drawn))

        calm = self._noise.without_randomness()
        calm = None if calm is None else distribution.thinned(view(calm))
        try:
            return distribution.judge_by_distribution(
                distribution.thinned(candidate), draw, calm, self._precision.plain, candidate.shape
            )
        except _RandomShapeError:
            return Judgement(Status.UNDECIDED, np.inf, note="its shape is random, so no two draws can be compared")


def _counts(finer: Judgement) -> bool:
    """Says whether a second look, on a finer scale, overrules a first that passed."""
    return finer.status is Status.WRONG or finer.note == NEAR


def _short_of_overflow(candidate: Array, reference: Array) -> Array:
    """Takes the reference's word for the elements at which it overflows, or all but does."""
    if reference.dtype.kind != "f":
        return candidate
    with np.errstate(invalid="ignore"):
        is_safe = np.abs(reference) <= np.finfo(reference.dtype).max / _HEADROOM
    return candidate if is_safe.all() else np.where(is_safe, candidate, reference)


def _by_stated_tolerance(candidate: Array, reference: Array, gap: Gap, rtol: float, atol: float) -> Judgement:
    budget, is_near = rtol + atol / gap.scale, gap.differences.max(initial=0) <= atol
    allowed = atol + rtol * np.abs(np.nan_to_num(as_float(reference), posinf=0, neginf=0))
    off = np.atleast_1d(not is_near and distance(candidate, reference) > allowed)
    if not off.any():
        return Judgement(Status.ROUNDING, gap.error, budget)
    worst = worst_element(candidate, reference, off)
    return Judgement(Status.WRONG, gap.error, budget, worst, f"beyond rtol={rtol:g}, atol={atol:g}")


def _located_in(shape: tuple[int, ...], by_row: Judgement) -> Judgement:
    if by_row.worst is None:
        return by_row
    _, row, _, rest = by_row.worst.position
    position = (row, *map(int, np.unravel_index(rest, shape[1:]))) if shape[1:] else (row,)
    return by_row._replace(worst=by_row.worst._replace(position=position))
