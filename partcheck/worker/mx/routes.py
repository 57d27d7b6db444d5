"""The ways in which users get a partitioned executor, each taken just as they would take it."""

from __future__ import annotations

import copy
import inspect
from collections import Counter
from functools import lru_cache
from typing import Any, Callable, Mapping

import mxnet as mx

from partcheck.ir import sparsity
from partcheck.ir.bfloat16 import as_stored
from partcheck.ir.blob import DENSE, Blob, Spec
from partcheck.protocol.jobs import BindSpec, Setup
from partcheck.worker import progress
from partcheck.worker.mx import compat
from partcheck.worker.mx.compat import NDArray, Symbol
from partcheck.worker.mx.runners import ExecutorRunner, GluonRunner, Runner


@lru_cache(maxsize=1)
def _loaded(target: BindSpec) -> Symbol:
    return compat.to_symbol(target.graph)


def _weights(target: BindSpec) -> set[str]:
    return set(target.signature.inputs) - set(target.data)


def _settle_arrays_for(backend: str) -> None:
    """MXNet hands a library the arrays' memory without waiting for the copies that fill it."""
    if backend in compat.extensions:
        mx.nd.waitall()


def _cached_arrays(block: Any, data: Mapping[str, NDArray]) -> dict[str, NDArray]:
    """What a block really runs on. `collect_params` lacks the inputs that a backend added."""
    sources = zip(block._cached_graph[1].list_inputs(), block._cached_op_args)
    return {name: data[name] if source[0] else source[-1].data() for name, source in sources}


