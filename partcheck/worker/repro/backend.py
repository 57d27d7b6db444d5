"""The check for a backend: the model as it partitions it, against the unpartitioned one."""

from __future__ import annotations

import ctypes
import fnmatch
import os
from typing import Any, Callable, Iterable

import mxnet as mx
import numpy as np

from partcheck.worker.repro.harness import CASE, report, run, same_form, saved_weights, stop

Arrays = Any  # A dictionary of arrays, by name.
UNPARTITIONED: list[str] = []  # The listing of the graph without the backend.


def kept(names: Iterable[str]) -> list[str]:
    """Leaves out the inputs that the backend changes on purpose."""
    return [n for n in names if not any(n == each or fnmatch.fnmatchcase(n, each) for each in CASE.may_change)]


def inputs_of(symbol: Any) -> list[str]:
    return symbol.list_arguments() + symbol.list_auxiliary_states()


def interface(symbol: Any) -> dict[str, object]:
    """Returns what a user of the symbol relies on, under the symptom that a change to it is."""
    inputs, names = sorted(set(kept(symbol.list_inputs()))), inputs_of(symbol)
    found: dict[str, object] = {"input names": inputs, "output count": len(symbol.list_outputs())}
    found["auxiliary states"] = sorted(set(inputs) & set(symbol.list_auxiliary_states()))
    inferences = (("shape", symbol.infer_shape_partial, CASE.shapes), ("dtype", symbol.infer_type, CASE.dtypes))
    for aspect, infer, given in inferences if CASE.infers else ():
        arguments, outputs, states = (each or [] for each in infer(**{n: given[n] for n in given if n in names}))
        found[aspect] = {name: each for name, each in zip(names, arguments + states) if name in inputs}, outputs
    return found


def require_change(graph: Any, partition: bool) -> None:
    """MXNet can ignore a backend without an error."""
    lines = sorted(graph.debug_str().splitlines())
    if not partition:
        UNPARTITIONED[:] = lines
    elif lines == UNPARTITIONED and not CASE.rewrites:
        stop("not partitioned", f"{CASE.backend} is missing from this build, is switched off, or takes no node")


def arrays_for(symbol: Any, values: Arrays, device: Any) -> Arrays:
    shapes, _, aux_shapes = symbol.infer_shape_partial(**CASE.shapes)
    types, _, aux_types = symbol.infer_type(**CASE.dtypes)
    arrays = {
        n: mx.nd.zeros(s, device, t) for n, s, t in zip(inputs_of(symbol), shapes + aux_shapes, types + aux_types)
    }
    for name, value in values.items():
        arrays[name][:] = value
    for name, storage in CASE.sparse.items():
        dense = arrays[name]
        arrays[name] = dense.tostype("csr" if storage == "csr" else "row_sparse")
        if storage == "every row":
            arrays[name] = mx.nd.sparse.row_sparse_array((dense, np.arange(len(dense))), dense.shape, device)
    return arrays


def partitioned(symbol: Any, arrays: Arrays, block: Any, device: Any) -> Any:
    """Applies the backend by the case's route, and returns the symbol that the user then holds."""
    library, handle, ops = mx.base._LIB, ctypes.c_void_p(), [op.encode() for op in CASE.ops]
    listed = (CASE.backend.encode(), len(ops), (ctypes.c_char_p * len(ops))(*ops))
    by_op_names = getattr(library, "MXBuildSubgraphByOpNames", None) or library.MXPartitionGraphByOpNames
    if CASE.route.startswith("bind"):
        mx.nd.waitall()
        if ops:
            mx.base.check_call(library.MXSetSubgraphPropertyOpNames(*listed))
        os.environ["MXNET_SUBGRAPH_BACKEND"] = CASE.backend
        return symbol
    if ops and (CASE.route == "symbol" or not hasattr(library, "MXSetSubgraphPropertyOpNamesV2")):
        mx.base.check_call(by_op_names(symbol.handle, *listed, ctypes.byref(handle)))  # In 1.6 its list lingers.
    elif ops:
        mx.base.check_call(library.MXSetSubgraphPropertyOpNamesV2(*listed))
    if CASE.route == "symbol":
        return mx.sym.Symbol(handle) if ops else symbol.get_backend_symbol(CASE.backend)
    given = {"args": {name: arrays[name] for name in symbol.list_arguments()}}
    given["aux"] = {name: arrays[name] for name in symbol.list_auxiliary_states()}
    if mx.__version__[:3] == "1.6":  # It cannot be given auxiliary states.
        given = {} if given.pop("aux") else given
    options = {"backend_opts": CASE.options} if block and mx.__version__[:3] in ("1.7", "1.8") else CASE.options
    for number, backend in enumerate([CASE.backend, *CASE.then]):
        if CASE.libraries or number:
            mx.nd.waitall()  # A library is handed the arrays' memory at once.
        if block:
            further = {"clear": False} if number else {}
            block.optimize_for(
                *[arrays[name] for name in CASE.data], backend=backend, **options, **CASE.flags, **further
            )
        else:
            symbol = symbol.optimize_for(backend, ctx=device, **given, **options)
    for each in () if block else given.values():  # The backend may have added or replaced arrays.
        arrays.update(each)
    if "cycle" in CASE.fault and not block:
        symbol.tojson()  # Raises on a cycle, which 2.0 would bind.
    return block._cached_graph[1] if block else symbol


