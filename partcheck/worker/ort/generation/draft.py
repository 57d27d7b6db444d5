"""A model in the making, and the test of whether the standard allows it."""

from __future__ import annotations

import copy
import warnings
from contextlib import suppress
from dataclasses import dataclass, field
from random import Random
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from partcheck.ir.blob import Array, Spec
from partcheck.protocol.provider_jobs import Provider
from partcheck.worker.onnx_protos import Proto
from partcheck.worker.ort.generation.operators import Proposer, code_of, values
from partcheck.worker.ort.sessions import open_session

_MOST_ELEMENTS = 20_000


@dataclass
class Draft:
    opset: int
    nodes: list[Proto] = field(default_factory=list)
    data: dict[str, Array] = field(default_factory=dict)
    constants: dict[str, Array] = field(default_factory=dict)
    outputs: list[str] = field(default_factory=list)

    def copy(self) -> Draft:
        return copy.deepcopy(self)

    def add(self, op: str, inputs: list[str], count: int = 1, **attributes: object) -> list[str]:
        name = f"{op.lower()}{len(self.nodes)}"
        outputs = [f"{name}_{number}" for number in range(count)]
        self.nodes.append(helper.make_node(op, inputs, outputs, name, None, None, None, **attributes))
        return outputs

    def model(self) -> Proto:
        """Raises if its types or shapes do not fit."""
        read = {name for node in self.nodes for name in node.input}
        inputs = [
            helper.make_tensor_value_info(name, code_of(array.dtype.name), array.shape)
            for name, array in self.data.items()
            if name in read
        ]
        constants = [numpy_helper.from_array(array, name) for name, array in self.constants.items() if name in read]
        outputs, opsets = (
            [onnx.ValueInfoProto(name=name) for name in self.outputs],
            [helper.make_opsetid("", self.opset)],
        )
        graph = helper.make_graph(self.nodes, "generated", inputs, outputs, constants)
        model = helper.make_model(graph, opset_imports=opsets, ir_version=helper.find_min_ir_version_for(opsets))
        model = onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True)
        del model.graph.value_info[:]
        onnx.checker.check_model(model)
        return model

    def results(self) -> list[Array] | None:
        """Returns its outputs, unless it is invalid, or ONNX's own shapes or evaluator say otherwise than the CPU."""
        try:
            model = self.model()
            feeds = {each.name: self.data[each.name] for each in model.graph.input}
            results = open_session(model.SerializeToString(), Provider()).run(None, feeds)
        except Exception:  # Each of the three has exceptions of its own.
            return None
        is_usable = feeds and all(0 < each.size <= _MOST_ELEMENTS and np.isfinite(each).any() for each in results)
        return results if is_usable and _as_declared(model, results) and _agrees(model, feeds, results) else None


def with_node(random: Random, draft: Draft, schema: Any, first: Spec) -> Draft:
    """Returns a copy with a node of this operator after its first output, which has the form `first`."""
    draft = draft.copy()
    if not draft.nodes:
        draft.data["x"], draft.outputs = values(random, *first), ["x"]
    proposer, inputs = Proposer(random, schema, first), draft.outputs[:1]
    attributes = proposer.attributes()
    is_variadic = schema.max_input > len(schema.inputs)
    for slot in range(1, random.randint(schema.min_input, 3 if is_variadic else schema.max_input)):
        port = min(slot, len(schema.inputs) - 1)
        name = f"{schema.inputs[port].name.lower()}{len(draft.nodes)}_{slot}"
        if slot >= schema.min_input and not is_variadic and (random.random() < 0.3 or name.startswith("roi")):
            inputs.append("")
            continue
        with suppress(IndexError, ValueError):  # The attributes do not fit this input.
            array, is_free = proposer.operand(port)
            (draft.data if is_free and random.random() < 0.4 else draft.constants)[name] = array
        inputs.append(name)
    count = attributes.get("num_outputs") or random.randint(schema.min_output, min(schema.max_output, 3))
    while not inputs[-1]:
        inputs.pop()
    draft.outputs[:1] = draft.add(schema.name, inputs, count, **attributes)
    return draft


def _as_declared(model: Proto, results: list[Array]) -> bool:
    declared = ([each.dim_value for each in output.type.tensor_type.shape.dim] for output in model.graph.output)
    return all(
        len(shape) == result.ndim and all(length in (0, own) for length, own in zip(shape, result.shape))
        for shape, result in zip(declared, results)
    )


def _agrees(model: Proto, feeds: dict[str, Array], results: list[Array]) -> bool:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            theirs = list(map(np.asarray, ReferenceEvaluator(model).run(None, feeds)))
    except Exception:  # The evaluator lacks the operator, and has no opinion.
        return True
    return all(a.shape == b.shape and np.allclose(a, b, 0.02, 0.02, equal_nan=True) for a, b in zip(results, theirs))
