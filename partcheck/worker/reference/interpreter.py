"""Runs a graph on MXNet's imperative kernels. No executor is involved, so nothing can partition it."""

from __future__ import annotations

import contextlib
from dataclasses import replace
from typing import Sequence

import mxnet as mx

from partcheck.ir import operators
from partcheck.ir.bfloat16 import BFLOAT16
from partcheck.ir.blob import DENSE, Array, Blob, Spec
from partcheck.ir.graph import VARIABLE, Graph, Node, Tensor, attribute_numbers
from partcheck.protocol.facts import Replayed
from partcheck.protocol.jobs import BindSpec, Replay
from partcheck.replay import walk
from partcheck.replay.interpreter import Interpreter
from partcheck.worker import progress
from partcheck.worker.mx import compat
from partcheck.worker.mx.compat import NDArray


def replay(job: Replay) -> Replayed:
    progress.stage("replay")
    mx.random.seed(job.seed)
    return walk.replay(job, MXNetInterpreter(job.target, job.step.training))


class MXNetInterpreter(Interpreter):
    def __init__(self, target: BindSpec, training: bool = False) -> None:
        super().__init__(target, training)
        self.context, self._reader = compat.context(target.device), compat.Reader()
        self._off_switch = target.off_switch
        #: Callers see only dense arrays. Operators get each in the storage that it has in the model.
        self._sparse = {
            Tensor(place): target.sparse[node.name]
            for place, node in self.graph.variables()
            if node.name in target.sparse
        }
        self.bfloat16: set[Tensor] = {tensor for tensor, spec in self.specs.items() if spec.dtype == BFLOAT16}
        compat.adopt_shape_rules(self.graph)
        mx.autograd.set_training(training)

    def run(self, place: int, inputs: list[NDArray], filler: float | None = None) -> list[NDArray]:
        node = self.graph.nodes[place]
        if filler is None and node.op in operators.PARTIAL_WRITERS:
            filler = 0
        if not self._sparse.keys().isdisjoint([*node.inputs, Tensor(place)]):
            filler = None  # A dense output would select another kernel.
        try:
            inputs = [compat.stored(a, self._sparse.get(source, DENSE)) for source, a in zip(node.inputs, inputs)]
            inputs = [self._narrowed(source, array) for source, array in zip(node.inputs, inputs)]
            if node.subgraphs or node.op == "Custom":
                outputs = self._bound(place, inputs)
                if node.op.endswith("_while_loop") and int(node.attrs["num_out_data"]):
                    self._fill_unused_steps(node, inputs, outputs, filler or 0)
            else:
                outputs = compat.invoke(node.op, inputs, self._attrs(place), self._filled(place, filler))
            for output in outputs:
                output.wait_to_read()
        except mx.base.MXNetError as error:
            raise mx.base.MXNetError(f"{error}\nwhile running node {node.name}") from None
        for number, output in enumerate(outputs):
            if output.stype != "default":
                self._sparse[Tensor(place, number)] = compat.storage_of(output)
                outputs[number] = output.tostype("default")
            elif Spec.of(output).dtype == BFLOAT16:
                self.bfloat16.add(Tensor(place, number))
                outputs[number] = compat.to_ndarray(compat.to_numpy(output), self.context)
        return outputs

    def run_without_randomness(self, place: int, inputs: list[NDArray]) -> list[NDArray]:
        node = self.graph.nodes[place]
        if node.op == "Dropout":
            return inputs[:1]
        with mx.autograd.predict_mode() if operators.is_random(node, training=True) else contextlib.nullcontext():
            return self.run(place, inputs)

    def load(self, blob: Blob) -> NDArray:
        return compat.load(blob, self.context)

    def from_numpy(self, array: Array) -> NDArray:
        return compat.to_ndarray(array, self.context)

    def to_numpy(self, value: NDArray) -> Array:
        return value.asnumpy()

    def peek(self, value: NDArray) -> Array:
        return self._reader.read(value)

    def announce(self, stage: str) -> None:
        mx.nd.waitall()
        progress.stage(stage)

    def _narrowed(self, tensor: Tensor, array: NDArray) -> NDArray:
        return compat.to_ndarray(array.asnumpy(), self.context, BFLOAT16) if tensor in self.bfloat16 else array

    def _attrs(self, place: int) -> dict[str, str]:
        node = self.graph.nodes[place]
        attrs = node.op_attrs
        if not node.inputs:
            attrs["ctx"] = str(self.context)
            if "shape" in attrs and Tensor(place) in self.specs:
                attrs["shape"] = str(self.specs[Tensor(place)].shape)  # An RNN's first state leaves its batch open.
        return attrs

    def _outputs(self, place: int) -> list[Tensor]:
        """The visible outputs whose shapes are known."""
        found: list[Tensor] = []
        while Tensor(place, len(found)) in self.specs:
            found.append(Tensor(place, len(found)))
        return found

    def _filled(self, place: int, filler: float | None) -> list[NDArray]:
        specs = {} if filler is None else {tensor: self.specs[tensor].held for tensor in self._outputs(place)}
        return [
            self._narrowed(t, mx.nd.full(spec.shape, filler, self.context, spec.dtype)) for t, spec in specs.items()
        ]

    def _bound(self, place: int, inputs: list[NDArray]) -> list[NDArray]:
        """For operators that have no imperative form."""
        variables = [Node(VARIABLE, f"input{slot}") for slot in range(len(inputs))]
        node = replace(self.graph.nodes[place], inputs=tuple(map(Tensor, range(len(inputs)))))
        heads = [Tensor(len(inputs), tensor.output) for tensor in self._outputs(place) or [Tensor(place)]]
        symbol = compat.to_symbol(Graph.build([*variables, node], heads, self.graph.saved_by))
        return self._executed(symbol, {variable.name: array for variable, array in zip(variables, inputs)})

    def _fill_unused_steps(self, loop: Node, inputs: list[NDArray], outputs: list[NDArray], filler: float) -> None:
        """A while_loop has a row for each of `max_iterations`, and leaves those after its last step unwritten."""
        condition, body = map(compat.to_symbol, loop.subgraphs)
        tested, read, carried = (
            attribute_numbers(loop.attrs[key]) for key in ("cond_input_locs", "func_input_locs", "func_var_locs")
        )
        stacked, state = int(loop.attrs["num_out_data"]), [array.copy() for array in inputs]

        def call(symbol: compat.Symbol, slots: Sequence[int]) -> list[NDArray]:
            return self._executed(symbol, {name: state[slot] for name, slot in zip(symbol.list_inputs(), slots)})

        for step in range(int(loop.attrs["max_iterations"])):
            if not call(condition, tested)[0].asnumpy().any():
                for output in outputs[:stacked] if step else ():  # With no step at all, MXNet knows no shape.
                    output[step:] = filler
                return
            for slot, value in zip(carried, call(body, read)[stacked:]):
                state[read[slot]] = value

    def _executed(self, symbol: compat.Symbol, arrays: dict[str, NDArray]) -> list[NDArray]:
        compat.set_bind_backend(self._off_switch)
        executor = compat.bind(symbol, self.context, args=arrays, aux_states=arrays, grad_req="null")
        return list(executor.forward(is_train=self.training))
