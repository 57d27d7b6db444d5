"""Each function writes one MXNet node in ONNX operators, and returns the names of its results."""

from __future__ import annotations

import math
import re
from dataclasses import replace
from typing import Any

import numpy as np

from partcheck.worker.export.site import Site
from partcheck.worker.export.terms import END, Term

_REDUCERS = {"mean": "ReduceMean", "max": "ReduceMax", "min": "ReduceMin", "prod": "ReduceProd"}


def spelled_out(site: Site) -> list[str]:
    return site.convert()


def unchanged(site: Site) -> list[str]:
    return [site.x]


def without_layout(site: Site) -> list[str]:
    return site.convert(layout=None)


def without_axis(site: Site) -> list[str]:
    return site.convert(axis=None)


def precise_sigmoid(site: Site) -> list[str]:
    return [site.op("Reciprocal", site.op("Add", site.constant(1), site.op("Exp", site.op("Neg", site.x))))]


def reversed_scalar(site: Site) -> list[str]:
    op = "Sub" if site.node.op == "_rminus_scalar" else "Div"
    return [site.op(op, site.constant(site.number("scalar")), site.x)]


def batch_norm(site: Site) -> list[str]:
    (axis,), gamma = site.axes(), site.inputs[1]
    scale = site.constant(np.ones(gamma.shape), gamma.dtype) if site.flag("fix_gamma") else gamma.name
    if axis == 1:
        return site.convert(site.x, scale, axis=1)
    if site.rank == 1:
        return site.as_result(site.convert(site.reshape(site.x, 1, -1), scale, axis=1)[0])
    swap = _swapped(site.rank, 1, axis)
    return [site.op("Transpose", site.convert(site.op("Transpose", site.x, perm=swap), scale, axis=1)[0], perm=swap)]


def layer_norm(site: Site) -> list[str]:
    axes, eps = site.axes(), site.constant(np.float32(site.number("eps")))  # As MXNet parses it.
    centred = site.op("Sub", site.x, site.op("ReduceMean", site.x, axes=axes))
    variance = site.op("ReduceMean", site.op("Mul", centred, centred), axes=axes)
    normed = site.op("Div", centred, site.op("Sqrt", site.op("Add", variance, eps)))
    gamma, beta = (site.reshape(each.name, -1, *[1] * (site.rank - axes[0] - 1)) for each in site.inputs[1:])
    return [site.op("Add", site.op("Mul", normed, gamma), beta)]


def reduction(site: Site) -> list[str]:
    axes = site.reduced_axes()
    if not axes:
        return site.as_result(site.x)
    if site.node.op == "sum":
        return site.as_result(site.op("ReduceSum", site.x, site.ints(axes)))
    return site.as_result(site.op(_REDUCERS[site.node.op], site.x, axes=axes))


def with_one_axis(site: Site) -> list[str]:
    return site.as_result(site.convert()[0])


def reshape(site: Site) -> list[str]:
    return site.as_result(site.x)


def broadcast(site: Site) -> list[str]:
    return [site.op("Expand", site.x, site.lengths().name)]


def filled(site: Site) -> list[str]:
    return [site.op("Expand", site.constant(site.node.op == "_ones"), site.lengths().name)]


def arange(site: Site) -> list[str]:
    start = site.number("start") if "stop" in site.attrs else 0
    steps = np.arange(site.results[0].shape[0]) // site.integer("repeat")
    return [site.constant(start + steps * site.number("step"))]


def from_the_front(site: Site) -> list[str]:
    keys = [key for key in ("axis", "dim1", "dim2") if key in site.attrs]
    axes = {key: tuple(site.axes(key)) if "(" in site.attrs[key] else site.axes(key)[0] for key in keys}
    return site.convert(**axes)


def reverse(site: Site) -> list[str]:
    axes = site.axes()
    starts, ends, steps = (site.ints([each] * len(axes)) for each in (-1, -END, -1))
    return [site.op("Slice", site.x, starts, ends, site.ints(axes), steps)]


def whole_ranking(site: Site) -> list[str]:
    return site.convert(k=site.shape[site.integer("axis")])


