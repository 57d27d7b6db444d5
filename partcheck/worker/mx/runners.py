"""What a route hands the user: an executor or a Gluon block, behind one interface."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, Callable, Mapping

import mxnet as mx

from partcheck.ir.blob import DENSE, Array, Blob, Spec
from partcheck.ir.graph import Graph
from partcheck.ir.partition import Partition, opaque_partition, read_partition
from partcheck.protocol.facts import Specs
from partcheck.worker.mx import compat
from partcheck.worker.mx.compat import Context, NDArray, Symbol

Tap = Callable[[str, NDArray], None]


class Runner(ABC):
    #: The symbol that the user holds, and the one that really runs, if the backend will show it.
    symbol: Symbol
    executed: Symbol | None
    #: The storage of each input that is not dense.
    sparse: Mapping[str, str]
    #: The inputs that the backend added or rewrote.
    supplied: tuple[str, ...] = ()

    @abstractmethod
    def inputs(self) -> list[tuple[str, NDArray]]:
        """Each input's array, under the name that the user finds it by. Names can repeat."""

    @abstractmethod
    def output_specs(self) -> list[Spec]:
        """Empty where outputs exist only after a pass."""

    @abstractmethod
    def forward(self, training: bool) -> list[NDArray]: ...

    @abstractmethod
    def train(self, output_gradients: list[Array]) -> list[Array]:
        """A training pass and its backward pass. Returns the outputs."""

    @abstractmethod
    def gradients(self) -> list[tuple[str, NDArray]]:
        """The buffer of each input that has one."""

    @abstractmethod
    def reshape(self, data: Mapping[str, Blob]) -> None: ...

    @abstractmethod
    def tap(self, callback: Tap) -> None:
        """Has the next pass call back with the output of each top-level node."""

    def initialise(self, values: Mapping[str, Blob]) -> None:
        for name, array in self.inputs():
            if name in values and array.stype == "default":
                compat.fill(array, values[name])
            elif name in values:
                self._loaded(name, values[name], array, mx.cpu()).copyto(array)

    def assign(self, values: Mapping[str, Blob]) -> None:
        for name, array in self.inputs():
            if name in values:
                # As `Module.set_params` does it. A direct write fails once MKLDNN has changed the array's layout.
                self._loaded(name, values[name], array, mx.cpu()).copyto(array)

    def _loaded(self, name: str, blob: Blob, like: NDArray, where: Context) -> NDArray:
        return compat.stored(compat.load(blob, where, Spec.of(like).dtype), self.sparse.get(name, DENSE))

    def partition(self, original: Graph) -> Partition:
        return read_partition(original, compat.to_graph(self.executed), self.supplied)

    def specs(self) -> Specs:
        return Specs([(name, Spec.of(array)) for name, array in self.inputs()], self.output_specs())


class ExecutorRunner(Runner):
    def __init__(self, executor: Any, symbol: Symbol, executed: Symbol | None, sparse: Mapping[str, str]) -> None:
        self.executor, self.symbol, self.executed, self.sparse = executor, symbol, executed, sparse

    def inputs(self) -> list[tuple[str, NDArray]]:
        # This is `arg_dict`, which itself refuses repeated names.
        names = self.symbol.list_arguments() + self.symbol.list_auxiliary_states()
        return list(zip(names, [*self.executor.arg_arrays, *self.executor.aux_arrays]))

    def partition(self, original: Graph) -> Partition:
        if self.executed is None:
            return opaque_partition(original, compat.executed_nodes(self.executor))
        return super().partition(original)

    def output_specs(self) -> list[Spec]:
        outputs = self.executor.outputs or []
        try:
            return [Spec.of(array) for array in outputs] if all(array.shape for array in outputs) else []
        except mx.base.MXNetError:  # Their shapes depend on the data.
            return []

    def forward(self, training: bool) -> list[NDArray]:
        return list(self.executor.forward(is_train=training))

    def train(self, output_gradients: list[Array]) -> list[Array]:
        outputs = self.forward(training=True)
        values = [compat.to_numpy(output) for output in outputs]
        self.executor.backward(_like(outputs, output_gradients))
        return values

    def gradients(self) -> list[tuple[str, NDArray]]:
        buffers = zip(self.symbol.list_arguments(), self.executor.grad_arrays)
        return [(name, buffer) for name, buffer in buffers if buffer is not None]

    def reshape(self, data: Mapping[str, Blob]) -> None:
        shapes = {name: blob.spec.shape for name, blob in data.items()}
        held = {name: array.shape for name, array in self.inputs() if name in self.supplied}
        self.executor = self.executor.reshape(allow_up_sizing=True, **held, **shapes)

    def tap(self, callback: Tap) -> None:
        if compat.HAS_LEGACY_EXECUTOR:
            self.executor.set_monitor_callback(lambda name, handle: callback(name.decode(), compat.from_handle(handle)))
        else:
            _hook(self.executor._cached_op, callback)


class GluonRunner(Runner):
    def __init__(self, block: Any, data: dict[str, NDArray], sparse: Mapping[str, str]) -> None:
        self.block, self.data, self.sparse = block, data, sparse
        self.symbol = self.executed = block._cached_graph[1]

    def inputs(self) -> list[tuple[str, NDArray]]:
        weights = [(name, parameter.data()) for name, parameter in self.block.collect_params().items()]
        return [*self.data.items(), *weights]

    def output_specs(self) -> list[Spec]:
        return []

    def forward(self, training: bool) -> list[NDArray]:
        with mx.autograd.train_mode() if training else mx.autograd.predict_mode():
            outputs = self.block(*self.data.values())
        return list(outputs) if isinstance(outputs, (list, tuple)) else [outputs]

    def train(self, output_gradients: list[Array]) -> list[Array]:
        with mx.autograd.record():
            outputs = self.forward(training=True)
        values = [compat.to_numpy(output) for output in outputs]
        mx.autograd.backward(outputs, _like(outputs, output_gradients))
        return values

    def gradients(self) -> list[tuple[str, NDArray]]:
        return [(name, array.grad) for name, array in self.inputs() if array.grad is not None]

    def reshape(self, data: Mapping[str, Blob]) -> None:
        for name, blob in data.items():
            self.data[name] = self._loaded(name, blob, self.data[name], self.data[name].context)

    def tap(self, callback: Tap) -> None:
        _hook(self.block._cached_op, callback)


def _like(outputs: list[NDArray], gradients: list[Array]) -> list[NDArray]:
    return [compat.to_ndarray(g, output.context, Spec.of(output).dtype) for g, output in zip(gradients, outputs)]


def _hook(cached_op: Any, callback: Tap) -> None:
    cached_op._register_op_hook(lambda name, _op, handle: callback(name.decode(), compat.from_handle(handle)), False)
