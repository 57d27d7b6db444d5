"""Rewrites that are exact in real arithmetic. Each gives a node's new result, or None.

None holds a size in an attribute, so each is right at any size at which it runs. Halving an odd length raises.
"""

from collections.abc import Callable
from dataclasses import replace
from random import Random

import numpy as np

from mutants.editing import Editor, Original, Variant
from partcheck.ir.graph import Node, Tensor, attribute_numbers

Rewrite = Callable[[Editor, Node], Tensor | None]


def rewrite(original: Original, random: Random) -> Variant:
    """One to three rewrites. Each kind that fits the model is as likely."""
    graph, edit, done = original.graph, Editor(original, random), dict[int, str]()
    real = [place for place, node in graph.operators() if _is_real(original, place)]
    wanted = random.randint(1, 3)
    for kind in random.sample(REWRITES, len(REWRITES)):
        # A rewrite may take in the node before its own, so neighbours are left alone.
        taken = {*done, *(source.node for place in done for source in graph.nodes[place].inputs)}
        for place in random.sample(real, len(real)):
            node = graph.nodes[place]
            if place in taken or any(source.node in done for source in node.inputs):
                continue
            if result := kind(edit, node):
                new = edit.nodes[result.node]
                keeps_name = kind is not batch_norm_folded and random.random() < 0.5
                edit.nodes[place] = replace(new, name=node.name) if keeps_name else new
                done[place] = f"{node.name}: {kind.__name__.replace('_', ' ')}"
                break
        if len(done) == wanted:
            break
    return edit.variant(tuple(done), "; ".join(done.values()))


def _is_real(original: Original, place: int) -> bool:
    """It has inputs and one output, all of float32."""
    inputs, specs = original.graph.nodes[place].inputs, original.specs
    is_single = Tensor(place, 1) not in specs
    return bool(inputs) and is_single and all(specs[t].dtype == "float32" for t in (*inputs, Tensor(place)))


def _function(node: Node) -> str:
    return node.attrs.get("act_type", node.op)


def _reads_gamma(norm: Node) -> bool:
    return "fix_gamma" in norm.attrs and not norm.flag("fix_gamma")


def _eps(norm: Node) -> float:
    return float(norm.attrs.get("eps", 1e-3 if norm.op == "BatchNorm" else 1e-5))


def reassociated(e: Editor, node: Node) -> Tensor | None:
    if node.op not in ("elemwise_add", "elemwise_mul", "broadcast_add", "broadcast_mul"):
        return None
    for first, last in (node.inputs, node.inputs[::-1]):
        if (inner := e.nodes[first.node]).op in (f"elemwise_{node.op[-3:]}", f"broadcast_{node.op[-3:]}"):
            op = f"broadcast_{node.op[-3:]}"
            return e(op, inner.inputs[0], e(op, inner.inputs[1], last))
    return None


def scaled_by_reciprocal(e: Editor, node: Node) -> Tensor | None:
    other = {"_mul_scalar": "_div_scalar", "_div_scalar": "_mul_scalar"}.get(node.op)
    factor = float(node.attrs.get("scalar", 0))
    return e(other, *node.inputs, scalar=1 / factor) if other and factor else None


def difference_as_sum(e: Editor, node: Node) -> Tensor | None:
    return e("elemwise_add", e("negative", node.inputs[1]), node.inputs[0]) if node.op == "elemwise_sub" else None


def batch_norm_folded(e: Editor, node: Node) -> Tensor | None:
    """The convolution and its weight keep their names, with other values."""
    source = node.inputs[0].node
    if node.op != "BatchNorm" or (conv := e.nodes[source]).op != "Convolution":
        return None
    if len(e.original.graph.readers()[source]) > 1:
        return None
    gamma, beta, mean, variance = map(e.values, node.inputs[1:])
    gain = (gamma if _reads_gamma(node) else 1) / np.sqrt(variance + _eps(node))
    bias = e.values(conv.inputs[2]) if conv.inputs[2:] else 0
    weight = e.weight(e.nodes[conv.inputs[1].node].name, e.values(conv.inputs[1]) * gain.reshape(-1, 1, 1, 1))
    inputs = (conv.inputs[0], weight, e.weight(f"{conv.name}_bias", (bias - mean) * gain + beta))
    return e.add(replace(conv, inputs=inputs, attrs={**conv.attrs, "no_bias": "False"}))


def batch_norm_written_out(e: Editor, node: Node) -> Tensor | None:
    if node.op != "BatchNorm" or not _reads_gamma(node):
        return None
    gamma, beta, mean, variance = (e("Reshape", weight, shape=(1, -1, 1, 1)) for weight in node.inputs[1:])
    return _normalised(e, e("broadcast_sub", node.inputs[0], mean), variance, _eps(node), gamma, beta)


def layer_norm_written_out(e: Editor, node: Node) -> Tensor | None:
    if node.op != "LayerNorm" or node.attrs["axis"] != "-1":
        return None
    x, gamma, beta = node.inputs
    centred = e("broadcast_sub", x, e("mean", x, axis=-1, keepdims=True))
    variance = e("mean", e("square", centred), axis=-1, keepdims=True)
    return _normalised(e, centred, variance, _eps(node), gamma, beta)


def _normalised(e: Editor, centred: Tensor, variance: Tensor, eps: float, gamma: Tensor, beta: Tensor) -> Tensor:
    unit = e("broadcast_div", centred, e("sqrt", e("_plus_scalar", variance, scalar=eps)))
    return e("broadcast_add", e("broadcast_mul", unit, gamma), beta)


