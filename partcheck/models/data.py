"""The model's data: which inputs it is, what shapes to try for it, and values from users' files."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import TypeVar

import numpy as np

from partcheck.errors import PartcheckError, listing
from partcheck.formats.array_file import is_array_file, read_arrays
from partcheck.formats.checkpoint import Model
from partcheck.ir import onnx_operators, operators
from partcheck.ir.blob import Blob
from partcheck.ir.graph import Graph, Node, attribute_numbers
from partcheck.ir.roles import Use, origin
from partcheck.numerics.edge_values import Bounds

Value = TypeVar("Value")
_PICTURE_SIDES = (224, 300, 512, 416, 299, 227, 256, 112, 96, 64, 32, 28)
# Each attempt costs one inference. Round sides come first, as pooling lets several fit.
_OTHER_SIDES = (*range(8, 641, 8), *(side for side in range(2, 161) if side % 8))
_NEAREST_WEIGHTS, _MOST_COMBINATIONS = 4, 256
_SPLITS = ("SliceChannel", "_split_v2", "slice_axis", "slice")
_FREE_SIDES = (96, 48, 32, 224, 256, 512)
_RNN_GATES = {"lstm": 4, "gru": 3}


@dataclass(frozen=True)
class Inputs:
    """What the user said about a model's inputs, each by its name."""

    shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    dtypes: Mapping[str, str] = field(default_factory=dict)
    files: Mapping[str, str] = field(default_factory=dict)
    #: For all that is synthesised.
    seed: int = 0
    #: The least and the most that synthetic data may hold.
    ranges: Mapping[str, Bounds] = field(default_factory=dict)

    def without(self, names: Collection[str]) -> Inputs:
        def kept(said: Mapping[str, Value]) -> dict[str, Value]:
            return {name: value for name, value in said.items() if name not in names}

        return Inputs(kept(self.shapes), kept(self.dtypes), kept(self.files), self.seed, kept(self.ranges))


def data_names(model: Model, uses: Mapping[str, Use], named: Collection[str]) -> tuple[str, ...]:
    """Raises if a params file lacks a weight: synthesising that one would check another model."""
    missing = [name for name in uses if name not in named and name not in model.weights]
    lacking = [name for name in missing if uses[name].role.is_parameter]
    unclear = [name for name in missing if uses[name].role.is_main_data]
    # Gluon marks every parameter, so in its exports what is unmarked is data, however many inputs that makes.
    marked = {node.name for _, node in model.graph.variables() if "__lr_mult__" in node.attrs}
    is_export = bool(marked) and marked == uses.keys() & model.weights.keys()
    if model.params_file and not model.borrows and not is_export and (named or len(unclear) > 1):
        lacking += unclear
    if model.params_file and lacking:
        fix = "Give the file that was saved with this symbol, or name the inputs that are data with --shape or --input."
        if not uses.keys() & model.weights.keys():
            fix = (
                f"None of its keys ({listing(model.weights, 3)}) is an input of the symbol. "
                "Gluon's save_parameters writes such keys; save the model with export instead."
            )
        raise PartcheckError(f"{model.params_file} lacks {listing(lacking, 20)}. {fix}")
    return tuple(name for name in uses if name in named or (name in missing and not uses[name].role.is_parameter))


def shape_attempts(
    graph: Graph, uses: Mapping[str, Use], unknown: list[str], weights: Mapping[str, Blob]
) -> Iterator[dict[str, tuple[int, ...]]]:
    """Shapes to try for data that has none, the likeliest first."""
    if onnx_operators.is_onnx(graph):
        yield from _declared_attempts(graph, unknown)
        return
    yield {}
    complete = {node.name for _, node in graph.variables() if min(_declared_shape(node), default=0) > 0}
    main = [name for name in unknown if uses[name].role.is_main_data] or unknown
    main = [name for name in main if name not in complete]
    if not main:
        return
    shapes = {name: list(_likely_shapes(graph, name, weights)) for name in main}
    for shape in shapes[main[0]]:
        yield {main[0]: shape}
    if len(main) > 1:
        yield {name: likely[0] for name, likely in shapes.items()}
        for shape in shapes[main[0]]:
            yield dict.fromkeys(main, shape)
    fitted = [list(dict.fromkeys(_fitted_shapes(graph, name, weights))) for name in main]
    yield from ({main[0]: shape} for shape in fitted[0])
    if len(main) > 1:
        nearest = [each[: int(_MOST_COMBINATIONS ** (1 / len(main)))] for each in fitted]
        yield from (dict(zip(main, combination)) for combination in product(*nearest))


