"""The survey's cases: one operator each, swept over its attributes and inputs."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from partcheck.ir.blob import Array, Spec
from partcheck.ir.builder import Builder
from partcheck.ir.graph import Graph, Node, Tensor

FLAG = [False, True]


@dataclass(frozen=True)
class Case:
    op: str
    inputs: Sequence[Array]
    attrs: Mapping[str, object]
    outputs: int = 1

    @property
    def feeds(self) -> dict[str, Array]:
        return {f"in{slot}": array for slot, array in enumerate(self.inputs)}

    @property
    def graph(self) -> Graph:
        """The operator comes last."""
        builder = Builder()
        inputs = tuple(builder.var(name) for name in self.feeds)
        node = builder.add(Node(self.op, "node", inputs, {key: str(value) for key, value in self.attrs.items()})).node
        return builder.graph(*(Tensor(node, output) for output in range(self.outputs)))

    @property
    def specs(self) -> dict[Tensor, Spec]:
        return {Tensor(place): Spec.of(values) for place, values in enumerate(self.inputs)}

    def __str__(self) -> str:
        inputs = ["x".join(map(str, a.shape)) + f":{a.dtype}".replace(":float32", "") for a in self.inputs]
        return f"{self.op}({', '.join([*inputs, *(f'{key}={value}' for key, value in self.attrs.items())])})"


def normal(*shape: int, seed: int = 0) -> Array:
    return np.random.RandomState([seed, *shape]).normal(size=shape).astype("float32")


def unit(*shape: int, seed: int = 0) -> Array:
    return np.random.RandomState([seed, *shape]).uniform(0.05, 0.95, shape).astype("float32")


def array(values: object, dtype: str = "float32") -> Array:
    return np.array(values, dtype)


def sweep(ops: str, *inputs: Array, outputs: int = 1, **choices: Any) -> Iterator[Case]:
    """Every combination of the attributes given as lists, in which None leaves the attribute out."""
    lists = [choice if isinstance(choice, list) else [choice] for choice in choices.values()]
    for op, values in itertools.product(ops.split(), itertools.product(*lists)):
        yield Case(op, inputs, {key: value for key, value in zip(choices, values) if value is not None}, outputs)


def all_cases() -> list[Case]:
    families = (_pooling, _linear, _normalisation, _activations, _resampling, _detection, _indexing, _arithmetic)
    return [case for family in (*families, _sequences) for case in family()]


def _pooling() -> Iterator[Case]:
    kinds, conventions = ["max", "avg", "sum"], [None, "full"]
    for x in (normal(2, 3, 8), normal(2, 3, 7, 8), normal(2, 2, 5, 6, 7)):
        rank = x.ndim - 2
        ops = "Pooling Pooling_v1" if rank == 2 else "Pooling"
        two, three, pads = (2,) * rank, (3,) * rank, [None, (1,) * rank]
        shared: dict[str, Any] = {"pool_type": kinds, "pad": pads, "pooling_convention": conventions}
        yield from sweep(ops, x, kernel=[two, three], stride=[None, two, three], **shared)
        yield from sweep(ops, x, kernel=three, global_pool=True, stride=[None, two], **shared)
        yield from sweep(ops, x, global_pool=True, pool_type=kinds)
        shared["pool_type"] = "avg"
        yield from sweep("Pooling", x, kernel=three, stride=two, count_include_pad=FLAG, global_pool=FLAG, **shared)
        yield from sweep("Pooling", x, kernel=three, pool_type="lp", p_value=[1, 2, 3], pad=pads, global_pool=FLAG)
        yield from sweep("Pooling", x, kernel=three, stride=two, pool_type="max", pooling_convention="same")
    yield from sweep("Pooling", normal(2, 3, 6), kernel=(2,), stride=(3,), pool_type=kinds, pooling_convention="full")
    for x in (normal(2, 3, 1, 1), -unit(2, 3, 4, 5)):
        pads = [(1, 1), (0, 2)]
        yield from sweep("Pooling Pooling_v1", x, kernel=(1, 1), global_pool=True, pool_type=kinds, pad=pads)
    yield from sweep("Pooling", normal(2, 5, 6, 3), kernel=(2, 2), pool_type=kinds, layout="NHWC", global_pool=FLAG)
    yield from sweep("_contrib_AdaptiveAvgPooling2D", normal(2, 3, 6, 8), output_size=[None, 2, 3, (3, 4), (4, 5), 9])


def _linear() -> Iterator[Case]:
    for rank, groups in itertools.product((1, 2, 3), (1, 2)):
        x, one, two, three = normal(2, 4, *(6, 7, 5)[:rank]), (1,) * rank, (2,) * rank, (3,) * rank
        inputs = (x, normal(4, 4 // groups, *three), normal(4))
        shared: dict[str, Any] = {"kernel": three, "num_filter": 4, "num_group": groups, "no_bias": False}
        shared |= {"dilate": [None, two], "pad": [None, one]}
        ops = "Convolution Convolution_v1" if rank == 2 else "Convolution"
        yield from sweep(ops, *inputs, stride=[None, two], **shared)
        yield from sweep("Deconvolution", *inputs, **shared)
        yield from sweep("Deconvolution", *inputs, stride=two, adj=[None, one], **shared)
        yield from sweep("Deconvolution", *inputs, stride=two, target_shape=(12, 13, 10)[:rank], **shared)
        yield from sweep("Deconvolution", *inputs, stride=two, target_shape=(13, 15, 11)[:rank], **shared)
        yield from sweep("Deconvolution", *inputs, target_shape=[(6, 7, 5)[:rank], (7, 8, 6)[:rank]], **shared)
    steps = [(1, 2), (2, 1), (3, 3)]
    inputs = (normal(2, 4, 6, 7), normal(4, 4, 3, 3), normal(4))
    yield from sweep("Deconvolution", *inputs, kernel=(3, 3), num_filter=4, no_bias=False, stride=steps, dilate=steps)
    x, offsets, weights = normal(2, 4, 6, 7), normal(2, 18, 4, 5), (normal(4, 4, 3, 3), normal(4))
    shared = {"kernel": (3, 3), "num_filter": 4}
    yield from sweep("_contrib_DeformableConvolution", x, offsets, *weights, **shared)
    yield from sweep("_contrib_ModulatedDeformableConvolution", x, offsets, unit(2, 9, 4, 5), *weights, **shared)
    x = normal(2, 3, 4)
    yield from sweep("FullyConnected", x, normal(5, 12), normal(5), num_hidden=5)
    yield from sweep("FullyConnected", x, normal(5, 4), normal(5), num_hidden=5, flatten=False)
    yield from sweep("dot batch_dot _linalg_gemm2", normal(3, 3, 3), unit(3, 3, 3), transpose_a=FLAG, transpose_b=FLAG)
    pair = normal(2, 3, 8, 8), unit(2, 3, 8, 8)
    yield from sweep(
        "Correlation", *pair, kernel_size=[1, 3], max_displacement=2, stride2=[1, 2], pad_size=[0, 2], is_multiply=FLAG
    )


def _normalisation() -> Iterator[Case]:
    for x in (normal(3, 3), normal(3, 3, 3), normal(3, 3, 3, 3), normal(3, 3, 3, 3, 3)):
        inputs = (x, normal(3), normal(3, seed=1), normal(3, seed=2), unit(3))
        yield from sweep("BatchNorm BatchNorm_v1", *inputs, fix_gamma=[None, False], use_global_stats=FLAG)
        yield from sweep("_contrib_SyncBatchNorm", *inputs, fix_gamma=[None, False], key="key")
        yield from sweep("BatchNorm", *inputs, fix_gamma=FLAG, axis=[0, -1])
        yield from sweep("BatchNorm", *inputs[:4], unit(3) * 1e-6, eps=[1e-9, 0.1])
        yield from sweep("BatchNorm", *inputs, output_mean_var=True, outputs=3)
        yield from sweep("InstanceNorm LayerNorm", *inputs[:3], eps=[None, 0.1])
        yield from sweep("LayerNorm", *inputs[:3], axis=[0, 1])
        yield from sweep("L2Normalization", x, mode=[None, "channel", "spatial"], eps=[None, 0.5])
    for length in (2, 4):
        yield from sweep("GroupNorm", normal(2, 4, 3, 3), normal(length), unit(length), num_groups=2)
    yield from sweep("LRN", normal(2, 8, 3, 3), nsize=[1, 3, 5], alpha=[None, 0.5], beta=[None, 1], knorm=[None, 1])


def _activations() -> Iterator[Case]:
    for x in (normal(3, 3), normal(3, 3, 3), normal(2, 3, 4, 5), normal(2, 3) * 100):
        yield from sweep("Activation", x, act_type=["relu", "sigmoid", "tanh", "softrelu", "softsign"])
        yield from sweep("LeakyReLU", x, act_type=[None, "elu", "selu", "gelu", "rrelu"], slope=[None, 0.1, 2])
        for slopes in (normal(3), normal(1)):
            yield from sweep("LeakyReLU", x, slopes, act_type="prelu")
        yield from sweep("softmax log_softmax softmin", x, axis=[None, 0, 1], temperature=[None, 2])
        yield from sweep("SoftmaxActivation", x, mode=[None, "channel"])
        yield from sweep("SoftmaxOutput Softmax", x, np.zeros_like(x), multi_output=FLAG, preserve_shape=FLAG)
        yield from sweep("LinearRegressionOutput LogisticRegressionOutput MAERegressionOutput", x, x)
        yield from sweep("MakeLoss make_loss BlockGrad Dropout hard_sigmoid Flatten", x)
    for x in (normal(2, 3, 1, 1), normal(2, 1, 1, 3), normal(2, 3, 2, 2, 2), normal(2, 3, 4, 3).astype("float64")):
        yield from sweep("SoftmaxOutput", x, np.zeros_like(x))
        yield from sweep("LeakyReLU", x, act_type="gelu")
        yield from sweep("LeakyReLU", x, normal(x.shape[1]).astype(x.dtype), act_type="prelu")
    yield from sweep("SVMOutput softmax_cross_entropy", normal(3, 3), array([0, 2, 1]))


def _resampling() -> Iterator[Case]:
    x = normal(2, 2, 4, 6)
    yield from sweep("UpSampling", x, scale=[1, 2, 3], sample_type="nearest", num_args=1)
    pair = x, normal(2, 2, 2, 3)
    yield from sweep("UpSampling", *pair, scale=2, sample_type="nearest", num_args=2, multi_input_mode=[None, "sum"])
    for scale, side in ((2, 4), (3, 5)):
        kernel = normal(2, 1, side, side)
        yield from sweep("UpSampling", x, kernel, scale=scale, sample_type="bilinear", num_filter=2, num_args=2)
    resize = "_contrib_BilinearResize2D"
    yield from sweep(resize, x, height=[1, 4, 7], width=[3, 6, 12], align_corners=[None, False])
    yield from sweep(resize, x, scale_height=[0.5, 1.7], scale_width=[None, 2], mode=[None, "odd_scale"])
    yield from sweep(resize, *pair, mode="like")
    yield from sweep("_image_resize", unit(4, 6, 3), size=[3, (8, 7)], keep_ratio=FLAG, interp=[0, 1])
    yield from sweep("_image_to_tensor", (unit(4, 6, 3) * 255).astype("uint8"))
    yield from sweep("_image_normalize", unit(3, 4, 6), mean=(0.1, 0.2, 0.3), std=(1, 2, 3))
    yield from sweep("GridGenerator", normal(2, 6), transform_type="affine", target_shape=(3, 4))
    yield from sweep("GridGenerator", x, transform_type="warp")
    for reach in (0.3, 1.5):
        yield from sweep("BilinearSampler", x, (unit(2, 2, 3, 3) * 2 - 1) * reach)
        theta = array([[reach, 0.1, 0, 0, reach, 0.1]] * 2)
        yield from sweep(
            "SpatialTransformer", x, theta, target_shape=(5, 5), transform_type="affine", sampler_type="bilinear"
        )
    yield from sweep("Crop", x, num_args=1, h_w=(2, 3), offset=[None, (1, 2)], center_crop=FLAG)
    yield from sweep("Crop", *pair, num_args=2, offset=[None, (1, 2)], center_crop=FLAG)
    widths = (0, 0, 0, 0, 1, 2, 2, 1)
    yield from sweep("Pad", x, mode=["constant", "edge", "reflect"], pad_width=widths, constant_value=[None, 2])
    yield from sweep("depth_to_space space_to_depth", normal(2, 4, 4, 6), block_size=2)


def _detection() -> Iterator[Case]:
    x = normal(2, 8, 6, 8)
    for rois in ([[0, 1, 1, 5, 4], [1, 0.5, 1.5, 6.5, 4.5]], [[0, -3, -2, 20, 9], [1, 3, 3, 3, 3], [1, 30, 9, 40, 20]]):
        scale: dict[str, Any] = {"spatial_scale": [1, 0.5]}
        yield from sweep("ROIPooling _contrib_ROIAlign", x, array(rois), pooled_size=[(2, 2), (3, 2)], **scale)
        align: dict[str, Any] = {"sample_ratio": 2, "position_sensitive": [None, True], "aligned": [None, True]}
        yield from sweep("_contrib_ROIAlign", x, array(rois), pooled_size=(2, 2), **scale, **align)
        yield from sweep("_contrib_PSROIPooling", x, array(rois), output_dim=2, pooled_size=2, **scale)
    sizes, ratios = [None, (0.3, 0.9)], [None, (1, 2), (2, 0.5), (3,)]
    yield from sweep("_contrib_MultiBoxPrior", x, sizes=sizes, ratios=ratios, clip=FLAG, steps=[None, (0.1, 0.2)])
    corners = unit(2, 12, 2) * 0.4
    boxes = np.concatenate([corners, corners + 0.2 + unit(2, 12, 2, seed=1) * 0.4], axis=2)
    limits: dict[str, Any] = {"threshold": [None, 0.7], "nms_threshold": [None, 0.2, -1], "nms_topk": [None, 4]}
    inputs = unit(2, 3, 12), normal(2, 48), boxes[:1]
    yield from sweep("_contrib_MultiBoxDetection", *inputs, force_suppress=FLAG, **limits)
    yield from sweep("_contrib_MultiBoxDetection", *inputs, clip=FLAG, background_id=[None, 1])
    labels = np.concatenate([np.ones((2, 3, 1), "float32"), boxes[:, :3]], axis=2)
    yield from sweep(
        "_contrib_MultiBoxTarget", boxes[:1], labels, unit(2, 3, 12), negative_mining_ratio=[None, 2], outputs=3
    )
    ids = np.floor(unit(2, 12, 1, seed=2) * 3) - 1
    for scores in (unit(2, 12, 1), normal(2, 12, 1), np.round(unit(2, 12, 1) * 3)):
        rows = np.concatenate([ids, scores, boxes], axis=2)
        yield from sweep("_contrib_box_nms", rows, id_index=[None, 0], topk=[None, 5], valid_thresh=[None, 0])
        yield from sweep("_contrib_box_nms", rows, in_format=[None, "center"], out_format=[None, "center"])
    yield from sweep("_contrib_box_iou", boxes[0], boxes[1], format=["corner", "center"])
    yield from sweep("_contrib_bipartite_matching", unit(2, 3, 4), threshold=0.3, is_ascend=FLAG, outputs=2)
    inputs = unit(1, 6, 4, 4), normal(1, 12, 4, 4) * 0.2, array([[64, 64, 1]])
    proposal: dict[str, Any] = {"scales": (2,), "rpn_post_nms_top_n": [4, 40], "rpn_min_size": [2, 24]}
    yield from sweep(
        "_contrib_Proposal _contrib_MultiProposal", *inputs, iou_loss=FLAG, output_score=True, outputs=2, **proposal
    )


def _indexing() -> Iterator[Case]:
    x = normal(3, 4, 5)
    for index in (array([0, 2, 1]), array([-1, 7, -5]), array([0.6, 1.5, -0.5])):
        yield from sweep("take", x, index, axis=[None, 1, -1], mode=[None, "wrap"])
        yield from sweep("pick", x[0].T[:3], index, axis=[None, 1, -1], keepdims=FLAG, mode=[None, "wrap"])
        yield from sweep("batch_take", normal(3, 4), index.astype("int32"))
        yield from sweep("one_hot", index, depth=4, dtype=[None, "int32"])
        yield from sweep("Embedding", index, normal(4, 2), input_dim=4, output_dim=2)
    yield from sweep("gather_nd", x, array([[0, 2], [1, 3]]))
    yield from sweep("scatter_nd", normal(2), array([[0, 2], [1, 3]]), shape=(3, 4))
    yield from sweep("where", array([0, 1, -1]), normal(3, 4), unit(3, 4))
    for values in (x, np.round(normal(2, 40)), (x * 3).astype("int32"), x.astype("float64")):
        kinds = [None, "value", "mask"]
        yield from sweep("topk", values, k=[None, 2], axis=[None, 0, "None"], ret_typ=kinds, is_ascend=FLAG)
        yield from sweep("sort argsort", values, axis=[None, 0, "None"], is_ascend=[None, *FLAG])
        yield from sweep("argmax argmin", values, axis=[None, 0, -1], keepdims=FLAG)
        yield from sweep("argmax_channel", values)
    yield from sweep("slice", x, begin=[(0, 1), (None, -3), (1,)], end=[(2, 3), (None, -1), (9, 9), (2,)])
    yield from sweep("slice", x, begin=[(None, None), (2, 3)], end=[(None, None), (0, -1)], step=[(-1, 2), (-2, -1)])
    yield from sweep("slice_axis", x, axis=[1, -1], begin=[0, -2], end=["None", 3, -1])
    yield from sweep("slice_like", x, normal(2, 3, 4), axes=[None, (0, -1)])
    yield from sweep("SliceChannel", x, num_outputs=4, squeeze_axis=FLAG, outputs=4)
    yield from sweep("Reshape", x, shape=[(0, -1), (-3, -2), (-1, 0), (0, -4, 2, -1, 0)], reverse=FLAG)
    yield from sweep("transpose", x, axes=[None, (1, 0, 2), (-1, 0, 1)])
    yield from sweep("SwapAxis", x, dim1=[None, 1], dim2=[2, -1])
    yield from sweep("expand_dims reverse squeeze", normal(3, 1, 1), axis=[None, 0, 1, -1])
    yield from sweep("repeat", x, repeats=2, axis=[None, 1, -1])
    yield from sweep("tile", x, reps=[(2,), (1, 2, 1, 2)])
    yield from sweep("Concat", x, -x, num_args=2, dim=[None, 0, -1])
    yield from sweep("stack", x, -x, num_args=2, axis=[None, 1, -1])
    yield from sweep("diag", x[0], k=[None, 1, -1])
    yield from sweep("_arange", start=[0, 1.5], stop=7, step=[1, 0.7], repeat=[1, 2], dtype=["float32", "int32"])


def _arithmetic() -> Iterator[Case]:
    halves = array([[-3, -2.5, -1.5, -0.5, -0.2, 0], [0.5, 1, 1.5, 2.5, 3.7, 7]])
    divisors = array([[2, -2, 1, -3, 2, 4], [-2, 3, 2, -1, 2, -4]])
    smooth = """sqrt rsqrt cbrt rcbrt exp expm1 log log2 log10 log1p sin cos tan arcsin arccos arctan sinh cosh tanh
        arcsinh arccosh arctanh gamma gammaln erf erfinv sigmoid softsign reciprocal degrees radians"""
    yield from sweep(smooth, halves)
    yield from sweep("relu sign abs max min nansum nanprod argmax_channel", array([[1, np.nan, -1], [np.nan, 2, 0]]))
    yield from sweep("smooth_l1", halves, scalar=[1, 2])
    for dtype in ("float32", "int32", "uint8"):
        x, y = (halves * (1 if dtype == "float32" else 3)).astype(dtype), divisors.astype(dtype)
        yield from sweep("round rint fix floor ceil trunc sign abs negative square relu logical_not", x)
        for name in "plus minus rminus mul div mod rmod power maximum minimum hypot equal greater lesser_equal".split():
            yield from sweep(f"_{name}_scalar", x, scalar=[2, 2.5, -2])
        yield from sweep("_rdiv_scalar _rpower_scalar", y, scalar=[7, 2.5])
        for name in "add sub mul div mod power maximum minimum hypot equal greater logical_and".split():
            yield from sweep(f"broadcast_{name}", x, y[:1])
        yield from sweep("_mod _power _maximum _greater elemwise_div", x, y)
        yield from sweep("clip", x, a_min=[-1.5, 1], a_max=[2.5, 0])
        yield from sweep("Cast", x, dtype=["int32", "uint8", "float16", "float64"])
        yield from sweep("sum mean prod max min", x, axis=[None, -1, ()], keepdims=FLAG)
        yield from sweep("sum mean", x, axis=[None, 0, (0, 1)], exclude=True)
        yield from sweep("norm", x, axis=[None, 1, (0, 1)], ord=[None, 1], keepdims=[None, True])
    yield from sweep("sum mean norm softmax", unit(2, 3000).astype("float16"))


def _sequences() -> Iterator[Case]:
    x, lengths = normal(3, 3, 2), array([1, 3, 2])
    ops = "SequenceLast SequenceMask SequenceReverse"
    yield from sweep(ops, x, axis=[None, 1])
    yield from sweep(ops, x, lengths, use_sequence_length=True, axis=[None, 1])
    yield from sweep("SequenceMask", x, lengths, use_sequence_length=True, value=-1)
    yield from sweep("_contrib_CTCLoss", normal(5, 2, 4), array([[1, 2], [2, 0]]), blank_label=[None, "last"])
    gates = {"rnn_relu": 1, "rnn_tanh": 1, "gru": 3, "lstm": 4}
    for mode, layers, ways in itertools.product(gates, (1, 2), (1, 2)):
        size = sum(ways * gates[mode] * 4 * (width + 4 + 2) for width in [2, 4 * ways][:layers])
        states = [normal(layers * ways, 3, 4, seed=seed) for seed in range(1 + (mode == "lstm"))]
        inputs = (x, normal(size) * 0.5, *states)
        shared: dict[str, Any] = {"mode": mode, "state_size": 4, "num_layers": layers, "bidirectional": ways == 2}
        yield from sweep("RNN", *inputs, p=[None, 0.5], **shared)
        yield from sweep("RNN", *inputs, state_outputs=True, outputs=1 + len(states), **shared)
