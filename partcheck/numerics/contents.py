"""Seeded values for inputs with a meaning: valid for their reader, and such that it has work to do."""

from __future__ import annotations

from typing import Any, Callable, Iterable, Mapping

import numpy as np

from partcheck.ir.blob import Array, Shape, Spec
from partcheck.ir.graph import Graph, Node, Tensor, attribute_numbers
from partcheck.ir.onnx_operators import LOOKUPS
from partcheck.ir.roles import Content, Kind, Use, origin, takes_coordinates
from partcheck.ir.tracing import reaching
from partcheck.numerics.draws import is_channels_last

# Few enough that boxes of one class meet.
_CLASSES = 3
# With a length of 0 they would read outside their data.
_NEEDING_A_STEP = ("SequenceLast", "SequenceReverse", "RNN", "CTCLoss")
# Two writes to one element would race.
_SCATTERING = ("scatter_nd", "_scatter_set_nd", "_npx_index_update", "_contrib_index_copy")


def picture_side(data: Iterable[str], uses: Mapping[str, Use], specs: Mapping[str, Spec]) -> int:
    """The shorter side of the model's largest picture, or 1 if it takes none."""
    shapes = [specs[name].shape for name in data if len(specs[name].shape) == 4 and not uses[name].content]
    return max((min(shape[1:3] if is_channels_last(shape) else shape[2:]) for shape in shapes), default=1)


