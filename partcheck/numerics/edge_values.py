"""Values that a model's own data does not reach, and at which kernels go wrong."""

from __future__ import annotations

from typing import Any, Collection, Sequence, Tuple

import numpy as np

from partcheck.ir.blob import Array
from partcheck.numerics.precision import Tolerance

Bounds = Tuple[float, float]
UNBOUNDED: Bounds = (-np.inf, np.inf)
USUAL, HALVES = "values near 1", "halves and exact zeros"
NEGATIVE, POSITIVE = "values below 0", "values above 0"
#: For whole models alone: a normalisation on the way may pass on most at a scale between the others.
BETWEEN = "values near 500"
#: The mean and the deviation of each kind. Small values are flushed, a ReLU is capped at 6, exp overflows from 89, and
#: a variance that is taken in one pass cancels far from zero.
_SCALES = {
    "values near 30": (0, 30),
    "values near 0.0001": (0, 1e-4),
    "values near 10,000": (0, 1e4),
    "values near 1,000": (0, 1e3),
    "values within a few of 10,000": (1e4, 1),
    "values within a few of -1,000": (-1e3, 1),
    "values within a few of 100": (100, 1),
    "values within a few of -100": (-100, 1),
    BETWEEN: (0, 500),
}
KINDS = (USUAL, HALVES, NEGATIVE, POSITIVE, *_SCALES)
# float16 ends at 65,504, and has steps of a half at 1,000. Each of its kinds stands in for one of the others.
_FOR_FLOAT16 = {kind for kind in _SCALES if kind.endswith(("near 1,000", "100"))}
_BEYOND_FLOAT16 = {kind for kind in _SCALES if kind.endswith(("10,000", "of -1,000"))}
# Wide enough for the kinks of the usual activations, which end at 6.
_SPREAD, _SHARE_OF_ZEROS = 3, 0.15


def kinds_for(dtypes: Collection[str], tolerance: Tolerance) -> tuple[str, ...]:
    """Returns the kinds beyond the usual. A stated tolerance may be for a backend that computes in float16."""
    is_narrow = "float16" in (*dtypes, tolerance.precision) or any(tolerance.explicit or ())
    return tuple(kind for kind in KINDS[1:] if kind not in (_BEYOND_FLOAT16 if is_narrow else _FOR_FLOAT16))


def edge_values(kind: str, usual: Array, bounds: Bounds, random: Any, thresholds: Sequence[float] = ()) -> Array:
    """`usual` is a draw of ordinary data. Among the halves lie the `thresholds` that the data is compared with."""
    if kind == USUAL or usual.dtype.kind == "b":
        return fitted(usual, bounds)
    spread = (usual if usual.dtype.kind != "f" else _SPREAD * usual).astype("float64")
    if kind == HALVES:
        # Bounds that leave out the values around zero would clip all halves to one end.
        halves = np.rint(2 * (spread if bounds[0] <= 0 <= bounds[1] else fitted(spread, bounds))) / 2
        marks = np.array([0, *thresholds])
        is_marked = random.random(usual.shape) < min(0.5, _SHARE_OF_ZEROS * len(marks))
        values = np.where(is_marked, random.choice(marks, usual.shape), halves)
    elif kind in (NEGATIVE, POSITIVE):
        values = np.copysign(spread, 1 if kind == POSITIVE else -1)
    elif usual.dtype.kind == "f" or _SCALES[kind][1] <= 1:
        values = _SCALES[kind][0] + _SCALES[kind][1] * usual.astype("float64")
    else:
        values = random.uniform(*_limits(usual, UNBOUNDED), usual.shape)
    return clipped(values, bounds, usual)


def fitted(usual: Array, bounds: Bounds) -> Array:
    """Ordinary data, spread over bounds so that a little of it lies on them."""
    low, high = bounds
    if not np.isfinite(high - low) or not usual.size:
        return usual if bounds == UNBOUNDED else clipped(usual, bounds, usual)
    values = usual.astype("float64")
    if values.size > 1:
        values = (values - values.mean()) / (values.std() or 1)
    return clipped((low + high) / 2 + (high - low) / 4 * values, bounds, usual)


def clipped(values: Array, bounds: Bounds, like: Array) -> Array:
    inside = np.clip(values, *_limits(like, bounds))
    return np.asarray(inside if like.dtype.kind == "f" else np.rint(inside)).astype(like.dtype)


def _limits(like: Array, bounds: Bounds) -> Bounds:
    """The bounds, within what the dtype holds."""
    if like.dtype.kind == "f":
        largest = float(np.finfo(like.dtype).max)
        return max(bounds[0], -largest), min(bounds[1], largest)
    least, most = (0, 1) if like.dtype.kind == "b" else (np.iinfo(like.dtype).min, np.iinfo(like.dtype).max)
    return max(np.ceil(bounds[0]), least, -(2**53)), min(np.floor(bounds[1]), most, 2**53)
