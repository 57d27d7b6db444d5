"""Makes small valid networks of the usual layers, rich in what breaks partitioners.

Every tensor is (2, n, n, n) or (2, n), so any operator can follow any other and any axis can stand in for another.
"""

from __future__ import annotations

from dataclasses import replace
from random import Random
from typing import Callable

from partcheck.generation.taste import GeneratorWeights
from partcheck.ir.builder import Builder
from partcheck.ir.graph import Graph, Tensor

_UNARY = ("relu", "sigmoid", "abs", "square", "exp", "sin", "negative", "softmax")
_BINARY = ("elemwise_add", "elemwise_mul", "elemwise_sub")


def layered(random: Random, taste: GeneratorWeights, has_bystander: bool = False) -> Graph:
    """A bystander is an output with an input of its own. A region that spans it changes the order of the inputs."""
    return _Generator(random, taste).graph(has_bystander)


class _Generator:
    def __init__(self, random: Random, taste: GeneratorWeights) -> None:
        self._random, self._taste, self._b = random, taste, Builder()
        self._n = random.choice([4, 8])
        self._ranks: dict[Tensor, int] = {}
        self._weights: dict[object, tuple[Tensor, ...]] = {}
        self._moves: dict[str, Callable[[str, Tensor], Tensor]] = {
            "Convolution": self._convolution,
            "FullyConnected": self._dense,
            "BatchNorm": self._batch_norm,
            "Pooling": self._pooling,
            "SliceChannel": self._split,
            "Cast": self._cast,
            **dict.fromkeys(_BINARY, self._binary),
            **dict.fromkeys(
                ["Activation", "LeakyReLU", "clip", "Dropout", "_copy", "_mul_scalar", *_UNARY], self._unary
            ),
        }

    def graph(self, has_bystander: bool) -> Graph:
        random, last = self._random, self._input(self._random.choice([4, 4, 2]))
        for number in range(random.randint(2, 7)):
            # Going back to an earlier tensor gives it several readers, and a later join then makes a diamond.
            source = last if self._chance(0.65) else random.choice(list(self._ranks))
            before = self._b.nodes[source.node].op
            ops = [op for op in self._moves if self._ranks[source] == 4 or op not in ("Convolution", "Pooling")]
            ops = ops if number else self._taste.wanted(ops) or ops
            weights = [self._taste.weight(before, op) * (0.3 if op in _UNARY else 1) for op in ops]
            op = random.choices(ops, weights)[0]
            last = self._moves[op](op, source)
        read = {source for node in self._b.nodes for source in node.inputs}
        results = [tensor for tensor in self._ranks if not self._b.nodes[tensor.node].is_variable]
        heads = [tensor for tensor in results if tensor not in read or self._chance(0.2)]
        random.shuffle(heads)
        if has_bystander:
            heads.insert(1, self._op("cos", self._b.data("bystander", (2, 3))))
        if self._chance(0.15) and not self._taste.is_selective:
            self._b.nodes = [node if node.is_variable else replace(node, name="same") for node in self._b.nodes]
        return self._b.graph(*heads)

    def _chance(self, probability: float) -> bool:
        return self._random.random() < probability

    def _sometimes(self, **choices: tuple[object, ...]) -> dict[str, object]:
        return {key: self._random.choice(values) for key, values in choices.items() if self._chance(0.25)}

    def _op(self, op: str, *inputs: Tensor, **attrs: object) -> Tensor:
        return self._b.op(op, f"{op.strip('_').lower()}{len(self._b.nodes)}", *inputs, **attrs)

    def _offer(self, tensor: Tensor, rank: int) -> Tensor:
        self._ranks[tensor] = rank
        return tensor

    def _input(self, rank: int) -> Tensor:
        dtype = "float16" if self._chance(0.1) else "float32"
        variable = self._b.data(f"input{len(self._b.nodes)}", (2, *[self._n] * (rank - 1)), dtype)
        return self._offer(variable if dtype == "float32" else self._op("Cast", variable, dtype="float32"), rank)

    def _layer(self, op: str, x: Tensor, rank: int, **attrs: object) -> Tensor:
        """Now and then it shares the weights of an earlier layer like it."""
        kind = (op, self._ranks[x], repr(attrs))
        result = self._op(op, x, *(self._weights.get(kind, ()) if self._chance(0.5) else ()), **attrs)
        self._weights[kind] = self._b.nodes[result.node].inputs[1:]
        return self._offer(result, rank)

    def _convolution(self, op: str, x: Tensor) -> Tensor:
        window = self._random.choice(
            [{"kernel": (1, 1)}, {"kernel": (3, 3), "pad": (1, 1)}, {"kernel": (3, 3), "pad": (2, 2), "dilate": (2, 2)}]
        )
        return self._layer(
            op, x, 4, num_filter=self._n, **window, **self._sometimes(no_bias=(True,), num_group=(2, self._n))
        )

    def _dense(self, op: str, x: Tensor) -> Tensor:
        attrs = self._sometimes(no_bias=(True,), flatten=(False,))
        return self._layer(op, x, self._ranks[x] if "flatten" in attrs else 2, num_hidden=self._n, **attrs)

    def _batch_norm(self, op: str, x: Tensor) -> Tensor:
        axes = (-1, *range(2, self._ranks[x]))
        attrs = self._sometimes(axis=axes, eps=(1e-5, 0.1), use_global_stats=(True,))
        return self._layer(op, x, self._ranks[x], fix_gamma=self._chance(0.3), **attrs)

    def _pooling(self, op: str, x: Tensor) -> Tensor:
        return self._offer(self._op(op, x, kernel=(3, 3), pad=(1, 1), pool_type=self._random.choice(["max", "avg"])), 4)

    def _split(self, op: str, x: Tensor) -> Tensor:
        halves = self._op(op, x, num_outputs=2)
        parts = self._op("sin", Tensor(halves.node, 1)), halves
        return self._offer(self._op("Concat", *parts, num_args=2), self._ranks[x])

    def _cast(self, op: str, x: Tensor) -> Tensor:
        other = self._op(op, x, dtype=self._random.choice(["float16", "float64"]))
        return self._offer(self._op(op, self._op("negative", other), dtype="float32"), self._ranks[x])

    def _binary(self, op: str, x: Tensor) -> Tensor:
        alike = [tensor for tensor, rank in self._ranks.items() if rank == self._ranks[x]]
        operands = [x, self._input(self._ranks[x]) if self._chance(0.4) else self._random.choice(alike)]
        self._random.shuffle(operands)
        return self._offer(self._op(op, *operands), self._ranks[x])

    def _unary(self, op: str, x: Tensor) -> Tensor:
        pick = self._random.choice
        attrs: dict[str, dict[str, object]] = {
            "Activation": {"act_type": pick(["relu", "relu", "sigmoid", "tanh", "softrelu", "softsign"])},
            "LeakyReLU": {"act_type": pick(["leaky", "elu"]), **self._sometimes(slope=(0.1, 2))},
            "clip": {"a_min": pick([0, 0, -1]), "a_max": pick([1, 6])},
            "Dropout": self._sometimes(mode=("always",)),
            "_mul_scalar": {"scalar": pick([0.5, -2])},
        }
        return self._offer(self._op(op, x, **attrs.get(op, {})), self._ranks[x])
