"""Decides whether rounding explains a difference, by nudging the reference and watching how far it moves."""

from __future__ import annotations

from functools import lru_cache
from typing import Callable

import numpy as np

from partcheck.ir.blob import Array
from partcheck.numerics.gap import Gap, as_float, by_channel, channel_maxima, distance
from partcheck.numerics.judgement import COARSE, NEAR, SHAKY, Judgement, Status, worst_element
from partcheck.numerics.noise import Noise
from partcheck.numerics.precision import CASCADE, GREY_ZONE, MARGIN, MOST_EXCUSED, WIDENINGS, Precision

#: Recomputes the reference under nudges of a signed relative size, in the pattern that a seed picks.
Rerun = Callable[[float, int], Array]

_PATTERN_LENGTH = 65537  # A prime, so that the pattern lines up with no axis.
_SMALL_TENSOR, _MOST_DRAWS = 256, 6
_MOST_ROWS = 4096
_FEW_ELEMENTS = 8
_GROSS = 4
_NEXT_TO_ZERO = 1e-20


def perturbed(array: Array, size: float, seed: int, may_count: bool = True, stored: str | None = None) -> Array:
    """Each element moved by about `size` of itself.

    Whole numbers stay where they `may_count` something, as indices do. Zeros, and the ones of a mask, always stay.
    An array that a backend has `stored` in float16 has that dtype's subnormals, and overflows where it would.
    """
    if array.dtype.kind != "f":
        return array
    values = as_float(array).reshape(-1)
    limits = np.finfo(stored if stored == "float16" else array.dtype)
    pattern, least = _pattern(seed) * size, limits.tiny  # Subnormals round as the least normal does.
    moved, is_mask = np.empty(values.shape, array.dtype), np.isin(values[:_PATTERN_LENGTH], (-1, 0, 1)).all()
    with np.errstate(invalid="ignore", over="ignore"):
        for at in range(0, values.size, _PATTERN_LENGTH):
            block = values[at : at + _PATTERN_LENGTH]
            stays = (block == np.rint(block)) & (may_count | (block == 0) | is_mask)
            scales = np.copysign(np.maximum(np.abs(block), least), block)
            moved[at : at + block.size] = np.where(stays, block, block + scales * pattern[: block.size])
        if stored == "float16":
            moved[np.abs(moved) > limits.max] *= np.inf
    return moved.reshape(array.shape)


def perturbed_absolute(result: Array, magnitudes: Array, size: float, seed: int) -> Array:
    """Moves `result` by about `size` of these magnitudes, and not of itself."""
    if result.dtype.kind != "f":
        return result
    finite = np.abs(np.where(np.isfinite(magnitudes), magnitudes, 0))
    with np.errstate(over="ignore"):
        return (result + size * np.resize(_pattern(seed), result.shape) * finite).astype(result.dtype)


def untied(array: Array, size: float, seed: int) -> Array:
    """Moves every element as rounding might, zeros and whole numbers too, which puts equal ones in another order."""
    if array.dtype.kind != "f":
        return array
    return (array + size * np.resize(_pattern(seed), array.shape) * (np.abs(array) + _NEXT_TO_ZERO)).astype(array.dtype)


def largest_magnitude(array: Array) -> float:
    return float(np.abs(array[np.isfinite(array)]).max(initial=0))


def moved_alike(array: Array, before: Array, after: Array) -> Array:
    """`array`, moved as a nudge moved `before` to `after`."""
    with np.errstate(invalid="ignore", over="ignore"):
        return np.where(distance(after, before).reshape(array.shape) > 0, array + (after - before), array)


def is_plain_rounding(gap: Gap, precision: Precision) -> bool:
    return gap.error <= precision.plain and not _suspect_channels(gap, precision).any()


def judge_by_noise(
    candidate: Array, reference: Array, gap: Gap, precision: Precision, rerun: Rerun, noise: Noise
) -> Judgement:
    trial = _Trial(candidate, reference, gap, precision, rerun, noise)
    gross = None if noise.has_steps else trial.gross_error()
    if gross:
        return gross
    trial.measure_noise()
    for number, widening in enumerate(WIDENINGS):
        if trial.is_explained() or (number and trial.is_hopeless()):
            break
        trial.widen(widening, seed=_MOST_DRAWS + number)
    return trial.judgement()


