"""The least and the most that a tensor can hold, for the operators of which that is easy to say."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from math import inf

import numpy as np

from partcheck.ir import operators
from partcheck.ir.graph import Node, Tensor
from partcheck.models.feeds import Feeds
from partcheck.numerics.edge_values import UNBOUNDED, Bounds
from partcheck.numerics.precision import PRECISIONS

_KEEPING = frozenset(
    """Reshape Flatten transpose SwapAxis expand_dims squeeze Concat stack SliceChannel slice slice_axis tile repeat
    reverse _copy BlockGrad Dropout max min mean""".split()
)
# Each result is a mean or the largest of some values of the first input, and of padding.
_RESAMPLING = frozenset(
    "Pooling ROIPooling _contrib_ROIAlign _contrib_AdaptiveAvgPooling2D _contrib_BilinearResize2D".split()
)
_UNLIMITED = ("exp", "sqrt", "square", "abs", "softrelu")
_FIXED: dict[str, Bounds] = {
    **dict.fromkeys(["sigmoid", "softmax", "hard_sigmoid"], (0, 1)),
    **dict.fromkeys(["tanh", "softsign", "sin", "cos", "L2Normalization"], (-1, 1)),
    **dict.fromkeys(_UNLIMITED, (0, inf)),
}


def reachable(feeds: Feeds) -> dict[Tensor, Bounds]:
    """Infinite bounds say that large values do get there. Of a tensor that is left out, nothing is known."""
    model = feeds.model
    known = {
        place: model.inputs.ranges.get(node.name, UNBOUNDED)
        for place, node in model.graph.variables()
        if node.name in model.data and not model.uses[node.name].content
    }
    for place, node in model.graph.operators():
        if node.inputs and (bounds := _of(node, [known.get(source.node) for source in node.inputs], feeds)):
            known[place] = bounds
    return {tensor: known[tensor.node] for tensor in model.signature.tensors if tensor.node in known}


def defined_within(nodes: Iterable[Node], source: Tensor, bounds: Bounds) -> Bounds:
    """Narrows the bounds of a tensor to what these nodes are defined on. A cast to whole numbers must hold it."""
    for node in nodes:
        if node.op == "Cast" and source in node.inputs and "int" in (dtype := node.attrs.get("dtype", "")):
            bounds = (max(bounds[0], np.iinfo(dtype).min // 2), min(bounds[1], np.iinfo(dtype).max // 2))
    return bounds


def between_thresholds(node: Node, other: Node, bounds: Bounds) -> Bounds:
    """Narrows bounds to the values between the thresholds of two comparisons, if more than rounding parts them."""
    if not (node.op == other.op and operators.compares(node) and "scalar" in node.attrs):
        return bounds
    low, high = sorted(float(each.attrs["scalar"]) for each in (node, other))
    low, high = max(low, bounds[0]), min(high, bounds[1])
    return (low, high) if high - low > PRECISIONS["float32"].plain * abs(high) else bounds


def union(*bounds: Bounds) -> Bounds:
    return min(low for low, _ in bounds), max(high for _, high in bounds)


def _of(node: Node, inputs: Sequence[Bounds | None], feeds: Feeds) -> Bounds | None:
    op, known = node.attrs["act_type"] if node.op == "Activation" else node.op, [each for each in inputs if each]
    if inputs[0] is None:
        return _of_table(node, feeds) if op == "Embedding" else None
    (low, high), scalar = inputs[0], float(node.attrs.get("scalar", 0))
    if op in _KEEPING and len(known) == len(inputs):
        return union(*known)
    if op in _RESAMPLING and node.attrs.get("pool_type", "max") in ("max", "avg"):
        return union((low, high), (0, 0))
    if op in ("relu", "clip"):
        floor, ceiling = float(node.attrs.get("a_min", 0)), float(node.attrs.get("a_max", inf))
        return min(max(low, floor), ceiling), min(max(high, floor), ceiling)
    if op == "LeakyReLU" and node.attrs.get("act_type", "leaky") == "leaky":
        return min(low * abs(float(node.attrs.get("slope", 0.25))), 0) if low > -inf else low, max(high, 0)
    if op in ("elemwise_add", "broadcast_add") and len(known) == 2:
        return low + known[1][0], high + known[1][1]
    if op in ("_plus_scalar", "_minus_scalar"):
        shift = scalar if op == "_plus_scalar" else -scalar
        return low + shift, high + shift
    if op in ("_mul_scalar", "_div_scalar") and scalar:
        low, high = sorted(end * (scalar if op == "_mul_scalar" else 1 / scalar) for end in (low, high))
        return low, high
    if op in operators.LINEAR or op in ("BatchNorm", "LayerNorm"):
        return UNBOUNDED if high - low == inf and op != "LayerNorm" else _of_layer(node, max(-low, high), feeds)
    return _FIXED.get(op) if op not in _UNLIMITED or high - low == inf else None


def _of_table(node: Node, feeds: Feeds) -> Bounds | None:
    table = feeds.weights.get(feeds.model.graph.label(node.inputs[1]))
    return (float(table.load().min()), float(table.load().max())) if table else None


def _of_layer(node: Node, magnitude: float, feeds: Feeds) -> Bounds | None:
    blobs = [feeds.weights.get(feeds.model.graph.label(source)) for source in node.inputs[1:]]
    if not all(blobs) or node.op == "Deconvolution":
        return None
    weight, *others = (np.abs(blob.load().astype("float64")) for blob in blobs if blob)
    if node.op == "LayerNorm":
        gains = weight * (weight.size - 1) ** 0.5
    elif node.op == "BatchNorm":
        gamma = 1 if operators.fixes_gamma(node) else weight
        gains = gamma * (magnitude + others[1]) / np.sqrt(others[2] + float(node.attrs.get("eps", 1e-3)))
    else:
        gains = magnitude * weight.reshape(len(weight), -1).sum(axis=1)
    reach = float((gains + sum(others[:1])).max())
    return -reach, reach