class Route:
    """Partitions and binds one graph. Inputs that `feeds` lacks hold zeros."""

    def __init__(
        self, target: BindSpec, setup: Setup, feeds: Mapping[str, Blob], requests: Mapping[str, str] | None = None
    ) -> None:
        """`requests` gives the grad_req of each input that is to have a gradient."""
        self._requests = requests or {}
        self._sparse_gradients = sparsity.sparse_gradients(target.graph) if requests else set()
        self._target, self._setup, self._feeds = target, setup, feeds
        self._context = compat.context(target.device)
        self._original = copy.copy(_loaded(target))  # A backend may change the nodes that it is given.
        #: Called with the partitioned symbol before it is bound, on the routes that show it to the user.
        self.on_partitioned: Callable[[Symbol], None] = lambda symbol: None
        #: The inputs that the backend added with an array, and the weights that it rewrote. Known once partitioned.
        self.supplied: dict[str, Spec] = {}

    def open(self) -> Runner:
        runner = {
            "bind": self._bind,
            "bind-arrays": self._bind_arrays,
            "symbol": self._symbol,
            "optimize_for": self._optimize_for,
            "gluon": self._gluon,
            "gluon-static": self._gluon,
        }[self._setup.route]()
        runner.supplied = tuple(self.supplied)
        return runner

    def partitioned_symbol(self) -> Symbol:
        backend, ops = self._setup.backend, self._setup.ops
        if backend is None:
            return self._original
        if ops is None:
            return self._original.get_backend_symbol(backend)
        return compat.partition_by_op_names(self._original, backend, ops)

    def _bind(self) -> Runner:
        self._select_at_bind()
        runner = self._bound_runner(self._simple_bind(self._original))
        runner.initialise(self._feeds)
        return runner

    def _bind_arrays(self) -> Runner:
        self._select_at_bind()
        return self._bound_runner(self._array_bind(self._original, self._arrays()))

    def _symbol(self) -> Runner:
        progress.stage("partition")
        symbol = self._ready_to_bind(self.partitioned_symbol())
        runner = ExecutorRunner(self._simple_bind(symbol), symbol, symbol, self._target.sparse)
        runner.initialise(self._feeds)
        return runner

    def _optimize_for(self) -> Runner:
        progress.stage("partition")
        symbol, arrays = self._original, self._arrays()
        arguments = {name: arrays[name] for name in symbol.list_arguments()}
        aux = {name: arrays[name] for name in symbol.list_auxiliary_states()}
        self._select_for_optimize_for()
        for backend in self._setup.chain:
            _settle_arrays_for(backend)
            given: dict[str, Any] = {"args": arguments, "aux": aux, "ctx": self._context}
            if "aux" not in inspect.signature(symbol.optimize_for).parameters:
                given = {} if aux else {"args": arguments, "ctx": self._context}  # 1.6 cannot be given aux states.
            symbol = symbol.optimize_for(backend, **given, **self._setup.options)
        self._note_supplied(symbol, lambda: {**arguments, **aux})
        symbol = self._ready_to_bind(symbol)
        # A backend may have added or replaced arrays in the two dictionaries.
        return ExecutorRunner(self._array_bind(symbol, {**arguments, **aux}), symbol, symbol, self._target.sparse)

    def _gluon(self) -> Runner:
        progress.stage("partition")
        arrays = self._arrays()
        data = {name: arrays.pop(name) for name in self._target.data}
        block = self._block(self._original, data, arrays)
        flags = dict.fromkeys(("static_alloc", "static_shape"), True) if self._setup.route == "gluon-static" else {}
        if self._select_for_optimize_for():
            options: dict[str, Any] = dict(self._setup.options)
            accepted = inspect.signature(block.optimize_for).parameters
            if "backend_opts" in accepted:
                options = {"backend_opts": options}
            if self._setup.then and "clear" in accepted:
                options["clear"] = False
            for backend in self._setup.chain:
                _settle_arrays_for(backend)
                block.optimize_for(*data.values(), backend=backend, **options, **flags)
            self._note_supplied(block._cached_graph[1], lambda: _cached_arrays(block, data))
        else:
            if flags:
                block.hybridize(**flags)
            block._build_cache(*data.values())
        self.on_partitioned(block._cached_graph[1])
        return GluonRunner(block, data, self._target.sparse)

    def _note_supplied(self, symbol: Symbol, held: Callable[[], Mapping[str, NDArray]]) -> None:
        # Only a library's code is handed the arrays. Reading them makes the engine wait, which could hide a race.
        if not set(self._setup.chain) & set(compat.extensions):
            return
        inputs, arrays, weights = self._target.signature.inputs, held(), _weights(self._target)
        for name in symbol.list_inputs():
            if name in arrays and (name not in inputs or (name in weights and self._is_rewritten(name, arrays[name]))):
                self.supplied[name] = Spec.of(arrays[name])

    def _is_rewritten(self, name: str, array: NDArray) -> bool:
        given, spec = self._feeds.get(name), self._target.signature.inputs[name]
        if Spec.of(array) != spec:
            return True
        return given is not None and compat.to_numpy(array).tobytes() != as_stored(given.load(), spec.dtype).tobytes()

    def _select_at_bind(self) -> None:
        backend, ops = self._setup.backend, self._setup.ops
        if backend is not None and ops is not None:
            compat.set_bind_ops(backend, ops)
        if backend is not None or not self._setup.fusion:
            compat.set_bind_backend(backend or self._target.off_switch)

    def _select_for_optimize_for(self) -> bool:
        backend, ops = self._setup.backend, self._setup.ops
        if backend is not None and ops is not None:
            compat.set_optimize_for_ops(backend, ops)
        return backend is not None

    def _ready_to_bind(self, symbol: Symbol) -> Symbol:
        if self._setup.reload:
            progress.stage("reload")
            symbol = compat.from_json(compat.to_json(symbol))
        self.on_partitioned(symbol)
        compat.set_bind_backend(self._target.off_switch)  # Or the build would fuse what the backend left.
        return symbol

    def _bound_runner(self, executor: Any) -> Runner:
        executed = compat.executed_symbol(executor) if compat.HAS_LEGACY_EXECUTOR else self._original
        if executed is None:
            # 1.4 will not show its graph, but partitions a symbol the same way, if it partitioned at all.
            untouched = not Counter(n.op for _, n in self._target.graph.operators()) - Counter(
                compat.executed_ops(executor)
            )
            executed = self._original if untouched else self._shown_by_the_backend()
        return ExecutorRunner(executor, self._original, executed, self._target.sparse)

    def _shown_by_the_backend(self) -> Symbol | None:
        try:
            return self.partitioned_symbol() if self._setup.backend else None
        except (mx.base.MXNetError, AttributeError):
            return None

    def _simple_bind(self, symbol: Symbol) -> Any:
        progress.stage("bind")
        signature, present = self._target.signature, set(symbol.list_inputs())
        shapes = {name: shape for name, shape in signature.given_shapes.items() if name in present}
        dtypes = {name: compat.native(dtype) for name, dtype in signature.given_dtypes.items() if name in present}
        stypes = {name: compat.stype(self._target.sparse.get(name, DENSE)) for name in present}
        types = {"type_dict": dtypes, "stype_dict": stypes if self._target.sparse else None}
        return compat.simple_bind(symbol, self._context, grad_req=self._grad_req(symbol), **types, **shapes)

    def _array_bind(self, symbol: Symbol, arrays: Mapping[str, NDArray]) -> Any:
        progress.stage("bind")
        arguments = {name: arrays[name] for name in symbol.list_arguments()}
        aux = {name: arrays[name] for name in symbol.list_auxiliary_states()}
        buffers = {
            name: compat.zeros(Spec.of(array), self._context, self._gradient_stype(name))
            for name, array in arguments.items()
            if name in self._requests
        }
        gradients = {"args_grad": buffers or None, "grad_req": self._grad_req(symbol)}
        return compat.bind(symbol, self._context, args=arguments, aux_states=aux, **gradients)

    def _gradient_stype(self, name: str) -> str:
        return "row_sparse" if name in self._sparse_gradients else "default"

    def _grad_req(self, symbol: Symbol) -> str | dict[str, str]:
        return (
            {name: self._requests.get(name, "null") for name in symbol.list_arguments()} if self._requests else "null"
        )

    def _block(self, symbol: Symbol, data: Mapping[str, NDArray], weights: Mapping[str, NDArray]) -> Any:
        block = mx.gluon.SymbolBlock(symbol, [mx.sym.var(name, dtype=array.dtype) for name, array in data.items()])
        for name, parameter in block.collect_params().items():
            parameter.grad_req = self._requests.get(name, "null")
            parameter._grad_stype = self._gradient_stype(name)
            parameter.dtype = weights[name].dtype
            parameter._load_init(weights[name], self._context)
        for name in data.keys() & self._requests.keys():
            data[name].attach_grad(self._requests[name])
        return block

    def _arrays(self) -> dict[str, NDArray]:
        dense = {
            name: compat.load(self._feeds[name], self._context, spec.dtype)
            if name in self._feeds
            else compat.zeros(spec, self._context)
            for name, spec in self._target.signature.inputs.items()
        }
        return {name: compat.stored(array, self._target.sparse.get(name, DENSE)) for name, array in dense.items()}
