"""Turns an ONNX model into partcheck's graph, and any part of such a graph back into a model."""

from __future__ import annotations

import base64
import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from functools import cache

import numpy as np
import onnx
import onnx.inliner
from onnx import helper, numpy_helper

from partcheck.ir.blob import DTYPES, Blob, TensorFile
from partcheck.ir.graph import VARIABLE, Graph, Node, Tensor
from partcheck.ir.onnx_operators import AXES, CONSTANT, DRAWS, OUTPUTS, PROTO, SAMPLERS
from partcheck.protocol.provider_jobs import ImportOnnx, Source
from partcheck.worker import progress
from partcheck.worker.onnx_protos import Proto, bodies, captured_by
from partcheck.worker.ort.reading import CONSTANTS_NEED_NO_PORT, opened, outline, value_info

_LONGEST_TEXT = 80
_PLAIN_CONSTANTS = {"value_float": "float32", "value_floats": "float32", "value_int": "int64", "value_ints": "int64"}


def imported(job: ImportOnnx) -> tuple[Graph, dict[str, Blob]]:
    progress.stage("reading")
    model, spool = opened(job.path), TensorFile(job.spool)
    model = onnx.inliner.inline_local_functions(model) if model.functions else model
    arrays = {each.name: numpy_helper.to_array(each) for each in model.graph.initializer}
    arrays.update(pair for node in model.graph.node for pair in _constant(node))
    ports = outline(model.graph)
    for name, dtype in (*((n, a.dtype.name) for n, a in arrays.items()), *((p.name, p.dtype) for p in ports.inputs)):
        if dtype not in DTYPES or dtype == "bfloat16":
            raise TypeError(f"{name} is {dtype}, which ONNX Runtime does not exchange with numpy")
    nodes = [Node(VARIABLE, name, attrs={CONSTANT: "file"}) for name in arrays]
    for port in ports.inputs:
        nodes.append(
            Node(VARIABLE, port.name, attrs={AXES: json.dumps(port.shape), "__dtype__": str(DTYPES.index(port.dtype))})
        )
    computing = [node for node in model.graph.node if not (node.output and node.output[0] in arrays)]
    tensors = {node.name: Tensor(place) for place, node in enumerate(nodes)}
    for place, proto in enumerate(computing, len(nodes)):
        tensors.update({name: Tensor(place, n) for n, name in enumerate(filter(None, proto.output))})
    nodes += [_node(proto, model, tensors) for proto in computing]
    graph = Graph.build(nodes, [tensors[port.name] for port in ports.outputs])
    return graph, {name: spool.put(arrays[name]) for name in graph.input_names() if name in arrays}


def _constant(node: Proto) -> Iterator[tuple[str, np.typing.NDArray[np.generic]]]:
    for attribute in node.attribute if node.op_type == "Constant" else ():
        value = helper.get_attribute_value(attribute)
        if attribute.name == "value":
            yield node.output[0], numpy_helper.to_array(value)
        elif attribute.name in _PLAIN_CONSTANTS:
            yield node.output[0], np.array(value, _PLAIN_CONSTANTS[attribute.name])


def _node(proto: Proto, model: Proto, tensors: Mapping[str, Tensor]) -> Node:
    """The node keeps its message, within a model of its own whose inputs are the tensors that it reads."""
    read = [*filter(None, proto.input), *dict.fromkeys(name for name in captured_by(proto) if name in tensors)]
    alone = helper.make_model(helper.make_graph([proto], "node", [], []), opset_imports=model.opset_import)
    alone.ir_version, alone.producer_name = max(model.ir_version, CONSTANTS_NEED_NO_PORT), ""
    (node,), outputs = alone.graph.node, list(filter(None, proto.output))
    inputs = [f"partcheck input {slot}" for slot in range(len(read))]
    _rewire(
        node,
        inputs[: len(list(filter(None, proto.input)))],
        [f"partcheck output {n}" for n in range(len(outputs))],
        dict(zip(read, inputs)),
    )
    node.name = node.doc_string = ""
    attrs = {attribute.name: attribute_text(attribute) for attribute in node.attribute}
    attrs |= {PROTO: base64.b64encode(alone.SerializeToString()).decode(), OUTPUTS: json.dumps(outputs)}
    if any(f"onnx::{inner.op_type}" in SAMPLERS for inner in inner_nodes(proto)):
        attrs[DRAWS] = ""
    if "" in proto.input[:-1]:
        attrs["omits"] = str([slot for slot, name in enumerate(proto.input) if not name])
    op = f"{proto.domain if proto.domain not in ('', 'ai.onnx') else 'onnx'}::{proto.op_type}"
    return Node(op, proto.name or outputs[0], tuple(tensors[name] for name in read), attrs)


