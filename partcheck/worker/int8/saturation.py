"""Without VNNI, a processor adds each two neighbouring products of a convolution in 16 bits, which can saturate."""

from __future__ import annotations

from typing import Sequence

import numpy as np

from partcheck.ir.blob import Array
from partcheck.ir.graph import Node, attribute_numbers

_LEAST, _MOST = -(2**15), 2**15 - 1


def lost_to_saturation(layer: Node, data: Array, weight: Array, shape: Sequence[int]) -> Array:
    """What saturation adds to the exact sums, which have this shape. The codes of `data` are unsigned."""
    if layer.op == "FullyConnected":
        data = data.reshape(-1, weight.shape[1])
        return _correction(layer, data, weight, (len(data), len(weight))).reshape(shape)
    return _correction(layer, data, weight, shape)


def _correction(layer: Node, data: Array, weight: Array, shape: Sequence[int]) -> Array:
    def by_axis(key: str, default: int) -> tuple[int, ...]:
        return attribute_numbers(layer.attrs.get(key, "")) or (default,) * (data.ndim - 2)

    data = np.pad(data.astype("int16"), [(0, 0), (0, 0), *((pad, pad) for pad in by_axis("pad", 0))])
    weight, width = weight.astype("int32"), weight.shape[1]
    filters = len(weight) // (data.shape[1] // width)
    total = np.zeros((shape[0], *shape[2:], shape[1]), "float32")
    steps = list(zip(by_axis("dilate", 1), by_axis("stride", 1), shape[2:]))
    for channel in (channel for channel in range(data.shape[1] - 1) if channel % width % 2 == 0):
        group, within = divmod(channel, width)
        # Weights reach 128 at most, so only two codes that sum to 256 can do it.
        is_hot = data[:, channel] + data[:, channel + 1] >= 256
        for tap in np.ndindex(*weight.shape[2:]) if within + 1 < width and is_hot.any() else ():
            window = (slice(None), *(slice(t * d, t * d + (n - 1) * s + 1, s) for t, (d, s, n) in zip(tap, steps)))
            pair = weight[(slice(group * filters, (group + 1) * filters), slice(within, within + 2), *tap)]
            heavy, hot = np.flatnonzero(np.abs(pair.sum(axis=1)) > 128), np.nonzero(is_hot[window])
            sums = sum(np.outer(data[:, channel + k][window][hot], pair[heavy, k]) for k in range(2))
            total[(*(index[:, None] for index in hot), group * filters + heavy)] += np.clip(sums, _LEAST, _MOST) - sums
    return np.moveaxis(total, -1, 1)