def sigmoid_by_tanh(e: Editor, node: Node) -> Tensor | None:
    if _function(node) != "sigmoid":
        return None
    centred = e("tanh", e("_mul_scalar", *node.inputs, scalar=0.5))
    return e("_mul_scalar", e("_plus_scalar", centred, scalar=1), scalar=0.5)


def tanh_by_sigmoid(e: Editor, node: Node) -> Tensor | None:
    if _function(node) != "tanh":
        return None
    shifted = e("sigmoid", e("_mul_scalar", *node.inputs, scalar=2))
    return e("_minus_scalar", e("_mul_scalar", shifted, scalar=2), scalar=1)


def gelu_by_erf(e: Editor, node: Node) -> Tensor | None:
    if _function(node) != "gelu":
        return None
    gate = e("_plus_scalar", e("erf", e("_div_scalar", *node.inputs, scalar=2**0.5)), scalar=1)
    return e("elemwise_mul", e("_mul_scalar", *node.inputs, scalar=0.5), gate)


def clip_by_relus(e: Editor, node: Node) -> Tensor | None:
    if node.op != "clip" or float(node.attrs["a_min"]):
        return None
    excess = e("relu", e("_minus_scalar", *node.inputs, scalar=node.attrs["a_max"]))
    return e("elemwise_sub", e("relu", *node.inputs), excess)


def relu_by_maximum(e: Editor, node: Node) -> Tensor | None:
    if _function(node) == "leaky":
        return e("_maximum", *node.inputs, e("_mul_scalar", *node.inputs, scalar=node.attrs["slope"]))
    return e("_maximum_scalar", *node.inputs, scalar=0) if _function(node) == "relu" else None


def mean_by_pooling(e: Editor, node: Node) -> Tensor | None:
    if node.op != "mean" or attribute_numbers(node.attrs["axis"]) != (2, 3):
        return None
    pooled = e("Pooling", *node.inputs, pool_type="avg", global_pool=True, kernel=(1, 1))
    return pooled if node.flag("keepdims") else e("Flatten", pooled)


def pooling_by_mean(e: Editor, node: Node) -> Tensor | None:
    if node.op != "Pooling" or not node.flag("global_pool") or node.attrs["pool_type"] != "avg":
        return None
    return e("mean", e("mean", *node.inputs, axis=3, keepdims=True), axis=2, keepdims=True)


def sum_backwards(e: Editor, node: Node) -> Tensor | None:
    return e("sum", e("reverse", *node.inputs, axis=node.attrs["axis"]), **node.attrs) if node.op == "sum" else None


def softmax_written_out(e: Editor, node: Node) -> Tensor | None:
    if node.op not in ("softmax", "log_softmax"):
        return None
    along = {"axis": node.attrs.get("axis", -1), "keepdims": True}
    shifted = e("broadcast_sub", *node.inputs, e("max", *node.inputs, **along))
    powers = e("exp", shifted)
    total = e("sum", powers, **along)
    return e("broadcast_div", powers, total) if node.op == "softmax" else e("broadcast_sub", shifted, e("log", total))


def dense_by_dot(e: Editor, node: Node) -> Tensor | None:
    if node.op != "FullyConnected":
        return None
    x, weight, bias = node.inputs
    rows = x if node.attrs.get("flatten") == "False" else e("Flatten", x)
    return e("broadcast_add", e("dot", rows, e("transpose", weight)), bias)


def convolution_in_halves(e: Editor, node: Node) -> Tensor | None:
    """The sum of two, over half of the input's channels each."""
    if node.op != "Convolution" or node.attrs.get("num_group", "1") != "1" or e.shape(node.inputs[0])[1] % 2:
        return None
    (left, right), (ours, theirs) = (_halves(e, source, axis=1) for source in node.inputs[:2])
    first = e("Convolution", left, ours, *node.inputs[2:], **node.op_attrs)
    return e("elemwise_add", first, e("Convolution", right, theirs, **node.op_attrs | {"no_bias": "True"}))


def transposed_twice(e: Editor, node: Node) -> Tensor | None:
    if (rank := len(e.shape(node.inputs[0]))) < 2:
        return None
    axes = e.random.sample(range(rank), rank)
    back = tuple(axes.index(axis) for axis in range(rank))
    return _reading(e, node, e("transpose", e("transpose", node.inputs[0], axes=tuple(axes)), axes=back))


def split_and_joined(e: Editor, node: Node) -> Tensor | None:
    shape = e.shape(node.inputs[0])
    # The batch is on the first axis, or on the second in a sequence that has its steps first.
    axes = [axis for axis, length in enumerate(shape) if axis and length > 3 and length % 2 == 0]
    if not axes:
        return None
    axis = e.random.choice(axes)
    return _reading(e, node, e("Concat", *_halves(e, node.inputs[0], axis), dim=axis, num_args=2))


def _halves(e: Editor, tensor: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    split = e("SliceChannel", tensor, num_outputs=2, axis=axis)
    return split, Tensor(split.node, 1)


def _reading(e: Editor, node: Node, first: Tensor) -> Tensor:
    return e(node.op, first, *node.inputs[1:], **node.op_attrs)


REWRITES: tuple[Rewrite, ...] = (
    *(reassociated, scaled_by_reciprocal, difference_as_sum, sum_backwards),
    *(batch_norm_folded, batch_norm_written_out, layer_norm_written_out, softmax_written_out),
    *(sigmoid_by_tanh, tanh_by_sigmoid, gelu_by_erf, clip_by_relus, relu_by_maximum),
    *(mean_by_pooling, pooling_by_mean, dense_by_dot, convolution_in_halves, transposed_twice, split_and_joined),
)