def inner_nodes(node: Proto) -> Iterator[Proto]:
    for inner in (inner for body in bodies(node) for inner in body.node):
        yield from (inner, *inner_nodes(inner))


def _rewire(node: Proto, inputs: Sequence[str], outputs: Sequence[str], captured: Mapping[str, str]) -> None:
    for entries, names in ((node.input, iter(inputs)), (node.output, iter(outputs))):
        entries[:] = [next(names) if name else "" for name in entries]
    for body in bodies(node):
        for output in body.output:
            output.name = captured.get(output.name, output.name)
        for inner in body.node:
            own = [captured.get(name, name) for name in inner.input if name]
            _rewire(inner, own, list(filter(None, inner.output)), captured)


def attribute_text(attribute: Proto) -> str:
    value = helper.get_attribute_value(attribute)
    text = (
        value.decode(errors="replace")
        if isinstance(value, bytes)
        else f"{value:.9g}"
        if isinstance(value, float)
        else ""
    )
    text = text or (str(value) if isinstance(value, (int, list)) else "")
    return (
        text if 0 < len(text) <= _LONGEST_TEXT else f"<{hashlib.sha1(attribute.SerializeToString()).hexdigest()[:8]}>"
    )


@cache
def _alone(text: str) -> Proto:
    return onnx.ModelProto.FromString(base64.b64decode(text))


def output_names(node: Node) -> list[str]:
    """Returns those that the file has for its results."""
    names: list[str] = [node.name] if node.is_variable else json.loads(node.attrs[OUTPUTS])
    return names


def model_of(
    nodes: Sequence[tuple[Node, Sequence[str], Sequence[str]]], inputs: Sequence[Proto], outputs: Sequence[str]
) -> Proto:
    """Makes a model of nodes, each with the names that it reads and writes. Its outputs declare no type."""
    model = onnx.ModelProto()
    model.CopyFrom(_alone(nodes[0][0].attrs[PROTO]))
    del model.graph.node[:]
    for node, read, written in nodes:
        proto = model.graph.node.add()
        proto.CopyFrom(_alone(node.attrs[PROTO]).graph.node[0])
        _rewire(proto, read, written, {f"partcheck input {slot}": name for slot, name in enumerate(read)})
        proto.name = written[0]
    model.graph.input.extend(inputs)
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
    return model


def loaded(source: Source) -> tuple[Proto, dict[Tensor, str]]:
    """Returns the model, and what it calls each of the graph's tensors."""
    graph, names = source.target.graph, {}
    taken = set(graph.input_names())
    for place, node in enumerate(graph.nodes):
        for output, name in enumerate(output_names(node)):
            # Pieces of one model may stand side by side.
            names[Tensor(place, output)] = name if node.is_variable or name not in taken else f"{name} {place}"
            taken.add(name)
    if source.path:
        model = opened(source.path)
        for constant in model.graph.initializer:
            if constant.name in source.weights:
                constant.CopyFrom(numpy_helper.from_array(source.weights[constant.name].load(), constant.name))
        return model, names
    wired = [
        (node, [names[each] for each in node.inputs], [names[Tensor(place, n)] for n in range(len(output_names(node)))])
        for place, node in graph.operators()
    ]
    fed = [node.name for _, node in graph.variables() if CONSTANT not in node.attrs]
    data = [
        value_info(name, source.target.signature.inputs[name]) for name in dict.fromkeys([*source.target.data, *fed])
    ]
    model = model_of(wired, data, list(dict.fromkeys(names[head] for head in graph.heads)))
    model.graph.initializer.extend(numpy_helper.from_array(blob.load(), name) for name, blob in source.weights.items())
    return model, names
