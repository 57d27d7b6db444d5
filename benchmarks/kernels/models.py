"""Defines three small models that together reach all of the backend, and the forms in which they are checked."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

Shape = tuple[int, ...]


def conv(sym: Any, x: Any, name: str, filters: int, kernel: Shape, **attrs: Any) -> Any:
    return sym.Convolution(x, name=name, num_filter=filters, kernel=kernel, **attrs)


def norm(sym: Any, x: Any, name: str, **attrs: Any) -> Any:
    return sym.BatchNorm(x, name=name, **{"fix_gamma": False, "eps": 1e-5, **attrs})


def classifier(sym: Any, extra: int) -> Any:
    """Builds a stem, an inverted residual block and a dense head. `extra` widens the layers."""
    x = conv(sym, sym.var("data"), "stem", 10 + extra, (3, 3), stride=(2, 2), pad=(1, 1), no_bias=True)
    stem = sym.Activation(norm(sym, x, "stem_norm"), act_type="relu", name="stem_relu")
    x = norm(sym, conv(sym, stem, "expand", 12 + extra, (1, 1)), "expand_norm", fix_gamma=True, eps=1e-3)
    x = sym.clip(x, 0, 6, name="expand_clip")
    x = conv(sym, x, "spatial", 12 + extra, (3, 3), pad=(1, 1), num_group=12 + extra, no_bias=True)
    x = sym.Activation(norm(sym, x, "spatial_norm"), act_type="relu", name="spatial_relu")
    x = norm(sym, conv(sym, x, "project", 10 + extra, (1, 1)), "project_norm")
    x = sym.elemwise_add(x, stem, name="residual")
    x = sym.Pooling(x, kernel=(3, 3), stride=(2, 2), pad=(1, 1), pool_type="max", name="shrink")
    x = sym.Flatten(sym.Pooling(x, global_pool=True, pool_type="avg", name="mean"), name="flat")
    x = norm(sym, sym.FullyConnected(x, num_hidden=20 + extra, name="hidden"), "hidden_norm")
    x = sym.FullyConnected(sym.Activation(x, act_type="tanh", name="hidden_tanh"), num_hidden=7, name="scores")
    return sym.softmax(x, name="classes")


def detector(sym: Any, extra: int) -> Any:
    """Builds branches with uneven windows, and three heads."""
    x = conv(sym, sym.var("data"), "stem", 6 + 2 * extra, (3, 2), stride=(1, 2), pad=(1, 0))
    stem = sym.LeakyReLU(x, slope=0.1, name="stem_leaky")
    grouped = conv(sym, stem, "grouped", 4 + 2 * extra, (3, 3), pad=(2, 1), dilate=(2, 1), num_group=2)
    wide = conv(sym, stem, "wide", 6 + 2 * extra, (3, 5), pad=(3, 4), dilate=(3, 2), num_group=6 + 2 * extra)
    smooth = sym.Pooling(stem, kernel=(3, 3), pad=(1, 1), pool_type="avg", count_include_pad=False, name="smooth")
    x = sym.Concat(grouped, sym.Activation(wide, act_type="relu", name="wide_relu"), smooth, name="branches")
    joined = sym.clip(norm(sym, x, "joined_norm"), -2, 4, name="joined_clip")
    x = conv(sym, joined, "down", 16 + 6 * extra, (3, 3), stride=(1, 2), pad=(1, 1), num_group=16 + 6 * extra)
    x = sym.Pooling(x, kernel=(2, 3), stride=(2, 1), pad=(1, 1), pool_type="avg", name="blur")
    boxes = conv(sym, x, "boxes", 4, (1, 1))
    objects = sym.Activation(boxes, act_type="sigmoid", name="objects")
    classes = sym.softmax(conv(sym, x, "scores", 9 + extra, (1, 1)), axis=1, name="classes")
    peaks = sym.Pooling(grouped, global_pool=True, pool_type="max", name="peaks")
    return sym.Group([sym.Concat(norm(sym, boxes, "boxes_norm"), objects, name="found"), classes, peaks])


def tagger(sym: Any, extra: int) -> Any:
    """Builds dense layers over a sequence."""

    def dense(x: Any, name: str, units: int, **attrs: Any) -> Any:
        return sym.FullyConnected(x, num_hidden=units + extra, flatten=False, name=name, **attrs)

    embedded = dense(sym.var("data"), "embed", 18)
    x = sym.Activation(dense(embedded, "up", 35), act_type="relu", name="up_relu")
    x = sym.elemwise_add(dense(x, "down", 18, no_bias=True), embedded, name="residual")
    x = norm(sym, x, "mixed_norm", axis=2)
    gate = sym.Activation(dense(x, "gate", 5), act_type="sigmoid", name="gate_sigmoid")
    state = sym.Activation(dense(x, "state", 16), act_type="tanh", name="state_tanh")
    both = sym.Concat(gate, state, sym.LeakyReLU(x, name="mixed_leaky"), dim=-1, name="both")
    return sym.Group([sym.softmax(dense(both, "scores", 11), name="tags"), state])


@dataclass(frozen=True)
class Subject:
    build: Callable[[Any, int], Any]
    #: The first is the ordinary shape, and the only one that partcheck is given.
    shapes: tuple[Shape, ...]
    storage: str = "float32"

    @property
    def model(self) -> str:
        return self.build.__name__

    @property
    def name(self) -> str:
        return f"{self.model}-{self.storage}"


SIZES = [(1, 16, 16), (2, 9, 14), (3, 7, 5), (4, 8, 8), (5, 3, 21), (9, 6, 3), (17, 2, 2), (1, 37, 35), (1, 4, 70)]
PICTURES = tuple((batch, 3, height, width) for batch, height, width in SIZES)
LENGTHS = [(1, 3), (1, 1), (2, 2), (1, 5), (3, 2), (1, 7), (4, 8), (9, 3), (2, 33)]
SEQUENCES = tuple((batch, length, 12) for batch, length in LENGTHS)
#: At an odd width, these leave every remainder of a block of 64.
EVERY_LENGTH = tuple((1, length, 12) for length in range(1, 66))
SUBJECTS = (
    Subject(classifier, PICTURES),
    Subject(detector, PICTURES),
    Subject(tagger, SEQUENCES),
    Subject(classifier, PICTURES, "float16"),
    Subject(tagger, SEQUENCES, "float16"),
)