class Site:
    """A variable, seen from the slot that gives it its meaning."""

    def __init__(
        self, graph: Graph, specs: Mapping[Tensor, Spec], content: Content, picture_side: int, is_at_edge: bool = False
    ) -> None:
        self._is_at_edge = is_at_edge
        self._graph, self._specs, self._content, self._side = graph, specs, content, picture_side
        reader, self._slot = content.path[-1]
        self._node = graph.nodes[reader]

    def draw(self, spec: Spec, random: Any, number: int = 0) -> Array:
        """`number` counts the passes."""
        return np.array(self._values(spec.shape, random, number), order="C").astype(spec.dtype).reshape(spec.shape)

    @property
    def has_one_value(self) -> bool:
        """Whether nothing else is valid, as for an index into a table of one row."""
        sites = self._sites()
        return self._content.kind is Kind.INDEX and all(s._node.op != "one_hot" and s._choices() == 1 for s in sites)

    def _sites(self) -> list[Site]:
        return [Site(self._graph, self._specs, each, self._side, self._is_at_edge) for each in self._content.each()]

    def _for_several_tables(self, shape: Shape, random: Any, number: int) -> Array:
        """Gives each element an index into the smallest table that it reaches."""
        values = np.zeros(shape)
        for site in sorted(self._sites(), key=Site._choices, reverse=True):
            mask = reaching(self._graph, self._specs, site._content.path, shape)
            values[mask] = site._values((int(mask.sum()),), random, number)
        return values

    def _values(self, shape: Shape, random: Any, number: int) -> Array:
        kind = self._content.kind
        if 0 in shape:
            return np.zeros(shape)
        if kind is Kind.MASK:
            return self._mask(shape, random, number)
        if self._content.others:
            return self._for_several_tables(shape, random, number)
        if kind is Kind.INDEX:
            count = max(1, self._choices())
            if self._node.op in _SCATTERING:
                return _spread(count, shape, random)
            # An index of -1 is how a row of zeros is asked of one_hot.
            least = -1 if self._node.op == "one_hot" else 0
            return self._with_ends(random.integers(0, count, shape), (least, count - 1), random)
        if kind is Kind.LENGTH:
            shortest, longest = self._length_range()
            lengths = shortest + _spread(max(1, longest - shortest + 1), shape, random)
            return self._with_ends(lengths, (shortest if self._node.op in _NEEDING_A_STEP else 0, longest), random)
        if kind is Kind.ANCHOR_SIZES:
            return random.uniform(0.2, 0.6, shape) * self._side
        return self._laid_out(shape, random)

    def _with_ends(self, values: Array, ends: tuple[int, int], random: Any) -> Array:
        """At an edge, puts the least and the most that are valid among the values."""
        if self._is_at_edge:
            places = random.permutation(values.size)[:2]
            values.flat[places] = random.permutation(ends)[: len(places)]
        return values

    def _laid_out(self, shape: Shape, random: Any) -> Array:
        """Columns differ in meaning, so these are drawn as the reader sees them, and taken back to the variable."""
        draws: dict[Kind, Callable[[Shape, Any], Array]] = {
            Kind.COORDINATES: self._coordinates,
            Kind.TRANSCRIPT: self._transcript,
            Kind.ROIS: self._rois,
            Kind.BOXES: self._boxes,
            Kind.DETECTIONS: self._detections,
            Kind.OBJECTS: self._objects,
            Kind.IMAGE_INFO: self._image_info,
        }
        steps = [(self._graph.nodes[reader], slot) for reader, slot in self._content.path]
        if not all(source in self._specs for node, _ in steps[:-1] for source in node.inputs):
            return np.zeros(shape)  # Shapes that depend on values hide the layout. Zeros are valid in any.
        try:
            values = draws[self._content.kind](self._shape(self._slot, shape), random)
        except (ValueError, IndexError):  # The reader's shapes make no sense, which MXNet may yet accept.
            return np.zeros(shape)
        for node, slot in reversed(steps[:-1]):
            values = _undone(node, slot, [self._specs[source].shape for source in node.inputs], values)
        return values

    def _shape(self, slot: int, unknown: Shape = (1, 1, 1, 1)) -> Shape:
        spec = self._specs.get(self._node.inputs[slot])
        return spec.shape if spec else unknown

    def _number(self, key: str, default: int) -> int:
        return (*attribute_numbers(self._node.attrs.get(key, "")), default)[0]

    def _mask(self, shape: Shape, random: Any, number: int) -> Array:
        """Both values in every row: a softmax over nothing is only rounding."""
        width = next((length for length in reversed(shape) if length > 1), 1)
        ranks = random.random(shape or 1).reshape(-1, width).argsort(axis=1)
        if self._node.op == "_contrib_boolean_mask":  # Its output keeps one shape from pass to pass.
            return ranks < (width + 1) // 2
        counts = random.integers(1, width, (len(ranks), 1)) if width > 1 else np.full((len(ranks), 1), 1 - number % 2)
        return ranks < (self._with_ends(counts, (0, width), random) if len(ranks) > 2 and self._slot else counts)

    def _choices(self) -> int:
        """How many values an index can take without running out of range."""
        node = self._node
        if self._range_size():
            return self._range_size()
        if takes_coordinates(node):
            return min(self._indexed_shape()[: self._shape(self._slot)[0]])
        if node.op == "_unravel_index":
            return int(np.prod(attribute_numbers(node.attrs["shape"])))
        if node.op == "_contrib_box_encode":
            return self._shape(3)[1]
        leading = node.op in ("take", *LOOKUPS, "_contrib_index_copy", "_npi_advanced_indexing")
        axis = 1 if node.flag("multi_output") else self._number("axis", 0 if leading else -1)
        return self._number("input_dim", 0) or self._number("depth", 0) or self._axis_length(axis)

    def _indexed_shape(self) -> Shape:
        return attribute_numbers(self._node.attrs.get("shape", "")) or self._shape(0)

    def _axis_length(self, axis: int) -> int:
        shape = self._shape(0) or (1,)
        return shape[axis % len(shape)]

    def _range_size(self) -> int:
        """Of the `arange` that the reader compares the variable with, if it does."""
        if len(self._node.inputs) != 2:
            return 0
        source = Tensor(origin(self._graph, self._node.inputs[1 - self._slot].node))
        is_compared = any(word in self._node.op.lower() for word in ("equal", "less", "greater"))
        return self._specs[source].size if is_compared and source in self._specs else 0

    def _length_range(self) -> tuple[int, int]:
        if self._node.op != "CTCLoss":
            return 1, self._range_size() or self._axis_length(
                self._number("axis", -1 if "soft" in self._node.op else 0)
            )
        # An alignment may need a blank between any two labels, so they get half of the shortest data.
        steps = self._shape(0)[0]
        if self._slot == 2 and self._node.flag("use_data_lengths"):
            return (steps + 1) // 2, steps
        return 1, min(self._shape(1)[-1], (steps + 3) // 4)

    def _transcript(self, shape: Shape, random: Any) -> Array:
        first = int(self._node.attrs.get("blank_label", "first") == "first")
        labels = first + random.integers(0, max(1, self._shape(0)[-1] - 1), shape)
        if self._node.flag("use_label_lengths"):
            return labels
        lengths = 1 + _spread(self._length_range()[1], (*shape[:-1], 1), random)
        return np.where(np.arange(shape[-1]) < lengths, labels, first - 1)

    def _coordinates(self, shape: Shape, random: Any) -> Array:
        whole = self._indexed_shape()
        bounds = (*whole, *[1] * shape[0])[: shape[0]] if shape else whole[:1]
        flat = _spread(int(np.prod(bounds)), shape[1:], random)
        return np.reshape(np.unravel_index(flat, bounds), shape)

    def _rois(self, shape: Shape, random: Any) -> Array:
        rows, features = shape[:-1], self._shape(0)
        picture = np.array(features[:-3:-1]) / float(self._node.attrs.get("spatial_scale", 1))
        sizes = random.uniform(0.1, 1, (*rows, 2))
        corners = random.random((*rows, 2)) * (1 - sizes)
        corners, sizes = (part * np.maximum(picture - 1, picture / 2) for part in (corners, sizes))
        if self._node.op == "_contrib_RROIAlign":  # Shrunk so that it stays inside at any angle.
            shrunk = sizes * sizes.min(axis=-1, keepdims=True) / np.linalg.norm(sizes, axis=-1, keepdims=True)
            box = [corners + sizes / 2, shrunk, random.uniform(-90, 90, (*rows, 1))]
        else:
            box = [corners, corners + sizes]
        return _rows(shape, [_spread(features[0], (*rows, 1), random), *box])

    def _boxes(self, shape: Shape, random: Any) -> Array:
        node = self._node
        layout = node.attrs.get("in_format") or node.attrs.get("format")
        is_centred = layout == "center" if layout else node.op == "_contrib_box_decode"
        side = 1 if "MultiBox" in node.op else self._side
        return _rows(shape, [_overlapping(shape[:-1], is_centred, random) * side])

    def _detections(self, shape: Shape, random: Any) -> Array:
        rows, start, count = shape[:-1], self._number("coord_start", 2), int(np.prod(shape[:-1]))
        values = random.random(shape)
        box = values[..., start : start + 4]
        box[...] = self._boxes(box.shape, random)
        # Distinct, so that their order is defined, and squared, so that some fall below any usual threshold.
        values[..., self._number("score_index", 1)] = ((_spread(count, rows, random) + random.random()) / count) ** 2
        if self._number("id_index", -1) >= 0:
            values[..., self._number("id_index", -1)] = _spread(_CLASSES, rows, random)
        return values

    def _objects(self, shape: Shape, random: Any) -> Array:
        classes = _spread(max(1, self._shape(2)[1] - 1), (*shape[:-1], 1), random)
        values = _rows(shape, [classes, _overlapping(shape[:-1], False, random)])
        values[0, max(1, shape[1] - 1) :] = -1  # Padding, as in any real batch.
        return values

    def _image_info(self, shape: Shape, random: Any) -> Array:
        picture = np.array(self._shape(0)[2:]) * self._number("feature_stride", 16)
        return _rows(shape, [np.broadcast_to(picture, (*shape[:-1], 2)), random.uniform(0.8, 1.6, (*shape[:-1], 1))])


def _spread(count: int, shape: Shape, random: Any) -> Array:
    """Whole numbers below `count`, of which none repeats before all have come."""
    size = int(np.prod(shape))
    return random.permutation(np.resize(random.choice(count, min(count, size), replace=False), size)).reshape(shape)


def _overlapping(rows: Shape, is_centred: bool, random: Any) -> Array:
    """In the unit square. Each strays from one box by its own measure, so that pairs overlap at every IoU."""
    stray = random.random((*rows, 1)) ** 2
    centres = 0.5 + stray * random.uniform(-0.25, 0.25, (*rows, 2))
    sizes = 0.3 + stray * random.uniform(-0.2, 0.2, (*rows, 2))
    return np.concatenate([centres, sizes] if is_centred else [centres - sizes / 2, centres + sizes / 2], axis=-1)


def _rows(shape: Shape, columns: list[Array]) -> Array:
    """The columns side by side, cut or filled with zeros to the width of `shape`."""
    return np.concatenate([*columns, np.zeros(shape)], axis=-1)[..., : shape[-1]]


def _undone(node: Node, slot: int, shapes: list[Shape], output: Array) -> Array:
    """An input from which a rearranging node makes `output`, as far as that input has a say."""
    shape, numbers = shapes[slot], {key: attribute_numbers(text) for key, text in node.attrs.items()}
    if node.op.endswith("transpose"):
        axes = numbers.get("axes", ())
        return output.transpose(np.argsort(np.mod(axes, len(shape)))) if len(axes) == len(shape) else output.T
    if node.op == "SwapAxis":
        return output.swapaxes(*(numbers.get(key, (0,))[0] for key in ("dim1", "dim2")))
    if node.op in ("Concat", "_npi_concatenate"):
        axis = (numbers.get("dim") or numbers.get("axis") or (int(node.op == "Concat"),))[0]
        if output.ndim != len(shape):  # With no axis, numpy flattens them.
            axis, shapes = 0, [(int(np.prod(each)),) for each in shapes]
        return np.split(output, np.cumsum([each[axis] for each in shapes]), axis)[slot].reshape(shape)
    if node.op == "slice_axis":
        axis = numbers["axis"][0]
        return output.take(np.arange(shape[axis]) - numbers["begin"][0] % shape[axis], axis, mode="wrap")
    if output.size == np.prod(shape):
        return output.reshape(shape)
    padded = (1,) * (output.ndim - len(shape)) + shape
    return output[tuple(map(slice, padded))].reshape(shape)  # Tiled or broadcast.
