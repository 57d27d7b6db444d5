"""The quick search for saturated sums, against a loop over every pair of products."""

import numpy as np
import pytest

from partcheck.ir.graph import Node
from partcheck.worker.int8 import saturation


@pytest.mark.parametrize(("channels", "groups", "block"), [(4, 1, 1 << 16), (6, 2, 40), (3, 3, 1), (5, 1, 1)])
def test_it_loses_what_a_plain_loop_loses(monkeypatch, channels, groups, block):
    monkeypatch.setattr(saturation, "_BLOCK", block)
    random, width = np.random.RandomState(0), channels // groups
    data, weight = random.randint(256, size=(2, channels, 5, 5)), random.randint(-128, 128, (6, width, 2, 2))
    padded, expected = np.pad(data, [(0, 0), (0, 0), (1, 1), (0, 0)]), np.zeros((2, 6, 3, 3))
    for n, row, y, x, i, j, pair in np.ndindex(*expected.shape, 2, 2, width // 2):
        start = row // (6 // groups) * width + 2 * pair
        exact = padded[n, start : start + 2, 2 * y + i, x + 2 * j] @ weight[row, 2 * pair : 2 * pair + 2, i, j]
        expected[n, row, y, x] += min(max(exact, -32768), 32767) - exact
    layer = Node("Convolution", "conv", attrs={"pad": "(1, 0)", "stride": "(2, 1)", "dilate": "(1, 2)"})
    found = saturation.lost_to_saturation(layer, data.astype("int16"), weight.astype("float32"), expected.shape)
    assert np.array_equal(found, expected) and expected.any() == (width > 1)
