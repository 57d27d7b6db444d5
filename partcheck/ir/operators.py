"""What partcheck knows about operators. One that is in no table here still works, with cautious defaults."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Iterable, Mapping, Sequence

from partcheck.ir import onnx_operators as onnx
from partcheck.ir.blob import Spec
from partcheck.ir.graph import Graph, Node, Tensor

LINEAR = frozenset(["Convolution", "Convolution_v1", "Deconvolution", "FullyConnected"])
BATCH_NORMS = frozenset(["BatchNorm", "BatchNorm_v1", "_contrib_SyncBatchNorm", "_contrib_BatchNormWithReLU"])
#: They take a label, which only their backward pass reads.
LOSS_OUTPUTS = frozenset(
    f"{kind}Output" for kind in ["Softmax", "SVM", "LinearRegression", "LogisticRegression", "MAERegression"]
)
#: What an accelerator typically takes.
DENSE = LINEAR | {"BatchNorm", "Activation", "Pooling", "elemwise_add"}
#: Their `subgraphs` are bodies to run, not regions that a backend made.
CONTROL_FLOW = frozenset(["_foreach", "_while_loop", "_cond", "_npx_foreach", "_npx_while_loop", "_npx_cond"])
#: They can leave part of their output as they found it in memory.
PARTIAL_WRITERS = frozenset(["_contrib_ROIAlign"])

#: They order or drop rows by value, so rounding upstream can permute their results.
RANKING = onnx.RANKING | frozenset(
    "topk sort argsort _contrib_box_nms _contrib_MultiBoxDetection _contrib_Proposal _contrib_MultiProposal".split()
)
_SORTS, _DECISIONS = ("topk", "argsort"), ("indices", "mask")
_STEPS = onnx.STEPS | frozenset(
    "sign round rint floor ceil trunc fix argmax argmin argmax_channel one_hot where logical_not".split()
)
_COMPARISON = re.compile(r"(broadcast)?_(not_equal|equal|(greater|lesser)(_equal)?|logical_(and|or|xor))(_scalar)?")
_MOVES = onnx.MOVES | frozenset(
    """Reshape reshape_like Flatten transpose SwapAxis expand_dims squeeze Concat stack SliceChannel _split_v2 slice
    slice_axis slice_like tile repeat reverse Pad Crop _copy BlockGrad broadcast_to broadcast_axis broadcast_like
    depth_to_space space_to_depth take pick gather_nd Embedding zeros_like ones_like shape_array size_array _zeros
    _ones _full relu abs negative clip max min _maximum _minimum _maximum_scalar _minimum_scalar
    broadcast_maximum broadcast_minimum topk sort argsort""".split()
)
_SAMPLER = re.compile(
    r"_(random|sample|image_random)_(?!pdf).*|_shuffle|_np__random_shuffle|_contrib_dgl_.*_sample"
    r"|_npi_(uniform|normal|bernoulli|choice|exponential|gamma|gumbel|laplace|logistic|multinomial|pareto|powerd"
    r"|rayleigh|weibull)(_n)?"
)
_SUMS = onnx.SUMS | frozenset(
    "sum mean nansum norm moments Pooling Pooling_v1 _np_sum _npi_sum _npi_mean _npx_pooling".split()
)
_ARITHMETIC = _SUMS | frozenset(
    """square sqrt rsqrt negative abs relu clip dot batch_dot add_n Activation LeakyReLU LayerNorm InstanceNorm softmax
    tanh sigmoid Reshape Flatten transpose SwapAxis expand_dims squeeze Concat SliceChannel slice slice_axis
    _copy""".split()
)
_ELEMENTWISE = re.compile(
    r"(elemwise_|broadcast_|_|_npi_)r?(add|plus|sub|subtract|minus|mul|multiply|div|true_divide)(_scalar)?"
)
#: Input slots of which only the shape is read.
_SHAPE_SLOTS = {
    **dict.fromkeys(onnx.SHAPE_READERS, 0),
    **dict.fromkeys(["zeros_like", "ones_like", "shape_array", "size_array", "_npi_full_like"], 0),
    **dict.fromkeys(["_contrib_MultiBoxPrior", "_contrib_arange_like", "_contrib_index_array"], 0),
    **dict.fromkeys(["slice_like", "reshape_like", "broadcast_like", "_identity_with_attr_like_rhs", "Crop"], 1),
}


def value_inputs(node: Node) -> list[Tensor]:
    """The inputs whose values the node reads."""
    shape_slot = 0 if node.op.startswith("_random_") and node.op.endswith("_like") else _SHAPE_SLOTS.get(node.op)
    return [source for slot, source in enumerate(node.inputs) if slot != shape_slot]


def unread_labels(graph: Graph) -> set[str]:
    """The inputs that only a backward pass reads."""
    read = (source for node in graph.nodes for source in node.inputs[: 1 if node.op in LOSS_OUTPUTS else None])
    return set(graph.input_names()) - {graph.nodes[tensor.node].name for tensor in (*read, *graph.heads)}


def forward_inputs(node: Node) -> list[Tensor]:
    """The inputs whose values a forward pass reads."""
    return list(node.inputs[:1]) if node.op in LOSS_OUTPUTS else value_inputs(node)


def read_tensors(graph: Graph) -> set[Tensor]:
    """The tensors whose values matter. MXNet's memory planner lets the others hold anything."""
    return {*graph.heads, *(source for _, node in graph.operators() for source in value_inputs(node))}


