"""One face for MXNet's releases, and the C calls that its Python API leaves out."""

from __future__ import annotations

import ctypes
import inspect
import os
import re
import tempfile
from functools import lru_cache
from typing import Any, Mapping, Sequence

import mxnet as mx
import numpy as np
from mxnet.base import _LIB, check_call

from partcheck.formats.symbol_file import parse_symbol, symbol_json
from partcheck.ir.bfloat16 import BFLOAT16, BITS, narrowed, widened
from partcheck.ir.blob import CSR, DENSE, EVERY_ROW, SOME_ROWS, Array, Blob, Spec
from partcheck.ir.graph import Graph, Tensor

Symbol = Any
NDArray = Any
Context = Any

BACKEND_VARIABLE = "MXNET_SUBGRAPH_BACKEND"
HAS_LEGACY_EXECUTOR = hasattr(mx.sym.Symbol, "simple_bind")
#: The partitioners and passes that loaded libraries announced, and their operators.
extensions: list[str] = []
extension_ops: list[str] = []

if not HAS_LEGACY_EXECUTOR:
    mx.npx.reset_np()  # 2.0 starts in numpy mode.
_SMALL = 1 << 16


def start_openmp() -> None:
    """Intel's OpenMP sets a variable as it starts. From an engine thread, that can crash a bind that is reading one."""
    if has("omp_get_max_threads"):
        _LIB.omp_get_max_threads()


def adopt_shape_rules(graph: Graph) -> None:
    if graph.is_numpy_style and has("MXSetIsNumpyShape"):
        mx.set_np_shape(True)


def has_numpy_shapes() -> bool:
    return has("MXSetIsNumpyShape") and bool(mx.is_np_shape())


def to_symbol(graph: Graph) -> Symbol:
    adopt_shape_rules(graph)
    return from_json(symbol_json(graph))


def from_json(text: str) -> Symbol:
    return (getattr(mx.sym, "load_json", None) or mx.sym.fromjson)(text)


def to_json(symbol: Symbol) -> str:
    """Left to itself, `tojson` drops the casts of mixed precision."""
    drops_casts = "remove_amp_cast" in inspect.signature(symbol.tojson).parameters
    return symbol.tojson(remove_amp_cast=False) if drops_casts else symbol.tojson()


def to_graph(symbol: Symbol) -> Graph:
    return parse_symbol(to_json(symbol))


def visible_tensors(internals: Symbol) -> tuple[Tensor, ...]:
    """The tensor behind each output of `symbol.get_internals()`, which lists them in the graph's own order."""
    return to_graph(internals).heads


def context(device: str) -> Context:
    return mx.gpu() if device == "gpu" else mx.cpu()


def native(dtype: str) -> Any:
    """The dtype as MXNet takes it."""
    return BITS if dtype == BFLOAT16 else np.dtype(dtype)


def to_ndarray(array: Array, where: Context, dtype: str = "") -> NDArray:
    if dtype == BFLOAT16 or (array.ndim and 0 < array.size <= _SMALL):  # MXNet's own way is slow to set out.
        return load(Blob.of(array), where, dtype)
    return mx.nd.array(array, where, array.dtype)


def to_numpy(array: NDArray) -> Array:
    return widened(array.asnumpy())


def zeros(spec: Spec, where: Context, stype: str = "default") -> NDArray:
    if spec.dtype == BFLOAT16:
        return to_ndarray(np.zeros(*spec.held), where, BFLOAT16)
    return mx.nd.zeros(spec.shape, where, spec.dtype, stype=stype)


def load(blob: Blob, where: Context, dtype: str = "") -> NDArray:
    """In bfloat16 only if `dtype` asks for that."""
    array = mx.nd.empty(blob.spec.shape, where, BITS if dtype == BFLOAT16 else blob.spec.held.dtype)
    fill(array, blob)
    return array


def stype(storage: str) -> str:
    return {DENSE: "default", CSR: "csr"}.get(storage, "row_sparse")


def storage_of(array: NDArray) -> str:
    if array.stype == "row_sparse":
        return EVERY_ROW if array.indices.shape == array.shape[:1] else SOME_ROWS
    return CSR if array.stype == "csr" else DENSE


