"""What partcheck knows about ONNX's operators. In a graph, each has its domain before its name, as in `onnx::Conv`."""

from __future__ import annotations

from typing import Collection

from partcheck.ir.blob import Shape
from partcheck.ir.graph import Graph, Node, Tensor, attribute_numbers

#: Attributes of a node: its own message, and the names of its outputs in the file. And a data input's declared axes.
PROTO, OUTPUTS, AXES = "__proto__", "__outputs__", "__axes__"
#: Marks control flow with a sampler in a body.
DRAWS = "__draws__"
#: Marks a variable that the file holds the values of.
CONSTANT = "__init__"


def named(words: str) -> frozenset[str]:
    return frozenset(word if "::" in word else f"onnx::{word}" for word in words.split())


LAYERS = named("Conv ConvTranspose Gemm MatMul ConvInteger MatMulInteger QLinearConv QLinearMatMul LSTM GRU RNN")
QUANTISE, DEQUANTISE = "onnx::QuantizeLinear", "onnx::DequantizeLinear"
QUANTISERS = named("QuantizeLinear DynamicQuantizeLinear")
#: How a Cast spells float32, float16, float64 and bfloat16.
FLOAT_CODES = ("1", "10", "11", "16")
RANKING = named("TopK NonMaxSuppression")
STEPS = named(
    """ArgMax ArgMin Sign Round Floor Ceil Where Equal Less LessOrEqual Greater GreaterOrEqual Not And Or Xor OneHot
    NonZero Hardmax Unique IsNaN IsInf QuantizeLinear DynamicQuantizeLinear"""
)
MOVES = named(
    """Reshape Flatten Transpose Squeeze Unsqueeze Concat Split Slice Tile Expand Pad Identity Gather GatherElements
    GatherND DepthToSpace SpaceToDepth Shape Size ConstantOfShape Relu Abs Neg Clip Max Min ReduceMax ReduceMin MaxPool
    GlobalMaxPool TopK Trilu Compress ReverseSequence Dropout SequenceConstruct SequenceAt SequenceInsert SequenceEmpty
    SequenceErase SequenceLength SplitToSequence ConcatFromSequence Optional OptionalGetElement OptionalHasElement"""
)
SAMPLERS = named("RandomNormal RandomUniform RandomNormalLike RandomUniformLike Multinomial Bernoulli")
SUMS = named(
    """ReduceSum ReduceMean ReduceL1 ReduceL2 ReduceSumSquare ReduceLogSum ReduceLogSumExp AveragePool GlobalAveragePool
    LpPool GlobalLpPool"""
)
#: Their formulas subtract nearly equal terms.
CANCELLING = named("LogSoftmax Softplus Elu Selu Celu Gelu Mish HardSigmoid HardSwish com.microsoft::Gelu")
#: They take whole numbers for more than their value, as an exponent or as something to count with.
COUNTING = named("Cast CastLike Floor Ceil Round Equal Pow Mod Range OneHot") | STEPS
#: What a data input is taken for by the slot that it reaches, and the operators that it reaches that slot through.
LOOKUPS, ORDERINGS = named("Gather GatherElements"), named("Less LessOrEqual Greater GreaterOrEqual")
MASKING = named("Sub Mul Where Not And Or Equal")
CARRYING = named("Cast Reshape Flatten Squeeze Unsqueeze Transpose Identity Slice Expand Tile Concat")
CONTROL_FLOW = named("If Loop Scan SequenceMap")
#: They read only the shape of their first input.
SHAPE_READERS = named("Shape Size RandomNormalLike RandomUniformLike EyeLike")
#: Whatever their inputs, the values decide the shape of the result.
_DATA_DEPENDENT = named("NonZero NonMaxSuppression Unique Compress If Loop Range ConstantOfShape")
#: All but their first input say what shape the result has.
_SHAPED_BY_THE_REST = named(
    "Reshape Expand Slice TopK Tile Pad Resize Upsample OneHot Split Squeeze Unsqueeze CenterCropPad Col2Im AffineGrid"
)


def is_onnx(graph: Graph) -> bool:
    return any(PROTO in node.attrs for node in graph.nodes)


def shaping_inputs(node: Node) -> tuple[Tensor, ...]:
    """Returns the inputs whose values say what shape the result has."""
    if node.op in _DATA_DEPENDENT:
        return node.inputs
    return node.inputs[1:] if node.op in _SHAPED_BY_THE_REST or node.op.startswith("onnx::Reduce") else ()


def dependence(graph: Graph, data: Collection[str]) -> tuple[set[int], set[int]]:
    """Returns the nodes whose values depend on those of the data or on chance, and the nodes whose shapes do."""
    by_value = {place for place, node in graph.variables() if node.name in data}
    by_shape: set[int] = set()
    for place, node in graph.operators():
        sources = {source.node for source in node.inputs}
        if sources & by_shape or any(source.node in by_value for source in shaping_inputs(node)):
            by_shape.add(place)
        if place in by_shape or is_sampler(node) or (sources & by_value and node.op not in SHAPE_READERS):
            by_value.add(place)
    return by_value, by_shape


def structural(graph: Graph, data: Collection[str]) -> set[int]:
    """Returns the nodes that work out shapes from constants and from other shapes. No rounding may move those."""
    by_value = dependence(graph, data)[0]
    found = {source.node for node in graph.nodes for source in shaping_inputs(node)} - by_value
    for place in reversed(range(len(graph.nodes))):
        if place in found:
            found |= {source.node for source in graph.nodes[place].inputs} - by_value
    return found


def is_sampler(node: Node) -> bool:
    return node.op in SAMPLERS or DRAWS in node.attrs


def overhangs(node: Node, shape: Shape) -> bool:
    """Says whether its window is larger than its padded input. The CPU provider allows that, and others need not."""
    window, pads = (attribute_numbers(node.attrs.get(key, "")) for key in ("kernel_shape", "pads"))
    is_padded_to_fit = node.attrs.get("auto_pad", "").startswith("SAME")
    return not is_padded_to_fit and any(
        length > side + sum(pads[axis :: len(window)]) for axis, (length, side) in enumerate(zip(window, shape[2:]))
    )