def is_random(node: Node, training: bool) -> bool:
    if node.op == "Dropout":
        return (training or node.attrs.get("mode") == "always") and float(node.attrs.get("p", 0.5)) > 0
    if node.op == "RNN":
        return training and float(node.attrs.get("p", 0)) > 0
    if node.op == "LeakyReLU":
        return training and node.attrs.get("act_type") == "rrelu"
    return is_sampler(node) or any(is_random(inner, training) for body in node.subgraphs for inner in body.nodes)


def is_sampler(node: Node) -> bool:
    """Its randomness, unlike dropout's, cannot be turned off."""
    return (
        onnx.is_sampler(node)
        or bool(_SAMPLER.fullmatch(node.op))
        or any(is_sampler(n) for body in node.subgraphs for n in body.nodes)
    )


def is_exact(node: Node) -> bool:
    """Whether the node only moves, selects or compares values, so that it adds no rounding."""
    if is_relu(node):
        return True
    if node.op in ("Pooling", "Pooling_v1"):
        return node.attrs.get("pool_type", "max") == "max"
    if node.op == "Cast":
        return "float" not in node.attrs.get("dtype", "")
    if node.op == "onnx::Cast":
        return node.attrs["to"] not in onnx.FLOAT_CODES
    if node.op in onnx.QUANTISERS:  # They divide before they round.
        return False
    return node.op in _MOVES or node.op in _STEPS or compares(node)


def compares(node: Node) -> bool:
    """Whether it tests a condition on each element, such as `x > 0.5`."""
    return bool(_COMPARISON.fullmatch(node.op))


def is_piecewise_constant(node: Node) -> bool:
    """Whether its result stays the same under most small changes to its input."""
    is_step = node.op in RANKING or _without_numpy_prefix(node.op) in _STEPS
    return is_step or compares(node) or (_function(node) in ("Cast", "cast") and is_exact(node))


def gives_ranks(node: Node, output: int) -> bool:
    """Whether this output holds the places of its input's elements, in sorted order."""
    ranks = {"indices": 0, "both": 1}.get(node.attrs.get("ret_typ", "indices"))
    return (node.op in ("topk", "argsort") and output == ranks) or (node.op == "onnx::TopK" and output == 1)


def gives_rank_mask(node: Node) -> bool:
    return node.op == "topk" and node.attrs.get("ret_typ") == "mask"


def leaves_ties_open(node: Node) -> bool:
    """Says whether its result depends on the order of equal values, which is up to the kernel."""
    return gives_rank_mask(node) or gives_ranks(node, 0) or gives_ranks(node, 1)


def ranked_axis(node: Node) -> int | None:
    """Returns the axis that a sort runs along. None stands for all elements."""
    axis = node.attrs.get("axis", "-1")
    return None if axis == "None" else int(axis)


def hides_values(node: Node) -> bool:
    """Says whether its result holds only decisions, such as labels or signs, and none of the values that it read."""
    gives_values = (
        node.op in RANKING and node.attrs.get("ret_typ", "indices" if node.op in _SORTS else "") not in _DECISIONS
    )
    return is_piecewise_constant(node) and not (gives_values or selects(node))