def _declared_attempts(graph: Graph, unknown: Collection[str]) -> list[dict[str, tuple[int, ...]]]:
    """Gives lengths to the axes that an ONNX file leaves free. A first axis is taken for the batch."""
    texts = {node.name: node.attrs.get(onnx_operators.AXES) for _, node in graph.variables() if node.name in unknown}
    declared = {name: axes for name, text in texts.items() if text and (axes := json.loads(text)) is not None}

    def shape(axes: list[int | str], batch: int, length: int) -> tuple[int, ...]:
        guesses = (batch, 3, length, length) if len(axes) == 4 else (batch, *[length // 4] * len(axes))
        return tuple(guess if isinstance(own, str) else own for own, guess in zip(axes, guesses))

    attempts = (
        {name: shape(axes, batch, n) for name, axes in declared.items()} for n in _FREE_SIDES for batch in (2, 1)
    )
    return list({repr(attempt): attempt for attempt in attempts}.values())


def open_batches(graph: Graph, names: Collection[str]) -> tuple[str, ...]:
    """Those of `names` whose first axis the graph does not declare."""
    declared = {node.name for _, node in graph.variables() if max(_declared_shape(node)[:1], default=0) > 0}
    return tuple(name for name in names if name not in declared)


def _declared_shape(variable: Node) -> tuple[int, ...]:
    return tuple(attribute_numbers(variable.attrs.get("__shape__", "")))


def _likely_shapes(graph: Graph, name: str, weights: Mapping[str, Blob]) -> Iterator[tuple[int, ...]]:
    places = graph.input_places(name)
    declared = _declared_shape(graph.nodes[places[0]])
    if declared:
        for side in _PICTURE_SIDES:
            yield tuple(n if n > 0 else side if axis > 1 else (1, 3)[axis] for axis, n in enumerate(declared))
    reached = [graph.nodes[place] for place in sorted(graph.downstream(places, operators.value_inputs))]
    layer = next((node for node in reached if node.op in operators.LINEAR), None)
    width = _input_width(graph, layer, weights) if layer else 0
    widths = _widths_before_a_split(graph, places, weights)
    if layer and "kernel" in layer.attrs:
        rank = len(attribute_numbers(layer.attrs["kernel"]))
        sides = _PICTURE_SIDES if rank < 3 else _PICTURE_SIDES[-2:]
        for channels in [*widths, width] if width else [3, 1]:
            yield from ((1, channels, *[side] * rank) for side in sides)
        yield from ((1, side, side, width or 3) for side in sides)
    steps = next((int(node.attrs["num_outputs"]) for node in reached if node.op == "SliceChannel"), 8)
    width = width or 16
    yield from ((4, width), (1, width), (4, steps, width), (4, steps), (2, 8, 8, 8), (1, 3, 224, 224))
    yield from ((4, whole) for whole in widths)


def _widths_before_a_split(graph: Graph, places: list[int], weights: Mapping[str, Blob]) -> list[int]:
    """Returns the likely channels of data that is split along them before any layer reads it."""
    early = graph.downstream(places, lambda node: [] if node.op in operators.LINEAR else operators.value_inputs(node))
    layers = [node for _, node in graph.operators() if node.op in operators.LINEAR and node.inputs[0].node in early]
    own = [_input_width(graph, layer, weights) for layer in layers]
    found = []
    for node in (graph.nodes[place] for place in sorted(early)):
        if node.op in _SPLITS and node.attrs.get("axis", "1") == "1":
            parts = attribute_numbers(node.attrs.get("num_outputs") or node.attrs.get("sections", ""))
            ends = attribute_numbers(node.attrs.get("end", "")) if node.op == "slice_axis" else ()
            found += [sum(own), *(count * width for count in parts for width in own[:1]), *ends]
    return sorted({width for width in found if width > 0}, key=lambda width: (width != sum(own), -width))


def _fitted_shapes(graph: Graph, name: str, weights: Mapping[str, Blob]) -> Iterator[tuple[int, ...]]:
    """Shapes made from the sizes of the first weights that the data meets. MXNet infers only the other way."""
    reached = graph.downstream(graph.input_places(name), operators.value_inputs)
    met = [
        (node, shape)
        for node in (graph.nodes[place] for place in sorted(reached))
        for source in node.inputs
        if source.node not in reached and (shape := _weight_shape(graph.nodes[origin(graph, source.node)], weights))
    ]
    sizes = [n for node, shape in met[:_NEAREST_WEIGHTS] for n in (*_rnn_width(node, shape), *shape) if n > 0]
    # A layer that reads several steps at once, as after an Embedding, is as wide as all of them.
    sizes += [wide // n for wide in sizes for n in sizes if wide > n and not wide % n]
    for size in sorted(dict.fromkeys(sizes), key=lambda size: size == 1):  # 1 fits whatever broadcasts.
        yield from ((4, size), (1, size), (4, 8, size), (size, 4))
    for _, shape in met[:1]:
        whole = (shape, (4, *shape), (4, *shape[1:]), *((shape[0], 4, size) for size in shape[1:]))
        yield from whole if min(shape) > 0 else ()
    layer = next((node for node, _ in met if node.op in operators.LINEAR), None)
    if layer and "kernel" in layer.attrs:
        rank, channels = len(attribute_numbers(layer.attrs["kernel"])), _input_width(graph, layer, weights)
        yield from ((1, channels, *[side] * rank) for side in _OTHER_SIDES if channels)


def _rnn_width(node: Node, packed: tuple[int, ...]) -> tuple[int, ...]:
    """The width of the data for which a fused RNN has this many weights."""
    if node.op != "RNN":
        return ()
    state, directions = int(node.attrs["state_size"]), 1 + node.flag("bidirectional")
    rows = directions * state * _RNN_GATES.get(node.attrs["mode"], 1)
    deeper = (int(node.attrs["num_layers"]) - 1) * (directions * state + state + 2)
    return (packed[0] // max(rows, 1) - deeper - state - 2,)


def _weight_shape(node: Node, weights: Mapping[str, Blob]) -> tuple[int, ...]:
    return weights[node.name].spec.shape if node.is_variable and node.name in weights else _declared_shape(node)


def _input_width(graph: Graph, layer: Node, weights: Mapping[str, Blob]) -> int:
    """The channels that a layer's weight asks for, or 0 if it does not say."""
    shape = _weight_shape(graph.nodes[layer.inputs[1].node], weights)
    if len(shape) < 2:
        return 0
    return max(0, shape[0] if layer.op == "Deconvolution" else shape[1] * int(layer.attrs.get("num_group", 1)))


def read_input(name: str, path: Path) -> Blob | None:
    """The array for input `name`, or None if the file is to be read as a picture."""
    if not is_array_file(path):
        return None
    arrays = read_arrays(path, wanted=name)
    if len(arrays) != 1 and name not in arrays:
        raise PartcheckError(
            f"{path} holds {listing(arrays) or 'no arrays'}, and none is called {name}. Save that one alone."
        )
    return arrays.get(name) or next(iter(arrays.values()))


def can_reshape(shape: tuple[int, ...], other: tuple[int, ...]) -> bool:
    """Whether one only merges axes of the other. Any other reshape would scramble the data."""
    ours, theirs = (set(np.cumprod([1, *each])) for each in (shape, other))
    return max(ours) == max(theirs) and (ours <= theirs or theirs <= ours)
