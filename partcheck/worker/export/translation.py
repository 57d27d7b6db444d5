"""Translates a graph node by node, through a cure where one applies, and puts the ONNX graph together."""

from __future__ import annotations

from typing import Any

import numpy as np
from onnx import helper, numpy_helper

from partcheck.ir import operators
from partcheck.ir.graph import Tensor
from partcheck.ir.onnx_graph import spellings
from partcheck.protocol.onnx_jobs import Exported, ExportOnnx
from partcheck.worker.export import cures
from partcheck.worker.export.mxnets_own import one_node
from partcheck.worker.export.site import CODES, Draft, Operand, Site
from partcheck.worker.mx.registry import schema
from partcheck.worker.onnx_protos import drop_unused

BATCH = "batch"


def translated(job: ExportOnnx) -> tuple[Any, Exported]:
    graph, exported = job.graph, Exported({}, {})
    names = {tensor: known[0] for tensor, known in spellings(graph, job.specs).items()}
    names.update({Tensor(place): node.name for place, node in graph.variables()})

    def operand(tensor: Tensor) -> Operand:
        shape, dtype = job.specs[tensor]
        return Operand(names[tensor], shape, dtype, job.growth.get(tensor, (0,) * len(shape)))

    data = {node.name: operand(Tensor(place)) for place, node in graph.variables() if node.name not in job.weights}
    draft = Draft(set(names.values()), next((each for each in data.values() if any(each.growth)), None))
    draft.constants += [numpy_helper.from_array(blob.load(), name) for name, blob in job.weights.items()]
    results: dict[int, list[Operand]] = {}
    last_read = dict(sorted([*graph.heads, *(source for node in graph.nodes for source in node.inputs)]))
    for tensor in sorted(job.specs):
        if tensor.output <= last_read[tensor.node]:
            results.setdefault(tensor.node, []).append(operand(tensor))
    magnified = operators.magnified(graph)
    for place, node in graph.operators():
        if place not in results or not job.specs.keys() >= set(node.inputs):
            exported.refused[place] = "its shapes depend on the data"
            continue
        inputs = list(map(operand, node.inputs))
        site = Site(draft, one_node, node, schema(node.op), inputs, results[place], place in magnified)
        try:
            draft.name_as(cures.translate(site), [each.name for each in site.results])
        except Exception as error:  # The converters raise whatever comes.
            exported.refused[place] = " ".join(str(error).split()) or type(error).__name__
        if site.reasons:
            exported.cured[place] = site.reasons
    if exported.refused:
        return None, exported

    outputs: list[Operand] = []
    for head in graph.heads:
        output = operand(head)
        if output in outputs or graph.nodes[head.node].is_variable:  # Each output needs a name of its own.
            output = output._replace(name=draft.emit(output.name, "Identity", [output.name])[0])
        outputs.append(output)
    declared = [list(map(_declared, each)) for each in (data.values(), outputs)]
    made = helper.make_graph(draft.nodes, "model", declared[0], declared[1], draft.constants)
    drop_unused(made, [each.name for each in outputs])
    return made, exported


def _declared(operand: Operand) -> Any:
    shape = [
        length if not step else BATCH if step == 1 else f"{BATCH}_x{step}"
        for length, step in zip(operand.shape, operand.growth)
    ]
    return helper.make_tensor_value_info(operand.name, CODES[np.dtype(operand.dtype)], shape)
