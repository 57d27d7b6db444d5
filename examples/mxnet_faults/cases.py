"""One small case for each row of docs/mxnet-faults.md."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from mxnet import sym
from mxnet.symbol import _internal as internal
from runs import (
    Run,
    Symbol,
    exported,
    fused,
    gradients,
    plain,
    quantised,
    regrouped,
    second_pass,
    training,
    without_onednn,
)

VALUES, FORM, CRASH = "wrong values", "wrong outputs", "the process dies"
PICTURE, CUBE, ROWS = (2, 4, 7, 7), (4, 4, 4), (8, 4)
BOXES = [[[0, 0.9, 0, 0, 2, 2], [1, 0.8, 0, 0, 2, 2], [0, 0.7, 5, 5, 6, 6]]]


class Case(NamedTuple):
    graph: Callable[[], Symbol]
    run: Run
    #: One of the three above, or words of the error.
    symptom: str = VALUES
    reference: Run = plain
    #: Of the error, as a share of the largest value.
    limit: float = 1e-3


def onnx(graph: Callable[[], Symbol], symptom: str = VALUES) -> Case:
    return Case(graph, exported, symptom)


def int8(graph: Callable[[], Symbol], symptom: str = VALUES, **options: Any) -> Case:
    return Case(graph, quantised(**options), symptom, limit=0.1)


def x(shape: tuple[int, ...] = CUBE, name: str = "x", dtype: str = "float32") -> Symbol:
    return sym.var(name, shape=shape, dtype=dtype)


def y(shape: tuple[int, ...] = CUBE) -> Symbol:
    return x(shape, "y")


def holding(values: Any, name: str = "x") -> Symbol:
    return sym.var(name, shape=np.shape(values), __values__=str(values))


def conv(data: Symbol, name: str = "conv", **attrs: Any) -> Symbol:
    return sym.Convolution(data, name=name, **{"kernel": (1, 1), "num_filter": 4, **attrs})


def dense(data: Symbol, name: str = "fc", **attrs: Any) -> Symbol:
    return sym.FullyConnected(data, name=name, num_hidden=4, **attrs)


def norm(data: Symbol, **attrs: Any) -> Symbol:
    return sym.BatchNorm(data, name="bn", **attrs)


def relu(data: Symbol) -> Symbol:
    return sym.Activation(data, act_type="relu")


def pool(kind: str, **attrs: Any) -> Symbol:
    return sym.Pooling(x(PICTURE), pool_type=kind, **{"kernel": (2, 2), **attrs})


def group(*outputs: Symbol) -> Symbol:
    return sym.Group(list(outputs))


EXPORTER = {
    "reversed-scalar": onnx(lambda: internal._rminus_scalar(x(), scalar=1, name="flip")),
    "fixed-gamma": onnx(lambda: norm(x(PICTURE))),
    "exclude": onnx(lambda: sym.mean(x(), axis=1, exclude=True), FORM),
    "nms-classes": onnx(lambda: sym.contrib.box_nms(holding(BOXES), id_index=0)),
    "lstm-layers": onnx(
        lambda: sym.RNN(x((5, 2, 3)), mode="lstm", state_size=4, num_layers=2, state_outputs=True, name="rnn"),
        "Reshape",
    ),
    "flatten-default": onnx(lambda: dense(x((2, 1, 4))), FORM),
    "lrn-default": onnx(lambda: sym.LRN(x(PICTURE), nsize=3)),
    "boolean-text": onnx(lambda: sym.batch_dot(x(), y(), transpose_b="0")),
    "output-order": onnx(lambda: group(sym.sin(first := sym.cos(x())), first)),
    "repeated-output": onnx(lambda: group(only := sym.sin(x()), only), FORM),
    "namesake-output": onnx(lambda: sym.sin(sym.cos(x(), name="same"), name="same")),
    "float16-constant": onnx(lambda: sym.clip(x(dtype="float16"), 0, 1)),
    "roi-align-opset": Case(
        lambda: sym.contrib.ROIAlign(x(PICTURE), holding([[0, 1, 1, 5, 5]], "y"), (2, 2), 1),
        partial(exported, opset=16),
    ),
    "sum-keepdims": onnx(lambda: sym.sum(x(), keepdims=True), FORM),
    "scalar-result": onnx(lambda: sym.argmax(x((5,)), axis=0), FORM),
    "broadcast-zero": onnx(lambda: sym.broadcast_to(x((1, 1)), shape=(0, 3)), FORM),
    "layer-norm-axis": onnx(lambda: sym.LayerNorm(x(), axis=-2, name="ln"), "Reshape"),
    "arange-like-axis": onnx(lambda: sym.contrib.arange_like(x(), axis=-1), FORM),
    "arange-start": onnx(lambda: group(internal._arange(start=3), sym.sin(x())), "not a finite value"),
    "zeros-dtype": onnx(lambda: group(internal._zeros(shape=(2, 3)), sym.sin(x())), "Type Error"),
    "prelu-axis": onnx(lambda: sym.LeakyReLU(x(), act_type="prelu", name="act")),
    "l2-eps": onnx(lambda: sym.L2Normalization(x(), mode="channel", eps=0.1)),
    "softmax-output": onnx(lambda: sym.SoftmaxOutput(x(), multi_output=True, name="out")),
    "softmax-length": onnx(
        lambda: sym.softmax(x((2, 3)), sym.Cast(holding([0, 2], "y"), dtype="int32"), use_length=True)
    ),
    "lp-sign": onnx(lambda: pool("lp", p_value=1)),
    "crossed-clip": onnx(lambda: sym.clip(x(), 1, 0)),
    "align-corners": onnx(lambda: sym.contrib.BilinearResize2D(x(PICTURE), height=9, width=12, align_corners=False)),
    "embedding-index": onnx(lambda: sym.Embedding(holding([2, -1]), input_dim=5, output_dim=4, name="table")),
    "one-hot-index": onnx(lambda: sym.one_hot(holding([2, -1]), depth=4)),
    "dtype-tracking": onnx(lambda: sym.argsort(x(), dtype="int32") + 1, "Type Error"),
    "sequence-reverse": onnx(lambda: sym.SequenceReverse(x(PICTURE)), "Split"),
    "gemm-names": onnx(lambda: sym.linalg.gemm2(same := x(), same, transpose_a=True, transpose_b=True), "Duplicate"),
    "scalar-default": onnx(lambda: internal._maximum_scalar(x())),
    "softmax-dtype": onnx(lambda: sym.softmax(x(), dtype="float64"), "Type Error"),
    "float32-constant": onnx(lambda: sym.LayerNorm(x(dtype="float64"), name="ln"), "Type Error"),
    "topk-all": onnx(lambda: sym.topk(x(), k=0), FORM),
}

KERNELS = {
    "softmax-output-axis": Case(lambda: sym.SoftmaxOutput(x(PICTURE), name="out"), plain, reference=without_onednn),
    "dilated-deconvolution": Case(
        lambda: sym.Deconvolution(x(PICTURE), kernel=(2, 2), stride=(2, 2), dilate=(2, 2), num_filter=2, name="up"),
        without_onednn,
    ),
    "amp-cast-rounding": Case(lambda: sym.amp_cast(x(), dtype="int8"), plain, reference=without_onednn),
    "amp-cast-float64": Case(lambda: sym.amp_cast(x(PICTURE), dtype="float64"), plain, "unknown type", without_onednn),
}

MKLDNN = {
    "batch-norm-axis": Case(lambda: norm(conv(x((2, 4, 4, 4))), axis=2, fix_gamma=False), fused),
    "inner-output": Case(lambda: group(relu(inner := conv(x(PICTURE))), inner), fused),
    "dropped-relu": Case(lambda: relu(inner := conv(x(PICTURE))) + inner, fused),
    "two-readers": Case(lambda: sym.abs(inner := dense(x(ROWS))) * relu(inner), fused),
    "stale-weights": Case(
        lambda: conv(x(PICTURE)), second_pass("MKLDNN", "conv_weight"), reference=second_pass("NONE", "conv_weight")
    ),
    "dropout-removed": Case(lambda: sym.Dropout(sym.cos(x())), training("MKLDNN"), reference=training("NONE")),
    "identity-chain": Case(lambda: sym.Dropout(sym.identity(x())), fused, "in_args_map.size()"),
    "zero-gradients": Case(lambda: conv(x(PICTURE)), gradients("MKLDNN"), reference=gradients(None)),
    "doubled-convolution": Case(lambda: (inner := conv(x(PICTURE))) + inner, fused, "Shape inconsistent"),
}

DEFAULT = {
    "crossed-regions": Case(
        lambda: group((a := sym.cos(x())) + sym.sin(b := sym.cos(y())), b + sym.sin(a)),
        regrouped("cos", "elemwise_add"),
        "node2index_",
    ),
    "constant-region": Case(lambda: x((4,)) + sym.arange(4), regrouped("_arange"), "no inputs"),
    "dedup-namesakes": Case(
        lambda: sym.sin(same := x(), name="twin") - sym.cos(same, name="twin"),
        regrouped("elemwise_sub", dedup_subgraph=True),
    ),
    "control-flow": Case(
        lambda: sym.contrib.cond(sym.sum(x()) > 0, lambda: sym.sin(y()), lambda: sym.cos(x(name="z"))),
        regrouped("_cond"),
        "InferShape failed",
    ),
    "reloaded-region": Case(lambda: sym.sin(x()), regrouped("sin", reload=True), "type_ != nullptr"),
    "sort-gradient": Case(lambda: sym.sort(x()), regrouped("sort"), "Invalid Parameter format"),
}

QUANTISER = {
    "int8-fixed-gamma": int8(lambda: norm(x(PICTURE))),
    "int8-groups": int8(lambda: conv(x(PICTURE), num_group=2, no_bias=True)),
    "int8-signed-addend": int8(lambda: relu(conv(x(PICTURE)) + conv(y(PICTURE), "other"))),
    "int8-gelu": int8(lambda: sym.LeakyReLU(conv(x(PICTURE) / 10, no_bias=True), act_type="gelu")),
    "int8-leaky": int8(lambda: dense(sym.LeakyReLU(dense(x(ROWS)), slope=0.9), "last")),
    "int8-clip": int8(lambda: sym.clip(conv(x(PICTURE)), 0, 1), calib_mode="none"),
    "int8-dense-clip": int8(lambda: sym.clip(dense(x(ROWS)), 0, 6), calib_mode="none"),
    "int8-first-batch": int8(lambda: dense(x(ROWS)), calib_mode="none", first_batch_gain=0.2),
    "int8-mixed-add": int8(lambda: sym.abs(same := x(PICTURE)) + (sym.sin(same) / 4 - sym.abs(same))),
    "int8-unsigned-relu": int8(lambda: relu(sym.abs(x(PICTURE)))),
    "int8-branch": int8(lambda: group(dense(inner := dense(x(ROWS)), "last"), sym.sin(inner)), CRASH),
    "int8-inner-output": int8(lambda: group(sym.sin(inner := conv(x(PICTURE))), inner), "Shape inconsistent"),
    "int8-weight-name": int8(lambda: dense(x(ROWS), weight=sym.var("kernel")), "kernel_quantize"),
    "int8-unsigned-product": int8(lambda: sym.abs(x()) * y(), "data type do not match"),
    "int8-zero-input": int8(lambda: conv(sym.zeros_like(x(PICTURE))), calib_mode="none"),
    "int8-sum-overflow": int8(lambda: (same := holding([[-1, 0.5]])) + same, calib_mode="none"),
    "int8-tiny-range": int8(lambda: dense(x(ROWS) * 1e-8, no_bias=True)),
    "int8-batch-norm-axis": int8(lambda: norm(x((2, 4, 4, 4)), axis=2, fix_gamma=False)),
}

CASES = EXPORTER | KERNELS | MKLDNN | DEFAULT | QUANTISER
