"""A sort may put equal values in any order."""

from __future__ import annotations

import numpy as np

from partcheck.ir.blob import Array

NOTE = "equal values are ranked in another order"


def select_alike(values: Array, indices: Array, others: Array, axis: int | None) -> bool:
    """Whether `indices` are distinct places along an axis of `values` that hold what the places `others` hold."""
    values, axis = (values.ravel(), 0) if axis is None else (values, axis)
    if indices.shape != others.shape or not np.isin(indices, np.arange(values.shape[axis])).all():
        return False
    ours, theirs = (np.take_along_axis(values, each.astype("int64"), axis) for each in (indices, others))
    return bool(np.array_equal(ours, theirs) and np.diff(np.sort(indices, axis), axis=axis).all())


def mask_alike(values: Array, mask: Array, other: Array, axis: int | None) -> bool:
    """Whether two masks of 0 and 1 pick the same values along an axis, wherever equal ones lie."""
    if not mask.shape == other.shape == values.shape or not np.isin(mask, (0, 1)).all():
        return False
    ours, theirs = (np.sort(np.where(each, values, np.inf), axis) for each in (mask, other))
    return bool(np.array_equal(ours, theirs) and np.array_equal(mask.sum(axis), other.sum(axis)))
