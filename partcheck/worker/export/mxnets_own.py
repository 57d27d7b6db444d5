"""Calls MXNet's exporter: on a whole graph as its users do, or on one node under names that cannot clash."""

from __future__ import annotations

import sys
from types import ModuleType, SimpleNamespace
from typing import Mapping, Sequence
from unittest import mock

import mxnet as mx
import numpy as np
import onnx
from mxnet.onnx.mx2onnx._export_onnx import MXNetGraph

from partcheck.ir import operators
from partcheck.ir.graph import Tensor
from partcheck.protocol.onnx_jobs import NATIVE_OPSET, ExportOnnx
from partcheck.worker.export.site import CODES, INPUT, Converted
from partcheck.worker.mx import compat
from partcheck.worker.onnx_protos import Proto

#: What a lone node is called while it is converted.
_NODE = "node"

# The exporter needs this module, which onnx dropped in 1.19.
_mapping = sys.modules["onnx.mapping"] = vars(onnx)["mapping"] = ModuleType("onnx.mapping")
vars(_mapping).update(NP_TYPE_TO_TENSOR_TYPE=CODES, TENSOR_TYPE_TO_NP_TYPE={code: t for t, code in CODES.items()})


def converters() -> list[str]:
    return sorted({op for by_op in MXNetGraph.registry_.values() for op in by_op})


def one_node(op: str, attrs: Mapping[str, str], dtypes: Sequence[str]) -> Converted:
    inputs = [[SimpleNamespace(name=f"{INPUT}{slot}", dtype=np.dtype(dtype))] for slot, dtype in enumerate(dtypes)]
    node = {"op": op, "name": _NODE, "attrs": dict(attrs), "inputs": [[slot, 0, 0] for slot in range(len(inputs))]}
    constants: list[Proto] = []
    made, _ = MXNetGraph.convert_layer(
        node, is_input=False, outputs_lookup=inputs, initializer=constants, idx=0, opset_version=NATIVE_OPSET
    )
    nodes = [each for each in made if isinstance(each, onnx.NodeProto)]
    outputs = [name for each in nodes for name in each.output if name == _NODE or name[len(_NODE) :].isdigit()]
    return Converted(nodes, constants, sorted(outputs, key=lambda name: (len(name), name)))


def whole_graph(job: ExportOnnx) -> Proto:
    graph = job.graph
    specs = {node.name: job.specs[Tensor(place)] for place, node in graph.variables()}
    params = {name: compat.load(blob, mx.cpu()) for name, blob in job.weights.items()}
    # It raises on a label unless that is among the weights.
    params.update({name: compat.zeros(specs[name], mx.cpu()) for name in operators.unread_labels(graph)})
    data = [spec for name, spec in specs.items() if name not in params]
    shapes, types = [spec.shape for spec in data], [CODES[np.dtype(spec.dtype)] for spec in data]
    with mock.patch.object(onnx.checker, "check_graph"):  # It would check against the newest opset.
        return MXNetGraph().create_onnx_graph_proto(
            compat.to_symbol(graph), params, shapes, types, opset_version=job.opset, dynamic=False
        )
