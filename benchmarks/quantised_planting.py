"""Single faults of the kinds that integer kernels commit, planted in a quantised model."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from random import Random

import numpy as np

from partcheck.formats.checkpoint import Model
from partcheck.ir import surgery
from partcheck.ir.blob import Array, Blob
from partcheck.ir.graph import Graph, Node, Tensor
from partcheck.ir.quantised import QUANTISE, RANGE_SUFFIXES, calibrated_range
from partcheck.numerics.quanta import LEVELS

_ACTIVATION_FLAGS = ("with_act", "with_postsum_act")


def place_of(graph: Graph, name: str) -> int:
    return next(place for place, node in graph.operators() if node.name == name)


@dataclass(frozen=True)
class Site:
    """A quantised convolution or FullyConnected. Each fault gives a new model, or None if it does not apply here."""

    model: Model
    place: int
    #: Of its data and of its result.
    dtypes: tuple[str, str]
    #: The float model's.
    weights: Mapping[str, Blob]
    random: Random

    def scaled_weight(self) -> Model | None:
        if self._is_dense:
            return None
        return self._with_weights({self._input(1): self._load(1) * self._few_percent()})

    def scaled_channel(self) -> Model | None:
        if self._is_dense:
            return None
        weight = self._load(1).copy()
        weight[self.random.randrange(len(weight))] *= self._few_percent()
        return self._with_weights({self._input(1): weight})

    def scaled_stored_range(self) -> Model | None:
        if not self._is_dense:
            return None
        gain, names = self._few_percent(), [self._input(1) + suffix for suffix in RANGE_SUFFIXES]
        return self._with_weights({name: self.model.weights[name].load() * gain for name in names})

    def scaled_data_range(self) -> Model:
        attrs, ends = {"scalar": str(self._few_percent())}, [Tensor(self._node.inputs[0].node, end) for end in (1, 2)]
        scaled = [Node("_mul_scalar", self._fresh(f"range{end.output}"), (end,), attrs) for end in ends]
        return self._reading(dict(zip(ends, (self._added(0), self._added(1)))), scaled)

    def truncated_weight(self) -> Model:
        if self._is_dense:
            exact = self.weights[self._input(1).removesuffix("_quantize")].load()
            return self._with_weights({self._input(1): np.trunc(exact * 127 / np.abs(exact).max())})
        weight = self._load(1)
        peaks = np.abs(weight).max(axis=(1, 2, 3), keepdims=True)
        truncated = np.trunc(weight / peaks * LEVELS["int8"]) * peaks / LEVELS["int8"]
        # The largest weight of a channel sets its scale, which is to stay.
        return self._with_weights({self._input(1): np.where(np.abs(weight) == peaks, weight, truncated)})

    def floored_result(self) -> Model | None:
        if self._is_dense or not self._offsets:
            return None
        name, half = self._offsets[0], _quantum(self._node, self.dtypes[1]) / 2
        return self._with_weights({name: self.model.weights[name].load() - half})

    def floored_data(self) -> Model | None:
        if (source := self._source).op != QUANTISE:
            return None
        attrs = {"scalar": str(_quantum(source, self.dtypes[0]) / 2)}
        shifted = Node("_minus_scalar", self._fresh("shift"), source.inputs, attrs)
        return self._with_own_quantiser(replace(source, inputs=(self._added(1),)), shifted)

    def lost_bias(self) -> Model | None:
        zeros = {name: np.zeros(self.model.weights[name].spec.shape) for name in self._offsets}
        return self._with_weights(zeros) if zeros else None

    def skipped_activation(self) -> Model | None:
        """The kernel still lists it."""
        return self._with_node(self._without_flags()) if self._has_activation else None

    def dropped_activation(self) -> Model | None:
        if not self._has_activation:
            return None
        inner = self._node.subgraphs[0]
        return self._with_node(
            replace(self._without_flags(), subgraphs=(surgery.with_heads(inner, inner.nodes[-1].inputs),))
        )

    def unsigned_result(self) -> Model | None:
        """MXNet gives a kernel uint8 only for a ReLU, which clips as that type does."""
        if self.dtypes[1] != "int8" or self._node.flag("with_sum"):
            return None
        inner = self._node.subgraphs[0]
        clip = Node("Activation", self._fresh("clip"), inner.heads, {"act_type": "relu"})
        clipped = Graph.build([*inner.nodes, clip], [Tensor(len(inner.nodes))], inner.saved_by)
        attrs = {**self._node.attrs, "with_act": "true", "min_calib_range": "0"}
        return self._with_node(replace(self._node, attrs=attrs, subgraphs=(clipped,)))

    def unsigned_data(self) -> Model | None:
        if (source := self._source).op != QUANTISE or self.dtypes[0] != "int8":
            return None
        attrs = {**source.attrs, "out_type": "uint8", "min_calib_range": "0"}
        return self._with_own_quantiser(replace(source, attrs=attrs))

    def signed_data(self) -> Model | None:
        if self.dtypes[0] != "uint8":
            return None
        data = self._node.inputs[0]
        return self._reading({data: self._added(0)}, [Node("Cast", self._fresh("cast"), (data,), {"dtype": "int8"})])

    @property
    def _node(self) -> Node:
        return self.model.graph.nodes[self.place]

    @property
    def _source(self) -> Node:
        return self.model.graph.nodes[self._node.inputs[0].node]

    @property
    def _is_dense(self) -> bool:
        return self._node.op.endswith("fully_connected")

    @property
    def _has_activation(self) -> bool:
        return any(map(self._node.flag, _ACTIVATION_FLAGS))

    @property
    def _offsets(self) -> list[str]:
        """The inputs that make up its bias. The first is added to the result as it is."""
        names = [self._input(slot) for slot in range(len(self._node.inputs))]
        endings = ("_beta", "_mean", "_bias", "_bias_quantize")
        return [name for ending in endings for name in names if name.endswith(ending)]

    def _few_percent(self) -> float:
        return 1 + self.random.choice((-1, 1)) * self.random.uniform(0.02, 0.05)

    def _input(self, slot: int) -> str:
        return self.model.graph.label(self._node.inputs[slot])

    def _load(self, slot: int) -> Array:
        return self.model.weights[self._input(slot)].load()

    def _fresh(self, stem: str) -> str:
        return f"planted_{stem}_{self._node.name}"

    def _added(self, number: int, output: int = 0) -> Tensor:
        return Tensor(len(self.model.graph.nodes) + number, output)

    def _without_flags(self) -> Node:
        return replace(self._node, attrs={k: v for k, v in self._node.attrs.items() if k not in _ACTIVATION_FLAGS})

    def _with_weights(self, changed: Mapping[str, Array]) -> Model:
        weights = self.model.weights
        blobs = {name: Blob.of(values.astype(weights[name].spec.dtype)) for name, values in changed.items()}
        return replace(self.model, weights={**weights, **blobs})

    def _with_node(self, node: Node, *added: Node) -> Model:
        return replace(self.model, graph=surgery.with_nodes(self.model.graph, {self.place: node}, added))

    def _reading(self, substitutes: Mapping[Tensor, Tensor], added: list[Node]) -> Model:
        inputs = tuple(substitutes.get(source, source) for source in self._node.inputs)
        return self._with_node(replace(self._node, inputs=inputs), *added)

    def _with_own_quantiser(self, quantiser: Node, *before: Node) -> Model:
        """Other readers keep the sound one."""
        substitutes = {Tensor(self._node.inputs[0].node, output): self._added(0, output) for output in range(3)}
        return self._reading(substitutes, [replace(quantiser, name=self._fresh("quantize")), *before])


KINDS: dict[str, Callable[[Site], Model | None]] = {
    "scale: a weight": Site.scaled_weight,
    "scale: one channel": Site.scaled_channel,
    "scale: a stored range": Site.scaled_stored_range,
    "scale: the range that a kernel reads": Site.scaled_data_range,
    "rounding: weights truncated": Site.truncated_weight,
    "rounding: result rounded down": Site.floored_result,
    "rounding: data rounded down": Site.floored_data,
    "bias lost": Site.lost_bias,
    "activation skipped": Site.skipped_activation,
    "activation dropped from the graph": Site.dropped_activation,
    "sign: a signed result in uint8": Site.unsigned_result,
    "sign: signed data in uint8": Site.unsigned_data,
    "sign: uint8 read as int8": Site.signed_data,
}


def _quantum(node: Node, dtype: str) -> float:
    return max(map(abs, calibrated_range(node) or ())) / LEVELS[dtype]
