"""The same recurrent network twice: as a fused operator, and as unrolled cells. Data is (steps, batch, inputs)."""

from dataclasses import dataclass

from partcheck.ir.builder import Builder
from partcheck.ir.graph import Graph, Tensor

_GATES = {"rnn_relu": 1, "rnn_tanh": 1, "gru": 3, "lstm": 4}


@dataclass(frozen=True)
class Rnn:
    mode: str
    layers: int
    steps: int
    batch: int
    states: int
    bidirectional: bool = False

    def fused(self) -> Graph:
        b = Builder()
        shape = (self.layers * (1 + self.bidirectional), self.batch, self.states)
        first = [b.op("_zeros", f"first{number}", shape=shape) for number in range(1 + (self.mode == "lstm"))]
        attrs = {"mode": self.mode, "num_layers": self.layers, "bidirectional": self.bidirectional}
        return b.graph(b.op("RNN", "rnn", b.var("data"), b.var("parameters"), *first, state_size=self.states, **attrs))

    def unrolled(self, blocked: tuple[int, int] | None = None) -> Graph:
        """`blocked` is a (layer, step) at which no gradient flows back to the step before."""
        b = Builder()
        split = b.op("SliceChannel", "split", b.var("data"), num_outputs=self.steps, axis=0, squeeze_axis=True)
        values = [Tensor(split.node, step) for step in range(self.steps)]
        for layer in range(self.layers):
            cut = blocked[1] if blocked and blocked[0] == layer else None
            forward = self._cells(b, f"l{layer}_", values, cut)
            if self.bidirectional:
                backward = self._cells(b, f"r{layer}_", values[::-1], None)[::-1]
                forward = [b.op("Concat", f"both{layer}", *pair, num_args=2, dim=1) for pair in zip(forward, backward)]
            values = forward
        return b.graph(b.op("stack", "stacked", *values, num_args=self.steps))

    def _cells(self, b: Builder, prefix: str, inputs: list[Tensor], cut: int | None) -> list[Tensor]:
        weights = {side: [b.var(f"{prefix}{side}_{kind}") for kind in ("weight", "bias")] for side in ("i2h", "h2h")}
        hidden = memory = b.op("_zeros", f"{prefix}first", shape=(self.batch, self.states))
        outputs = []
        for step, value in enumerate(inputs):
            name, width = f"{prefix}t{step}_", _GATES[self.mode] * self.states
            hidden = b.op("BlockGrad", f"{name}blocked", hidden) if step == cut else hidden
            i2h = b.op("FullyConnected", f"{name}i2h", value, *weights["i2h"], num_hidden=width)
            h2h = b.op("FullyConnected", f"{name}h2h", hidden, *weights["h2h"], num_hidden=width)
            hidden, memory = self._step(b, name, i2h, h2h, hidden, memory)
            outputs.append(hidden)
        return outputs

    def _step(
        self, b: Builder, name: str, i2h: Tensor, h2h: Tensor, hidden: Tensor, memory: Tensor
    ) -> tuple[Tensor, Tensor]:
        def op(kind: str, *inputs: Tensor) -> Tensor:
            return b.op(kind, name + kind, *inputs)

        def gates(tensor: Tensor) -> list[Tensor]:
            split = b.op("SliceChannel", f"{name}gates", tensor, num_outputs=_GATES[self.mode])
            return [Tensor(split.node, gate) for gate in range(_GATES[self.mode])]

        if self.mode == "lstm":
            keep_new, keep_old, new, show = gates(op("elemwise_add", i2h, h2h))
            kept = op("elemwise_mul", op("sigmoid", keep_old), memory)
            memory = op("elemwise_add", kept, op("elemwise_mul", op("sigmoid", keep_new), op("tanh", new)))
            return op("elemwise_mul", op("sigmoid", show), op("tanh", memory)), memory
        if self.mode == "gru":
            x, h = gates(i2h), gates(h2h)
            reset, update = (op("sigmoid", op("elemwise_add", x[gate], h[gate])) for gate in range(2))
            new = op("tanh", op("elemwise_add", x[2], op("elemwise_mul", reset, h[2])))
            return op("elemwise_add", new, op("elemwise_mul", update, op("elemwise_sub", hidden, new))), memory
        return op(self.mode.removeprefix("rnn_"), op("elemwise_add", i2h, h2h)), memory


def long_chain(steps: int) -> Graph:
    """A tiny cell of four operators, unrolled for as many steps as asked."""
    b = Builder()
    state = data = b.data("data", (2, 8))
    weights = b.var("weight"), b.var("bias")
    for step in range(steps):
        mixed = b.op("FullyConnected", f"fc{step}", state, *weights, num_hidden=8)
        squashed = b.op("tanh", f"tanh{step}", b.op("elemwise_add", f"add{step}", mixed, data))
        state = b.op("_mul_scalar", f"damp{step}", squashed, scalar=0.5)
    return b.graph(state)