def order_keepers(graph: Graph, specs: Mapping[Tensor, Spec]) -> dict[int, int]:
    """Returns the nodes that only rankings read and that keep their order, each with the node at the start of that."""
    readers, heads = graph.readers(), {head.node for head in graph.heads}
    kept: dict[int, list[Node]] = {}
    for place, node in reversed(list(graph.operators())):
        rankings = [each for reader, _ in readers[place] for each in kept.get(reader, [graph.nodes[reader]])]
        rank = len(specs[Tensor(place)].shape) if Tensor(place) in specs else 0
        if rank and place not in heads and all(_keeps_order(node, ranking, rank) for ranking in rankings):
            kept[place] = rankings
    starts: dict[int, int] = {}
    for place in sorted(kept):
        source = graph.nodes[place].inputs[0].node
        starts[place] = starts.get(source, source)
    return starts


def _keeps_order(node: Node, ranking: Node, rank: int) -> bool:
    axis = ranking.attrs.get("axis", "-1" if ranking.op in _SORTS else "None")
    if ranking.op not in ("argmax", "argmin", *_SORTS) or not hides_values(ranking):
        return False
    if node.op in ("softmax", "log_softmax") and len(node.inputs) == 1 and axis != "None":
        is_along = (int(axis) - int(node.attrs.get("axis", -1))) % rank == 0
        coldest = 1e-6 if ranking.op == "argmax" else 0.1  # A cold softmax ties all but the largest at zero.
        return is_along and coldest <= float(node.attrs.get("temperature", "1").replace("None", "1")) <= 10
    return node.op in ("_mul_scalar", "_div_scalar") and 1e-3 <= float(node.attrs.get("scalar", 1)) <= 1e3


def table_of(node: Node) -> Tensor | None:
    """Returns the input whose rows it looks up, if it is a lookup."""
    is_take = node.op == "take" and node.attrs.get("axis", "0") == "0"
    return node.inputs[0] if is_take else node.inputs[1] if node.op.endswith("Embedding") else None


def is_identity(node: Node) -> bool:
    """Says whether it hands on its input as it is, outside training."""
    return node.op in ("Dropout", "_copy", "BlockGrad")


def may_keep_state(node: Node) -> bool:
    """Says whether it runs the user's code, which may remember earlier passes."""
    return node.op == "Custom"


def without_dropout(node: Node) -> Node:
    drops = node.op in ("Dropout", "RNN") and is_random(node, training=True)
    return replace(node, attrs={**node.attrs, "p": "0"}) if drops else node


def copy_of(source: Tensor) -> Node:
    return Node("_copy", "copy", (source,))


def multiplications(node: Node, inputs: Sequence[Spec], output: Spec) -> int:
    """Counts those of a layer or a matrix product. Other operators have too few to matter."""
    if node.op in LINEAR or node.op in ("onnx::Conv", "onnx::ConvTranspose"):
        return output.size * inputs[1].size // max(1, inputs[1].shape[0])
    if node.op == "RNN":  # Each step of each sample meets every weight.
        return inputs[0].size // max(1, inputs[0].shape[-1]) * inputs[1].size
    if re.search(r"dot$|matmul|gemm", node.op.lower()) and len(inputs) > 1:
        # For (b, m, k) times (b, k, n), whichever of them is transposed.
        batch = output.size // max(1, Spec(output.shape[-2:], "").size)
        return int((inputs[0].size * inputs[1].size * output.size / max(1, batch)) ** 0.5)
    return 0


def selects(node: Node) -> bool:
    """Whether its first input says which of the others it passes on, or which branch runs."""
    return _function(node).startswith("where") or node.op in ("_cond", "_npx_cond")


def saturates(node: Node) -> bool:
    return _function(node) in (
        "sigmoid",
        "tanh",
        "softsign",
        "erf",
        "exp",
        "softmax",
        "log_softmax",
        "SoftmaxActivation",
    )


def has_sigmoid(node: Node) -> bool:
    return node.op in ("sigmoid", "LogisticRegressionOutput", "RNN") or node.attrs.get("act_type") == "sigmoid"


def squashes(node: Node) -> bool:
    """Says whether it is a sigmoid or its like, which kernels get right to the roundoff of 1 and not of the result."""
    return has_sigmoid(node) or _function(node) in ("sigmoid", "tanh", "erf")


def is_often_approximate(node: Node) -> bool:
    """Says whether fast kernels for it trade accuracy, as Winograd's and those with a polynomial for exp do."""
    return (
        node.op in LINEAR | onnx.LAYERS
        or saturates(node)
        or node.attrs.get("act_type") in ("gelu", "elu", "selu", "softrelu")
    )