class _Trial:
    """Keeps track of which elements and channels no nudge has explained yet."""

    def __init__(
        self, candidate: Array, reference: Array, gap: Gap, precision: Precision, rerun: Rerun, noise: Noise
    ) -> None:
        self._candidate, self._reference, self._gap = candidate, reference, gap
        self._precision, self._rerun = precision, rerun
        self._is_smooth = noise.is_smooth
        self._as_sets = noise.is_ranked and reference.ndim > 1 and reference.size // reference.shape[-1] <= _MOST_ROWS
        self._difference = distance(candidate, reference)
        self._off_channels = _suspect_channels(gap, precision)
        self._samples: list[Array] = []
        # The furthest that a nudge has thrown the reference, and the most elements (or rows) that one has thrown.
        self._furthest, self._most_thrown = 0.0, 0

    def gross_error(self) -> Judgement | None:
        """One pair of the widest nudges spares all others, if many elements are off by far more than it moves any."""
        scale, widening = self._gap.scale, WIDENINGS[-1]
        if self._gap.error < _GROSS * widening * self._precision.nudge:
            return None
        reach = float(np.max(self._pair(widening, _MOST_DRAWS + len(WIDENINGS) - 1)))
        if (self._difference > _GROSS * reach).sum() <= max(_FEW_ELEMENTS, self._difference.size // 100):
            return None
        budget = max(self._precision.plain * scale, MARGIN * reach / widening)
        worst = worst_element(self._candidate, self._reference, self._difference > budget)
        return Judgement(Status.WRONG, self._gap.error, budget / scale, worst)

    def measure_noise(self) -> None:
        scale = self._gap.scale
        # A few elements give a poor estimate of the noise, but cost little to draw again.
        draws = [self._pair(1, seed) for seed in range(_MOST_DRAWS if self._reference.size < _SMALL_TENSOR else 2)]
        noise = np.maximum.reduce([np.maximum(*pair) for pair in draws])
        typical = float(
            noise[noise < np.inf if self._is_smooth else noise <= self._precision.jump * scale].max(initial=0)
        )
        self._budget = max(self._precision.plain * scale, MARGIN * typical)
        self._off = self._difference > np.maximum(self._budget, MARGIN * noise)
        self._off_channels &= self._gap.differences > MARGIN * channel_maxima(noise)

    def widen(self, widening: int, seed: int) -> None:
        smooth_reach = widening * min(self._budget, self._precision.jump * self._gap.scale)
        for moved in self._pair(widening, seed):
            thrown = moved > smooth_reach
            self._off &= ~(thrown & (self._difference <= 2 * moved))
            self._off_channels &= self._gap.differences > 2 * channel_maxima(moved)
            if thrown.any():
                self._furthest = max(self._furthest, _norm(moved))
                self._most_thrown = max(self._most_thrown, int(thrown.sum()))

    def is_explained(self) -> bool:
        return not self._off.any() and not self._off_channels.any()

    def is_hopeless(self) -> bool:
        """Many elements are off, and the reference has shown no step that could have thrown them."""
        return not self._most_thrown and self._off.sum() > max(_FEW_ELEMENTS, self._off.size // 100)

    def judgement(self) -> Judgement:
        error, budget = self._gap.error, self._budget / self._gap.scale
        beyond = self._difference > self._budget
        if self.is_explained() and min(error, budget) > self._precision.widest and not self._is_smooth:
            worst = worst_element(self._candidate, self._reference, self._difference > 0)
            return Judgement(Status.UNDECIDED, error, budget, worst, COARSE)
        if self.is_explained() and not beyond.any():
            return Judgement(Status.ROUNDING, error, budget)
        if not self._off.any() and self._off_channels.any():
            return self._wrong_channel()
        status, note = self._explanation(beyond)
        is_near = error <= GREY_ZONE * min(budget, self._precision.widest) and not self._off_channels.any()
        if status is Status.WRONG and is_near and self._precision.plain:
            status, note = Status.UNDECIDED, NEAR
        worst = worst_element(self._candidate, self._reference, self._off if self._off.any() else beyond)
        return Judgement(status, error, budget, worst, note)

    def _explanation(self, beyond: Array) -> tuple[Status, str]:
        if self._as_sets and (self._most_thrown or self.is_explained()):
            return self._match_rows()
        if self.is_explained():
            if beyond.sum() > max(_FEW_ELEMENTS, MOST_EXCUSED * beyond.size):
                return Status.UNDECIDED, SHAKY
            return Status.SENSITIVE, "rounding alone moves the same elements of the reference as far"
        if beyond.sum() <= CASCADE * self._most_thrown and _norm(self._difference) <= CASCADE * self._furthest:
            return Status.UNDECIDED, "rounding alone moves the reference as far, but not these elements"
        return Status.WRONG, ""

    def _match_rows(self) -> tuple[Status, str]:
        reach = self._budget * WIDENINGS[-1]
        shifts = _shifts(self._candidate, self._reference, self._budget)
        strangers = np.isinf(shifts)
        unexplained, thrown, furthest = strangers.copy(), 0, 1.0
        for sample in self._samples:
            moved = _shifts(sample, self._reference, reach)
            arrivals = np.isinf(moved)
            unexplained &= np.isinf(_shifts(self._candidate, _rows(sample)[arrivals], reach))
            thrown, furthest = max(thrown, int(arrivals.sum())), max(furthest, moved[~arrivals].max(initial=0))
        is_as_mild = np.count_nonzero(shifts) <= CASCADE * self._most_thrown
        is_as_mild &= shifts[~strangers].max(initial=0) <= CASCADE * furthest
        if not unexplained.any() and (self.is_explained() or is_as_mild):
            return Status.SENSITIVE, "the rows match as a set, and rounding alone reorders them too"
        if self.is_explained() or 0 < strangers.sum() <= CASCADE * thrown:
            return Status.UNDECIDED, "rounding alone changes as many rows of the reference, but not these"
        return Status.WRONG, ""

    def _wrong_channel(self) -> Judgement:
        channel = int(np.argmax(self._off_channels))
        off = np.zeros(self._difference.shape, bool)
        by_channel(off)[:, channel] = by_channel(self._difference)[:, channel] > 0
        error = float(self._gap.differences[channel] / (self._gap.scales[channel] or self._gap.differences[channel]))
        worst = worst_element(self._candidate, self._reference, off)
        return Judgement(Status.WRONG, error, self._precision.channel, worst, f"on the scale of channel {channel}")

    def _pair(self, widening: int, seed: int) -> list[Array]:
        """How far two opposite nudges move each element. One of the two crosses any step that is near enough."""
        samples = [self._rerun(sign * widening * self._precision.nudge, seed + 1) for sign in (1, -1)]
        if self._as_sets:
            self._samples += samples
        return [distance(sample, self._reference) for sample in samples]


def _suspect_channels(gap: Gap, precision: Precision) -> Array:
    return gap.differences > np.maximum(precision.channel * gap.scales, precision.tiny)


def _norm(distances: Array) -> float:
    return float(np.sqrt(np.square(distances, dtype="float64").sum()))


def _rows(array: Array) -> Array:
    return array.reshape(-1, array.shape[-1])


def _shifts(array: Array, others: Array, tolerance: float) -> Array:
    """For each row of `array`, how many places away `others` has one within `tolerance` of it. Infinite if nowhere."""
    known = _rows(others)
    gaps = (distance(np.broadcast_to(row, known.shape), known).max(axis=1) for row in _rows(array))
    apart = (np.abs(np.flatnonzero(each <= tolerance) - place).astype(float) for place, each in enumerate(gaps))
    return np.array([each.min(initial=np.inf) for each in apart])


def _pattern(seed: int) -> Array:
    start = seed * 7919 % _PATTERN_LENGTH
    return _doubled_pattern()[start : start + _PATTERN_LENGTH]


@lru_cache(maxsize=None)
def _doubled_pattern() -> Array:
    random = np.random.RandomState(0)
    once = random.uniform(0.5, 1, _PATTERN_LENGTH) * random.choice([-1, 1], _PATTERN_LENGTH)
    return np.tile(once.astype("float32"), 2)
