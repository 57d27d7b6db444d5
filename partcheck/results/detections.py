"""Reads a detector's outputs as boxes on its picture. A detector is known by its shapes, never by names."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from partcheck.ir.blob import Array, Blob
from partcheck.numerics.draws import is_channels_last

# More boxes than this hide the picture.
_MOST_BOXES = 12
# Boxes that are nearer than this, in pixels and in score, look the same.
_SAME_PLACE, _SAME_SCORE = 1.0, 0.01
# Corners that are shares of the picture stay below this, even where they overhang it.
_LARGEST_SHARE = 2.0


@dataclass(frozen=True)
class Box:
    category: int
    score: float
    #: Left, top, right and bottom, in pixels.
    corners: tuple[float, ...]
    #: The other side has this box too, at whatever rank.
    is_shared: bool


@dataclass(frozen=True)
class Detections:
    """Each side's best boxes on the first picture of the batch."""

    reference: tuple[Box, ...]
    candidate: tuple[Box, ...]


def picture_of(data: Iterable[Blob]) -> Blob | None:
    """The first picture in `data`, as bytes of shape (height, width, 3). Stretching undoes any normalisation."""
    for blob in data:
        shape = blob.spec.shape
        if len(shape) == 4 and blob.spec.size and (is_channels_last(shape) or shape[1] in (1, 3)):
            pixels = np.nan_to_num(blob.load()[0].astype("float64"), posinf=0, neginf=0)
            pixels = pixels if is_channels_last(shape) else np.moveaxis(pixels, 0, 2)
            pixels = pixels - pixels.min(axis=(0, 1))
            pixels = pixels * 255 / np.maximum(pixels.max(axis=(0, 1)), 1e-30)
            return Blob.of(np.broadcast_to(pixels[..., :3], (*pixels.shape[:2], 3)).astype("uint8"))
    return None


def detection_outputs(shapes: Sequence[tuple[int, ...]]) -> tuple[int, ...]:
    """The positions of ids, scores and boxes, or of the one output that has all three in rows. Empty if none."""
    for position, shape in enumerate(shapes):
        if len(shape) in (2, 3) and shape[-1] == 4 and all(shape):
            columns = [n for n, other in enumerate(shapes) if other in (shape[:-1], (*shape[:-1], 1))]
            if len(columns) >= 2:
                return (*columns[:2], position)
    return tuple(n for n, shape in enumerate(shapes) if len(shape) == 3 and shape[-1] == 6 and all(shape))[:1]


def read_detections(reference: Sequence[Blob], candidate: Sequence[Blob], picture: Blob) -> Detections | None:
    shapes = [blob.spec.shape for blob in reference]
    positions = detection_outputs(shapes)
    if not positions or shapes != [blob.spec.shape for blob in candidate]:
        return None
    ours, theirs = (_rows([side[n].load() for n in positions]) for side in (reference, candidate))
    if not _is_whole(ours[:, 0]):
        if not _is_whole(ours[:, 1]):
            return None  # Neither column holds class ids, so the shapes were a coincidence.
        ours, theirs = (rows[:, [1, 0, 2, 3, 4, 5]] for rows in (ours, theirs))
    ours, theirs = _ranked(ours), _ranked(theirs)
    sample = ours if len(ours) else theirs
    if len(sample) and np.median(np.abs(sample[:, 4:])) <= _LARGEST_SHARE:
        height, width, _ = picture.spec.shape
        ours, theirs = (rows * (1, 1, width, height, width, height) for rows in (ours, theirs))
    return Detections(_boxes(ours, theirs), _boxes(theirs, ours))


def _rows(arrays: Sequence[Array]) -> Array:
    """Id, score and corners, for the first picture."""
    leading = arrays[-1].shape[:-1]
    rows = np.concatenate([array.reshape(*leading, -1) for array in arrays], axis=-1).astype("float64")
    return rows[0] if rows.ndim == 3 else rows


def _is_whole(column: Array) -> bool:
    return bool(np.array_equal(column, np.rint(column), equal_nan=True))


def _ranked(rows: Array) -> Array:
    """NMS marks the rows that it dropped with -1."""
    kept = rows[np.isfinite(rows).all(axis=1) & (rows[:, 0] >= 0) & (rows[:, 1] > 0)]
    return kept[np.argsort(-kept[:, 1], kind="stable")]


def _boxes(rows: Array, others: Array) -> tuple[Box, ...]:
    reach = (0, _SAME_SCORE, *[_SAME_PLACE] * 4)
    return tuple(
        Box(int(row[0]), float(row[1]), tuple(row[2:].tolist()), bool((abs(others - row) <= reach).all(axis=1).any()))
        for row in rows[:_MOST_BOXES]
    )
