"""Small odd sizes for a probe. Inference says which of them its operators accept."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import cycle
from math import gcd

from partcheck.ir import surgery
from partcheck.ir.blob import Shape, Spec
from partcheck.ir.graph import Graph, Node, Tensor, attribute_numbers
from partcheck.ir.roles import Role, variable_uses

Resize = Callable[[Shape], Shape]
# 19 channels fill a vector of 16, 8 or 4 lanes, and leave a tail.
_BATCH, _CHANNELS, _SIDES = 3, 19, (7, 5, 3)
_WIDTHS = ("num_filter", "num_hidden", "input_dim", "output_dim")
_LONG, _LEAST_SHORTENED, _SMALL_FACTORS = 4096, 100, 16 * 9 * 25 * 7
MOST_ELEMENTS = 1 << 22


def variants(graph: Graph, shortens: bool = True) -> Iterator[Graph]:
    """The oddest first, and the model's own sizes last."""
    uses = variable_uses(graph)
    inferred = {name for name, use in uses.items() if use.role.is_parameter or use.role in (Role.STATE, Role.LABEL)}
    shapes = [_shape(node) for _, node in graph.variables() if node.name not in inferred]
    odd = _odd(shapes, window=max(map(_window, graph.nodes)))
    lengths = dict(
        zip(dict.fromkeys(n for shape in shapes for n in shape if n > 1), cycle((_CHANNELS, *_SIDES, 11, 9)))
    )

    def kept(length: int) -> int:
        """A long list of boxes is cut to a divisor, which keeps the small factors that a Reshape may need."""
        divisor = gcd(length, _SMALL_FACTORS)
        return divisor if shortens and length > _LONG and divisor >= _LEAST_SHORTENED else length

    def keeping(axis: int) -> Resize:
        return lambda shape: tuple(
            kept(old) if n == axis % len(shape) else new for n, (old, new) in enumerate(zip(shape, odd(shape)))
        )

    yield _resized(graph, inferred, odd, narrow=True)
    yield _resized(graph, inferred, lambda shape: tuple(lengths.get(length, length) for length in shape), narrow=True)
    for resize in (keeping(1), keeping(-1), lambda shape: (*odd(shape)[:1], *shape[1:])):
        yield _resized(graph, inferred, resize, narrow=False)
    yield graph


def like_the_models(graph: Graph) -> list[Graph]:
    """For a backend that takes only certain sizes: the model's own or, if those are too large, its own channels."""
    return [graph, list(variants(graph, shortens=False))[2]]


def outline(graph: Graph) -> Hashable:
    """The same for graphs that differ only in their names and sizes."""
    oddest = next(variants(graph))
    return oddest.heads, tuple(
        (n.kind, n.inputs, n.attrs.get("__shape__"), n.attrs.get("__dtype__")) for n in oddest.nodes
    )


def kind_without_width(node: Node) -> Hashable:
    is_depthwise = node.attrs.get("num_group", "1") == node.attrs.get("num_filter") != "1"
    sized = (*_WIDTHS, *["num_group"] * is_depthwise)
    return replace(node, attrs={**node.attrs, **dict.fromkeys(sized, "")}).kind


def odd_operands(nodes: Sequence[Node], operands: Sequence[Tensor], specs: Mapping[Tensor, Spec]) -> dict[Tensor, Spec]:
    """A small odd size for the operands of a kernel that keeps its weights, and so its channels."""
    first, shapes = nodes[0], {operand: specs[operand].shape for operand in operands}
    sides = () if first.op == "FullyConnected" else tuple(side + _window(first) for side in _SIDES)
    shapes = {
        operand: (_BATCH, *shape[1:2], *(*sides, *shape[2 + len(sides) :])[: len(shape[2:])])
        for operand, shape in shapes.items()
    }
    if first.op == "Convolution" and first.inputs[0] in shapes:  # An addend has the shape of the result.
        result = _convolved(first, shapes[first.inputs[0]])
        shapes = {operand: shape if operand == first.inputs[0] else result for operand, shape in shapes.items()}
    return {operand: specs[operand]._replace(shape=shape) for operand, shape in shapes.items()}


def _convolved(node: Node, shape: Shape) -> Shape:
    kernel, stride, dilation, pad = (
        attribute_numbers(node.attrs.get(key, "")) or (default,) * len(shape[2:])
        for key, default in (("kernel", 1), ("stride", 1), ("dilate", 1), ("pad", 0))
    )
    sides = ((n + 2 * p - d * (k - 1) - 1) // s + 1 for n, k, s, d, p in zip(shape[2:], kernel, stride, dilation, pad))
    return (shape[0], int(node.attrs["num_filter"]), *sides)


def is_small(graph: Graph) -> bool:
    return sum(Spec(_shape(node), "").size for _, node in graph.variables()) <= MOST_ELEMENTS


def _shape(variable: Node) -> Shape:
    return attribute_numbers(variable.attrs["__shape__"])


def _window(node: Node) -> int:
    """How much of a picture's side a kernel uses up, rounded up to an even number."""
    kernel, dilation = (max(attribute_numbers(node.attrs.get(key, "")), default=1) for key in ("kernel", "dilate"))
    reach = 0 if node.flag("global_pool") else (kernel - 1) * dilation
    return reach + reach % 2


def _odd(shapes: Sequence[Shape], window: int) -> Resize:
    """A length of 1 stays, as it may be broadcast. Only a batch of 1 in every input grows."""
    is_batch = all(shape[:1] == (1,) for shape in shapes)

    def resize(shape: Shape) -> Shape:
        template = (_BATCH, _CHANNELS, *(side + window for side in _SIDES), *[_BATCH] * len(shape))
        template = (_CHANNELS,) if len(shape) == 1 else template
        return tuple(
            new if old > 1 or (is_batch and not axis) else 1 for axis, (old, new) in enumerate(zip(shape, template))
        )

    return resize


def _resized(graph: Graph, inferred: Collection[str], resize: Resize, narrow: bool) -> Graph:
    """With `narrow`, layers get few channels too."""
    changed = {}
    for place, node in enumerate(graph.nodes):
        attrs = dict(node.attrs)
        if node.is_variable:
            shape = _shape(node)
            del attrs["__shape__"]
            attrs |= {} if node.name in inferred else {"__shape__": str(resize(shape))}
        elif narrow:
            is_depthwise = attrs.get("num_group", "1") == attrs.get("num_filter") != "1"
            attrs |= {key: str(_CHANNELS) for key in (*_WIDTHS, *["num_group"] * is_depthwise) if key in attrs}
        changed[place] = replace(node, attrs=attrs)
    return surgery.with_nodes(graph, changed)
