"""Small networks of the usual kinds, each with a function that draws valid data for it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from partcheck.ir.blob import Array
from partcheck.ir.builder import Builder
from partcheck.ir.graph import Graph, Tensor

Data = dict[str, Array]
_WORDS, _STEPS, _WIDTH, _SIDE = 30, 6, 16, 16
#: Each turns standard normal noise into values of about unit scale.
SPREADS: dict[str, Callable[[Array, np.random.Generator], Array]] = {
    "normal": lambda noise, _: noise,
    "uniform": lambda noise, random: random.uniform(-1, 1, noise.shape),
    "heavy-tailed": lambda noise, random: noise / np.sqrt(random.chisquare(2, noise.shape) / 2),
    "sparse": lambda noise, random: noise * (random.random(noise.shape) < 0.1),
    "positive": lambda noise, _: np.abs(noise),
    "negative": lambda noise, _: -np.abs(noise),
    "offset": lambda noise, random: noise / 10 + random.uniform(-3, 3),
    "tied": lambda noise, _: np.rint(2 * noise) / 2,
}


@dataclass(frozen=True)
class Draw:
    """Only real values follow the spread and the scale. Masks, lengths, indices and boxes stay valid."""

    random: np.random.Generator
    batch: int
    spread: str = "normal"
    scale: float = 1
    #: Added to a picture's height and width. The first is also added to a sequence's length.
    growth: tuple[int, int] = (0, 0)

    @property
    def steps(self) -> int:
        return _STEPS + self.growth[0]

    def real(self, *shape: int) -> Array:
        return self._spread(self.random.standard_normal(shape))

    def whole(self, first: int, last: int, *shape: int) -> Array:
        """Draws from `first` to `last`. A tied draw has only those two."""
        pool = [first, last] if self.spread == "tied" else range(first, last + 1)
        return self.random.choice(pool, shape).astype("float32")

    def picture(self, side: int, channels: int = 3) -> Array:
        """With patches, since white noise averages out in deep layers."""
        rows, columns = (np.arange(side + more) * 4 // (side + more) for more in self.growth)
        patches = self.random.standard_normal((self.batch, channels, 4, 4)).take(rows, 2).take(columns, 3)
        return self._spread((patches + self.random.standard_normal(patches.shape)) * 0.5**0.5)

    def _spread(self, noise: Array) -> Array:
        return (self.scale * SPREADS[self.spread](noise, self.random)).astype("float32")


class Layers(Builder):
    def __call__(self, op: str, *inputs: Tensor, **attrs: object) -> Tensor:
        return self.op(op, f"{op.removeprefix('_contrib').strip('_').lower()}{len(self.nodes)}", *inputs, **attrs)

    def weight(self, *shape: int) -> Tensor:
        return self.var(f"weight{len(self.nodes)}", __lr_mult__=1, **({"__shape__": shape} if shape else {}))

    def conv(self, x: Tensor, width: int, side: int = 3, stride: int = 1, dilate: int = 1, groups: int = 1) -> Tensor:
        sizes = {"kernel": side, "stride": stride, "dilate": dilate, "pad": side // 2 * dilate}
        return self("Convolution", x, num_filter=width, num_group=groups, **{k: (n, n) for k, n in sizes.items()})

    def norm(self, x: Tensor) -> Tensor:
        return self("BatchNorm", x, eps=1e-5, fix_gamma=False)

    def layer_norm(self, x: Tensor) -> Tensor:
        return self("LayerNorm", x, self.weight(), self.weight(), axis=-1, eps=1e-5)

    def act(self, x: Tensor, kind: str = "relu") -> Tensor:
        return self("Activation", x, act_type=kind)

    def dense(self, x: Tensor, width: int, *weights: Tensor) -> Tensor:
        return self("FullyConnected", x, *weights, num_hidden=width, flatten=False)

    def split(self, x: Tensor, parts: int, axis: int, squeeze: bool = False) -> list[Tensor]:
        node = self("SliceChannel", x, num_outputs=parts, axis=axis, squeeze_axis=squeeze).node
        return [Tensor(node, part) for part in range(parts)]

    def concat(self, *parts: Tensor, dim: int = 1) -> Tensor:
        return self("Concat", *parts, dim=dim, num_args=len(parts))


def picture(draw: Draw) -> Data:
    return {"data": draw.picture(_SIDE)}


def mobile_classifier() -> Graph:
    """Hard swish, then an inverted residual block with ReLU6 and squeeze-and-excitation."""
    n = Layers()
    x = n.norm(n.conv(n.var("data"), 8, stride=2))
    gate = n("_div_scalar", n("clip", n("_plus_scalar", x, scalar=3), a_min=0, a_max=6), scalar=6)
    stem = n("elemwise_mul", x, gate)
    x = n("clip", n.norm(n.conv(stem, 16, side=1)), a_min=0, a_max=6)
    x = n("clip", n.norm(n.conv(x, 16, groups=16)), a_min=0, a_max=6)
    squeezed = n.act(n.dense(n("mean", x, axis=(2, 3)), 8))
    x = n("broadcast_mul", x, n("Reshape", n.act(n.dense(squeezed, 16), "sigmoid"), shape=(0, 0, 1, 1)))
    x = n("elemwise_add", stem, n.norm(n.conv(x, 8, side=1)))
    x = n("Pooling", x, pool_type="max", kernel=(2, 2), stride=(2, 2), pooling_convention="full")
    x = n("Flatten", n("Pooling", x, pool_type="avg", global_pool=True, kernel=(1, 1)))
    return n.graph(n("softmax", n.dense(n("Dropout", x, p=0.2), 10), axis=-1))


def inception_classifier() -> Graph:
    """It normalises its own input, and gives its five best classes too."""
    n = Layers()
    x = n("_mul_scalar", n("_minus_scalar", n.var("data"), scalar=0.45), scalar=1.7)
    x = n("LRN", n.act(n.conv(x, 8)), nsize=5, alpha=1e-4, beta=0.75, knorm=2)
    x = n("Pooling", x, pool_type="max", kernel=(3, 3), stride=(2, 2), pooling_convention="full")
    pooled = n("Pooling", x, pool_type="avg", kernel=(3, 3), stride=(1, 1), pad=(1, 1))
    mixed = n.concat(n.act(n.conv(x, 4)), n("LeakyReLU", n.conv(pooled, 4, side=1), act_type="leaky", slope=0.1))
    x = n("elemwise_add", n("elemwise_add", x, mixed), n.conv(n.act(n.norm(mixed)), 8, groups=2))
    x = n("Pooling", n.act(x), pool_type="max", kernel=(2, 2), stride=(2, 2))
    scores = n("softmax", n("FullyConnected", x, num_hidden=10), axis=1)
    return n.graph(scores, n("topk", scores, k=5, axis=1))


def segmenter() -> Graph:
    """A U-Net with a dilated middle. Its only output is a class for each pixel."""
    n = Layers()
    padded = n("Pad", n.var("data"), mode="reflect", pad_width=(0, 0, 0, 0, 1, 1, 1, 1))
    fine = n.act(n.norm(n("Convolution", padded, num_filter=8, kernel=(3, 3))))
    x = n.conv(n("Pooling", fine, pool_type="max", kernel=(2, 2), stride=(2, 2)), 8)
    middle = n("LeakyReLU", n("InstanceNorm", x, n.weight(), n.weight(), eps=1e-5), act_type="elu", slope=1.0)
    x = n.act(n.norm(n.conv(middle, 8, stride=2)))
    context = n.act(n.conv(n("mean", x, axis=(2, 3), keepdims=True), 8, side=1), "tanh")
    x = n("broadcast_add", n("elemwise_add", x, n.conv(x, 8, dilate=2)), context)
    x = n("Deconvolution", x, num_filter=8, kernel=(4, 4), stride=(2, 2), pad=(1, 1))
    x = n("UpSampling", n("elemwise_add", n.act(x), middle), scale=2, sample_type="nearest", num_args=1)
    x = n("_contrib_BilinearResize2D", n.conv(n.concat(x, fine), 5, side=1), height=24, width=24)
    return n.graph(n("argmax", n("softmax", x, axis=1), axis=1))


def regions(draw: Draw) -> Data:
    count, last = 4 * draw.batch, 4 * _SIDE - 1
    corners = np.sort(draw.random.uniform(0, last, (count, 2, 2)), axis=1).reshape(count, 4)
    rois = np.hstack([draw.whole(0, draw.batch - 1, count, 1), corners]).astype("float32")
    return {"data": draw.picture(_SIDE, channels=4), "rois": rois}


def box_head() -> Graph:
    """The second stage of an R-CNN: it scores given regions, and moves and clips their boxes."""
    n = Layers()
    features, rois = n.act(n.norm(n.conv(n.var("data"), 8))), n.var("rois")
    x = n("_contrib_ROIAlign", features, rois, pooled_size=(3, 3), spatial_scale=0.25, sample_ratio=2)
    x = n.act(n("FullyConnected", x, num_hidden=_WIDTH))
    low, high = n.split(n("slice_axis", rois, axis=1, begin=1, end=5), 2, axis=1)
    size = n("_plus_scalar", n("elemwise_sub", high, low), scalar=1)
    shift, growth = n.split(n("_mul_scalar", n.dense(x, 4), scalar=0.2), 2, axis=1)
    centre = n("elemwise_add", low, n("_mul_scalar", size, scalar=0.5))
    centre = n("elemwise_add", centre, n("elemwise_mul", shift, size))
    half = n("_div_scalar", n("elemwise_mul", n("exp", n("_minimum_scalar", growth, scalar=4.135)), size), scalar=2)
    boxes = n.concat(n("elemwise_sub", centre, half), n("elemwise_add", centre, half))
    return n.graph(n("softmax", n.dense(x, 5), axis=-1), n("clip", boxes, a_min=0, a_max=4 * _SIDE - 1))


def masked_sequences(draw: Draw) -> Data:
    batch, steps = draw.batch, draw.steps
    mask = np.maximum(draw.whole(0, 1, batch, steps, steps), np.eye(steps, dtype="float32"))
    return {"data": draw.real(batch, steps, _WIDTH), "mask": mask, "lengths": draw.whole(1, steps, batch)}


def transformer() -> Graph:
    """One encoder block with two heads, and the mean of each sequence's valid steps."""
    n = Layers()
    data, lengths = n.var("data"), n.var("lengths")

    def heads(x: Tensor) -> Tensor:
        apart = n("transpose", n("Reshape", x, shape=(0, 0, 2, -1)), axes=(0, 2, 1, 3))
        return n("Reshape", apart, shape=(-3, 0, 0))

    query, key, value = map(heads, n.split(n.dense(data, 3 * _WIDTH), 3, axis=2))
    scores = n("_div_scalar", n("batch_dot", query, key, transpose_b=True), scalar=(_WIDTH / 2) ** 0.5)
    hidden = n("_mul_scalar", n("_rminus_scalar", n("repeat", n.var("mask"), repeats=2, axis=0), scalar=1), scalar=-1e4)
    x = n("batch_dot", n("softmax", n("elemwise_add", scores, hidden), axis=-1), value)
    x = n("Reshape", n("transpose", n("Reshape", x, shape=(-4, -1, 2, 0, 0)), axes=(0, 2, 1, 3)), shape=(0, 0, -1))
    x = n.layer_norm(n("elemwise_add", data, n.dense(x, _WIDTH)))
    x = n.layer_norm(n("elemwise_add", x, n.dense(n("LeakyReLU", n.dense(x, 2 * _WIDTH), act_type="gelu"), _WIDTH)))
    x = n("SequenceMask", x, lengths, use_sequence_length=True, axis=1)
    return n.graph(x, n("broadcast_div", n("sum", x, axis=1), n("expand_dims", lengths, axis=1)))


