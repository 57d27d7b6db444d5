"""Rewrites into stock operators, each making a newer release compute what an older one did."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from partcheck.ir.builder import Builder
from partcheck.ir.graph import Node, Tensor
from partcheck.releases.site import Site

#: Adds its helpers to the builder, and returns the node that takes the site's place and name.
Rewrite = Callable[[Site, Builder], Node]

_LOWEST_FLOAT = -3.4028234e38
# No model has a class of this number.
_NO_CLASS = -(1 << 30)


def shift_global_window(site: Site, builder: Builder) -> Node:
    """Moves the map by its padding, which needs none of its lengths."""
    node, pads = site.node, site.spatial("pad", 0)
    ignores_padding = node.op == "Pooling" and site.text("pool_type", "max") == "max"
    data, is_line = node.inputs[0], len(pads) == 1
    if is_line:  # Pad takes two or three spatial axes.
        data, pads = builder.op("expand_dims", f"{node.name}_plane", data, axis=2), (0, *pads)
    data = _padded(builder, node.name, data, [(pad, 0) for pad in pads], _LOWEST_FLOAT if ignores_padding else 0)
    for axis, pad in enumerate(pads, 2):
        if pad:
            data = builder.op("slice_axis", f"{node.name}_window{axis}", data, axis=axis, begin=0, end=-pad)
    if is_line:
        data = builder.op("Reshape", f"{node.name}_line", data, shape=(0, 0, -1))
    return replace(_with(node, pad=None), op="Pooling", inputs=(data,))


def square_first_ratio(site: Site, builder: Builder) -> Node:
    return _with(site.node, ratios=(1.0, *site.reals("ratios")[1:]))


def norm_of_everything(site: Site, builder: Builder) -> Node:
    return _with(site.node, axis=None, keepdims=None, ord=None)


def keep_every_score(site: Site, builder: Builder) -> Node:
    return _with(site.node, valid_thresh=_LOWEST_FLOAT)


def keep_every_class(site: Site, builder: Builder) -> Node:
    return _with(site.node, background_id=_NO_CLASS)


def slopes_along_last_match(site: Site, builder: Builder) -> Node:
    node, swap = site.node, {"dim1": 1, "dim2": site.last_slope_axis()}
    data = builder.op("SwapAxis", f"{node.name}_swapped", node.inputs[0], **swap)
    sloped = builder.add(replace(node, name=f"{node.name}_sloped", inputs=(data, node.inputs[1])))
    return _successor(node, "SwapAxis", sloped, **swap)


def softmax_over_sample(site: Site, builder: Builder) -> Node:
    """The old node stays as the source of the shape, so that its label keeps its place and is still inferred."""
    node = site.node
    flat = builder.op("Flatten", f"{node.name}_flat", node.inputs[0])
    shares = builder.op("softmax", f"{node.name}_shares", flat)
    return _successor(node, "reshape_like", shares, builder.add(replace(node, name=f"{node.name}_shape")))


def explicit_margins(site: Site, builder: Builder) -> Node:
    pad, adj = site.target_margins()
    return _with(site.node, target_shape=None, pad=pad, adj=adj)


def gelu_by_tanh(site: Site, builder: Builder) -> Node:
    name, x = site.node.name, site.node.inputs[0]
    cube = builder.op("_power_scalar", f"{name}_cube", x, scalar=3)
    bend = builder.op("_mul_scalar", f"{name}_bend", cube, scalar=0.044715)
    curve = builder.op("elemwise_add", f"{name}_curve", x, bend)
    # (1 + tanh(t)) / 2 is sigmoid(2 t).
    logit = builder.op("_mul_scalar", f"{name}_logit", curve, scalar=2 * math.sqrt(2 / math.pi))
    return _successor(site.node, "elemwise_mul", x, builder.op("sigmoid", f"{name}_gate", logit))


def drop_v1(site: Site, builder: Builder) -> Node:
    return replace(site.node, op=site.node.op[: -len("_v1")])


def deformable_as_npx(site: Site, builder: Builder) -> Node:
    kind = "modulated_deformable" if "Modulated" in site.node.op else "deformable"
    return replace(site.node, op=f"_npx_{kind}_convolution")


def pool_as_v1(site: Site, builder: Builder) -> Node:
    """Pooling_v1 pads with zeros even for a maximum, and divides even a clipped window by the whole kernel."""
    node, pads = replace(_with(site.node, pad=None), op="Pooling"), site.spatial("pad", 0)
    if node.flag("global_pool"):
        return node
    if any(pads):
        node = replace(node, inputs=(_padded(builder, node.name, node.inputs[0], [(pad, pad) for pad in pads], 0),))
    if site.text("pool_type") != "avg" or site.text("pooling_convention") != "full":
        return node
    height, width = site.spatial("kernel", 1)
    sums = builder.add(replace(_with(node, pool_type="sum"), name=f"{node.name}_sums"))
    return _successor(node, "_div_scalar", sums, scalar=height * width)


def repeat_group_weights(site: Site, builder: Builder) -> Node:
    node, groups = site.node, int(site.number("num_groups", 1))
    repeated = []
    for role, weight in zip(("gamma", "beta"), node.inputs[1:]):
        if builder.nodes[weight.node].is_variable:  # No shape is inferred backwards through `repeat`.
            builder.nodes[weight.node] = _with(builder.nodes[weight.node], __shape__=(groups,))
        repeated.append(builder.op("repeat", f"{node.name}_{role}s", weight, repeats=site.shape[1] // groups, axis=0))
    return replace(node, inputs=(node.inputs[0], *repeated))


def explicit_output_size(site: Site, builder: Builder) -> Node:
    return _with(site.node, output_size=(1, 1))


def explicit_sort_axis(site: Site, builder: Builder) -> Node:
    return _with(site.node, axis=-1)


def _with(node: Node, **attrs: object) -> Node:
    """None removes an attribute."""
    return replace(node, attrs={key: str(value) for key, value in {**node.attrs, **attrs}.items() if value is not None})


def _successor(node: Node, op: str, *inputs: Tensor, **attrs: object) -> Node:
    """Another operator under the node's name and annotations."""
    annotations = {key: value for key, value in node.attrs.items() if key not in node.op_attrs}
    return _with(Node(op, node.name, inputs, annotations), **attrs)


def _padded(builder: Builder, name: str, data: Tensor, margins: Sequence[tuple[int, int]], fill: float) -> Tensor:
    widths = (0, 0, 0, 0, *(cells for margin in margins for cells in margin))
    return builder.op("Pad", f"{name}_padded", data, mode="constant", pad_width=widths, constant_value=fill)
