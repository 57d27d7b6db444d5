"""The check for another build, an ONNX file or MXNet's exporter: one pass, whose outputs show the fault."""

from __future__ import annotations

import sys
import types
from typing import Any

import mxnet as mx
import numpy as np

from partcheck.worker.repro.harness import CASE, report, run, same_form, saved_weights, stop


def on_mxnet(data: dict[str, Any]) -> list[Any]:
    symbol, device = mx.sym.load("model-symbol.json"), getattr(mx, CASE.device)()
    arrays = {**saved_weights(mx), **{name: mx.nd.array(array, dtype=array.dtype) for name, array in data.items()}}
    arrays = {name: array.copyto(device) for name, array in arrays.items()}
    executor = (getattr(symbol, "bind", None) or symbol._bind)(device, arrays, aux_states=arrays, grad_req="null")
    return [output.asnumpy() for output in executor.forward()]


def on_onnx_runtime(data: dict[str, Any]) -> list[Any]:
    import onnxruntime

    session = onnxruntime.InferenceSession(exported(data) if CASE.opset else "model.onnx", providers=[CASE.provider])
    return session.run(None, {each.name: data[each.name] for each in session.get_inputs()})


def exported(data: dict[str, Any]) -> bytes:
    """Runs MXNet's own exporter, held to one opset, and with the module that onnx has dropped since."""
    import onnx
    from mxnet.onnx.mx2onnx._export_onnx import MXNetGraph

    dtypes = map(np.dtype, "float32 float64 float16 uint8 int8 int32 int64 bool".split())
    codes = {dtype: onnx.helper.np_dtype_to_tensor_dtype(dtype) for dtype in dtypes}
    mapping = vars(onnx)["mapping"] = sys.modules["onnx.mapping"] = types.ModuleType("onnx.mapping")
    vars(mapping).update(NP_TYPE_TO_TENSOR_TYPE=codes, TENSOR_TYPE_TO_NP_TYPE={c: d for d, c in codes.items()})
    vars(onnx.checker)["check_graph"] = lambda graph: None
    symbol = mx.sym.load("model-symbol.json")
    params = {**saved_weights(mx), **{name: mx.nd.array(data[name]) for name in CASE.labels}}
    fed = [data[name] for name in symbol.list_inputs() if name not in params]
    shapes, kinds = [array.shape for array in fed], [codes[array.dtype] for array in fed]
    graph = MXNetGraph().create_onnx_graph_proto(symbol, params, shapes, kinds, opset_version=CASE.opset, dynamic=False)
    opsets = [onnx.helper.make_opsetid("", CASE.opset)]
    version = onnx.helper.find_min_ir_version_for(opsets)
    return onnx.helper.make_model(graph, opset_imports=opsets, ir_version=version).SerializeToString()


def check() -> None:
    data = dict(np.load("passes.npz"))
    # For another build, the file holds the reference's outputs too.
    expected = on_mxnet(data) if CASE.provider else [data.pop(f"output {number}") for number in range(CASE.outputs)]
    report("started")
    outputs = on_onnx_runtime(data) if CASE.provider else on_mxnet(data)
    if len(outputs) != len(expected):
        stop("output count", f"got {len(outputs)}, and expected {len(expected)}")
    for number, (got, reference) in enumerate(zip(outputs, expected)):
        if same_form(f"output {number}", got, reference):
            theirs, ours = (each.astype("float64") for each in (got, reference))
            agree = np.isclose(theirs, ours, 0, CASE.limit * np.abs(ours[np.isfinite(ours)]).max(initial=0), True)
            if not agree.all():
                report("outputs", f"output {number} is off by {np.abs(theirs - ours)[~agree].max():.3g}")


if __name__ == "__main__":
    run(check, mx)
