"""numpy has no bfloat16. Outside MXNet and its files, such values are held as float32, whose upper half they are."""

from __future__ import annotations

from typing import Any

import numpy as np

BFLOAT16 = "bfloat16"
#: How MXNet hands its bits to numpy.
BITS = np.dtype([(BFLOAT16, np.uint16)])


def widened(array: Any) -> Any:
    """Arrays of other dtypes stay as they are."""
    if array.dtype != BITS:
        return array
    return np.asarray(np.left_shift(array[BFLOAT16], 16, dtype="uint32")).view("float32")


def narrowed(values: Any) -> Any:
    """The bits of the nearest bfloat16. Ties go to even."""
    bits = np.asarray(values, "float32").reshape(-1).view("uint32")
    halves = np.where(np.isnan(values).reshape(-1), bits >> 16 | 0x40, (bits + 0x7FFF + (bits >> 16 & 1)) >> 16)
    return halves.astype("uint16").view(BITS).reshape(np.shape(values))


def as_stored(array: Any, dtype: str) -> Any:
    """Returns the values that an array of this dtype holds once it is given these."""
    return widened(narrowed(array)) if dtype == BFLOAT16 else array
