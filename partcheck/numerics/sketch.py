"""A few numbers from a tensor, enough to tell later whether it changed with the data."""

from __future__ import annotations

import numpy as np

from partcheck.ir.blob import Array
from partcheck.numerics.gap import as_float, measure_gap
from partcheck.numerics.precision import MASK, PRECISIONS

_POINTS = 251


def sketch(array: Array) -> bytes:
    """Scattered elements, which see a change of order, and sums of stretches, which see a change anywhere."""
    flat = as_float(array).reshape(-1)
    points = min(_POINTS, flat.size)
    if not points:
        return b""
    with np.errstate(invalid="ignore", over="ignore"):
        sums = np.add.reduceat(flat, np.arange(points) * flat.size // points)
    return np.stack([flat[np.arange(points) * 1_000_003 % flat.size], sums]).astype("float64").tobytes()


def has_changed(before: bytes, after: bytes) -> bool:
    """A change that rounding could explain is none, and a tensor without one finite value says nothing."""
    if len(before) != len(after) or before == after:
        return before != after
    first, second = (np.frombuffer(data).reshape(2, -1) for data in (before, after))
    if not np.isfinite(first).any() and not np.isfinite(second).any():
        return False
    with np.errstate(invalid="ignore"):
        masked = (first == second) & (np.abs(first) >= MASK)
    first, second = np.where(masked, 0, first), np.where(masked, 0, second)
    return any(measure_gap(ours, theirs).error > PRECISIONS["float32"].plain for ours, theirs in zip(first, second))
