"""The built-in suite: a small graph for each kind of fault that partitioners are known to have, and the detectors."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from partcheck.errors import PartcheckError, suggest
from partcheck.ir.builder import Builder
from partcheck.ir.graph import Graph, Tensor

SUITE_PREFIX = "suite:"
DETECTORS = (
    *("ssd_300_vgg16_atrous_voc", "ssd_512_mobilenet1.0_voc", "ssd_512_resnet50_v1_voc"),
    *("yolo3_mobilenet1.0_voc", "yolo3_darknet53_voc", "center_net_resnet18_v1b_voc"),
    *("faster_rcnn_resnet50_v1b_voc", "mask_rcnn_resnet18_v1b_coco"),
)
_PICTURE, _ROWS = (2, 8, 8, 8), (16, 8)


class Sample(NamedTuple):
    graph: Graph
    #: The op list that brings the fault out, for backends that take whatever is listed.
    ops: tuple[str, ...] = ()
    scenario: tuple[str, ...] = ()


def sample(name: str) -> Sample:
    if name not in SAMPLES:
        raise PartcheckError(f"The built-in suite has no graph {name!r}. {suggest(name, SAMPLES)}")
    return SAMPLES[name](Builder())


def _conv(b: Builder, name: str, x: Tensor) -> Tensor:
    return b.op("Convolution", name, x, kernel=(3, 3), pad=(1, 1), num_filter=8)


def _dense(b: Builder, name: str, x: Tensor) -> Tensor:
    return b.op("FullyConnected", name, x, num_hidden=8)


def _activation(b: Builder, kind: str, x: Tensor) -> Tensor:
    return b.op("Activation", kind, x, act_type=kind)


def _input_order(b: Builder) -> Sample:
    """A region with two branches takes in its inputs ahead of one that lay between them."""
    trunk = _activation(b, "relu", b.data("data", _ROWS))
    between = b.op("sin", "between", b.data("side", _ROWS))
    graph = b.graph(_dense(b, "left", trunk), between, b.op("elemwise_mul", "right", trunk, b.data("gain", _ROWS)))
    return Sample(graph, ("Activation", "FullyConnected", "elemwise_mul"))


def _addend_first(b: Builder) -> Sample:
    """Fusing a sum moves the addend behind the convolution's own inputs."""
    skip = _activation(b, "relu", _conv(b, "skip", b.data("side", _PICTURE)))
    total = b.op("elemwise_add", "sum", skip, _conv(b, "conv", b.data("data", _PICTURE)))
    return Sample(b.graph(_dense(b, "dense", total)), scenario=("reshape",))


def _addend_input(b: Builder) -> Sample:
    """The same move, of an input itself, ahead of a layer that a later pass fuses."""
    total = b.op("elemwise_add", "sum", b.data("side", _PICTURE), _conv(b, "conv", b.data("data", _PICTURE)))
    return Sample(b.graph(_dense(b, "dense", total)))


def _crossed_regions(b: Builder) -> Sample:
    left, right = _dense(b, "left", b.data("data", _ROWS)), _dense(b, "right", b.data("side", _ROWS))
    sums = (
        b.op("elemwise_add", f"sum{n}", own, b.op("sin", f"cross{n}", other))
        for n, (own, other) in enumerate([(left, right), (right, left)])
    )
    return Sample(b.graph(*sums), ("FullyConnected", "elemwise_add"))


def _constant_region(b: Builder) -> Sample:
    ramp = b.op("_arange", "ramp", start=0, stop=_ROWS[1])
    return Sample(
        b.graph(b.op("broadcast_add", "sum", _dense(b, "dense", b.data("data", _ROWS)), ramp)),
        ("_arange", "FullyConnected"),
    )


def _inner_output(b: Builder) -> Sample:
    inner = _conv(b, "conv", b.data("data", _PICTURE))
    return Sample(b.graph(_activation(b, "relu", inner), inner))


def _shared_tensor(b: Builder) -> Sample:
    shared = _dense(b, "dense", b.data("data", _ROWS))
    return Sample(
        b.graph(b.op("elemwise_mul", "product", _activation(b, "tanh", shared), _activation(b, "sigmoid", shared)))
    )


def _unusual_attributes(b: Builder) -> Sample:
    normed = b.op("BatchNorm", "norm", _conv(b, "conv", b.data("data", _PICTURE)), axis=2, eps=0.1, fix_gamma=False)
    return Sample(b.graph(b.op("LeakyReLU", "leaky", normed, slope=0.3)))


def _repeated_names(b: Builder) -> Sample:
    data = b.data("data", _ROWS)
    return Sample(
        b.graph(b.op("elemwise_sub", "difference", b.op("sin", "twin", data), b.op("cos", "twin", data))),
        ("elemwise_sub",),
    )


def _identity_chain(b: Builder) -> Sample:
    dropped = b.op("Dropout", "dropout", b.op("_copy", "copy", b.data("data", _ROWS)))
    return Sample(b.graph(_dense(b, "dense", dropped)))


def _training(b: Builder) -> Sample:
    return Sample(b.graph(b.op("Dropout", "dropout", _dense(b, "dense", b.data("data", _ROWS)))), scenario=("train",))


def _new_weights(b: Builder) -> Sample:
    normed = b.op("BatchNorm", "norm", _conv(b, "conv", b.data("data", _PICTURE)), fix_gamma=False)
    # Under `default`, 1.9.1 races here with any op list. With this one it does so often enough for a baseline to see.
    return Sample(b.graph(_dense(b, "dense", normed)), ("FullyConnected",), ("new-weights",))


def _reload(b: Builder) -> Sample:
    normed = b.op("BatchNorm", "norm", b.data("data", _PICTURE), eps=0.1, fix_gamma=False)
    return Sample(b.graph(_dense(b, "dense", _activation(b, "relu", normed))), scenario=("reload",))


SAMPLES: dict[str, Callable[[Builder], Sample]] = {
    SUITE_PREFIX + make.__name__.strip("_").replace("_", "-"): make
    for make in (
        _input_order,
        _addend_first,
        _addend_input,
        _crossed_regions,
        _constant_region,
        _inner_output,
        _shared_tensor,
        _unusual_attributes,
        _repeated_names,
        _identity_chain,
        _training,
        _new_weights,
        _reload,
    )
}
#: Names that stand for several models in a gate file.
SUITES = {"suite:faults": tuple(SAMPLES), "suite:detectors": tuple(f"gluoncv:{name}" for name in DETECTORS)}
