"""Chooses and names the axes that an exported file leaves free, and the sizes at which that is checked."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count

from partcheck.engine.effort import Effort, affordable
from partcheck.engine.reference import Reference
from partcheck.errors import PartcheckError, listing, suggest
from partcheck.ir.blob import Blob, Shape
from partcheck.ir.graph import Tensor
from partcheck.ir.roles import Role
from partcheck.models.dimensions import Dimension, resized
from partcheck.models.feeds import Feeds
from partcheck.models.prepared import LARGE_TENSOR_BYTES
from partcheck.numerics.draws import is_channels_last
from partcheck.options import Options
from partcheck.protocol.onnx_jobs import Resizing

# In steps. The first few differ in what a stride of 2, 3 or 4 leaves over, and the last is far from all of them.
_LONGER = (1, 2, 3, 10, 45)
_FEWEST_TRIED, _MOST_TRIED, _WORTH = 2, 8, 4


@dataclass(frozen=True)
class FreeAxes:
    named: Mapping[str, Dimension] = field(default_factory=dict)
    #: Those of one dimension come before those of several.
    resizings: Sequence[Resizing] = ()

    def without(self, names: Collection[str]) -> FreeAxes:
        kept = {name: each for name, each in self.named.items() if name not in names}
        return FreeAxes(kept, [each for each in self.resizings if kept.keys() >= set(each.dimensions)])

    def changed_in(self, data: Mapping[str, Blob]) -> list[str]:
        """Names the dimensions that have another length in this data."""
        lengths = {name: data[each.axes[0][0]].spec.shape[each.axes[0][1]] for name, each in self.named.items()}
        return [name for name, length in lengths.items() if length != self.named[name].length]

    def spelled(self, feeds: Feeds) -> dict[str, str]:
        names = {axis: name for name, each in self.named.items() for axis in each.axes}
        read = {
            name: shape
            for name, shape in feeds.model.data_shapes.items()
            if feeds.model.uses[name].role is not Role.LABEL
        }
        return {
            name: f"({', '.join(names.get((name, axis), str(length)) for axis, length in enumerate(shape))})"
            for name, shape in read.items()
        }

    def to_prove(self, feeds: Feeds, effort: Effort) -> list[dict[str, Shape]]:
        """Returns several data shapes for each dimension, as the effort allows, and those in which all differ."""
        most = affordable(effort, feeds.model.cost * len(self.named), _FEWEST_TRIED, _MOST_TRIED, _WORTH)
        chosen: list[Resizing] = []
        for group in dict.fromkeys(each.dimensions for each in self.resizings):
            own = [each for each in self.resizings if each.dimensions == group]
            chosen += own[:_FEWEST_TRIED]
            chosen += [each for each in own[_FEWEST_TRIED:most] if not _is_large(feeds, each)]
        places = {name: Tensor(feeds.model.graph.input_places(name)[0]) for name in feeds.model.data}
        return [{name: each.shapes[place] for name, place in places.items()} for each in chosen]


def free_axes(reference: Reference, options: Options) -> FreeAxes:
    feeds = reference.feeds
    found = [] if options.fixed_shape else _chosen(feeds, reference.dimensions, options.free)
    alone = {each: [{each: length} for length in _lengths(each)] for each in found}
    shapes = {
        each: list(filter(None, (_inferred(feeds, change) for change in changes))) for each, changes in alone.items()
    }
    names = _names(feeds, shapes)
    resizings = [Resizing((names[each],), one) for each in found for one in shapes[each]]
    together = ({each: each.length + each.step * (first + 2 * n) for n, each in enumerate(found)} for first in (1, 4))
    joint = filter(None, (_inferred(feeds, change) for change in together)) if found[1:] else ()
    return FreeAxes(
        {names[each]: each for each in found}, [*resizings, *(Resizing(tuple(names.values()), one) for one in joint)]
    )


def fixed_by_the_model(reference: Reference) -> list[str]:
    """Returns a remark on the axes that the model takes at one length only, with the node that refuses others."""
    feeds = reference.feeds
    shapes, free = feeds.model.data_shapes, {axis for each in reference.dimensions for axis in each.axes}
    told = []
    for name, shape in shapes.items():
        for axis, length in enumerate(shape) if feeds.model.uses[name].role.is_main_data else ():
            if (name, axis) not in free:
                dimension = Dimension(((name, axis),), length, 1)
                node = feeds.model.refusing_node(feeds.weights, resized(shapes, {dimension: 2 * length + 32}))
                told += [f"axis {axis} of {name} (node {node})"] * bool(node)
    return [f"The model takes only one length on {listing(told, 8)}."] if told else []


def _is_large(feeds: Feeds, resizing: Resizing) -> bool:
    """Says whether a tensor grows large, as the output of a segmenter does with a batch of dozens."""
    own = feeds.model.signature.tensors
    specs = (own[tensor]._replace(shape=shape) for tensor, shape in resizing.shapes.items() if tensor in own)
    return any(spec.nbytes > LARGE_TENSOR_BYTES for spec in specs)


def _chosen(feeds: Feeds, found: list[Dimension], asked: Mapping[str, Sequence[int]]) -> list[Dimension]:
    shapes, axes = feeds.model.data_shapes, set()
    for name, listed in asked.items():
        if name not in shapes:
            raise PartcheckError(f"--free: the model has no data {name!r}. {suggest(name, shapes)}")
        for axis in listed:
            axes.add((name, axis + len(shapes[name]) * (axis < 0)))
    for name, axis in axes.difference(*(each.axes for each in found)):
        raise PartcheckError(f"--free {name}={axis}: the model takes {name} at no other length there. Leave it out.")
    return [each for each in found if not asked or axes.intersection(each.axes)]


def _lengths(dimension: Dimension) -> list[int]:
    """The cheapest that show most come first: one step longer, a short odd one, and the least."""
    _, own, step = dimension
    first, *longer = (own + step * steps for steps in _LONGER if step * steps <= max(64, 2 * own))
    short = own - step * (own // step // 3 * 2 | 1)
    return [length for length in dict.fromkeys([first, short, 1, *longer]) if 0 < length != own]


def _inferred(feeds: Feeds, change: Mapping[Dimension, int]) -> dict[Tensor, Shape]:
    target = feeds.model.at(resized(feeds.model.data_shapes, change), feeds.weights)
    return {tensor: spec.shape for tensor, spec in target.signature.tensors.items()} if target else {}


def _names(feeds: Feeds, resized_shapes: Mapping[Dimension, list[dict[Tensor, Shape]]]) -> dict[Dimension, str]:
    """The batch is a picture's first axis, a fused RNN's second, or else the one that the first output begins with."""
    graph, own, shapes = feeds.model.graph, feeds.model.signature.tensors, feeds.model.data_shapes
    steps = [node.inputs[0] for _, node in graph.operators() if node.op == "RNN"]

    def moves(dimension: Dimension, tensor: Tensor, axis: int) -> bool:
        lengths = (each.get(tensor, ())[axis : axis + 1] for each in resized_shapes[dimension])
        return tensor in own and any(length != own[tensor].shape[axis : axis + 1] for length in lengths)

    def word(dimension: Dimension) -> str:
        for name, axis in dimension.axes:
            if len(shapes[name]) == 4 and graph.uses(["Convolution", "Pooling"]):
                words = ["batch", "channels", "height", "width"]
                return words[(0, 2, 3, 1)[axis] if is_channels_last(shapes[name]) else axis]
        is_batch = moves(dimension, steps[0], 1) if steps else moves(dimension, graph.heads[0], 0)
        return "batch" if is_batch else "length"

    names: dict[Dimension, str] = {}
    for dimension in resized_shapes:
        stem = word(dimension)
        numbered = (f"{stem}{number if number > 1 else ''}" for number in count(1))
        names[dimension] = next(name for name in numbered if name not in names.values())
    return names