def strided_slice(site: Site) -> list[str]:
    begins, ends, steps = (re.findall(r"None|-?\d+", site.attrs[key]) for key in ("begin", "end", "step"))
    strides = [1 if step == "None" else int(step) for step in steps]
    starts = [-(stride < 0) if text == "None" else int(text) for text, stride in zip(begins, strides)]
    stops = [(END if stride > 0 else -END) if text == "None" else int(text) for text, stride in zip(ends, strides)]
    return [site.op("Slice", site.x, *map(site.ints, (starts, stops, range(len(starts)), strides)))]


def centre_crop(site: Site) -> list[str]:
    x = site.terms[0]
    sides = site.terms[1].lengths().slice(0, 2) if site.inputs[1:] else x.ints(site.integers("h_w"))
    starts = (x.lengths().slice(0, 2) - sides) / 2
    return [x.op("Slice", starts, starts + sides, x.ints([2, 3])).name]


def split_at_indices(site: Site) -> list[str]:
    (axis,), starts = site.axes(), site.integers("indices")
    parts = (site.terms[0].slice(axis, start, end) for start, end in zip(starts, [*starts[1:], END]))
    return [(part.op("Squeeze", part.ints([axis])) if site.flag("squeeze_axis") else part).name for part in parts]


def learnt_upsampling(site: Site) -> list[str]:
    """It is a deconvolution of each channel."""
    scale = site.integer("scale")
    geometry = {"kernel_shape": [2 * scale - scale % 2] * 2, "strides": [scale] * 2, "pads": [scale // 2] * 4}
    return [site.op("ConvTranspose", site.x, site.inputs[1].name, group=site.shape[1], **geometry)]


def prelu(site: Site) -> list[str]:
    return site.convert(site.x, site.reshape(site.inputs[1].name, -1, *[1] * (site.rank - 2)))


def rrelu(site: Site) -> list[str]:
    return [site.op("LeakyRelu", site.x, alpha=(site.number("lower_bound") + site.number("upper_bound")) / 2)]


def l2_normalisation(site: Site) -> list[str]:
    axes = {"instance": range(1, site.rank), "channel": [1], "spatial": range(2, site.rank)}[site.attrs["mode"]]
    squares = site.op("Add", site.op("ReduceSumSquare", site.x, axes=list(axes)), site.constant(site.number("eps")))
    return [site.op("Div", site.x, site.op("Sqrt", squares))]


def softmax_output(site: Site) -> list[str]:
    return [site.op("Softmax", site.x, axis=1 if site.flag("multi_output") else -1)]


def softmax_activation(site: Site) -> list[str]:
    return [site.op("Softmax", site.x, axis=1 if site.attrs["mode"] == "channel" else -1)]


def log_softmax(site: Site) -> list[str]:
    return site.convert(_cooled(site), temperature=None)


def masked_softmax(site: Site) -> list[str]:
    (axis,), dtype = site.axes(), site.inputs[0].dtype
    length = site.op("Gather", site.op("Shape", site.x), site.constant(axis, "int64"))
    places = site.op("Range", site.constant(0, "int64"), length, site.constant(1, "int64"))
    lengths = site.op("Unsqueeze", site.cast(site.inputs[1].name, "int64"), site.ints([axis]))
    inside = site.op("Less", site.reshape(places, -1, *[1] * (site.rank - axis - 1)), lengths)
    logits = site.op("Where", inside, _cooled(site), site.constant(np.finfo(dtype).min, dtype))
    return [site.op("Where", inside, site.op("Softmax", logits, axis=axis), site.constant(0, dtype))]


def dot(site: Site) -> list[str]:
    """Over the last axis of the left and the first of the right; a transposed operand has it at its other end."""
    (left, right), flip_left, flip_right = site.inputs, site.flag("transpose_a"), site.flag("transpose_b")
    a = site.op("Flatten", left.name, axis=1 if flip_left else len(left.shape) - 1)
    b = site.op("Flatten", right.name, axis=len(right.shape) - 1 if flip_right else 1)
    return site.as_result(site.op("Gemm", a, b, transA=int(flip_left), transB=int(flip_right)))


def embedding(site: Site) -> list[str]:
    first, last = (site.constant(each, "int64") for each in (0, site.integer("input_dim") - 1))
    return site.convert(site.op("Clip", site.cast(site.x, "int64"), first, last))


def one_hot(site: Site) -> list[str]:
    indices = site.op("Unsqueeze", site.cast(site.x, "int64"), site.ints([-1]))
    is_on = site.op("Equal", indices, site.ints(range(site.integer("depth"))))
    return [site.op("Where", is_on, *(site.constant(site.number(key)) for key in ("on_value", "off_value")))]


def _windows(site: Site) -> tuple[dict[str, Any], list[int], list[int]]:
    """Returns their geometry, MXNet's padding, and the further padding at the end that makes ONNX round as it does."""
    kernel = site.integers("kernel")
    strides, pads = site.integers("stride") or (1,) * len(kernel), site.integers("pad") or (0,) * len(kernel)
    further = [(stride - 1) * (site.attrs["pooling_convention"] == "full") for stride in strides]
    return {"kernel_shape": kernel, "strides": strides}, [0, 0, *pads], [0, 0, *further]


def full_max_pooling(site: Site) -> list[str]:
    (geometry, pads, further), x = _windows(site), site.terms[0]
    return [x.padded(pads, np.add(pads, further).tolist(), float(np.finfo(x.dtype).min)).op("MaxPool", **geometry).name]


def summed_windows(site: Site) -> list[str]:
    """Pools over explicit zeros, then divides each window by the count of the cells that MXNet counts."""
    x = site.terms[0]
    if site.flag("global_pool"):
        return [x.sum(*range(2, site.rank)).name]
    geometry, pads, further = _windows(site)

    def means(cells: Term, filler: float) -> Term:
        return cells.padded(pads, pads, filler).padded([0] * site.rank, further).op("AveragePool", **geometry)

    if site.attrs["pool_type"] != "avg":
        return [(means(x, 0) * math.prod(geometry["kernel_shape"])).name]
    counted = means(x.like(1).expand(1, 1, x.lengths().slice(0, 2)), site.attrs.get("count_include_pad") != "False")
    return [(counted > 0).where(means(x, 0) / counted, 0).name]


def lp_pooling(site: Site) -> list[str]:
    """MXNet takes no absolute values, so an odd power keeps its sign."""
    power = site.integer("p_value")
    powers = site.inputs[0]._replace(name=site.op("Pow", site.x, site.constant(power)))
    (total,) = summed_windows(replace(site, inputs=[powers]))
    return [site.op("Mul", site.op("Sign", total), site.op("Pow", site.op("Abs", total), site.constant(1 / power)))]


def crossed_clip(site: Site) -> list[str]:
    low, high = (site.constant(site.number(key)) for key in ("a_min", "a_max"))
    return [site.op("Where", site.op("Greater", site.x, high), high, low)]


def adaptive_pooling(site: Site) -> list[str]:
    x = site.terms[0]

    def averaging(axis: int) -> Term:
        side, count = site.length(0, axis), site.results[0].shape[axis]
        starts, ends = side * range(count) / count, (side * range(1, count + 1) + (count - 1)) / count
        places = side.counted().unsqueeze(1)
        return ((places >= starts) & (places < ends)).cast(x.dtype) / (ends - starts).cast(x.dtype)

    return [(averaging(2).transpose(1, 0) @ (x @ averaging(3))).name]


def bilinear_resize(site: Site) -> list[str]:
    mode = "pytorch_half_pixel" if site.attrs["align_corners"] == "False" else "align_corners"
    return [site.op("Resize", site.x, "", "", site.lengths().name, mode="linear", coordinate_transformation_mode=mode)]


def roi_align(site: Site) -> list[str]:
    return site.convert(sample_ratio=0)


def _cooled(site: Site) -> str:
    temperature = site.attrs.get("temperature")
    return site.op("Div", site.x, site.constant(float(temperature), site.inputs[0].dtype)) if temperature else site.x


def _swapped(rank: int, one: int, other: int) -> list[int]:
    return [{one: other, other: one}.get(axis, axis) for axis in range(rank)]
