"""Reads an ONNX file, and cuts parts out of it."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import Message
from onnx import helper, numpy_helper

from partcheck.ir.blob import Spec, TensorFile
from partcheck.ir.onnx_graph import OnnxGraph, OnnxNode, Port
from partcheck.protocol.onnx_jobs import CutOnnx, OnnxRead, ReadOnnx
from partcheck.worker import progress
from partcheck.worker.onnx_protos import Proto, drop_unused, reads

_LONGEST_ATTRIBUTE = 40
# From this IR version on.
CONSTANTS_NEED_NO_PORT = 4


def read(job: ReadOnnx) -> OnnxRead:
    progress.stage("reading")
    model, spool = opened(job.path), TensorFile(job.spool)
    weights = {c.name: spool.put(numpy_helper.to_array(c)) for c in model.graph.initializer if c.name in job.wanted}
    return OnnxRead(outline(model.graph), weights)


def cut(job: CutOnnx) -> None:
    progress.stage("cutting")
    model = opened(job.path)
    if job.outputs:
        drop_unused(model.graph, job.outputs, job.inputs)
        del model.graph.input[:], model.graph.output[:], model.graph.value_info[:]
        for ports, specs in ((model.graph.input, job.inputs), (model.graph.output, job.outputs)):
            ports.extend(value_info(name, spec) for name, spec in specs.items())
        model.ir_version = max(model.ir_version, CONSTANTS_NEED_NO_PORT)
    onnx.save(model, job.destination, format="protobuf")


def opened(path: str) -> Proto:
    """Loads a model with its external weights. onnx itself refuses those behind a link, as in a download cache."""
    model = onnx.load(path, format="protobuf", load_external_data=False)
    if not model.graph.output or not model.opset_import:
        raise ValueError("it holds no complete graph")
    for tensor in _tensors(model):
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            tensor.raw_data = _external_bytes(Path(path), tensor)
            tensor.data_location = onnx.TensorProto.DEFAULT
            del tensor.external_data[:]
    return model


def _tensors(message: Proto) -> Iterator[Proto]:
    """Yields the tensors within a message, at any depth."""
    for field, value in message.ListFields():
        if field.message_type:
            for inner in [value] if isinstance(value, Message) else value:
                yield from [inner] if isinstance(inner, onnx.TensorProto) else _tensors(inner)


def _external_bytes(model: Path, tensor: Proto) -> bytes:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = Path(entries["location"])
    path = (model.parent / location).resolve()
    # As in ONNX Runtime, links may lead only to where the model's own link leads.
    if ".." in location.parts or {model.parent.resolve(), model.resolve().parent}.isdisjoint(path.parents):
        raise ValueError(f"the external location {location} leads out of the model's folder")
    if not path.is_file():
        raise ValueError(f"the external file {location} is missing")
    whole = Spec(tuple(tensor.dims), "").size * helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
    offset, length = int(entries.get("offset", 0)), int(entries.get("length", whole))
    if not 0 <= offset <= offset + length <= path.stat().st_size:
        raise ValueError(f"the external file {location} is cut short")
    with path.open("rb") as file:
        file.seek(offset)
        return file.read(length)


def outline(graph: Proto) -> OnnxGraph:
    constants = frozenset([*(c.name for c in graph.initializer), *(c.values.name for c in graph.sparse_initializer)])
    return OnnxGraph(
        tuple(_port(each) for each in graph.input if each.name not in constants),
        tuple(map(_port, graph.output)),
        tuple(OnnxNode(n.op_type, tuple(reads(n)), tuple(n.output), ", ".join(_attrs(n))) for n in graph.node),
        constants,
    )


def value_info(name: str, spec: Spec) -> Proto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(spec.dtype)), spec.shape)


def _port(info: Proto) -> Port:
    kind, container = info.type.tensor_type, info.type.WhichOneof("value")
    if container not in (None, "tensor_type"):
        return Port(info.name, None, container.rpartition("_")[0])
    # Some exporters write 0 or -1 for a free axis.
    shape = tuple(axis.dim_value if axis.dim_value > 0 else axis.dim_param for axis in kind.shape.dim)
    dtype = helper.tensor_dtype_to_np_dtype(kind.elem_type).name if kind.elem_type else "unknown"
    return Port(info.name, shape if kind.HasField("shape") else None, "string" if dtype == "object" else dtype)


def _attrs(node: Proto) -> Iterator[str]:
    for attribute in node.attribute:
        if attribute.ByteSize() <= 2 * _LONGEST_ATTRIBUTE and not attribute.HasField("t"):
            value = helper.get_attribute_value(attribute)
            text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
            yield f"{attribute.name}={f'{value:g}' if isinstance(value, float) else text[:_LONGEST_ATTRIBUTE]}"
