"""The ways to run a symbol, with MXNet's own calls. Each gets a process of its own."""

import ctypes
import json
import os
import sys
import types
from collections.abc import Callable
from typing import Any

import mxnet as mx
import numpy as np
from mxnet.base import _LIB, c_str_array, check_call

Symbol = Any
Run = Callable[[Symbol], list[Any]]
DATA = ("x", "y", "z")


def values(symbol: Symbol, seed: int = 0) -> dict[str, Any]:
    """For each input. One with the attribute `__values__` has those."""
    shapes, _, aux_shapes = symbol.infer_shape_partial()
    dtypes, _, aux_dtypes = symbol.infer_type(**{name: _dtype(symbol, name) for name in _data(symbol)})
    names, arrays = symbol.list_arguments() + symbol.list_auxiliary_states(), {}
    for name, shape, dtype in zip(names, shapes + aux_shapes, dtypes + aux_dtypes):
        given = symbol.attr_dict().get(name, {}).get("__values__")
        noise = np.random.RandomState([seed, *name.encode()]).standard_normal(shape)
        array = json.loads(given) if given else 0.5 + abs(noise) if name.endswith("_var") else noise
        arrays[name] = mx.nd.array(array, dtype=dtype)
    return arrays


def _data(symbol: Symbol) -> list[str]:
    return [name for name in symbol.list_arguments() if name in DATA]


def _dtype(symbol: Symbol, name: str) -> str:
    return ("float32", "float64", "float16")[int(symbol.attr_dict()[name].get("__dtype__", 0))]


def forward(symbol: Symbol, arrays: dict[str, Any], backend: str = "NONE", is_train: bool = False) -> list[Any]:
    os.environ["MXNET_SUBGRAPH_BACKEND"] = backend
    return _read(symbol.bind(mx.cpu(), arrays, aux_states=arrays, grad_req="null").forward(is_train))


def _read(outputs: list[Any]) -> list[Any]:
    return [output.asnumpy() for output in outputs]


def plain(symbol: Symbol) -> list[Any]:
    return forward(symbol, values(symbol))


def without_onednn(symbol: Symbol) -> list[Any]:
    os.environ["MXNET_MKLDNN_ENABLED"] = "0"
    return plain(symbol)


def fused(symbol: Symbol) -> list[Any]:
    return forward(symbol, values(symbol), "MKLDNN")


def training(backend: str) -> Run:
    """Whether a training pass drops anything."""
    return lambda symbol: [np.array([(out == 0).any()]) for out in forward(symbol, values(symbol), backend, True)]


def gradients(backend: str | None) -> Run:
    def run(symbol: Symbol) -> list[Any]:
        arrays = values(symbol)
        symbol = symbol.get_backend_symbol(backend) if backend else symbol
        executor = symbol.bind(mx.cpu(), arrays, {name: mx.nd.ones_like(array) for name, array in arrays.items()})
        executor.backward([mx.nd.ones_like(output) for output in executor.forward(is_train=True)])
        return _read([executor.grad_dict["x"]])

    return run


def second_pass(backend: str, changed: str) -> Run:
    """After a new value for one input."""

    def run(symbol: Symbol) -> list[Any]:
        os.environ["MXNET_SUBGRAPH_BACKEND"] = backend
        arrays = values(symbol)
        executor = symbol.bind(mx.cpu(), arrays, aux_states=arrays, grad_req="null")
        _read(executor.forward())
        values(symbol, seed=1)[changed].copyto(arrays[changed])
        return _read(executor.forward())

    return run


def regrouped(*ops: str, reload: bool = False, **options: Any) -> Run:
    def run(symbol: Symbol) -> list[Any]:
        check_call(_LIB.MXSetSubgraphPropertyOpNamesV2(b"default", ctypes.c_uint(len(ops)), c_str_array(ops)))
        result = symbol.optimize_for("default", **options)
        return forward(mx.sym.load_json(result.tojson()) if reload else result, values(symbol))

    return run


def quantised(first_batch_gain: float = 1, **options: str) -> Run:
    """Calibrated on the very data that it is judged on."""

    def run(symbol: Symbol) -> list[Any]:
        arrays, backend = values(symbol), "MKLDNN_QUANTIZE"
        data = {name: arrays.pop(name) for name in _data(symbol)}
        batches = mx.io.NDArrayIter(data, batch_size=len(data["x"]))
        aux = {name: arrays.pop(name) for name in symbol.list_auxiliary_states()}
        chosen = {"calib_mode": "naive", "quantized_dtype": "auto", "quantize_mode": "full", **options}
        symbol, arrays, aux = mx.contrib.quantization.quantize_model(
            symbol.get_backend_symbol(backend), arrays, aux, list(data), (), calib_data=batches, **chosen
        )
        first = {name: array * first_batch_gain for name, array in data.items()}
        executor = symbol.get_backend_symbol(backend).bind(mx.cpu(), arrays | first, None, "null", aux)
        _read(executor.forward())
        return _read(executor.forward(**data))

    return run


def exported(symbol: Symbol, opset: int = 13) -> list[Any]:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnx
    import onnxruntime
    from mxnet.onnx.mx2onnx._export_onnx import MXNetGraph

    # The exporter needs a module that onnx has dropped, and would check against the newest opset.
    dtypes = map(np.dtype, "float32 float64 float16 uint8 int8 int32 int64 bool".split())
    codes = {dtype: onnx.helper.np_dtype_to_tensor_dtype(dtype) for dtype in dtypes}
    mapping = sys.modules["onnx.mapping"] = vars(onnx)["mapping"] = types.ModuleType("onnx.mapping")
    vars(mapping).update(NP_TYPE_TO_TENSOR_TYPE=codes, TENSOR_TYPE_TO_NP_TYPE={c: t for t, c in codes.items()})
    vars(onnx.checker)["check_graph"] = lambda graph: None

    arrays = values(symbol)
    data = {name: arrays.pop(name).asnumpy() for name in _data(symbol)}
    shapes, kinds = [each.shape for each in data.values()], [codes[each.dtype] for each in data.values()]
    graph = MXNetGraph().create_onnx_graph_proto(symbol, arrays, shapes, kinds, opset_version=opset, dynamic=False)
    model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", opset)], ir_version=8)
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, data)
