"""A node with the specs of its inputs: all that decides whether a release changed it, and how to rewrite it."""

from __future__ import annotations

import re
from dataclasses import dataclass

from partcheck.ir.blob import Spec
from partcheck.ir.graph import Node, attribute_numbers

_REAL = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?")


@dataclass(frozen=True)
class Site:
    node: Node
    inputs: tuple[Spec, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        """Of the first input."""
        return self.inputs[0].shape

    def text(self, key: str, default: str = "") -> str:
        return self.node.attrs.get(key, default)

    def reals(self, key: str) -> tuple[float, ...]:
        return tuple(float(number) for number in _REAL.findall(self.text(key)))

    def number(self, key: str, default: float) -> float:
        return (*self.reals(key), default)[0]

    def spatial(self, key: str, default: int) -> tuple[int, ...]:
        """An attribute such as `pad`, with a number for each axis after the batch and the channels."""
        return attribute_numbers(self.text(key)) or (default,) * (len(self.shape) - 2)

    def target_margins(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """The `pad` and `adj` by which a Deconvolution reaches its `target_shape`, if it has one."""
        targets = self.spatial("target_shape", 0)
        if not all(targets):
            return self.spatial("pad", 0), self.spatial("adj", 0)
        axes = zip(self.shape[2:], *(self.spatial(key, 1) for key in ("kernel", "stride", "dilate")), targets)
        excess = [stride * (n - 1) + dilate * (kernel - 1) + 1 - target for n, kernel, stride, dilate, target in axes]
        return tuple((cells + 1) // 2 for cells in excess), tuple(cells % 2 for cells in excess)

    def last_slope_axis(self) -> int:
        """The last axis that is as long as a PReLU's vector of slopes, or else the channels."""
        slopes = self.inputs[1].shape
        return max([1, *(axis for axis, length in enumerate(self.shape) if length > 1 and (length,) == slopes)])
