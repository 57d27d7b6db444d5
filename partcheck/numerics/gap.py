"""How far one tensor is from another."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from partcheck.ir.bfloat16 import BFLOAT16, narrowed, widened
from partcheck.ir.blob import Array

# Blocks of this many elements stay in the processor's cache.
_BLOCK = 1 << 16
# Outliers are at least this large, and at least this many whole octaves lie empty between them and the rest.
_LEAST_OUTLIER, _EMPTY_OCTAVES = 64, 3
# Fewer elements than this fit a line by chance. More lie on one if they are this near it.
_FEWEST_TO_FIT, _PARALLEL = 4, 1e-4


class Gap(NamedTuple):
    """For each channel, the largest difference and the reference's largest finite magnitude."""

    differences: Array
    scales: Array

    @property
    def scale(self) -> float:
        return float(self.scales.max(initial=0)) or 1.0

    @property
    def error(self) -> float:
        return float(self.differences.max(initial=0)) / self.scale


def measure_gap(candidate: Array, reference: Array) -> Gap:
    ours, theirs = by_channel(reference), by_channel(candidate)
    outer, channels, inner = ours.shape
    gap = Gap(np.zeros(channels), np.zeros(channels))
    width = max(1, _BLOCK // max(1, inner))
    height = max(1, width // max(1, channels))
    for column in range(0, channels if ours.size else 0, width):
        band = np.s_[column : column + width]
        # Maxima are kept by element down the rows, since numpy is slow to reduce a short last axis many times.
        blocks = (np.s_[row : row + height, band] for row in range(0, outer, height))
        parts = (_block_gap(theirs[block], ours[block]) for block in blocks)
        maxima = next(parts)
        for part in parts:
            for found, values in zip(maxima, part):
                np.maximum(found, values, out=found)
        gap.differences[band], gap.scales[band] = (found.max(axis=1) for found in maxima)
    return gap


def find_outliers(reference: Array, scale: float) -> Array | None:
    """Where there are values that dwarf all others, as an attention mask's -1e9 does. `scale` is the largest."""
    if scale < _LEAST_OUTLIER:
        return None
    magnitudes = np.abs(np.where(np.isfinite(reference), as_float(reference), 0))
    octaves = np.frexp(magnitudes[magnitudes > 0])[1]
    filled = np.flatnonzero(np.bincount(octaves - octaves.min())) + octaves.min()
    floors = np.ldexp(0.5, filled[1:][np.diff(filled) > _EMPTY_OCTAVES])
    return magnitudes >= floors[-1] if len(floors) and 2 * floors[-1] > _LEAST_OUTLIER else None


def is_rescaled(candidate: Array, reference: Array) -> bool:
    """Whether it is the reference times a positive factor and plus a constant, or times one factor for each channel."""
    if candidate.shape != reference.shape or reference.size < _FEWEST_TO_FIT:
        return False
    pair = [array.ravel().astype("float64") for array in (candidate, reference)]
    by_channels = [np.moveaxis(by_channel(as_float(array)), 1, 0) for array in (candidate, reference)]
    rows = [array.reshape(len(array), -1) for array in by_channels]
    return _are_parallel(*((each - each.mean())[None] for each in pair)) or (
        rows[0].shape[1] >= _FEWEST_TO_FIT and _are_parallel(*rows)
    )


def shorter_float(candidate: Array, reference: Array) -> str:
    """Names the 16-bit float that holds every value of the candidate, though not of the reference."""
    with np.errstate(over="ignore", invalid="ignore"):
        forms = {BFLOAT16: lambda array: widened(narrowed(array)), "float16": lambda array: array.astype("float16")}
        for dtype, stored in forms.items() if candidate.dtype.kind == "f" and candidate.size >= _FEWEST_TO_FIT else ():
            if [not distance(stored(each), each).any() for each in (candidate, reference)] == [True, False]:
                return dtype
    return ""


def _are_parallel(rows: Array, others: Array) -> bool:
    with np.errstate(invalid="ignore", over="ignore", divide="ignore"):
        ours, theirs = (each / np.abs(each).max(axis=1, keepdims=True) for each in (rows, others))
    return bool(distance(ours, theirs).max() <= _PARALLEL)


def distance(candidate: Array, reference: Array) -> Array:
    """|candidate - reference| by element. Equal NaNs and infinities are 0 apart, and unequal ones infinitely far."""
    if candidate.dtype.kind in "iu" and reference.dtype.kind == candidate.dtype.kind:  # Floats would round them.
        high, low = np.atleast_1d(np.maximum(candidate, reference), np.minimum(candidate, reference))
        return (high.astype("uint64") - low.astype("uint64")).astype("float64")
    candidate, reference = np.atleast_1d(as_float(candidate), as_float(reference))
    with np.errstate(invalid="ignore", over="ignore"):
        apart = np.abs(candidate - reference)
    odd = np.isnan(apart)
    if odd.any():
        ours, theirs = reference[odd], candidate[odd]
        apart[odd] = np.where((ours == theirs) | (np.isnan(ours) & np.isnan(theirs)), 0, np.inf)
    return apart


def as_float(array: Array) -> Array:
    return np.asarray(array, np.result_type(array.dtype, np.float32))


def by_channel(array: Array) -> Array:
    """A view as (outer, channel, inner). Channels are axis 1, except in lists of rows such as (batch, boxes, 6)."""
    if array.ndim < 2 or not array.size:
        return array.reshape(1, 1, array.size)
    if array.ndim == 3 and array.shape[2] < array.shape[1]:
        return array.reshape(-1, array.shape[2], 1)
    return array.reshape(array.shape[0], array.shape[1], -1)


def channel_maxima(array: Array) -> Array:
    return by_channel(array).max(axis=(0, 2), initial=0)


def _block_gap(candidate: Array, reference: Array) -> tuple[Array, Array]:
    """The largest difference and finite magnitude at each (channel, inner) place."""
    with np.errstate(invalid="ignore", over="ignore"):
        differences, magnitudes = np.subtract(as_float(candidate), as_float(reference)), np.abs(as_float(reference))
    np.abs(differences, out=differences)
    if reference.dtype.kind in "iu" or not np.isfinite(differences.max()):
        differences, magnitudes = distance(candidate, reference), np.where(np.isfinite(magnitudes), magnitudes, 0)
    return (differences[0], magnitudes[0]) if len(reference) == 1 else (differences.max(axis=0), magnitudes.max(axis=0))
