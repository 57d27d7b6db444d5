"""Calls MXNet's exporter: on a whole graph as its users do, or on one node under names that cannot clash."""

from __future__ import annotations

import sys
from types import ModuleType, SimpleNamespace
from typing import Mapping, NamedTuple, Sequence
from unittest import mock

import mxnet as mx
import numpy as np
import onnx
from mxnet.onnx.mx2onnx._export_onnx import MXNetGraph

from partcheck.ir import operators
from partcheck.ir.bfloat16 import BFLOAT16
from partcheck.ir.blob import DTYPES
from partcheck.ir.graph import Tensor
from partcheck.protocol.onnx_jobs import NATIVE_OPSET, ExportOnnx
from partcheck.worker.mx import compat
from partcheck.worker.onnx_protos import Proto

#: What a lone node and its inputs are called while it is converted.
NODE, INPUT = "node", "input"
CODES = {np.dtype(name): onnx.helper.np_dtype_to_tensor_dtype(np.dtype(name)) for name in DTYPES if name != BFLOAT16}

# The exporter needs this module, which onnx dropped in 1.19.
_mapping = sys.modules["onnx.mapping"] = vars(onnx)["mapping"] = ModuleType("onnx.mapping")
vars(_mapping).update(NP_TYPE_TO_TENSOR_TYPE=CODES, TENSOR_TYPE_TO_NP_TYPE={code: t for t, code in CODES.items()})


class Converted(NamedTuple):
    nodes: list[Proto]
    constants: list[Proto]
    outputs: list[str]


def converts(op: str) -> bool:
    return any(op in converters for converters in MXNetGraph.registry_.values())


def one_node(op: str, attrs: Mapping[str, str], dtypes: Sequence[str]) -> Converted:
    inputs = [[SimpleNamespace(name=f"{INPUT}{slot}", dtype=np.dtype(dtype))] for slot, dtype in enumerate(dtypes)]
    node = {"op": op, "name": NODE, "attrs": dict(attrs), "inputs": [[slot, 0, 0] for slot in range(len(inputs))]}
    constants: list[Proto] = []
    made, _ = MXNetGraph.convert_layer(
        node, is_input=False, outputs_lookup=inputs, initializer=constants, idx=0, opset_version=NATIVE_OPSET
    )
    nodes = [each for each in made if isinstance(each, onnx.NodeProto)]
    outputs = [name for each in nodes for name in each.output if name == NODE or name[len(NODE) :].isdigit()]
    return Converted(nodes, constants, sorted(outputs, key=lambda name: (len(name), name)))


def whole_graph(job: ExportOnnx) -> Proto:
    graph = job.graph
    specs = {node.name: job.specs[Tensor(place)] for place, node in graph.variables()}
    params = {name: compat.load(blob, mx.cpu()) for name, blob in job.weights.items()}
    # It raises on a label unless that is among the weights.
    read = {graph.label(source) for _, node in graph.operators() for source in operators.given_inputs(node)}
    labels = specs.keys() - read - params.keys() - set(map(graph.label, graph.heads))
    params.update({name: compat.zeros(specs[name], mx.cpu()) for name in labels})
    data = [spec for name, spec in specs.items() if name not in params]
    shapes, types = [spec.shape for spec in data], [CODES[np.dtype(spec.dtype)] for spec in data]
    with mock.patch.object(onnx.checker, "check_graph"):  # It would check against the newest opset.
        return MXNetGraph().create_onnx_graph_proto(
            compat.to_symbol(graph), params, shapes, types, opset_version=job.opset, dynamic=False
        )
