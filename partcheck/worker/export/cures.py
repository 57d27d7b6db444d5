"""What MXNet's exporter gets wrong or refuses, and the cure for each. The first row that applies to a node is used.

Each row's example is a test: MXNet's exporter must fail on it, and the cure must be proved right.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Callable, Mapping, NamedTuple, Sequence

from partcheck.ir import operators
from partcheck.worker.export import rewrites
from partcheck.worker.export.additions import ADDITIONS, ALIASES, added, as_alias
from partcheck.worker.export.nms import box_nms
from partcheck.worker.export.rnn import rnn
from partcheck.worker.export.site import Operand, Site

ANY = "any"


class Example(NamedTuple):
    """One node, with the shapes of the inputs that are not its weights."""

    shapes: list[tuple[int, ...]]
    attrs: Mapping[str, object] = {}
    #: By default, the row's first.
    op: str = ""
    #: Of every input or, if it is no float, of the last.
    dtype: str = "float32"
    #: For the first input, where no valid data shows the fault.
    data: Sequence[float] = ()
    #: An operator that must read the result for the fault to matter.
    then: str = ""


class Cure(NamedTuple):
    #: Separated by spaces.
    ops: str
    condition: Callable[[Site], object]
    reason: str
    rewrite: Callable[[Site], list[str]]
    example: Example


def translate(site: Site) -> list[str]:
    op, cure = site.node.op, _cure_for(site)
    if cure:
        site.reasons.append(cure.reason)
        return cure.rewrite(site)
    if op in ALIASES:
        made = translate(as_alias(site))
        return [site.op("Relu", made[0])] if op.endswith("WithReLU") else made
    return added(site) if op in ADDITIONS else site.convert()


def is_left_to_mxnet(site: Site) -> bool:
    return not (_cure_for(site) or site.node.op in ALIASES or site.node.op in ADDITIONS)


def own_operators() -> set[str]:
    """Returns those that `export` can write without MXNet's converter."""
    return {*ALIASES, *ADDITIONS, *(op for cure in CURES for op in cure.ops.split())} - {ANY}


def _cure_for(site: Site) -> Cure | None:
    op = site.node.op
    # Only the first row is no cure for a converter of MXNet's.
    rows = CURES[:1] if op in ALIASES or op in ADDITIONS else CURES
    return next((cure for cure in rows if (cure.ops == ANY or op in cure.ops.split()) and cure.condition(site)), None)


def _in_float32(site: Site) -> list[str]:
    def widened(operand: Operand) -> Operand:
        return operand._replace(dtype="float32") if operand.dtype == "float16" else operand

    inputs = [widened(each)._replace(name=site.cast(each.name, widened(each).dtype)) for each in site.inputs]
    attrs = {key: text.replace("float16", "float32") for key, text in site.node.attrs.items()}
    wide = replace(site, node=replace(site.node, attrs=attrs), inputs=inputs, results=list(map(widened, site.results)))
    return [site.cast(name, result.dtype) for name, result in zip(translate(wide), site.results)]


def _cast_first(site: Site) -> list[str]:
    (data, *others), dtype = site.inputs, site.results[0].dtype
    return translate(replace(site, inputs=[data._replace(name=site.cast(data.name, dtype), dtype=dtype), *others]))


def _always(_: Site) -> bool:
    return True


def _has_float16(site: Site) -> bool:
    return site.node.op != "Cast" and any(each.dtype == "float16" for each in (*site.inputs, *site.results))


def _is_misspelled(site: Site) -> bool:
    flags = (each.name for each in site.schema.attributes if each.kind == "bool")
    stated = site.node.op_attrs
    return any(stated[key] != site.attrs.get(key, "None") for key in flags if key in stated)


def _omits(key: str) -> Callable[[Site], bool]:
    return lambda site: key not in site.node.attrs


def _counts_from_the_back(site: Site) -> bool:
    axes = [axis for key in ("axis", "dim1", "dim2") for axis in site.integers(key)]
    return min(axes, default=0) < -(site.node.op in ("LayerNorm", "repeat"))


def _gives_one_number(site: Site) -> bool:
    return [set(lengths) for lengths in site.results[0].lengths] == [{1}]


