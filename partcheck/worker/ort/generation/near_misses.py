"""Changes one thing in a pattern that its matcher may forget to check. Each change returns what it is called."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from importlib import resources
from random import Random

import numpy as np
import onnx
import onnx.parser
from onnx import helper, numpy_helper

from partcheck.ir.blob import Spec
from partcheck.worker.onnx_protos import Proto
from partcheck.worker.ort.generation.draft import Draft, with_node
from partcheck.worker.ort.generation.operators import Proposer, code_of, registry, values

_SIBLINGS = [
    line.split()
    for line in (
        "Add Sub Mul Div",
        "ReduceMean ReduceMax ReduceMin",
        "Relu LeakyRelu Sigmoid Tanh HardSigmoid Elu Softplus",
        "MaxPool AveragePool",
        "Softmax LogSoftmax",
        "Min Max",
        "Less LessOrEqual Greater Equal",
        "Conv ConvTranspose",
    )
]
_MOVED = ("Transpose", "QuantizeLinear", "DequantizeLinear")
_CHANNELS, _LENGTHS = (3, 4, 8, 16), (1, 2, 3, 4, 5, 6, 8)


@cache
def patterns() -> list[Proto]:
    text = (resources.files(__package__) / "patterns.txt").read_text()
    return [onnx.parser.parse_graph(part) for part in re.sub("#.*", "", text).strip().split("\n\n")]


def drawn(random: Random, pattern: Proto) -> Draft:
    """Returns the pattern at some lengths, which are often all equal, so that a wrong axis still fits."""
    equal, lengths = random.choice([4, 8]) if random.random() < 0.4 else 0, dict[str, int]()

    def length(dim: Proto) -> int:
        choices = _CHANNELS if dim.dim_param in "CM" else _LENGTHS[dim.dim_param != "B" :]
        return dim.dim_value or lengths.setdefault(dim.dim_param, equal or random.choice(choices))

    draft = Draft(int(pattern.name.rpartition("_")[2]), outputs=[each.name for each in pattern.output])
    draft.constants = {each.name: numpy_helper.to_array(each) for each in pattern.initializer}
    for each in pattern.input:
        kind = each.type.tensor_type
        shape, dtype = tuple(map(length, kind.shape.dim)), helper.tensor_dtype_to_np_dtype(kind.elem_type).name
        held = draft.data if each.name.startswith("x") else draft.constants
        held[each.name] = values(random, shape, dtype, is_positive=each.name == "variance")
    for node in pattern.node:
        draft.nodes.append(onnx.NodeProto.FromString(node.SerializeToString()))
        draft.nodes[-1].name = f"{node.op_type.lower()}{len(draft.nodes)}"
    return draft


def enclose(draft: Draft) -> None:
    """Puts a node after each output, since many fusions leave a graph's own outputs alone."""
    draft.outputs = [draft.add("Neg", [name])[0] for name in draft.outputs]


def _operand_order(random: Random, draft: Draft) -> str:
    node = random.choice([node for node in draft.nodes if len(node.input) > 1])
    node.input[-2:] = node.input[-2:][::-1]
    return f"the order of {node.op_type}'s operands"


def _constant_value(random: Random, draft: Draft) -> str:
    name = random.choice([name for name, array in draft.constants.items() if array.size <= 8])
    array = draft.constants[name].copy()
    choices = [0, 1, 2, 3, -1, -2, *[0.5, 1.01 * array.flat[0], -array.flat[0]] * (array.dtype.kind == "f")]
    array.flat[random.randrange(array.size)] = np.array(random.choice(choices)).astype(array.dtype)
    draft.constants[name] = array
    return "a constant's value"


def _constant_shape(random: Random, draft: Draft) -> str:
    name = random.choice(list(draft.constants))
    array, like = draft.constants[name], next(iter(draft.data.values())).shape
    ones, axis = (1,) * random.randint(1, len(like) + 1), random.randrange(len(like))
    spread = values(random, (like[axis], *(1,) * (len(like) - axis - 1)), array.dtype.name, is_positive=True)
    choices = [array.reshape(ones + array.shape), array.reshape(array.shape + ones), array.ravel()[:1], spread]
    draft.constants[name] = random.choice([*choices, array.ravel(), np.asarray(array.flat[0])])
    return "a constant's shape"


