"""Cuts small graphs out of a user's model, in the form of those in patterns.txt."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from random import Random

import onnx
from onnx import helper

from partcheck.protocol.provider_jobs import ReadOnnxPatterns
from partcheck.worker import progress
from partcheck.worker.onnx_protos import Proto
from partcheck.worker.ort.generation import near_misses
from partcheck.worker.ort.generation.operators import registry
from partcheck.worker.ort.reading import opened

# A pair such as Conv and Relu, a GELU, and a layer norm.
_NODE_COUNTS = (2, 5, 9)
_STANDARD = ("", "ai.onnx")
_SMALL, _MOST = 8, 100


def read(job: ReadOnnxPatterns) -> list[bytes]:
    progress.stage("reading")
    cutter, found = _Cutter(opened(job.path)), dict[object, bytes]()
    for count in _NODE_COUNTS:
        for last in cutter.producers.values():
            nodes = cutter.ending_at(last, count)
            if (key := tuple(node.op_type for node in nodes)) not in found:
                pattern = cutter.pattern(nodes)
                is_valid = pattern and near_misses.drawn(Random(0), pattern).results()
                found[key] = pattern.SerializeToString() if pattern and is_valid else b""
    valid = list(filter(None, found.values()))
    return Random(0).sample(valid, min(_MOST, len(valid)))


class _Cutter:
    def __init__(self, model: Proto) -> None:
        graph = model.graph
        self._opset = max((each.version for each in model.opset_import if each.domain in _STANDARD), default=0)
        self._constants = {each.name: each for each in graph.initializer}
        for node in (node for node in graph.node if node.op_type == "Constant" and node.attribute[0].HasField("t")):
            self._constants[node.output[0]] = node.attribute[0].t
        usable = [node for node in graph.node if node.domain in _STANDARD and f"onnx::{node.op_type}" in registry()]
        self.producers = {node.output[0]: node for node in usable}
        self._order = {name: place for place, name in enumerate(self.producers)}
        inferred = onnx.shape_inference.infer_shapes(model).graph
        self._types = {each.name: each.type.tensor_type for each in (*inferred.input, *inferred.value_info)}

    def ending_at(self, last: Proto, count: int) -> list[Proto]:
        """Returns a node and those just before it, the latest first in line to be taken."""
        taken = {last.output[0]}
        while len(taken) < count:
            read = {name for each in taken for name in self.producers[each].input if name in self.producers} - taken
            if not read:
                break
            taken.add(max(read, key=self._order.__getitem__))
        return [self.producers[name] for name in sorted(taken, key=self._order.__getitem__)]

    def pattern(self, nodes: Sequence[Proto]) -> Proto | None:
        """Returns None if an input is not known to be a float tensor of some rank."""
        graph = onnx.GraphProto(name=f"seen_{self._opset}")
        names = {name: f"t{number}" for number, name in enumerate(name for node in nodes for name in node.output)}
        for name in dict.fromkeys(name for node in nodes for name in node.input if name and name not in names):
            constant, kind = self._constants.get(name), self._types.get(name)
            names[name] = f"{'w' if constant else 'x'}{len(names)}"
            if constant and prod(constant.dims) <= _SMALL:
                graph.initializer.append(constant)
                graph.initializer[-1].name = names[name]
            elif constant:
                graph.input.append(_port(names[name], constant.data_type, constant.dims))
            elif kind and kind.HasField("shape") and kind.elem_type == onnx.TensorProto.FLOAT:
                graph.input.append(_port(names[name], kind.elem_type, [each.dim_value for each in kind.shape.dim]))
            else:
                return None
        for node in nodes:
            inputs, outputs = ([names.get(name, "") for name in each] for each in (node.input, node.output))
            graph.node.add(op_type=node.op_type, input=inputs, output=outputs, attribute=node.attribute)
        graph.output.add(name=names[nodes[-1].output[0]])
        return graph


def _port(name: str, dtype: int, lengths: Sequence[int]) -> Proto:
    """Long axes of one length share a letter, and so do the free ones of one position."""
    shape = [n if 0 < n <= _SMALL else f"L{n}" if n else f"A{axis}" for axis, n in enumerate(lengths)]
    return helper.make_tensor_value_info(name, dtype, shape)
