"""One MXNet node on its way to ONNX: what a cure may ask about it, and the means to write its nodes."""

from __future__ import annotations

import operator
import re
from dataclasses import dataclass, field
from functools import reduce
from itertools import count
from typing import Any, Callable, Iterable, Mapping, NamedTuple, Sequence

import numpy as np
from onnx import helper, numpy_helper

from partcheck.ir.bfloat16 import BFLOAT16
from partcheck.ir.blob import DTYPES
from partcheck.ir.graph import Node, attribute_numbers
from partcheck.ir.schema import Schema
from partcheck.worker.export.lengths import fitted
from partcheck.worker.export.terms import END, Term
from partcheck.worker.onnx_protos import Proto

CODES = {np.dtype(name): helper.np_dtype_to_tensor_dtype(np.dtype(name)) for name in DTYPES if name != BFLOAT16}
#: Before its slot, the name of each input of a node that is converted alone.
INPUT = "input"


class Converted(NamedTuple):
    nodes: list[Proto]
    constants: list[Proto]
    outputs: list[str]


class Operand(NamedTuple):
    name: str
    shape: tuple[int, ...]
    dtype: str
    #: For each axis, its length at each of the sizes that are known.
    lengths: tuple[tuple[int, ...], ...]

    def is_free(self, axis: int) -> bool:
        return len(set(self.lengths[axis])) > 1


class Draft:
    """The ONNX graph so far."""

    def __init__(self, reserved: set[str], data: Sequence[Operand]) -> None:
        self.nodes: list[Proto] = []
        self.constants: list[Proto] = []
        self.data, self._taken = data, reserved
        self._first_open = 0

    def fresh(self, stem: str, word: str) -> str:
        # ONNX Runtime makes names of its own with underscores, and trips over namesakes.
        names = (f"{stem}/{word}{number or ''}" for number in count())
        name = next(name for name in names if name not in self._taken)
        self._taken.add(name)
        return name

    def emit(self, stem: str, op: str, inputs: Sequence[str], outputs: int = 1, **attrs: Any) -> list[str]:
        names = [self.fresh(stem, op) for _ in range(outputs)]
        self.nodes.append(helper.make_node(op, inputs, names, name=names[0], **attrs))
        return names

    def name_as(self, made: Sequence[str], names: Sequence[str]) -> None:
        """Gives the results of the MXNet node that was just written their final names."""
        if len(made) < len(names):
            raise NotImplementedError(f"only {len(made)} of its {len(names)} outputs are converted")
        for old, new in zip(made, names):
            own = self.nodes[self._first_open :]
            if old in names or not any(old in node.output for node in own):
                self.nodes.append(helper.make_node("Identity", [old], [new], name=new))
                continue
            for entries in (each for node in own for each in (node.input, node.output)):
                entries[:] = [new if name == old else name for name in entries]
        self._first_open = len(self.nodes)


