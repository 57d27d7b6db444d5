"""ONNX tensors that can be computed with in Python's own notation. Each step writes a node."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Callable, Iterable, Union

import numpy as np

if TYPE_CHECKING:
    from partcheck.worker.export.site import Site

END = np.iinfo("int64").max
#: A number, or a list of them, takes the dtype of the term that it meets.
Operand = Union["Term", float, Iterable[float]]


def _binary(op: str, dtype: str = "", is_reflected: bool = False) -> Callable[[Term, Any], Term]:
    def method(self: Term, other: Operand) -> Term:
        left, right = (self.like(other), self) if is_reflected else (self, other)
        return left.op(op, right, dtype=dtype)

    return method


class Term:
    def __init__(self, site: Site, name: str, dtype: str) -> None:
        self.site, self.name, self.dtype = site, name, dtype

    __add__, __radd__ = _binary("Add"), _binary("Add", is_reflected=True)
    __sub__, __rsub__ = _binary("Sub"), _binary("Sub", is_reflected=True)
    __mul__, __rmul__ = _binary("Mul"), _binary("Mul", is_reflected=True)
    __truediv__, __rtruediv__ = _binary("Div"), _binary("Div", is_reflected=True)
    __pow__, __rpow__ = _binary("Pow"), _binary("Pow", is_reflected=True)
    __matmul__ = _binary("MatMul")
    __lt__, __le__ = _binary("Less", "bool"), _binary("LessOrEqual", "bool")
    __gt__, __ge__ = _binary("Greater", "bool"), _binary("GreaterOrEqual", "bool")
    __and__, __or__, __xor__ = _binary("And"), _binary("Or"), _binary("Xor")
    equals = _binary("Equal", "bool")

    def __neg__(self) -> Term:
        return self.op("Neg")

    def __invert__(self) -> Term:
        return self.op("Not")

    def __abs__(self) -> Term:
        return self.op("Abs")

    def like(self, value: Operand) -> Term:
        return value if isinstance(value, Term) else self.site.term(value, self.dtype)

    def ints(self, values: Term | Iterable[Term | int]) -> Term:
        """Returns a vector of whole numbers, of which some may be known only when the file runs."""
        if isinstance(values, Term):
            return values
        parts = list(values)
        if not any(isinstance(part, Term) for part in parts):
            return self.site.term(parts, "int64")
        first, *others = (part if isinstance(part, Term) else self.site.term([part], "int64") for part in parts)
        return first.joined(*others, axis=0)

    def op(self, op: str, *others: Operand, dtype: str = "", **attrs: Any) -> Term:
        name = self.site.op(op, self.name, *(self.like(other).name for other in others), **attrs)
        return Term(self.site, name, dtype or self.dtype)

    def cast(self, dtype: str) -> Term:
        return self if dtype == self.dtype else Term(self.site, self.site.cast(self.name, dtype), dtype)

    def where(self, chosen: Term, other: Operand) -> Term:
        return self.op("Where", chosen, chosen.like(other), dtype=chosen.dtype)

    def clip(self, low: Operand, high: Operand) -> Term:
        return self.op("Min", high).op("Max", low)

    def sum(self, *axes: int) -> Term:
        return self.op("ReduceSum", self.ints(axes), keepdims=1)

    def mean(self, *axes: int) -> Term:
        return self.op("ReduceMean", axes=axes)

    def largest(self, count: Term | int, axis: int = -1) -> tuple[Term, Term]:
        """Returns the values and their places. Equal values keep their order."""
        values, places = self.site.ops("TopK", 2, self.name, self.ints([count]).name, axis=axis)
        return Term(self.site, values, self.dtype), Term(self.site, places, "int64")

    def lengths(self) -> Term:
        return self.op("Shape", dtype="int64")

    def length(self, axis: int) -> Term:
        """Returns a vector that holds just that length."""
        return self.lengths().op("Gather", [axis])

    def counted(self) -> Term:
        """Returns 0, 1 and so on, up to the one whole number that this holds."""
        return self.like(0).op("Range", self.op("Squeeze"), 1)

    def reshape(self, *shape: Term | int) -> Term:
        return self.op("Reshape", self.ints(shape))

    def expand(self, *shape: Term | int) -> Term:
        return self.op("Expand", self.ints(shape))

    def unsqueeze(self, *axes: int) -> Term:
        return self.op("Unsqueeze", self.ints(axes))

    def transpose(self, *axes: int) -> Term:
        return self.op("Transpose", perm=axes)

    def slice(self, axis: int, start: Term | int, end: Term | int = END) -> Term:
        return self.op("Slice", self.ints([start]), self.ints([end]), self.ints([axis]))

    def joined(self, *others: Term, axis: int) -> Term:
        return self.op("Concat", *others, axis=axis)

    def taken(self, places: Term, axis: int) -> Term:
        return self.op("GatherElements", places, axis=axis)

    def padded(self, before: Iterable[Term | int], after: Iterable[Term | int], filler: float = 0) -> Term:
        return self.op("Pad", self.ints([*before, *after]), filler)
