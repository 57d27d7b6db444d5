"""A fused RNN of any depth and direction, as one ONNX operator for each layer."""

from __future__ import annotations

import math

from partcheck.worker.export.site import Site

#: ONNX's operator, and MXNet's gates in ONNX's order.
_CELLS = {
    "lstm": ("LSTM", (0, 3, 1, 2)),
    "gru": ("GRU", (1, 0, 2)),
    "rnn_tanh": ("RNN", (0,)),
    "rnn_relu": ("RNN", (0,)),
}


def rnn(site: Site) -> list[str]:
    mode, size, layers = site.attrs["mode"], site.integer("state_size"), site.integer("num_layers")
    (op, gates), directions = _CELLS[mode], 1 + site.flag("bidirectional")
    vector = _Vector(site, gates, size)
    # All weights come before all biases.
    widths = [site.shape[2], *[directions * size] * (layers - 1)]
    weights = [[(vector.take(width), vector.take(size)) for _ in range(directions)] for width in widths]
    biases = [[site.op("Concat", vector.take(), vector.take(), axis=1) for _ in range(directions)] for _ in widths]
    attrs: dict[str, object] = {"hidden_size": size, "direction": "bidirectional" if directions > 1 else "forward"}
    if mode == "gru":
        attrs["linear_before_reset"] = 1
    elif mode == "rnn_relu":
        attrs["activations"] = ["Relu"] * directions

    x, last_states = site.x, []
    for layer in range(layers):
        own = [site.op("Concat", *pieces, axis=0) for pieces in (*zip(*weights[layer]), biases[layer])]
        first = [site.slice(state.name, 0, layer * directions, (layer + 1) * directions) for state in site.inputs[2:]]
        steps, *last = site.ops(op, 1 + len(first), x, *own, "", *first, **attrs)
        x = site.reshape(site.op("Transpose", steps, perm=[0, 2, 1, 3]), 0, 0, -1)
        last_states.append(last)
    return [x, *(site.op("Concat", *states, axis=0) for states in zip(*last_states))]


class _Vector:
    """The packed weights, read from front to back."""

    def __init__(self, site: Site, gates: tuple[int, ...], size: int) -> None:
        self._site, self._gates, self._size, self._at = site, gates, size, 0

    def take(self, *width: int) -> str:
        """The next matrix or, with no width, bias, with a leading axis for its direction."""
        site, rows = self._site, len(self._gates) * self._size
        start, self._at = self._at, self._at + rows * math.prod(width)
        by_gate = site.reshape(site.slice(site.inputs[1].name, 0, start, self._at), len(self._gates), -1)
        return site.reshape(site.op("Gather", by_gate, site.ints(self._gates)), 1, rows, *width)