def _may_pool_padding(site: Site) -> bool:
    """Says whether, at some size, its last window starts past the data."""
    kernel, is_full = (
        site.integers("kernel"),
        site.attrs["pooling_convention"] == "full" and not site.flag("global_pool"),
    )
    is_sparse = any(site.integers("pad")) or any(size < stride for size, stride in zip(kernel, site.integers("stride")))
    return (
        is_full and is_sparse and site.attrs["pool_type"] == "max" and site.attrs.get("layout", "NC").startswith("NC")
    )


def _is_summed(site: Site) -> bool:
    kind, is_full = site.attrs["pool_type"], site.attrs["pooling_convention"] == "full" and not site.flag("global_pool")
    return site.attrs.get("layout", "NC").startswith("NC") and (kind == "sum" or (kind == "avg" and is_full))


_PICTURE, _ROWS = (2, 3, 7, 7), (4, 4, 4)
CURES = (
    Cure(ANY, _has_float16, "float16 constants are corrupted: `x * 2` becomes `x * 16384`.", _in_float32,
         Example([(2, 3)], {"scalar": 2}, "_mul_scalar", "float16")),
    Cure("_rminus_scalar _rdiv_scalar", _always,
         "`1 - x` becomes `x - 1`, and `1 / x` becomes `x / 1`, unless the node has its default name.",
         rewrites.reversed_scalar, Example([(2, 3)], {"scalar": 1})),
    Cure("BatchNorm", lambda site: site.flag("fix_gamma") or site.integer("axis") != 1,
         "`fix_gamma` is ignored, so the stored gamma is applied. An axis other than 1 is refused.",
         rewrites.batch_norm, Example([_PICTURE])),
    Cure("_contrib_box_nms", _always,
         "Boxes of different classes suppress each other, and `topk` counts the survivors, not the candidates.",
         box_nms, Example([(2, 40, 6)], {"id_index": 0, "topk": 30, "overlap_thresh": 0.1})),
    Cure("RNN", lambda site: "projection_size" not in site.attrs and not site.flag("use_sequence_length"),
         "The weights of a second layer are sliced as if the input were as wide as the state. A third is refused.",
         rnn, Example([(5, 2, 3), (304,), (2, 2, 4), (2, 2, 4)],
                      {"mode": "lstm", "state_size": 4, "num_layers": 2, "state_outputs": True})),
    Cure("sum mean max min prod", lambda site: site.flag("exclude"), "`exclude` is ignored.",
         rewrites.reduction, Example([_ROWS], {"axis": 1, "exclude": True})),
    Cure("sum", lambda site: len(site.axes()) in (0, site.rank), "A sum over all axes gets the wrong shape.",
         rewrites.reduction, Example([_ROWS], {"keepdims": True})),
    Cure("dot", lambda site: {len(each.shape) for each in site.inputs} != {2},
         "Beyond matrices, it becomes a batched product.", rewrites.dot, Example([_ROWS, _ROWS])),
    Cure("argmax argmin", _gives_one_number,
         "A result of shape (1,) loses its axis.", rewrites.with_one_axis, Example([(99,)], {"axis": 0})),
    Cure("squeeze", lambda site: not site.integers("axis") or _gives_one_number(site),
         "The last axis is squeezed too, and so is a free batch axis of length 1.",
         rewrites.reshape, Example([(1, 1)])),
    Cure("Reshape", lambda site: site.flag("reverse") or min(site.integers("shape"), default=-2) < -1,
         "Most shapes with the codes -2, -3 and -4 are refused, and (-3, 0) is right only for three axes.",
         rewrites.reshape, Example([_ROWS], {"shape": (-3, -2)})),
    Cure("broadcast_to", lambda site: 0 in site.integers("shape"), "A 0 in the shape does not keep the axis.",
         rewrites.broadcast, Example([(2, 1)], {"shape": (0, 3)})),
    Cure("_zeros _ones", lambda site: 0 in site.integers("shape") or "dtype" not in site.node.attrs,
         "An axis that is left to inference gets length 1, and an omitted `dtype` means float64.",
         rewrites.filled, Example([], {"shape": (2, 3)})),
    Cure("_arange", lambda site: "stop" not in site.attrs or site.integer("repeat") > 1, "`repeat` is refused.",
         rewrites.arange, Example([], {"start": 1, "stop": 3, "repeat": 2})),
    Cure("LayerNorm", lambda site: site.inputs[0].dtype == "float64", "In float64, its `eps` stays float32.",
         rewrites.layer_norm, Example([_ROWS, (4,), (4,)], dtype="float64")),
    Cure("softmax log_softmax", lambda site: site.inputs[0].dtype != site.results[0].dtype, "`dtype` is ignored.",
         _cast_first, Example([_ROWS], {"dtype": "float64"})),
    Cure("LayerNorm repeat broadcast_axis SwapAxis _contrib_arange_like", _counts_from_the_back,
         "A negative axis is ignored, taken for another or refused.",
         rewrites.from_the_front, Example([_ROWS, (4,), (4,)], {"axis": -2})),
    Cure("reverse", _always, "A list of axes is refused.",
         rewrites.reverse, Example([_ROWS], {"axis": (0, 2)})),
    Cure("SequenceReverse", lambda site: not site.flag("use_sequence_length"),
         "Without lengths, the file loads only for data of three axes.",
         rewrites.reverse, Example([_PICTURE])),
    Cure("topk", lambda site: site.integer("k") < 1 and "axis" in site.attrs, "`k=0` selects nothing, and not all.",
         rewrites.whole_ranking, Example([_ROWS], {"k": 0})),
    Cure("slice", lambda site: min(site.integers("step"), default=0) < 0, "A negative step is refused.",
         rewrites.strided_slice, Example([_ROWS], {"begin": (None, 3), "end": (None, 0), "step": (-1, -2)})),
    Cure("Crop", lambda site: site.flag("center_crop"), "`center_crop` is refused.",
         rewrites.centre_crop, Example([_PICTURE], {"h_w": (4, 3), "center_crop": True, "num_args": 1})),
    Cure("LeakyReLU", lambda site: site.attrs["act_type"] == "prelu" and site.rank > 2 > len(site.inputs[1].shape),
         "PReLU's slopes go along the last axis, not along the channels.",
         rewrites.prelu, Example([_ROWS, (4,)], {"act_type": "prelu"})),
    Cure("LeakyReLU", lambda site: site.attrs["act_type"] == "rrelu", "RReLU is refused.",
         rewrites.rrelu, Example([_ROWS], {"act_type": "rrelu"})),
    Cure("L2Normalization", _always, "`eps` is ignored, and modes other than `channel` are refused.",
         rewrites.l2_normalisation, Example([_ROWS], {"mode": "channel", "eps": 0.1})),
    Cure("SoftmaxOutput", lambda site: site.flag("multi_output") or site.flag("preserve_shape"),
         "`multi_output` and `preserve_shape` are ignored.",
         rewrites.softmax_output, Example([_ROWS, (4, 4)], {"multi_output": True})),
    Cure("LinearRegressionOutput MAERegressionOutput SVMOutput", _always,
         "There is no converter, though they only pass their data on.",
         rewrites.unchanged, Example([(2, 3), (2, 3)])),
    Cure("SoftmaxActivation", _always,
         "There is no converter for this older softmax.",
         rewrites.softmax_activation, Example([_ROWS])),
    Cure("sigmoid Activation LogisticRegressionOutput",
         lambda site: site.is_magnified and operators.has_sigmoid(site.node),
         "It relies on ONNX Runtime's sigmoid, which loses tiny results: `log(sigmoid(-20))` is -inf.",
         rewrites.precise_sigmoid, Example([(2, 3)], then="log")),
    Cure("_linalg_gemm2", lambda site: site.axes() == [site.rank - 2],
         "An `axis` is refused, even the default.",
         rewrites.without_axis, Example([_ROWS, _ROWS], {"axis": -2})),
    Cure("softmax", lambda site: site.flag("use_length"),
         "With `use_length`, large values beyond the length empty a row.",
         rewrites.masked_softmax, Example([_ROWS, (4, 4)], {"use_length": True, "axis": 1}, dtype="int32")),
    Cure("log_softmax", lambda site: "temperature" in site.attrs, "`temperature` is refused.",
         rewrites.log_softmax, Example([_ROWS], {"temperature": 2})),
    Cure("Pooling", _is_summed,
         "An average with `pooling_convention=full` may divide its last windows wrongly. A sum is refused.",
         rewrites.summed_windows, Example([_PICTURE], {"kernel": (2, 2), "pool_type": "sum"})),
    Cure("Pooling", lambda site: site.attrs["pool_type"] == "lp" and site.attrs.get("layout", "NC").startswith("NC"),
         "Lp pooling takes absolute values, which MXNet does not.",
         rewrites.lp_pooling, Example([_PICTURE], {"kernel": (2, 2), "pool_type": "lp", "p_value": 1})),
    Cure("Pooling", _may_pool_padding,
         "With `pooling_convention=full`, a last window that starts past the data is lost.",
         rewrites.full_max_pooling,
         Example([_PICTURE], {"kernel": (2, 2), "stride": (2, 2), "pad": (1, 1), "pooling_convention": "full"})),
    Cure("_split_v2", lambda site: not site.integer("sections"),
         "At given indices, a negative axis gives a file that does not run.",
         rewrites.split_at_indices, Example([_ROWS], {"indices": (0, 1), "axis": -1})),
    Cure("UpSampling", lambda site: site.attrs["sample_type"] == "bilinear", "The bilinear kind is refused.",
         rewrites.learnt_upsampling,
         Example([_PICTURE, (3, 1, 4, 4)], {"scale": 2, "sample_type": "bilinear", "num_filter": 3, "num_args": 2})),
    Cure("clip", lambda site: site.number("a_min") > site.number("a_max"),
         "With `a_min` above `a_max`, every value becomes `a_max`.",
         rewrites.crossed_clip, Example([_ROWS], {"a_min": 1, "a_max": 0})),
    Cure("_contrib_AdaptiveAvgPooling2D", lambda site: set(site.integers("output_size")) - {1},
         "An output larger than 1×1 is refused.", rewrites.adaptive_pooling, Example([_PICTURE], {"output_size": 3})),
    Cure("_contrib_BilinearResize2D", _always, "`align_corners` is ignored, and modes other than `size` are refused.",
         rewrites.bilinear_resize, Example([_PICTURE], {"height": 9, "width": 12, "align_corners": False})),
    Cure("_contrib_ROIAlign", lambda site: site.integer("sample_ratio") < 0,
         "`sample_ratio=-1` gives a file that does not load.",
         rewrites.roi_align,
         Example([_PICTURE, (3, 5)], {"pooled_size": (2, 2), "spatial_scale": 1, "sample_ratio": -1})),
    Cure("Embedding", _always, "An index outside the table is not clipped.",
         rewrites.embedding, Example([(3,), (5, 4)], {"input_dim": 5, "output_dim": 4}, data=(2, -1, 0))),
    Cure("one_hot", _always, "A negative index counts from the back, where MXNet gives a row that is all off.",
         rewrites.one_hot, Example([(3,)], {"depth": 4}, data=(2, -1, 0))),
    Cure("Convolution Pooling", lambda site: site.attrs.get("layout") == "NCW", "The layout NCW is refused.",
         rewrites.without_layout, Example([_ROWS], {"kernel": (3,), "num_filter": 2, "layout": "NCW"})),
    Cure("FullyConnected", lambda site: "flatten" not in site.node.attrs and site.rank != 2,
         "An omitted `flatten` is taken for False.", rewrites.spelled_out, Example([_ROWS], {"num_hidden": 4})),
    Cure("LRN", _omits("knorm"), "An omitted `knorm` is taken for 1, not 2.",
         rewrites.spelled_out, Example([_PICTURE], {"nsize": 3})),
    Cure("Deconvolution", _omits("no_bias"), "An omitted `no_bias` is taken for False, and refused.",
         rewrites.spelled_out, Example([_PICTURE], {"kernel": (2, 2), "num_filter": 2})),
    Cure(ANY, _is_misspelled, "Booleans are compared as text, so `0`, `1` and `true` can mean their opposite.",
         rewrites.spelled_out, Example([_ROWS, _ROWS], {"transpose_b": "0"}, "batch_dot")),
)  # fmt: skip
