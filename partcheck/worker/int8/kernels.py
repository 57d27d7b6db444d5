"""What a sound kernel gives: the original's own operators, on operands that are rounded as MXNet rounds them."""

from __future__ import annotations

from typing import Callable, Iterator, Mapping, NamedTuple

import numpy as np

from partcheck.ir.blob import Array
from partcheck.ir.graph import Node, Tensor
from partcheck.ir.operators import fixes_gamma
from partcheck.ir.quantised import Claim, calibrated_range
from partcheck.numerics.quanta import LEVELS, Held, Scale
from partcheck.protocol.facts import HALVED, SATURATED
from partcheck.worker.int8.saturation import lost_to_saturation
from partcheck.worker.mx import compat
from partcheck.worker.reference.interpreter import MXNetInterpreter

_LAYERS = ("Convolution", "FullyConnected")
#: The first operators of the kernels whose arithmetic is known.
STUDIED = (*_LAYERS, "Pooling", "Concat", "Flatten", "Activation", "elemwise_add", "BatchNorm", "Embedding")
# A channel's scale is lowered until its bias fits in this.
_LARGEST_BIAS = np.float32(2**30)


class Reading(NamedTuple):
    """One result that a sound kernel may give."""

    values: Array
    #: The largest magnitude on the way.
    reach: float = 0
    #: The processor's shortcut that it takes, if any.
    shortcut: str = ""


