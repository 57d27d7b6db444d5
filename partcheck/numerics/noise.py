"""What the judge may ask about the computation behind a reference tensor. Each caller supplies its own answers."""

from __future__ import annotations

from typing import Sequence

import numpy as np

from partcheck.ir.blob import Array

# About the square root of the number of elements that a batch sums.
_BATCH_GROWTH = 40


class Noise:
    """By default, a computation that is steady, and that no nudge moves."""

    #: The dtypes that it passes through, besides the result's own.
    dtypes: Sequence[str] = ()
    #: The largest error that is declared for one of its operators.
    declared: float = 0
    #: It only moves, selects or compares values.
    is_exact = False
    #: It orders rows by value, as NMS does.
    is_ranked = False
    #: It may jump, as argmax does.
    has_steps = True
    is_random = False
    #: The shape of its result depends on values.
    has_open_shape = False
    #: It has no steps, so all that a nudge does to it is rounding, however large.
    is_smooth = False
    #: The result's first axis holds channels too, as a weight's does.
    has_leading_channels = False

    def perturbed(self, size: float, seed: int) -> Array | None:
        """The result again, under nudges of a signed relative size, in the pattern that a seed picks."""
        return None

    def unsteady(self, plain: float) -> Array:
        """Where the result differs from itself by more than `plain`, on the same inputs. A scalar stands for all."""
        return np.zeros((), bool)

    def drawn(self) -> Array:
        """For a random result: a new draw."""
        raise NotImplementedError

    def without_randomness(self) -> Array | None:
        """For a random result: what it is with the randomness off, if that can be turned off."""
        return None


class Exact(Noise):
    """Of a tensor that must keep its very bits, such as an input that nothing writes to."""

    is_exact = True


class RunningSum(Noise):
    """Of statistics that an operator updates in place. They sum a whole batch, so they round far more than once."""

    def __init__(self, values: Array) -> None:
        self._values = values

    def perturbed(self, size: float, seed: int) -> Array:
        return self._values + np.asarray(_BATCH_GROWTH * size * np.abs(self._values).max(), self._values.dtype)
