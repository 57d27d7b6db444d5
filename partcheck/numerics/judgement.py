"""The result of comparing one tensor, with its evidence."""

from __future__ import annotations

from enum import Enum
from typing import NamedTuple

import numpy as np

from partcheck.ir.blob import Array
from partcheck.numerics.gap import distance


class Status(Enum):
    IDENTICAL = "identical"
    ROUNDING = "rounding"
    #: Beyond the budget only where rounding-sized nudges move the reference as far.
    SENSITIVE = "sensitive"
    #: Random, and distributed as the reference is.
    RANDOM = "random"
    #: Not compared, because the reference differs from itself.
    UNSTABLE = "unstable"
    UNDECIDED = "undecided"
    WRONG = "wrong"


class Worst(NamedTuple):
    """The element that is furthest off, and how many are off."""

    position: tuple[int, ...]
    got: float
    expected: float
    off: int
    size: int


#: The statuses under which a tensor counts as compared and right.
AGREED = (Status.IDENTICAL, Status.ROUNDING, Status.SENSITIVE, Status.RANDOM)


#: Notes on an undecided tensor. Its error is little beyond its budget, the reference is in doubt, or that is too wide.
NEAR = "too little beyond rounding to prove a fault"
DISPUTED = "onnx's own evaluator sides with the candidate, against ONNX Runtime's single kernels"
COARSE = "rounding is so large here that it could hide a fault"
SHAKY = "rounding alone moves most of this tensor as far"
#: The note on an undecided output of two models whose inner tensors are known to differ.
BEHIND = "the two models differ at this tensor or before it"


class Judgement(NamedTuple):
    status: Status
    error: float = 0.0
    budget: float = 0.0
    worst: Worst | None = None
    note: str = ""


def worst_element(candidate: Array, reference: Array, off: Array) -> Worst:
    flat = int(np.argmax(np.where(off, distance(candidate, reference), -1)))
    position = tuple(int(index) for index in np.unravel_index(flat, reference.shape)) if reference.ndim else ()
    return Worst(position, float(candidate[position]), float(reference[position]), int(off.sum()), reference.size)