def stored(dense: NDArray, storage: str) -> NDArray:
    if storage != EVERY_ROW:
        return dense if storage == DENSE else dense.tostype(stype(storage))
    rows = np.arange(dense.shape[0])
    return mx.nd.sparse.row_sparse_array((dense, rows), dense.shape, dense.context, dense.dtype)


def fill(array: NDArray, blob: Blob) -> None:
    """For a dense array that no operator has read yet. Where it can, it reads straight into MXNet's memory."""
    if Spec.of(array).dtype == BFLOAT16:
        bits = narrowed(blob.load())
        check_call(
            _LIB.MXNDArraySyncCopyFromCPU(array.handle, ctypes.c_void_p(bits.ctypes.data), ctypes.c_size_t(bits.size))
        )
        return
    if array.context != mx.cpu() or Spec.of(array) != blob.spec.held:
        array[:] = blob.load()
        return
    array.wait_to_read()
    address = ctypes.c_void_p()
    check_call(_LIB.MXNDArrayGetData(array.handle, ctypes.byref(address)))
    blob.read_into(memoryview((ctypes.c_char * blob.spec.nbytes).from_address(address.value or 0)).cast("B"))


class Reader:
    """Copies arrays out of MXNet into one buffer, which spares faulting in new pages for each."""

    def __init__(self) -> None:
        self._buffer = np.empty(0, "uint8")

    def read(self, array: NDArray) -> Array:
        """The values, which last until the next read."""
        spec = Spec.of(array)
        if array.stype != "default" or spec.dtype == BFLOAT16:
            return to_numpy(array)
        if self._buffer.size < spec.nbytes:
            self._buffer = np.empty(spec.nbytes, "uint8")
        values = self._buffer[: spec.nbytes].view(spec.dtype).reshape(spec.shape)
        check_call(
            _LIB.MXNDArraySyncCopyToCPU(array.handle, ctypes.c_void_p(values.ctypes.data), ctypes.c_size_t(spec.size))
        )
        return values


def from_handle(handle: int) -> NDArray:
    return mx.nd.sparse._ndarray_cls(ctypes.c_void_p(handle))


def simple_bind(symbol: Symbol, where: Context, **arguments: Any) -> Any:
    return (symbol.simple_bind if HAS_LEGACY_EXECUTOR else symbol._simple_bind)(where, **arguments)


def bind(symbol: Symbol, where: Context, **arguments: Any) -> Any:
    return (symbol.bind if HAS_LEGACY_EXECUTOR else symbol._bind)(where, **arguments)


def set_bind_backend(value: str | None) -> None:
    """MXNet reads the variable anew at each bind."""
    mx.nd.waitall()  # An operator that is reading the environment crashes if that changes.
    if value is None:
        os.environ.pop(BACKEND_VARIABLE, None)
        os.unsetenv(BACKEND_VARIABLE)  # A fork may set it as it loads, unknown to Python.
    else:
        os.environ[BACKEND_VARIABLE] = value


def executed_nodes(executor: Any) -> list[tuple[str, str]]:
    """The op and the name of each."""
    return re.findall(r"^Op:(\S+), Name=(.*)", executor.debug_str(), re.MULTILINE)


def executed_ops(executor: Any) -> list[str]:
    return [op for op, _ in executed_nodes(executor)]


def executed_symbol(executor: Any) -> Symbol | None:
    """The forward graph that a legacy executor runs, where the release will tell."""
    handle = ctypes.c_void_p()
    if not has("MXExecutorGetOptimizedSymbol") or _LIB.MXExecutorGetOptimizedSymbol(
        executor.handle, ctypes.byref(handle)
    ):
        return None
    return mx.sym.Symbol(handle)


def has(function: str) -> bool:
    return hasattr(_LIB, function)


