"""Proposes a node of any operator of `onnx.defs`, from the names of its inputs and attributes. Validation picks."""

from __future__ import annotations

import re
from functools import cache
from random import Random
from typing import Any

import numpy as np
import onnx
from onnx import helper

from partcheck.ir.blob import Array, Shape, Spec
from partcheck.ir.onnx_operators import SAMPLERS
from partcheck.ir.schema import Attribute, Schema

#: Old enough for every provider, and late enough for most operators' present form.
OPSETS = (13, 17, 19, 21, 23)
_DTYPES = {"float32": 80, "float16": 3, "float64": 2, "int32": 4, "int64": 4, "uint8": 2, "int8": 2, "bool": 1}
_WORDS = {
    "auto_pad": "NOTSET SAME_UPPER SAME_LOWER VALID",
    "coordinate_transformation_mode": "half_pixel half_pixel_symmetric pytorch_half_pixel align_corners asymmetric",
    "nearest_mode": "round_prefer_floor round_prefer_ceil floor ceil",
    "keep_aspect_ratio_policy": "stretch not_larger not_smaller",
    "padding_mode": "zeros border reflection",
    "approximate": "none tanh",
    "reduction": "none add mul max min mean sum",
    "direction": "forward reverse bidirectional LEFT RIGHT",
    "equation": "ij,jk ij,jk->ki ii->i ij->j ...ij,...jk->...ik bij,bkj->bik ij,ij->i ...i->... ij,j ji",
    "Resize mode": "nearest linear cubic",
    "GridSample mode": "nearest linear cubic bilinear bicubic",
    "Pad mode": "constant reflect edge wrap",
    "DepthToSpace mode": "DCR CRD",
    "RoiAlign mode": "avg max",
    "RoiAlign coordinate_transformation_mode": "half_pixel output_half_pixel",
}
_KINDS = {"INT": "int", "INTS": "ints", "FLOAT": "float", "FLOATS": "floats", "STRING": "choice"}
_COUNT = re.compile(r"size|blocksize|num_.*|.*_num_heads|hidden_size|output_.*|sampling_ratio|p|group|k")
_CODE = re.compile(r"to|.*dtype|.*_type|.*precision")
_LENGTHS = (1, 2, 3, 3, 4, 4, 5, 6, 7, 8)


@cache
def registry() -> dict[str, Schema]:
    """Returns the operators that take tensors and no subgraph, and that draw nothing."""
    schemas = {}
    every: Any = onnx.defs.get_all_schemas()
    for each in every:
        op, kinds = f"onnx::{each.name}", {name: a.type.name for name, a in each.attributes.items()}
        if each.domain or each.deprecated or not each.inputs or op in SAMPLERS or "GRAPH" in kinds.values():
            continue
        if dtypes_of(each, 0) and "Sequence" not in each.name and "Optional" not in each.name:
            attributes = (
                Attribute(name, _KINDS.get(kinds[name], "text"), _default(each, name), words(each.name, name))
                for name in kinds
            )
            schemas[op] = Schema(op, tuple(port.name for port in each.inputs), tuple(attributes))
    return schemas


def _default(schema: Any, name: str) -> str:
    default = schema.attributes[name].default_value
    value = helper.get_attribute_value(default) if default.name else ""
    return value.decode() if isinstance(value, bytes) else f"{value:g}" if isinstance(value, float) else str(value)


def words(op: str, attribute: str) -> tuple[str, ...]:
    return tuple(_WORDS.get(f"{op} {attribute}", _WORDS.get(attribute, "")).split())


def dtypes_of(schema: Any, slot: int) -> list[str]:
    spelled = {"float32": "float", "float64": "double"}
    return [dtype for dtype in _DTYPES if f"tensor({spelled.get(dtype, dtype)})" in schema.inputs[slot].types]


def code_of(dtype: str) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def values(random: Random, shape: Shape, dtype: str, is_positive: bool = False) -> Array:
    generator = np.random.default_rng(random.getrandbits(32))
    if dtype.startswith("float"):
        return np.asarray(generator.uniform(0.5, 2, shape) if is_positive else generator.normal(size=shape), dtype)
    if dtype == "bool":
        return np.asarray(generator.random(shape) < 0.5)
    # Never zero, which an integer cannot be divided by.
    signs = 1 if is_positive or dtype == "uint8" else generator.choice([-1, 1], shape)
    return np.asarray(generator.integers(1, 10, shape) * signs, dtype)


