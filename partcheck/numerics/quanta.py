"""Integer codes for real numbers, and what their rounding explains. A quantum is the worth of one code."""

from __future__ import annotations

import math
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from partcheck.ir.blob import Array
from partcheck.numerics.judge import judge
from partcheck.numerics.judgement import Judgement, Status
from partcheck.numerics.noise import Noise
from partcheck.numerics.precision import PRECISIONS, Tolerance
from partcheck.numerics.rounding import largest_magnitude

#: Sound kernels err by at most 0.502 quanta, and the faintest planted fault by 0.65.
KERNEL_QUANTA = 0.55
#: The codes that the largest magnitude is worth. There is no zero point.
LEVELS = {"int8": 127.5, "uint8": 255.5, "int32": 2.0**31 - 1}
# A tensor that keeps less than this against float is all but gone: half of its energy is error.
_LOST_DB = 3
# Unsigned codes clip what dips a little below zero, as any range may. This share of the peak is a lost sign.
_LOST_SIGN = 0.1
# In a range this many times too wide, values keep under three of their eight bits.
_FAR_TOO_WIDE = 24


class Calibration(Enum):
    """How the data of a pass relates to the ranges."""

    #: They were set to hold it.
    EXACT = auto()
    #: It is the data that the model is for, but they may clip it on purpose.
    CLIPPED = auto()
    UNRELATED = auto()


class Scale(NamedTuple):
    dtype: str
    low: float
    high: float

    @property
    def peak(self) -> float:
        return max(abs(self.low), abs(self.high))

    @property
    def codes_per_unit(self) -> Array:
        """In float32, as MXNet works it out."""
        with np.errstate(divide="ignore"):
            return np.float32(LEVELS[self.dtype]) / np.float32(self.peak)

    @property
    def quantum(self) -> float:
        return self.peak / LEVELS[self.dtype]

    @property
    def shortfall(self) -> float:
        """Some operators scale by 127 or 255 what others read by 127.5 or 255.5."""
        return math.floor(LEVELS[self.dtype]) / LEVELS[self.dtype]

    def real(self, codes: Array) -> Array:
        return np.multiply(codes, np.float32(self.quantum), dtype="float32")

    def clipped(self, values: Array) -> Array:
        limits = np.iinfo(self.dtype)
        return np.clip(values, np.float32(limits.min * self.quantum), np.float32(limits.max * self.quantum))

    def rounded(self, values: Array) -> Array:
        """To whole quanta, however many."""
        return self.real(np.rint(values * self.codes_per_unit)) if self.peak else np.zeros_like(values)


class Held(NamedTuple):
    """Real numbers or, with a scale, their codes."""

    array: Array
    scale: Scale | None = None

    @property
    def real(self) -> Array:
        return self.scale.real(self.array) if self.scale else self.array


def judge_codes(candidate: Array, expected: Array, scale: Scale | None, reach: float = 0) -> Judgement:
    """Both are real numbers. With no scale the result is a float, whose rounding is that of sums up to `reach`."""
    quantum = scale.quantum if scale else 0
    expected = scale.clipped(expected) if scale else expected
    slack = max(KERNEL_QUANTA * quantum, PRECISIONS["float32"].plain * max(reach, _peak(expected)))
    judgement = judge(candidate, expected, Tolerance(explicit=(0, slack)), Noise())
    if judgement.worst is None:
        return judgement
    quanta = abs(judgement.worst.got - judgement.worst.expected) / (quantum or math.inf)
    is_narrow = scale is not None and scale.dtype != "int32"
    return judgement._replace(note=f"{quanta:.3g} quanta, of which {KERNEL_QUANTA} are rounding" if is_narrow else "")


def judge_range(exact: Array, scale: Scale, calibration: Calibration) -> Judgement:
    """Whether codes on this scale can hold the float model's own tensor."""
    held = scale.clipped(exact)
    least = float(exact.min(initial=0))
    drops_sign = scale.dtype == "uint8" and least < -scale.quantum
    if drops_sign and (scale.low < -scale.quantum or (least < -_LOST_SIGN * scale.peak and _is_own(calibration))):
        note = "uint8 has no negative values"
    elif decibels(*energies(scale.rounded(held), exact)) < _LOST_DB:
        held, note = scale.rounded(held), f"the range {scale.low:.4g} to {scale.high:.4g} loses nearly all of it"
        if not _is_own(calibration):
            return Judgement(Status.UNDECIDED, note=note)
    elif calibration is Calibration.EXACT:
        note = f"the range is {scale.low:.4g} to {scale.high:.4g}"
    elif _is_own(calibration) and scale.peak > _FAR_TOO_WIDE * _peak(exact) > 0:
        times = scale.peak / _peak(exact)
        note = f"the range {scale.low:.4g} to {scale.high:.4g} is {times:.0f} times as wide as its values"
        return Judgement(Status.UNDECIDED, note=note)
    else:
        return Judgement(Status.ROUNDING)
    slack = min(scale.quantum, _peak(exact) / 2)
    return judge(held, exact, Tolerance(explicit=(0, slack)), Noise())._replace(note=note)


def energies(candidate: Array, exact: Array) -> tuple[float, float]:
    """Of the signal and of the error."""
    signal, error = exact.ravel(), (candidate - exact).ravel()
    return float(np.dot(signal, signal)), float(np.dot(error, error))


def decibels(signal: float, error: float) -> float:
    if not error:
        return math.inf
    return 10 * math.log10(signal / error) if signal / error > 0 else -math.inf


def _is_own(calibration: Calibration) -> bool:
    return calibration is not Calibration.UNRELATED


def _peak(values: Array) -> float:
    peak = max(float(values.max(initial=0)), -float(values.min(initial=0)))
    return peak if math.isfinite(peak) else largest_magnitude(values)