def selector_of(node: Node) -> str:
    """Spells the node's kernel as --accuracy takes it."""
    key = next((key for key in ("act_type", "pool_type", "mode") if key in node.attrs), None)
    op = node.op.rpartition("::")[2]
    return f"{op}:{key}:{node.attrs[key]}" if key else op


def is_selected(node: Node, selector: str) -> bool:
    op, *narrowing = selector.split(":", 2)
    return node.op.rpartition("::")[2] == op and (not narrowing or node.attrs.get(narrowing[0]) == narrowing[1])


def declared_error(node: Node, declarations: Iterable[tuple[str, float]]) -> float:
    """Returns the error that is declared for a node's kernel, or 0."""
    return max((error for selector, error in declarations if is_selected(node, selector)), default=0)


def _function(node: Node) -> str:
    if "::" in node.op:
        return node.op.partition("::")[2].lower()
    return node.attrs["act_type"] if node.op in ("Activation", "_npx_activation") else _without_numpy_prefix(node.op)


def magnified(graph: Graph) -> set[int]:
    """The nodes whose tiny results matter, as they reach a logarithm, a root or a reciprocal before any layer."""
    ops = ("log", "log2", "log10", "sqrt", "rsqrt", "reciprocal", "_rdiv_scalar")
    sources = [node.inputs[0] for _, node in graph.operators() if _function(node) in ops]
    found = graph.producers(sources, (), lambda node: [] if is_layer(node) else value_inputs(node))
    return {place for place in found if not is_layer(graph.nodes[place])}


def is_layer(node: Node) -> bool:
    return node.op in LINEAR or node.op in onnx.LAYERS or node.op == "RNN" or normalises(node)


def normalises(node: Node) -> bool:
    """Whether its result stays the same under some shift or scale of its input."""
    return bool(re.search(r"softmax|(layer|instance|group|l2)_?norm", node.op.lower()))


def is_arithmetic(node: Node) -> bool:
    """Whether it is known to treat whole numbers like any others, and never as indices or as keys."""
    if "::" in node.op:
        return node.op not in onnx.COUNTING
    return node.op in _ARITHMETIC or node.op in LINEAR | BATCH_NORMS or bool(_ELEMENTWISE.fullmatch(node.op))


def is_nms(node: Node) -> bool:
    return node.op == "_contrib_box_nms"


def checks_its_sizes(node: Node) -> bool:
    """Says whether inference is known to refuse every size that its kernel cannot take."""
    return is_arithmetic(node) or is_exact(node)


def terms_summed(node: Node, first_input: int, second_input: int, output: int) -> int:
    """How many terms go into each element of its result, from the sizes of these tensors."""
    if node.op in LINEAR:
        return second_input // int(node.attrs.get("num_filter") or node.attrs["num_hidden"])
    if node.op in onnx.LAYERS:  # Exact for two matrices, and of the right order for the others.
        return int(min(second_input, (first_input * second_input / max(1, output)) ** 0.5))
    return first_input // max(1, output) if node.op in _SUMS and not is_exact(node) else 1


def cancellation(node: Node, shape: Sequence[int]) -> float:
    """If its formula subtracts nearly equal terms, how large they are beside its input of this shape. Otherwise 0."""
    if node.op == "InstanceNorm" and set(shape[2:]) <= {1}:  # A value less its own mean, which no nudge moves.
        return max(float(node.attrs.get("eps", 1e-3)), 1e-12) ** -0.5
    kinds = ("softrelu", "log_sigmoid", "mish", "elu", "selu", "gelu")
    return (
        node.op == "log_softmax"
        or node.op in onnx.CANCELLING
        or (node.op in ("Activation", "LeakyReLU") and node.attrs.get("act_type") in kinds)
    )


def fixes_gamma(node: Node) -> bool:
    return node.op in BATCH_NORMS and ("fix_gamma" not in node.attrs or node.flag("fix_gamma"))


def is_relu(node: Node) -> bool:
    return node.op in ("relu", "_npx_relu") or (
        node.op in ("Activation", "_npx_activation") and node.attrs.get("act_type") == "relu"
    )


def _without_numpy_prefix(op: str) -> str:
    return re.sub(r"^_np[ix]?_", "", op)
