"""Without VNNI, a processor adds each two neighbouring products of a convolution in 16 bits, which can saturate."""

from __future__ import annotations

from typing import Sequence

import numpy as np

from partcheck.ir.blob import Array
from partcheck.ir.graph import Node, attribute_numbers

_LEAST, _MOST = -(2**15), 2**15 - 1
# This many sums at a time stay in the processor's cache.
_BLOCK = 1 << 16


def lost_to_saturation(layer: Node, data: Array, weight: Array, shape: Sequence[int]) -> Array:
    """What saturation adds to the exact sums, which have this shape. The codes of `data` are unsigned."""
    if layer.op == "FullyConnected":
        data = data.reshape(-1, weight.shape[1])
        return _correction(layer, data, weight, (len(data), len(weight))).reshape(shape)
    return _correction(layer, data, weight, shape)


def _correction(layer: Node, data: Array, weight: Array, shape: Sequence[int]) -> Array:
    def by_axis(key: str, default: int) -> tuple[int, ...]:
        return attribute_numbers(layer.attrs.get(key, "")) or (default,) * (data.ndim - 2)

    padded = np.pad(np.moveaxis(data, 1, 0), [(0, 0), (0, 0), *((pad, pad) for pad in by_axis("pad", 0))])
    peaks, width = padded.reshape(len(padded), -1).max(axis=1).astype("int32"), weight.shape[1]
    filters = len(weight) // (len(padded) // width)
    total = np.zeros((shape[1], shape[0], *shape[2:]), "float32")
    steps, block = list(zip(by_axis("dilate", 1), by_axis("stride", 1), shape[2:])), max(1, _BLOCK // total[0].size)
    for tap in np.ndindex(*weight.shape[2:]):
        window = (slice(t * d, t * d + (n - 1) * s + 1, s) for t, (d, s, n) in zip(tap, steps))
        seen, taken = padded[(..., *window)], weight[(..., *tap)].astype("int32")
        # Codes reach 255, so few pairs of weights are heavy enough, and fewer with the codes that they meet.
        row, pair = np.nonzero(np.abs(taken[:, : width - 1 : 2] + taken[:, 1::2]) > 128)
        channel, first, second = row // filters * width + 2 * pair, taken[row, 2 * pair], taken[row, 2 * pair + 1]
        hot = np.flatnonzero(np.abs(first * peaks[channel] + second * peaks[channel + 1]) > _MOST)
        for part in (hot[start : start + block] for start in range(0, len(hot), block)):
            left, right = (seen[channel[part] + k].reshape(len(part), -1) for k in range(2))
            sums = left * first[part, None] + right * second[part, None]
            rows, starts = np.unique(row[part], return_index=True)
            total[rows] += np.add.reduceat(np.clip(sums, _LEAST, _MOST) - sums, starts).reshape(-1, *total.shape[1:])
    return np.moveaxis(total, 0, 1)