def words_and_states(draw: Draw) -> Data:
    states = {name: draw.real(draw.batch, _WIDTH) for name in ("hidden", "memory")}
    return {"data": draw.whole(0, _WORDS - 1, draw.batch, 2), **states}


def language_model() -> Graph:
    """An LSTM unrolled for two steps, whose decoder shares the embedding's table."""
    n = Layers()
    table, hidden, memory = n.weight(), n.var("hidden"), n.var("memory")
    words = n("Embedding", n.var("data"), table, input_dim=_WORDS, output_dim=_WIDTH)
    i2h, h2h, outputs = (n.weight(), n.weight()), (n.weight(), n.weight()), []
    for word in n.split(words, 2, axis=1, squeeze=True):
        gates = n("elemwise_add", n.dense(word, 4 * _WIDTH, *i2h), n.dense(hidden, 4 * _WIDTH, *h2h))
        admit, keep, new, show = map(n.act, n.split(gates, 4, axis=1), ("sigmoid", "sigmoid", "tanh", "sigmoid"))
        memory = n("elemwise_add", n("elemwise_mul", keep, memory), n("elemwise_mul", admit, new))
        hidden = n("elemwise_mul", show, n.act(memory, "tanh"))
        outputs.append(hidden)
    logits = n.dense(n("stack", *outputs, axis=1, num_args=2), _WORDS, table)
    return n.graph(n("log_softmax", logits, axis=-1), memory)