class GluonExecutor:
    def __init__(self, symbol: Any, arrays: Arrays, device: Any) -> None:
        self.block = mx.gluon.SymbolBlock(symbol, [mx.sym.var(name, dtype=arrays[name].dtype) for name in CASE.data])
        self.arrays, self.device = arrays, device
        for name, parameter in self.block.collect_params().items():
            parameter.dtype = arrays[name].dtype
            parameter._load_init(arrays[name], device)
            arrays[name] = parameter.data()
        for name in CASE.data if CASE.gradients else ():
            arrays[name].attach_grad()

    def forward(self, is_train: bool) -> list[Any]:
        mode = mx.autograd.train_mode if is_train else mx.autograd.predict_mode
        with mx.autograd.record() if CASE.gradients else mode():
            outputs = self.block(*[self.arrays[name] for name in CASE.data])
        self.outputs = list(outputs) if isinstance(outputs, (list, tuple)) else [outputs]
        return self.outputs

    def backward(self, gradients: list[Any]) -> None:
        mx.autograd.backward(self.outputs, gradients)
        self.grad_dict = {name: array.grad for name, array in self.arrays.items()}

    def reshape(self, allow_up_sizing: bool, **shapes: Any) -> GluonExecutor:
        self.arrays.update(
            {n: mx.nd.zeros(shapes[n], self.device, self.arrays[n].dtype) for n in CASE.data if n in shapes}
        )
        return self


def bind(values: Arrays, partition: bool) -> tuple[Any, Callable[[Any], Arrays]]:
    """Returns the executor, and a function that finds its input arrays by name."""
    symbol, device, at_bind = (
        mx.sym.load("model-symbol.json"),
        getattr(mx, CASE.device)(),
        CASE.route.startswith("bind"),
    )
    before = {} if at_bind else interface(symbol)
    mx.nd.waitall()  # An operator that is reading the environment crashes if that changes.
    os.environ.pop("MXNET_SUBGRAPH_BACKEND", None)
    os.unsetenv("MXNET_SUBGRAPH_BACKEND")  # A fork may set it as it loads.
    if tuple(map(int, mx.__version__.split(".")[:2])) >= (1, 6):
        os.environ["MXNET_SUBGRAPH_BACKEND"] = "NONE"
    arrays = arrays_for(symbol, values, device)
    gluon = GluonExecutor(symbol, arrays, device) if CASE.route.startswith("gluon") else None
    if partition:
        symbol = partitioned(symbol, arrays, gluon and gluon.block, device)
    elif gluon:
        gluon.block.hybridize(**CASE.flags)
    if CASE.scenario == "reload":
        symbol = (getattr(mx.sym, "load_json", None) or mx.sym.fromjson)(symbol.tojson())
    if not at_bind:
        require_change(symbol, partition)
        after = interface(symbol)
        for symptom in (symptom for symptom in before if after[symptom] != before[symptom]):
            report(symptom, f"got {after[symptom]}, and expected {before[symptom]}")
        if after != before:
            stop("done")
    if gluon:
        return gluon, lambda executor: executor.arrays
    executor, names = bound(symbol, arrays, values, device), inputs_of(symbol)
    if at_bind:
        require_change(executor, partition)
    return executor, lambda executor: dict(zip(names, executor.arg_arrays + executor.aux_arrays))


def bound(symbol: Any, arrays: Arrays, values: Arrays, device: Any) -> Any:
    request, names = "write" if CASE.gradients else "null", inputs_of(symbol)
    if CASE.route not in ("bind", "symbol"):
        arguments, aux = (
            {n: arrays[n] for n in each} for each in (symbol.list_arguments(), symbol.list_auxiliary_states())
        )
        buffers = {name: mx.nd.zeros_like(array) for name, array in arguments.items()} if CASE.gradients else None
        return (getattr(symbol, "bind", None) or symbol._bind)(device, arguments, buffers, request, aux)
    types, shapes = ({name: given[name] for name in given if name in names} for given in (CASE.dtypes, CASE.shapes))
    stypes = {name: array.stype for name, array in arrays.items()} if CASE.sparse else None
    executor = (getattr(symbol, "simple_bind", None) or symbol._simple_bind)(device, request, types, stypes, **shapes)
    for name, array in zip(names, executor.arg_arrays + executor.aux_arrays):
        if name in arrays and (kept([name]) or name in values):
            if not same_form(f"input {name}", array, arrays[name]):
                stop("done")
            arrays[name].copyto(array)
    return executor


