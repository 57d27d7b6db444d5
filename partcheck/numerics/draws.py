"""Seeded values for weights and data. Each is drawn from (seed, name), so one input never shifts another."""

from __future__ import annotations

import zlib
from typing import Any

import numpy as np

from partcheck.ir.blob import Array, Spec
from partcheck.ir.graph import Node
from partcheck.ir.roles import Role

_PICTURE_BLOCKS = (4, 16, 64)
_ANCHOR_STRIDE = 16
# The mean and deviation of the roles that are drawn from a fixed normal distribution.
_NORMAL = {Role.BIAS: (0, 0.1), Role.BETA: (0.5, 0.3), Role.MEAN: (0, 0.1), Role.TABLE: (0, 1)}
# The factors that channels get in turn.
_AFTER_TRAINING = {
    Role.WEIGHT: (1, 1, 1, 0, 1, 1, 1, 1),
    Role.GAMMA: (1, -1, 1, 0, 1, 1),
    Role.VARIANCE: (1, 1e-3, 1, 1, 0, 1e-2),
    Role.SLOPE: (1, -1, 8, 0),
}


def generator(seed: int, name: str, purpose: int = 0) -> Any:
    return np.random.default_rng([seed, zlib.crc32(name.encode()), purpose])


def draw_weight(role: Role, spec: Spec, reader: Node | None, random: Any) -> Array:
    """A first value. Calibration then scales linear layers and sets BatchNorm's statistics."""
    shape = spec.shape
    if np.dtype(spec.dtype).kind != "f":
        return random.integers(0, 2, shape).astype(spec.dtype)
    if role is Role.WEIGHT:
        values = _normal(random, shape, 0, (2 * shape[0] / spec.size) ** 0.5)
    elif role is Role.PACKED:
        values = _normal(random, shape, 0, float(reader.attrs["state_size"] if reader else 1) ** -0.5)
    elif role is Role.CONSTANT and len(shape) == 5 and shape[:2] == (1, 1):
        values = _grid(shape, random)
    elif role in _NORMAL:
        values = _normal(random, shape, *_NORMAL[role])
    else:
        values = random.uniform(*((0.1, 0.4) if role is Role.SLOPE else (0.5, 1.5)), shape)
    return values.astype(spec.dtype, copy=False)


def redraw_weight(role: Role, old: Array, random: Any) -> Array:
    """Clearly another value, yet near enough to keep a calibrated or trained model alive."""
    if old.dtype.kind != "f":
        return random.permutation(old.reshape(-1)).reshape(old.shape)
    shift = _normal(random, old.shape, 0, 0.1) if role in (Role.BIAS, Role.BETA) else 0
    return (old * (0.5 + random.random(old.shape, "float32")) + shift).astype(old.dtype)


def with_new_element(old: Array, share: float) -> Array:
    """Returns a weight with one element made clearly larger: the one that lies this share of the way through it."""
    new = old.copy()
    if old.dtype.kind == "f" and old.size:
        new.flat[round(share * (old.size - 1))] += np.abs(old).max()
    return new


def like_trained(role: Role, values: Array, random: Any) -> Array:
    """Gives a weight what training leaves behind: dead channels, tiny variances, and scales of either sign."""
    factors = _AFTER_TRAINING.get(role)
    if not factors or values.dtype.kind != "f" or len(values) < 2:
        return values
    by_channel = random.permutation(np.resize(factors, len(values)))
    return (values * by_channel.reshape(-1, *[1] * (values.ndim - 1))).astype(values.dtype)


def draw_data(spec: Spec, random: Any) -> Array:
    """For an input that any numbers serve. `contents.py` draws the others."""
    shape = spec.shape
    if is_channels_last(shape):  # Such a model does its own preprocessing, and expects raw pixels.
        values = np.clip(128 + 50 * np.moveaxis(_picture((shape[0], 3, *shape[1:3]), random), 1, 3), 0, 255)
    elif np.dtype(spec.dtype).kind != "f":
        values = random.integers(0, 2 if spec.dtype == "bool" else 100, shape)
    else:
        values = _picture(shape, random) if len(shape) == 4 else _normal(random, shape, 0, 1)
    return np.asarray(values, spec.dtype, order="C")


def vary_data(given: Array, random: Any) -> Array:
    """Other data of the same kind as the user's: moved along each axis, and dimmed unless it is whole numbers."""
    moved = given
    for axis, length in enumerate(given.shape):
        if length > 1:
            moved = np.roll(moved, int(random.integers(max(1, length // 4), length * 3 // 4 + 1)), axis)
    return moved if np.array_equal(given, np.rint(given.astype("float64"))) else (moved * 0.75).astype(given.dtype)


def extended(given: Array, shape: tuple[int, ...], random: Any) -> Array:
    """Returns the user's data at another shape: cut where that is shorter, and followed by variations where longer."""
    for axis, length in enumerate(shape):
        while given.shape[axis] < length:
            given = np.concatenate([given, vary_data(given, random)], axis)
    return np.asarray(given[tuple(map(slice, shape))], order="C")


def is_channels_last(shape: tuple[int, ...]) -> bool:
    return len(shape) == 4 and shape[3] == 3 and min(shape[1:3]) >= 16


def _normal(random: Any, shape: tuple[int, ...], mean: float, deviation: float) -> Array:
    values = random.standard_normal(shape, "float32")
    values *= deviation
    values += mean
    return values


def _picture(shape: tuple[int, ...], random: Any) -> Array:
    """Noise at several scales. White noise averages out in deep layers, which then see the same every time."""
    *leading, height, width = shape
    blocks = [block for block in _PICTURE_BLOCKS if 2 * block < min(height, width)]
    deviation = (1 + len(blocks)) ** -0.5
    picture = _normal(random, shape, 0, deviation)
    for block in blocks:
        coarse = _normal(random, (*leading, -(-height // block), -(-width // block)), 0, deviation)
        picture += coarse.repeat(block, -1).repeat(block, -2)[..., :height, :width]
    return picture


def _grid(shape: tuple[int, ...], random: Any) -> Array:
    """Anchors or offsets, whose values a symbol file does not hold: (x, y, x + w, y + h) or (x, y) for each cell."""
    height, width, depth = shape[2:]
    cells = np.stack(np.meshgrid(np.arange(width), np.arange(height)), axis=-1)
    if depth % 4:
        return np.resize(cells, shape) if depth == 2 else random.uniform(0.5, 1.5, shape)
    corners = np.broadcast_to(cells[:, :, None] * _ANCHOR_STRIDE, (height, width, depth // 4, 2))
    sizes = random.uniform(2, 8, (depth // 4, 2)) * _ANCHOR_STRIDE
    return np.concatenate([corners, corners + sizes], axis=-1).reshape(shape)
