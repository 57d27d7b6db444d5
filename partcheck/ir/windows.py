"""How the window of a convolution or a pooling layer lies on a picture."""

from __future__ import annotations

from partcheck.ir.blob import Shape
from partcheck.ir.graph import Node, attribute_numbers


def reach(node: Node) -> int:
    """Returns how much of a picture's side the window uses up."""
    kernel, dilation = (max(attribute_numbers(node.attrs.get(key, "")), default=1) for key in ("kernel", "dilate"))
    return 0 if node.flag("global_pool") else (kernel - 1) * dilation


def fixes_the_sides(node: Node) -> bool:
    """Says whether its weights fit only one size of picture."""
    return node.op == "FullyConnected"


def convolved(node: Node, shape: Shape) -> Shape | None:
    """Returns the shape that a convolution makes of its data, and None for any other node."""
    if node.op != "Convolution":
        return None
    kernel, stride, dilation, pad = (
        attribute_numbers(node.attrs.get(key, "")) or (default,) * len(shape[2:])
        for key, default in (("kernel", 1), ("stride", 1), ("dilate", 1), ("pad", 0))
    )
    sides = ((n + 2 * p - d * (k - 1) - 1) // s + 1 for n, k, s, d, p in zip(shape[2:], kernel, stride, dilation, pad))
    return (shape[0], int(node.attrs["num_filter"]), *sides)