class Kernel:
    def __init__(
        self,
        interpreter: MXNetInterpreter,
        claim: Claim,
        node: Node,
        scale: Scale | None,
        read: Callable[[Tensor], Held],
    ) -> None:
        """`node` is the quantised one, and `scale` that of its result. `read` gives the original's tensors."""
        self._interpreter, self._claim, self._node, self._scale, self._read = interpreter, claim, node, scale, read
        self._nodes = [interpreter.graph.nodes[place] for place in claim.nodes]

    def in_float(self, known: Mapping[Tensor, Array] = {}) -> Array:
        """The original's nodes on the operands as they are, but for the tensors that are `known`."""

        def fetch(tensor: Tensor) -> compat.NDArray:
            values = known[tensor] if tensor in known else self._read(tensor).real
            return compat.to_ndarray(values, self._interpreter.context)

        origin = self._claim.origin
        if origin in known:
            return known[origin]
        if not self._claim.nodes:
            return self._read(origin).real
        places = self._interpreter.graph.producers([origin], {*known, *self._claim.operands})
        return self._interpreter.walk(places, fetch, self._interpreter.run, [origin])[origin].asnumpy()

    def readings(self, saturates: bool) -> Iterator[Reading]:
        """Exact arithmetic first, unless other kernels have shown that this processor `saturates`."""
        first = self._nodes[0]
        if first.op in _LAYERS:
            yield from self._layer(first, saturates)
        else:
            yield Reading(self.in_float(dict(self._rounded_operands(first))))

    def _rounded_operands(self, node: Node) -> Iterator[tuple[Tensor, Array]]:
        operands = {source: self._read(source) for source in node.inputs if source in self._claim.operands}
        dtypes = {operand.scale.dtype for operand in operands.values() if operand.scale}
        for source, operand in operands.items():
            scale = operand.scale if operand.scale and operand.scale.dtype == "uint8" else None
            if node.op == "elemwise_add" and scale and self._scale and len(dtypes) > 1:
                yield source, self._scale.rounded(operand.real)
            elif node.op == "BatchNorm":
                signed = scale._replace(dtype="int8").rounded(operand.real) if scale else operand.real
                yield source, signed / np.float32(np.sqrt(1 + _eps(node)))

    def _layer(self, layer: Node, saturates: bool) -> Iterator[Reading]:
        data, weight = (self._read(source) for source in layer.inputs[:2])
        assert data.scale
        if weight.scale:
            last, codes, by_weight = 0, weight.array.astype("float32"), weight.scale.codes_per_unit
            scaled, biases = codes, self._coded_biases(layer, data.scale.codes_per_unit * by_weight)
        else:
            last, folded, bias = self._folded(layer)
            by_weight = self._weight_scales(folded, bias, data.scale)
            with np.errstate(invalid="ignore"):
                scaled = np.nan_to_num(folded * by_weight.reshape(-1, *[1] * (folded.ndim - 1)))
                biases = [np.rint(np.nan_to_num(bias * (by_weight * data.scale.codes_per_unit)))]
            codes = np.clip(np.rint(scaled), -128, 127)
        worth = np.float32(1) / (by_weight * data.scale.codes_per_unit)
        # An int32 result declares a range that is built on 127 and 255.
        is_wide = self._scale is not None and self._scale.dtype == "int32"
        gain = 1 / (data.scale.shortfall * data.scale._replace(dtype="int8").shortfall) if is_wide else 1
        for sums, shortcut in self._sums(layer, data, codes, scaled, saturates):
            along = (-1, *[1] * (sums.ndim - 2)) if layer.op == "Convolution" else (-1,)
            for bias in biases:
                linear = sums + bias.reshape(along)
                linear *= worth.reshape(along)
                values = self.in_float({Tensor(self._claim.nodes[last]): linear})
                reach = max(float(linear.max()), -float(linear.min()))
                yield Reading(values * np.float32(gain) if is_wide else values, reach, shortcut)

    def _sums(
        self, layer: Node, data: Held, codes: Array, scaled: Array, saturates: bool
    ) -> Iterator[tuple[Array, str]]:
        def product(weight: Array) -> Array:
            arrays = [compat.to_ndarray(each, self._interpreter.context) for each in (data.array, weight)]
            attrs = {**layer.op_attrs, "no_bias": "True"}
            return compat.invoke(layer.op, [each.astype("float32", copy=False) for each in arrays], attrs)[0].asnumpy()

        exact, is_signed = product(codes), data.array.dtype == np.int8
        is_halved = is_signed and layer.op == "Convolution"
        if is_halved or not saturates:
            yield exact, ""
        if is_halved:
            yield product(2 * np.rint(scaled / 2)), HALVED
            return
        # Signed data is moved up by 128, and that is taken off again afterwards.
        lost = lost_to_saturation(layer, data.array + np.int16(128) if is_signed else data.array, codes, exact.shape)
        if lost.any():
            yield exact + lost, SATURATED
        if saturates:
            yield exact, ""

    def _coded_biases(self, layer: Node, by_sum: Array) -> list[Array]:
        """A bias that has codes of its own is rounded again: away from zero or, in some kernels, towards it."""
        if len(layer.inputs) < 3:
            return [np.zeros(1, "float32")]
        bias = self._read(layer.inputs[2])
        scaled = bias.array * (by_sum / bias.scale.codes_per_unit if bias.scale else by_sum)
        return [np.trunc(scaled + np.copysign(np.float32(0.5), scaled)), np.trunc(scaled)]

    def _folded(self, layer: Node) -> tuple[int, Array, Array]:
        """The weight and the bias with a BatchNorm folded in, after the number of the last node that they cover."""
        weight, *biases = (self._read(source).real for source in layer.inputs[1:])
        bias = biases[0].ravel() if biases else np.zeros(len(weight), "float32")
        norm = self._nodes[1] if len(self._nodes) > 1 else layer
        if norm.op != "BatchNorm" or int(norm.attrs.get("axis", 1)) % weight.ndim != 1:
            return 0, weight, bias
        gamma, beta, mean, variance = (self._read(source).real for source in norm.inputs[1:])
        is_fixed = fixes_gamma(norm)
        gain = ((1 if is_fixed else gamma) / np.sqrt(variance.astype("float64") + _eps(norm))).astype("float32")
        return 1, weight * gain.reshape(-1, *[1] * (weight.ndim - 1)), beta + gain * (bias - mean)

    def _weight_scales(self, weight: Array, bias: Array, data: Scale) -> Array:
        """Codes per unit, in float32 throughout: the largest weight lands on a tie."""
        peaks = np.abs(weight).reshape(len(weight), -1).max(axis=1)
        with np.errstate(divide="ignore", over="ignore"):
            if not (calibrated_range(self._node) or self._node.flag("enable_float_output")):
                return np.float32(LEVELS["int8"]) / peaks.max(keepdims=True)
            return np.minimum(np.float32(LEVELS["int8"]) / peaks, _LARGEST_BIAS / np.abs(bias) / data.codes_per_unit)


def _eps(norm: Node) -> float:
    return float(norm.attrs.get("eps", np.float32(1e-3)))