@dataclass
class Site:
    draft: Draft
    #: MXNet's, from an operator, its attributes and the dtypes of its inputs.
    converter: Callable[[str, Mapping[str, str], Sequence[str]], Converted]
    node: Node
    schema: Schema
    inputs: list[Operand]
    results: list[Operand]
    #: A later node, such as a logarithm, makes much of its tiny results.
    is_magnified: bool
    #: Of the cures that were applied.
    reasons: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        #: With MXNet's defaults filled in, in the usual spelling.
        self.attrs = self.schema.spelled_out(self.node.op_attrs)

    @property
    def x(self) -> str:
        return self.inputs[0].name

    @property
    def shape(self) -> tuple[int, ...]:
        return self.inputs[0].shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    def flag(self, key: str) -> bool:
        return self.attrs.get(key) == "True"

    def number(self, key: str) -> float:
        return float(self.attrs[key])

    def numbers(self, key: str) -> list[float]:
        return list(map(float, re.findall(r"[-+.\de]+", self.attrs[key])))

    def integer(self, key: str) -> int:
        return int(self.attrs[key])

    def integers(self, key: str) -> tuple[int, ...]:
        return attribute_numbers(self.attrs.get(key, ""))

    def axes(self, key: str = "axis") -> list[int]:
        """Counted from the front."""
        return [axis % self.rank for axis in self.integers(key)]

    def reduced_axes(self) -> list[int]:
        listed, every = self.axes(), list(range(self.rank))
        return [axis for axis in every if (axis in listed) != self.flag("exclude")] if listed else every

    @property
    def terms(self) -> list[Term]:
        return [Term(self, each.name, each.dtype) for each in self.inputs]

    def term(self, value: Any, dtype: str) -> Term:
        return Term(self, self.constant(list(value) if isinstance(value, range) else value, dtype), dtype)

    def length(self, slot: int, axis: int) -> Term:
        """Returns that of an input's axis, as a vector of one."""
        operand = self.inputs[slot]
        return self.terms[slot].length(axis) if operand.is_free(axis) else self.term([operand.shape[axis]], "int64")

    def op(self, op: str, *inputs: str, **attrs: Any) -> str:
        return self.ops(op, 1, *inputs, **attrs)[0]

    def ops(self, op: str, outputs: int, *inputs: str, **attrs: Any) -> list[str]:
        return self.draft.emit(self.results[0].name, op, inputs, outputs, **attrs)

    def constant(self, value: Any, dtype: str | None = None) -> str:
        """By default in the dtype of the node's result."""
        name = self.draft.fresh(self.results[0].name, "constant")
        self.draft.constants.append(numpy_helper.from_array(np.asarray(value, dtype or self.results[0].dtype), name))
        return name

    def ints(self, values: Iterable[int]) -> str:
        return self.constant(list(values), "int64")

    def cast(self, x: str, dtype: str) -> str:
        return self.op("Cast", x, to=CODES[np.dtype(dtype)])

    def reshape(self, x: str, *shape: int) -> str:
        return self.op("Reshape", x, self.ints(shape))

    def slice(self, x: str, axis: int, start: int, end: int = END) -> str:
        return self.op("Slice", x, self.ints([start]), self.ints([end]), self.ints([axis]))

    def lengths(self, may_leave_one: bool = False) -> Term:
        """Returns the result's shape, worked out from the inputs' as the file runs. One length may be left as -1."""
        result = self.results[0]
        free = [axis for axis in range(len(result.shape)) if result.is_free(axis)]
        found = {axis: self._worked_out(result.lengths[axis]) for axis in free if not may_leave_one or free[1:]}
        left = [axis for axis in free if found.get(axis) is None][:1] if may_leave_one else []
        lengths = [-1 if axis in left else found.get(axis) or own for axis, own in enumerate(result.shape)]
        return self.term(0, "int64").ints(lengths)

    def as_result(self, x: str) -> list[str]:
        """Reshapes it to the shape that MXNet gives."""
        return [self.op("Reshape", x, self.lengths(may_leave_one=True).name)]

    def _worked_out(self, wanted: tuple[int, ...]) -> Term | None:
        for operands in (self.inputs, self.draft.data):
            axes = [(each, axis) for each in operands for axis in range(len(each.lengths)) if each.is_free(axis)]
            formula = fitted(wanted, [each.lengths[axis] for each, axis in axes])
            if formula:
                factors = (Term(self, axes[n][0].name, "").length(axes[n][1]) for n in formula.factors)
                length: Term = reduce(operator.mul, factors)
                return length if formula[1:] == (1, 0, 1) else (length * formula.times + formula.plus) / formula.over
        return None

    def convert(self, *inputs: str, **changes: object) -> list[str]:
        """By MXNet's converter. `inputs` replace the node's first ones, and a change to None drops an attribute."""
        attrs = {key: str(value) for key, value in {**self.attrs, **changes}.items() if value is not None}
        made = self.converter(self.node.op, attrs, [each.dtype for each in self.inputs])
        sources = [*inputs, *(each.name for each in self.inputs[len(inputs) :])]
        names, stem = {f"{INPUT}{slot}": name for slot, name in enumerate(sources)}, self.results[0].name
        for constant in made.constants:
            names[constant.name] = constant.name = self.draft.fresh(stem, "constant")
        for node in made.nodes:
            names.update({name: self.draft.fresh(stem, node.op_type) for name in node.output})
            node.input[:], node.output[:] = ([names.get(name, name) for name in e] for e in (node.input, node.output))
            node.name = node.output[0]
        self.draft.nodes += made.nodes
        self.draft.constants += made.constants
        return [names[name] for name in made.outputs]
