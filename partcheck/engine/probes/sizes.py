"""The sizes at which a probe is tried. Inference says which of them its operators accept."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import cycle
from math import gcd
from random import Random
from typing import NamedTuple

from partcheck.ir import operators, surgery, windows
from partcheck.ir.blob import Shape, Spec
from partcheck.ir.graph import Graph, Node, Tensor, attribute_numbers
from partcheck.ir.roles import Role, variable_uses
from partcheck.ir.widths import WIDTHS, is_depthwise, kind_without_width

Resize = Callable[[Shape], Shape]
# Whole-number attributes that say nothing of an input's length. Any other may have to divide one, as `heads` does.
_NO_DIVISORS = {*WIDTHS, *"axis dim dim1 dim2 workspace scalar num_args a_min a_max depth scale nsize".split()}
_LONG, _LEAST_SHORTENED, _SMALL_FACTORS = 4096, 100, 16 * 9 * 25 * 7
MOST_ELEMENTS = 1 << 22


class Size(NamedTuple):
    """The lengths of a probe's data, axis by axis, and the width of its layers."""

    batch: int
    channels: int
    height: int
    width: int
    filters: int


#: 19 channels fill a vector of 16, 8 or 4 lanes, and leave a tail.
ODD = Size(3, 19, 7, 5, 19)
# On each axis, one of these is 1, one fills whole blocks, and some are just past a block of 4, 8, 16 and 64.
_FIRST = (
    ODD,
    Size(5, 67, 4, 9, 17),
    Size(1, 1, 1, 1, 1),
    Size(9, 8, 17, 2, 65),
    Size(4, 64, 8, 8, 32),
    Size(2, 5, 3, 66, 9),
    Size(17, 33, 2, 3, 4),
    Size(65, 2, 1, 4, 5),
    Size(1, 16, 65, 17, 2),
)
LENGTHS = (1, 2, 3, 4, 5, 7, 8, 9, 16, 17, 32, 33, 64, 65, 129)
_MOST_DRAWN, _BLOCK = 20_000, 4


def drawn(seed: int) -> Iterator[Size]:
    """Yields sizes without end: those at which kernels most often go wrong, and then seeded ones."""
    yield from _FIRST
    random = Random(seed)
    while True:
        size = Size(*random.choices(LENGTHS, k=len(Size._fields)))
        if size.batch * max(size.channels, size.filters) * size.height * size.width <= _MOST_DRAWN:
            yield size


def every_remainder(graph: Graph) -> list[Size]:
    """Returns small sizes at which a strided window ends in each way that it can in a block of results."""
    stride = max((n for node in graph.nodes for n in attribute_numbers(node.attrs.get("stride", ""))), default=1)
    sides = range(_BLOCK * stride, 2 * _BLOCK * stride) if 1 < stride <= _BLOCK else range(0)
    return [Size(1, 2, height, width, 2) for height, width in zip(reversed(sides), sides)]


def variants(graph: Graph, size: Size = ODD, shortens: bool = True) -> Iterator[Graph]:
    """Yields the graph at this size, then with more and more of its own sizes, and last as it is."""
    uses = variable_uses(graph)
    inferred = {name for name, use in uses.items() if use.role.is_parameter or use.role in (Role.STATE, Role.LABEL)}
    data = {node.name: _shape(node) for _, node in graph.variables() if node.name not in inferred}
    shapes, tied = list(data.values()), _tied_lengths(graph, data.values())
    by_axis = _by_axis(shapes, size, max(map(_window, graph.nodes)))
    others = (size.channels, size.height, size.width, size.batch, size.filters, 11)
    lengths = dict(zip(dict.fromkeys(n for shape in shapes for n in shape if n > 1 and n not in tied), cycle(others)))

    def by_length(shape: Shape) -> Shape:
        return tuple(lengths.get(length, length) for length in shape)

    def kept(length: int) -> int:
        return _shortened(length) if shortens else length

    def keeping(axis: int) -> Resize:
        return lambda shape: tuple(
            kept(old) if n == axis % len(shape) else new for n, (old, new) in enumerate(zip(shape, by_axis(shape)))
        )

    if not tied:
        yield _resized(graph, inferred, by_axis, size)
    if len(data) > 1 and not tied:  # An addend has whatever shape the layer before it gives.
        yield _resized(graph, inferred | set(list(data)[1:]), by_axis, size)
    yield _resized(graph, inferred, by_length, None if tied else size)
    for resize in () if tied else (keeping(1), keeping(-1), lambda shape: (*by_axis(shape)[:1], *shape[1:])):
        yield _resized(graph, inferred, resize, None)
    yield graph


def like_the_models(graph: Graph) -> list[Graph]:
    """For a backend that takes only certain sizes: the model's own or, if those are too large, its own channels."""
    return [graph, *list(variants(graph, shortens=False))[-4:-3]]