def _attribute(random: Random, draft: Draft) -> str:
    node = random.choice([node for node in draft.nodes if onnx.defs.get_schema(node.op_type, draft.opset).attributes])
    schema = onnx.defs.get_schema(node.op_type, draft.opset)
    name = random.choice(sorted(schema.attributes))
    value = Proposer(random, schema, Spec.of(next(iter(draft.data.values())))).attribute(name)
    kept = [each for each in node.attribute if each.name != name]
    del node.attribute[:]
    node.attribute.extend([*kept, *([helper.make_attribute(name, value)] if value is not None else [])])
    return f"{node.op_type}'s {name}"


def _rank(random: Random, draft: Draft) -> str:
    held = random.choice([draft.data, draft.data, draft.constants])
    name = random.choice(list(held))
    shape = held[name].shape
    shape = random.choice([shape[-1:], shape[1:], shape[:1], (2, *shape), (1, *shape), (1, *shape[1:])])
    held[name] = values(random, shape, held[name].dtype.name)
    return "an input's rank"


def _dtype(random: Random, draft: Draft) -> str:
    dtype = random.choice(["float16", "float64", "int32", "int64"])
    for held in (draft.data, draft.constants):
        for name in (name for name, array in held.items() if array.dtype == "float32"):
            is_drawn = dtype[0] == "i" and held[name].size > 1
            held[name] = values(random, held[name].shape, dtype) if is_drawn else held[name].astype(dtype)
    for each in (each for node in draft.nodes for each in node.attribute if each.name == "to" and each.i == 1):
        each.i = code_of(dtype)
    return dtype


def _second_reader(random: Random, draft: Draft) -> str:
    name = random.choice([name for node in draft.nodes for name in node.output if name not in draft.outputs])
    draft.outputs.append(name if random.random() < 0.5 else draft.add("Abs", [name])[0])
    return "a second reader"


def _variable(random: Random, draft: Draft) -> str:
    name = random.choice([name for name, array in draft.constants.items() if array.dtype.kind == "f" and array.ndim])
    draft.data[name] = draft.constants.pop(name)
    return "a weight that is an input"


def _sibling(random: Random, draft: Draft) -> str:
    node, family = random.choice([(node, each) for node in draft.nodes for each in _SIBLINGS if node.op_type in each])
    node.op_type = random.choice(family)
    return "another operator"


def _any_operator(random: Random, draft: Draft) -> str:
    """Passes that move transposes, layouts or Q/DQ pairs have a rule for each operator that may lie between."""
    place = random.choice([n for n, node in enumerate(draft.nodes) if n and node.op_type not in _MOVED])
    old, before = draft.nodes[place], replace(draft, nodes=draft.nodes[:place], outputs=[draft.nodes[place].input[0]])
    (read,) = before.results() or [None]
    ops = [op.removeprefix("onnx::") for op in sorted(registry())]
    schema = onnx.defs.get_schema(
        random.choice([op for op in ops if read is not None and onnx.defs.has(op, draft.opset)]), draft.opset
    )
    grown = with_node(random, before, schema, Spec.of(read))
    grown.nodes[-1].name, grown.nodes[-1].output[0] = f"{schema.name.lower()}_new", old.output[0]
    draft.nodes[place], draft.data, draft.constants = grown.nodes[-1], grown.data, grown.constants
    return schema.name


def _other_source(random: Random, draft: Draft) -> str:
    place = random.randrange(len(draft.nodes))
    node, (first, *_) = draft.nodes[place], draft.data.values()
    draft.data["other"] = values(random, first.shape, first.dtype.name)
    earlier = [*draft.data, *(name for each in draft.nodes[:place] for name in each.output)]
    node.input[random.randrange(len(node.input))] = random.choice(earlier)
    return "another source"


#: Each raises IndexError if the pattern has nothing of its kind.
CHANGES: list[Callable[[Random, Draft], str]] = [
    *[_attribute, _any_operator] * 4,
    *[_operand_order, _constant_value, _constant_shape, _rank] * 2,
    *[_dtype, _second_reader, _variable, _sibling, _other_source],
]