def results(partition: bool, change: Callable[[Any], Any] = lambda array: array) -> dict[tuple[str, str], Any]:
    """Runs the passes, and returns each result under its symptom and its name."""
    values = {name: change(array.asnumpy()) for name, array in saved_weights(mx).items()}
    passes, found = {key: change(array) for key, array in np.load("passes.npz").items()}, {}
    executor, inputs = None, None
    bound_so_far: list[Any] = []
    for number in range(1 if CASE.gradients else CASE.passes):
        new = {key.partition(":")[2]: passes[key] for key in passes if key.startswith(f"{number}:")}
        values.update(new)
        # A backend that rewrites weights is applied again to new ones.
        if CASE.scenario == "second-executor" and number == 2:
            (executor, inputs), new = bound_so_far[0], {}
        elif (
            not (executor and inputs)
            or CASE.scenario == "second-executor"
            or (CASE.rewrites and CASE.scenario == "new-weights")
        ):
            (executor, inputs), new = bind(values, partition), {}
            bound_so_far.append((executor, inputs))
        elif CASE.scenario == "reshape":
            shapes = {name: array.shape for name, array in inputs(executor).items() if not kept([name])}
            executor = executor.reshape(allow_up_sizing=True, **{**shapes, **{n: a.shape for n, a in new.items()}})
        for name in (name for name in new if name in inputs(executor)):
            mx.nd.array(new[name], dtype=new[name].dtype).copyto(inputs(executor)[name])
        # If the model draws random numbers, quantiles over many passes are compared.
        draws = [[each.asnumpy() for each in executor.forward(CASE.training)] for _ in range(400 if CASE.random else 1)]
        outputs = (
            [np.percentile(np.std(each, axis=0), [25, 50, 75, 90]) for each in zip(*draws)] if CASE.random else draws[0]
        )
        found.update({("outputs", f"pass {number + 1}, output {k}"): each for k, each in enumerate(outputs)})
    assert executor and inputs
    if CASE.gradients:
        noise, device = np.random.RandomState(0), getattr(mx, CASE.device)()
        executor.backward([mx.nd.array(noise.standard_normal(each.shape), device, each.dtype) for each in draws[0]])
        mx.nd.waitall()
        gradients = {name: array for name, array in executor.grad_dict.items() if array is not None}
        found.update({("gradients", f"the gradient of {name}"): gradients[name].asnumpy() for name in kept(gradients)})
    arrays = {} if CASE.random and CASE.training else inputs(executor)
    return {**found, **{("inputs", f"input {name}"): arrays[name].asnumpy() for name in kept(arrays)}}


def perturbed(array: Any) -> Any:
    """Moves an array as rounding would. Whole numbers stay, as they may be indices."""
    moved = array * (1 + CASE.nudge * np.random.standard_normal(array.shape))
    return np.where(array == np.rint(array), array, moved.astype(array.dtype))


def tolerance(reference: Any, reruns: list[Any]) -> Any:
    """Gives each channel a scale of its own, which huge values such as a mask's do not set."""
    size = np.where(np.isfinite(reference), np.abs(reference.astype(float)), 0)
    if CASE.stated or not reruns:
        return CASE.stated[0] * size + CASE.stated[1] if CASE.stated else CASE.limit * (size.max(initial=0) or 1)
    noise = np.nan_to_num(np.abs(np.array(reruns, float) - reference)).max(axis=0)
    channel = 2 if size.ndim == 3 and size.shape[2] < size.shape[1] else 1  # The last, in (batch, boxes, 6).
    others, huge = tuple(axis for axis in range(size.ndim) if axis != channel), size >= CASE.mask
    own = np.where(huge, 0, np.maximum(CASE.limit * size, 10 * noise)).max(others, keepdims=True, initial=CASE.tiny)
    return np.minimum(np.where(huge, np.inf, own), CASE.limit * (size.max(initial=0) or 1))


def check() -> None:
    needs = {"bind": "simple_bind", "symbol": "get_backend_symbol"}.get(CASE.route.partition("-")[0], "optimize_for")
    owner = mx.gluon.HybridBlock if CASE.route.startswith("gluon") else mx.sym.Symbol
    if not (hasattr(owner, needs) and hasattr(mx.sym.Symbol, "get_backend_symbol")):
        stop("no route", f"MXNet {mx.__version__} cannot partition by {CASE.route}")
    np.seterr(all="ignore")
    np.random.seed(0)

    def outputs_on_zeros(partition: bool) -> dict[tuple[str, str], Any]:
        executor = bind({}, partition)[0]
        outputs = executor.forward(False) if CASE.compares_output_forms else []
        return {("", f"output {number}"): output for number, output in enumerate(outputs)}

    attempt = results if CASE.passes else outputs_on_zeros
    expected, reruns = (
        attempt(False),
        [results(False, perturbed) for _ in range(4 if CASE.nudge and CASE.passes else 0)],
    )
    report("started")
    found = attempt(True)
    for key, reference in expected.items():
        (symptom, what), got = key, found[key]
        if same_form(what, got, reference) and symptom:
            is_near = np.abs(got.astype(float) - reference) <= tolerance(reference, [rerun[key] for rerun in reruns])
            off = ~(is_near | np.isclose(got, reference, rtol=0, atol=0, equal_nan=True))
            if off.any():
                report(symptom, f"{what} is {got[off][:4]}, and should be {reference[off][:4]}")


if __name__ == "__main__":
    run(check, mx)