def with_fewer_boxes(graph: Graph) -> Graph:
    """Shortens the inputs that go straight into NMS, which its attributes would otherwise hold at their length."""
    sources = {node.inputs[0].node for _, node in graph.operators() if operators.is_nms(node)}
    for place, node in list(graph.variables()):
        if place in sources:
            graph = surgery.with_attrs(graph, place, __shape__=tuple(map(_shortened, _shape(node))))
    return graph


def form(node: Node, inputs: Sequence[Spec]) -> Hashable:
    """Returns what is the same for nodes that differ only in their names and sizes. A length of 1 may be broadcast."""
    return kind_without_width(node), tuple((spec.dtype, tuple(n > 1 for n in spec.shape[1:])) for spec in inputs)


def elements(graph: Graph) -> int:
    """Counts those of the inputs that declare a shape."""
    return sum(Spec(_shape(node), "").size for _, node in graph.variables() if "__shape__" in node.attrs)


def odd_operands(nodes: Sequence[Node], operands: Sequence[Tensor], specs: Mapping[Tensor, Spec]) -> dict[Tensor, Spec]:
    """A small odd size for the operands of a kernel that keeps its weights, and so its channels."""
    first, shapes = nodes[0], {operand: specs[operand].shape for operand in operands}
    sides = (
        () if windows.fixes_the_sides(first) else tuple(side + _window(first) for side in (ODD.height, ODD.width, 3))
    )
    shapes = {
        operand: (ODD.batch, *shape[1:2], *(*sides, *shape[2 + len(sides) :])[: len(shape[2:])])
        for operand, shape in shapes.items()
    }
    data = first.inputs[0]
    if data in shapes and (result := windows.convolved(first, shapes[data])):  # An addend has the result's shape.
        shapes = {operand: shape if operand == data else result for operand, shape in shapes.items()}
    return {operand: specs[operand]._replace(shape=shape) for operand, shape in shapes.items()}


def _shape(variable: Node) -> Shape:
    return attribute_numbers(variable.attrs["__shape__"])


def _shortened(length: int) -> int:
    """Cuts a long list of boxes to a divisor, which keeps the small factors that a Reshape may need."""
    divisor = gcd(length, _SMALL_FACTORS)
    return divisor if length > _LONG and divisor >= _LEAST_SHORTENED else length


def _window(node: Node) -> int:
    """Returns the window's reach, rounded up to an even number."""
    reach = windows.reach(node)
    return reach + reach % 2


def _tied_lengths(graph: Graph, shapes: Iterable[Shape]) -> set[int]:
    """Returns the lengths that an attribute may tie down: its multiples, and what it multiplies into another length."""
    lengths = {length for shape in shapes for length in shape}
    divisors = {
        int(text)
        for _, node in graph.operators()
        for key, text in node.op_attrs.items()
        if text.isdecimal() and int(text) > 1 and key not in _NO_DIVISORS and not operators.checks_its_sizes(node)
    }
    widths = {int(node.attrs[key]) for node in graph.nodes for key in WIDTHS if key in node.attrs}
    return {n for n in lengths | widths for divisor in divisors if not n % divisor or n * divisor in lengths}


def _by_axis(shapes: Sequence[Shape], size: Size, window: int) -> Resize:
    """Lengths that differ on one axis still do. A length of 1 stays, but for a batch of 1 in every input."""
    is_batch = all(shape[:1] == (1,) for shape in shapes)

    def resize(shape: Shape) -> Shape:
        between = [max(ODD.batch, window + 1)] * (len(shape) - 4)  # The last axis is the one that kernels unroll.
        template = (size.batch, size.channels, size.height + window, *between, size.width + window)
        template = (size.channels,) if len(shape) == 1 else template
        alike = [other for other in shapes if len(other) == len(shape)]
        return tuple(
            new + sorted({other[axis] for other in alike if other[axis] > 1} | {old}).index(old)
            if old > 1 or (is_batch and not axis)
            else 1
            for axis, (old, new) in enumerate(zip(shape, template))
        )

    return resize


def _resized(graph: Graph, inferred: Collection[str], resize: Resize, size: Size | None) -> Graph:
    """With a `size`, layers get its width too, and the data its channels in whole groups."""
    groups = [int(node.attrs.get("num_group", 1)) for _, node in graph.operators() if not is_depthwise(node)]
    unit = max(groups, default=1) if size else 1
    changed = {}
    for place, node in enumerate(graph.nodes):
        attrs = dict(node.attrs)
        if node.is_variable:
            del attrs["__shape__"]
            if node.name not in inferred:
                shape = resize(_shape(node))
                attrs["__shape__"] = str((*shape[:1], *(_in_whole(unit, n) for n in shape[1:2]), *shape[2:]))
        elif size:
            # A depthwise layer is as wide as what it reads, so the layers beside it are too.
            width = size.channels if any(map(is_depthwise, graph.nodes)) else size.filters
            keys = (*WIDTHS, *["num_group"] * is_depthwise(node))
            attrs |= {key: str(_in_whole(unit, width)) for key in keys if key in attrs}
        changed[place] = replace(node, attrs=attrs)
    return surgery.with_nodes(graph, changed)


def _in_whole(unit: int, length: int) -> int:
    return -(-length // unit) * unit