def partition_by_op_names(symbol: Symbol, backend: str, ops: Sequence[str]) -> Symbol:
    function = "MXBuildSubgraphByOpNames" if has("MXBuildSubgraphByOpNames") else "MXPartitionGraphByOpNames"
    handle = ctypes.c_void_p()
    check_call(getattr(_LIB, function)(symbol.handle, backend.encode(), len(ops), _strings(ops), ctypes.byref(handle)))
    return mx.sym.Symbol(handle)


def set_bind_ops(backend: str, ops: Sequence[str]) -> None:
    check_call(_LIB.MXSetSubgraphPropertyOpNames(backend.encode(), len(ops), _strings(ops)))


def set_optimize_for_ops(backend: str, ops: Sequence[str]) -> None:
    if has("MXSetSubgraphPropertyOpNamesV2"):
        check_call(_LIB.MXSetSubgraphPropertyOpNamesV2(backend.encode(), len(ops), _strings(ops)))
    else:
        partition_by_op_names(mx.sym.var("unused"), backend, ops)  # In 1.6 the list lingers, and nothing else sets it.


def op_names() -> dict[str, str]:
    """Each name that the build knows, with its canonical name."""
    count, names = ctypes.c_uint(), ctypes.POINTER(ctypes.c_char_p)()
    check_call(_LIB.MXListAllOpNames(ctypes.byref(count), ctypes.byref(names)))
    found = {}
    for name in [names[number].decode() for number in range(count.value)]:
        canonical = ctypes.c_char_p()
        check_call(_LIB.MXSymbolGetAtomicSymbolName(op_handle(name), ctypes.byref(canonical)))
        found[name] = (canonical.value or b"").decode()
    return found


def invoke(op: str, inputs: Sequence[NDArray], attrs: Mapping[str, str], out: Sequence[NDArray] = ()) -> list[NDArray]:
    """Runs one operator with its attributes as text, exactly as a symbol file gives them."""
    count, storage = ctypes.c_int(len(out)), ctypes.POINTER(ctypes.c_int)()
    results = ctypes.cast(_handles(out) if out else 0, ctypes.POINTER(ctypes.c_void_p))
    function = _LIB.MXImperativeInvokeEx if HAS_LEGACY_EXECUTOR else _LIB.MXImperativeInvoke
    arguments = (len(attrs), _strings(list(attrs)), _strings(list(attrs.values())), ctypes.byref(storage))
    check_call(
        function(op_handle(op), len(inputs), _handles(inputs), ctypes.byref(count), ctypes.byref(results), *arguments)
    )
    return list(out) or [from_handle(results[number]) for number in range(count.value)]


@lru_cache(maxsize=None)  # A second load raises.
def load_library(path: str) -> None:
    if not has("MXLoadLib"):
        raise RuntimeError(f"MXNet {mx.__version__} cannot load extension libraries")
    # The log is the only place where MXNet says what a library registered.
    with tempfile.TemporaryFile() as log:
        standard_error = os.dup(2)
        os.dup2(log.fileno(), 2)
        try:
            # Not mx.library.load, which then spends a second on Python wrappers that nothing here uses.
            # 2.0 writes the library's handle through a third argument, which earlier releases ignore.
            check_call(_LIB.MXLoadLib(os.fsencode(path), 1, ctypes.byref(ctypes.c_void_p())))
        finally:
            os.dup2(standard_error, 2)
            os.close(standard_error)
        log.write(b"\n")  # Raises on a full disk, where MXNet's own lines are lost in silence.
        log.seek(0)
        announced = log.read().decode(errors="replace")
    extensions.extend(re.findall(r"(?:Partitioner|Graph Pass )\[\d+\] (\S+)", announced))
    extension_ops.extend(re.findall(r"\tOp\[\d+\] (\S+)", announced))


def op_handle(name: str) -> ctypes.c_void_p:
    handle = ctypes.c_void_p()
    check_call(_LIB.NNGetOpHandle(name.encode(), ctypes.byref(handle)))
    return handle


def _strings(texts: Sequence[str]) -> Any:
    return (ctypes.c_char_p * len(texts))(*[text.encode() for text in texts])


def _handles(arrays: Sequence[NDArray]) -> Any:
    return (ctypes.c_void_p * len(arrays))(*[array.handle for array in arrays])