def queries(draw: Draw) -> Data:
    count = 5 + (5 if draw.growth[1] > 0 else 0)
    words, items = draw.whole(0, _WORDS - 1, draw.steps, draw.batch), draw.whole(0, _WORDS - 1, draw.batch, count)
    return {
        "data": words,
        "lengths": draw.whole(1, draw.steps, draw.batch),
        "items": items,
        "user": draw.real(draw.batch, 8),
    }


def ranker() -> Graph:
    """A fused GRU reads a query backwards. Items are scored by their cosine with it, and by the user's features."""
    n = Layers()
    lengths = n.var("lengths")
    words = n("Embedding", n.var("data"), n.weight(), input_dim=_WORDS, output_dim=8)
    words = n("SequenceReverse", words, lengths, use_sequence_length=True)
    first = n("zeros_like", n("slice_axis", words, axis=0, begin=0, end=1))
    states = n("RNN", words, n.weight(), first, mode="gru", state_size=8, num_layers=1)
    query = n("SequenceLast", states, lengths, use_sequence_length=True)
    user = n.act(n.dense(n("log1p", n("abs", n.var("user"))), 8), "softrelu")
    query = n("elemwise_add", n("elemwise_add", query, user), n("max", states, axis=0))
    query = n("L2Normalization", n("tanh", n.dense(query, 8)), eps=1e-10)
    items = n("take", n.weight(_WORDS, 8), n.var("items"))
    norms = n("sqrt", n("_plus_scalar", n("sum", n("square", items), axis=2), scalar=1e-6))
    cosines = n("elemwise_div", n("sum", n("broadcast_mul", items, n("expand_dims", query, axis=1)), axis=2), norms)
    scores = n("sigmoid", n("broadcast_add", n("_mul_scalar", cosines, scalar=5), n.dense(user, 1)))
    kept = n("where", n("_greater_scalar", scores, scalar=0.2), scores, n("zeros_like", scores))
    return n.graph(kept, n("argsort", scores, axis=1, is_ascend=False))