def first_input(random: Random, schema: Any) -> Spec:
    allowed = dtypes_of(schema, 0)
    has_window = "kernel_shape" in schema.attributes
    rank, side = random.choice((3, 4, 4, 4, 5) if has_window else (1, 2, 2, 3, 3, 4, 4, 4)), random.choice(_LENGTHS[1:])
    shape = (side,) * rank if random.random() < 0.25 else tuple(random.choices(_LENGTHS, k=rank))
    return Spec(shape, random.choices(allowed, [_DTYPES[dtype] for dtype in allowed])[0])


class Proposer:
    def __init__(self, random: Random, schema: Any, first: Spec) -> None:
        self._random, self._schema, self._first = random, schema, first
        self._shape, self._rank = first.shape, max(1, len(first.shape))
        self._spatial = max(1, self._rank - 2)
        self._kernel = [random.choice([1, 2, 2, 3]) for _ in range(self._spatial)]
        self._axis, self._width = self._any_axis(), random.choice([2, 3, 4])
        axes = random.sample(range(self._rank), random.choice([1, self._rank, random.randint(1, self._rank)]))
        self._axes = [axis - self._rank * self._chance(0.3) for axis in axes]
        self._attrs: dict[str, Any] = {}

    def attributes(self) -> dict[str, Any]:
        share = self._random.uniform(0.2, 0.7)
        wanted = [name for name, each in self._schema.attributes.items() if each.required or self._chance(share)]
        self._attrs = {name: value for name in wanted if (value := self.attribute(name)) is not None}
        if 1 in self._attrs.get("strides", [1]):  # The standard allows it only below the stride.
            self._attrs.pop("output_padding", None)
        return self._attrs

    def attribute(self, name: str) -> Any:
        kind, pick = self._schema.attributes[name].type.name, self._random.choice
        if kind == "STRING":
            return pick(words(self._schema.name, name) or [None])
        if kind == "FLOAT":
            return pick(
                [1e-5, 1e-3, 0.1]
                if "eps" in name or name == "clip"
                else [0.0, 0.2, 0.5, 1.0, 1.5, 2.0, 3.0, -0.5, -1.0]
            )
        if kind == "INT":
            if _CODE.fullmatch(name):
                return code_of(pick(list(_DTYPES))) if name == "to" else None
            if name in ("axis", "start", "end"):
                return self._axis
            return self._width if name == "hidden_size" else pick([1, 2, 2, 3, 4] if _COUNT.fullmatch(name) else [0, 1])
        lists = {
            "kernel_shape": self._kernel,
            "axes": self._axes,
            "perm": self._random.sample(range(self._rank), self._rank),
            "pads": [pick([0, 1, 1, 2]) for _ in range(2 * self._spatial)],
            "output_padding": [pick([0, 1]) for _ in range(self._spatial)],
            **{key: [pick([1, 2, 2, 3]) for _ in range(self._spatial)] for key in ("strides", "dilations")},
        }
        return lists.get(name)

    def operand(self, slot: int) -> tuple[Array, bool]:
        """Returns a value for a further input, and whether any other of that shape would do."""
        port, first = self._schema.inputs[slot], self._first
        allowed = dtypes_of(self._schema, slot) or [first.dtype]
        is_tied = port.type_str == self._schema.inputs[0].type_str or (first.dtype in allowed and self._chance(0.8))
        dtype = first.dtype if is_tied else "int64" if "int64" in allowed else allowed[0]
        if (fixed := self._meaningful(port.name.lower())) is not None:
            return np.asarray(fixed, "int64" if "int64" in allowed and "float32" not in allowed else dtype), False
        is_positive = bool(re.search("var|scale", port.name))
        return values(self._random, self._beside(port.name), dtype, is_positive), not is_positive

    def _meaningful(self, name: str) -> Any:
        """Returns a valid value for an input that says how to compute, as an attribute would."""
        random, shape, pick = self._random, self._shape, self._random.choice
        length = shape[self._attrs.get("axis", 0)] if shape else 1
        touched = [shape[axis] for axis in self._attrs.get("axes", range(len(shape)))]
        if name == "indices":
            like = pick([shape, shape, (), (3,), (2, 2), (2, 1)])
            order = np.argsort(values(random, like or (1,), "float32"), self._attrs.get("axis", 0) % max(1, len(like)))
            return (order % length - length * self._chance(0.3)).reshape(like)
        if self._schema.name == "Compress":
            return values(random, (length,), "bool")
        options: dict[str, list[Any]] = {
            "axes": [self._axes],
            "axis": [self._axis],
            "starts": [[pick([0, 0, 1, -2, -1, 100]) for _ in self._axes]],
            "ends": [[pick([-1, 2, 3, 2**63 - 1, -(2**63)]) for _ in self._axes]],
            "steps": [[pick([1, 1, 2, -1, -2]) for _ in self._axes]],
            "pads": [[pick([0, 0, 1, 2, -1]) for _ in range(2 * pick([len(shape), len(self._axes)]))]],
            "scales": [[pick([1, 1, 2, 0.5, 1.5, 0.7]) if n >= len(touched) - 2 else 1 for n in range(len(touched))]],
            "sizes": [[pick(_LENGTHS) if n >= len(touched) - 2 else each for n, each in enumerate(touched)]],
            "shape": [[-1], [0, -1], [*shape[::-1]], [2, *shape], [1] * len(shape), [pick(_LENGTHS) for _ in shape]],
            "repeats": [[pick([1, 2, 3]) for _ in shape]],
            "split": [[1, length - 1], [length]],
            "k": [[random.randint(1, shape[self._attrs.get("axis", -1)] if shape else 1)], pick([-1, 0, 1, 2])],
            "depth": [3, 12],
            "values": [[0, 1], [2, 5]],
            "sequence_lens": [[random.randint(1, shape[0]) for _ in range(shape[n])] for n in range(len(shape))] or [1],
            "batch_indices": [[0, 0]],
            "rois": [[[0.3, 0.5, 2.2, 3.0], [-1.0, 1.0, 1.5, 9.0]]],
            "training_mode": [False],
            "ratio": [0.5],
            **{key: [0, 1, 2, 6] for key in ("min", "max", "constant_value")},
        }
        return pick(options[name]) if name in options else None

    def _beside(self, name: str) -> Shape:
        """Returns a shape that often goes with the first input's."""
        shape, width, pick = self._shape or (1,), self._width, self._random.choice
        channels, group = shape[min(1, len(shape) - 1)], self._attrs.get("group", 1)
        if "kernel_shape" in self._schema.attributes:
            weights = [(width * group, max(1, channels // group), *self._kernel), (channels, width, *self._kernel)]
            return pick(weights) if name in "Ww" else pick([(width * group,), ()])
        if "hidden_size" in self._schema.attributes:
            ways = 1 + (self._attrs.get("direction") == "bidirectional")
            gates = width * {"LSTM": 4, "GRU": 3}.get(self._schema.name, 1)
            named = {"W": (ways, gates, shape[-1]), "R": (ways, gates, width), "B": (ways, 2 * gates)}
            return named.get(name, (ways, 3 * width) if name == "P" else (ways, channels, width))
        if name == "grid":
            return shape[0], *self._kernel, self._spatial
        if re.search("scale|bias|mean|var|zero", name.lower()) or (name == "B" and "Norm" in self._schema.name):
            return pick([(channels,), (channels,), shape[self._attrs.get("axis", -1) :], ()])
        broadcast = tuple(1 if self._chance(0.4) else length for length in shape)
        factors = [(*shape[:-2], shape[-1], width), (shape[-1], width), (width, shape[-1]), (shape[0], width)]
        return pick([shape, shape, shape, broadcast, shape[-1:], (), (1, *broadcast), pick(factors), (width,)])

    def _any_axis(self) -> int:
        return self._random.randrange(self._rank) - self._rank * self._chance(0.35)

    def _chance(self, probability: float) -> bool:
        return self._random.random() < probability
