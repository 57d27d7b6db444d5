"""Makes weights that keep a model alive, calibrating each layer on what really reaches it."""

from __future__ import annotations

import mxnet as mx
import numpy as np

from partcheck.ir import operators
from partcheck.ir.blob import Array, Blob, TensorFile
from partcheck.ir.graph import Node, Tensor
from partcheck.ir.roles import Role, variable_uses
from partcheck.numerics import contents, draws
from partcheck.protocol.jobs import Synthesise
from partcheck.worker import progress
from partcheck.worker.mx import compat
from partcheck.worker.mx.compat import NDArray
from partcheck.worker.reference.interpreter import MXNetInterpreter

# A branch that joins a residual sum starts small, or the sum would grow with every block.
_RESIDUAL_GAIN = 0.3
_FEWEST_SAMPLES = 16
_MOST_SAMPLES = 1 << 22


def synthesise(job: Synthesise) -> dict[str, Blob]:
    progress.stage("calibration")
    mx.random.seed(job.seed)
    return _Calibrator(job).run()


class _Calibrator:
    def __init__(self, job: Synthesise) -> None:
        self._job, self._graph = job, job.target.graph
        self._interpreter = MXNetInterpreter(job.target)
        self._readers, self._uses = self._graph.readers(), variable_uses(self._graph)
        self._spool = TensorFile(job.spool)
        self._made: dict[str, Blob] = {}
        #: Drawn, and still open to calibration by the first node that reads them.
        self._drafts: dict[str, Array] = {}

    def run(self) -> dict[str, Blob]:
        self._interpreter.walk([place for place, _ in self._graph.operators()], self._fetch, self._compute)
        for head in self._graph.heads:
            if self._graph.nodes[head.node].is_variable:
                self._fetch(head)
        self._settle()
        return self._made

    def _fetch(self, tensor: Tensor) -> NDArray:
        name = self._graph.nodes[tensor.node].name
        blob = self._job.feeds.get(name) or self._made.get(name)
        if blob is None:
            self._drafts[name] = self._draw(name)
        return compat.to_ndarray(blob.load() if blob else self._drafts[name], self._interpreter.context)

    def _draw(self, name: str) -> Array:
        (role, reader, content), signature = self._uses[name], self._job.target.signature
        spec, random = signature.inputs[name].held, draws.generator(self._job.seed, name)
        if content:
            side = contents.picture_side(self._job.target.data, self._uses, signature.inputs)
            return contents.Site(self._graph, signature.tensors, content, side).draw(spec, random)
        values = draws.draw_weight(role, spec, None if reader is None else self._graph.nodes[reader], random)
        if reader is not None and role in (Role.GAMMA, Role.BETA) and self._is_read_by(reader, {"elemwise_add"}):
            values *= _RESIDUAL_GAIN
        return values

    def _compute(self, place: int, inputs: list[NDArray]) -> list[NDArray]:
        node = self._graph.nodes[place]
        names = {slot: self._graph.nodes[source.node].name for slot, source in enumerate(node.inputs)}
        drafts = {
            slot: self._drafts[name]
            for slot, name in names.items()
            if name in self._drafts and self._graph.nodes[node.inputs[slot].node].is_variable
        }
        if node.op in operators.BATCH_NORMS and {3, 4} <= drafts.keys():
            self._fit_statistics(node, inputs[0].asnumpy(), drafts[3], drafts[4])
            inputs[3][:], inputs[4][:] = drafts[3], drafts[4]
        # A kernel may change the layout of a weight, which then cannot be written to under NaiveEngine.
        outputs = self._interpreter.run(place, [a.copy() if slot in drafts else a for slot, a in enumerate(inputs)])
        if node.op in operators.LINEAR and 1 in drafts and drafts[1].dtype.kind == "f" and _has_signal(inputs[0]):
            outputs = [self._rescale(place, inputs, drafts, outputs[0])]
        self._settle()
        return outputs

    def _fit_statistics(self, node: Node, data: Array, mean: Array, variance: Array) -> None:
        axis = int(node.attrs.get("axis", 1))
        channels = np.moveaxis(_thinned(data) if axis % data.ndim else data, axis, 0).reshape(mean.size, -1)
        channels = np.nan_to_num(channels.astype("float32", copy=False), posinf=0, neginf=0)
        across = 1 if channels.shape[1] >= _FEWEST_SAMPLES else None
        measured_mean, measured_variance = channels.mean(axis=across), channels.var(axis=across)
        # The second term keeps a channel that is nearly constant from magnifying rounding.
        spread = measured_variance + 0.1 * measured_mean**2
        spread = np.where(spread > 0, spread, 1)
        random = draws.generator(self._job.seed, node.name, purpose=1)
        mean[:] = measured_mean + 0.1 * np.sqrt(spread) * random.standard_normal(mean.size)
        variance[:] = spread * random.uniform(0.8, 1.25, mean.size)

    def _rescale(self, place: int, inputs: list[NDArray], drafts: dict[int, Array], output: NDArray) -> NDArray:
        """Scales a layer to unit variance. Before a BatchNorm, channels get variances at which eps matters."""
        node, weight = self._graph.nodes[place], drafts[1]
        values = _thinned(output.asnumpy()).astype("float32", copy=False)
        deviation = float(values.std()) if values.size >= _FEWEST_SAMPLES else 0
        gains = np.full(weight.shape[0], 1 / deviation if 0 < deviation < np.inf else 1.0)
        by_channel = node.op != "Deconvolution"  # Its weight has the input's channels first.
        if by_channel and self._is_read_by(place, operators.BATCH_NORMS):
            gains *= 10 ** draws.generator(self._job.seed, node.name, purpose=1).uniform(-1.5, 0, gains.size)
        weight *= gains.astype(weight.dtype).reshape(-1, *[1] * (weight.ndim - 1))
        if 2 in drafts:
            drafts[2] *= gains.reshape(drafts[2].shape) if by_channel else gains[0]  # A sparse bias is a column.
        for slot in drafts.keys() & {1, 2}:
            compat.to_ndarray(drafts[slot], mx.cpu()).copyto(inputs[slot])
        # Scaling the output saves running the layer again, where that gives the same.
        channels_first = node.op == "Convolution" and node.attrs.get("layout", "NC").startswith("NC")
        if not channels_first or (len(inputs) > 2 and 2 not in drafts):
            return self._interpreter.run(place, inputs)[0]
        factors = gains.reshape(1, -1, *[1] * (output.ndim - 2)).astype(weight.dtype)
        return mx.nd.broadcast_mul(output, compat.to_ndarray(factors, output.context))

    def _is_read_by(self, place: int, ops: set[str] | frozenset[str]) -> bool:
        return any(self._graph.nodes[reader].op in ops for reader, _ in self._readers[place])

    def _settle(self) -> None:
        self._made.update({name: self._spool.put(values) for name, values in self._drafts.items()})
        self._drafts.clear()


def _has_signal(data: NDArray) -> bool:
    """An RNN's first state is zeros. Scaling its weights to that would make every later step explode."""
    return data.ndim > 2 or bool(data.asnumpy().any())


def _thinned(array: Array) -> Array:
    """Enough of a batch to measure it by."""
    return array[:: array.size // _MOST_SAMPLES + 1]
