"""The least and the most that a tensor can hold, for the operators of which that is easy to say."""

from __future__ import annotations

from collections.abc import Sequence
from math import inf

import numpy as np

from partcheck.ir import operators
from partcheck.ir.graph import Node, Tensor
from partcheck.models.feeds import Feeds
from partcheck.numerics.edge_values import UNBOUNDED, Bounds

_KEEPING = frozenset(
    """Reshape Flatten transpose SwapAxis expand_dims squeeze Concat stack SliceChannel slice slice_axis tile repeat
    reverse _copy BlockGrad Dropout max min mean""".split()
)
_FIXED: dict[str, Bounds] = {
    **dict.fromkeys(["sigmoid", "softmax", "hard_sigmoid"], (0, 1)),
    **dict.fromkeys(["tanh", "softsign", "sin", "cos", "L2Normalization"], (-1, 1)),
    **dict.fromkeys(["exp", "sqrt", "square", "abs", "softrelu"], (0, inf)),
}


def reachable(feeds: Feeds) -> dict[Tensor, Bounds]:
    """A tensor that is left out may hold anything."""
    model = feeds.model
    ranges = model.inputs.ranges
    known = {place: ranges[node.name] for place, node in model.graph.variables() if node.name in ranges}
    for place, node in model.graph.operators():
        known[place] = _of(node, [known.get(source.node, UNBOUNDED) for source in node.inputs], feeds)
    return {tensor: known[tensor.node] for tensor in model.signature.tensors if tensor.node in known}


def union(*bounds: Bounds) -> Bounds:
    return min(low for low, _ in bounds), max(high for _, high in bounds)


def _of(node: Node, inputs: Sequence[Bounds], feeds: Feeds) -> Bounds:
    op, (low, high) = node.attrs["act_type"] if node.op == "Activation" else node.op, inputs[0] if inputs else UNBOUNDED
    scalar = float(node.attrs.get("scalar", 0))
    if op in _KEEPING:
        return union(*inputs)
    if op == "Pooling" and node.attrs.get("pool_type", "max") in ("max", "avg"):
        return union((low, high), (0, 0))
    if op in ("relu", "clip"):
        floor, ceiling = float(node.attrs.get("a_min", 0)), float(node.attrs.get("a_max", inf))
        return min(max(low, floor), ceiling), min(max(high, floor), ceiling)
    if op in ("elemwise_add", "broadcast_add"):
        return low + inputs[1][0], high + inputs[1][1]
    if op in ("_plus_scalar", "_minus_scalar"):
        shift = scalar if op == "_plus_scalar" else -scalar
        return low + shift, high + shift
    if op in ("_mul_scalar", "_div_scalar") and scalar:
        low, high = sorted(end * (scalar if op == "_mul_scalar" else 1 / scalar) for end in (low, high))
        return low, high
    if op in operators.LINEAR - {"Deconvolution"} and high - low < inf:
        return _of_layer(node, max(-low, high), feeds)
    return _FIXED.get(op, UNBOUNDED)


def _of_layer(node: Node, magnitude: float, feeds: Feeds) -> Bounds:
    blobs = [feeds.weights.get(feeds.model.graph.label(source)) for source in node.inputs[1:]]
    if not all(blobs):
        return UNBOUNDED
    weight, *bias = (np.abs(blob.load().astype("float64")) for blob in blobs if blob)
    reach = float((magnitude * weight.reshape(len(weight), -1).sum(axis=1) + sum(bias)).max())
    return -reach, reach
