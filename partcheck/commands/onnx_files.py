"""Makes a model ready to be held against an ONNX file, which may say what its weights and shapes are."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np

from partcheck.errors import PartcheckError, listing
from partcheck.formats.checkpoint import Model
from partcheck.ir import operators
from partcheck.ir.blob import Blob, Shape
from partcheck.ir.roles import Role, variable_uses
from partcheck.models.data import Inputs
from partcheck.models.feeds import Feeds
from partcheck.models.prepared import PreparedModel
from partcheck.options import CompareOptions, Options
from partcheck.runtime.builds import BuildSpec
from partcheck.runtime.framework import Framework
from partcheck.runtime.onnx_runtime import OnnxFramework
from partcheck.runtime.runtime import JobError, Runtime
from partcheck.runtime.session import Session
from partcheck.sides.onnx_file.file import OnnxFile

_MXNETS_OWN = (
    *("backend", "ops", "ops_file", "route", "then", "backend_option", "quantize", "grad", "scenario"),
    *("candidate_mxnet", "candidate_device", "candidate_params"),
)


def open_onnx_runtime(session: Session, options: Options) -> OnnxFramework:
    """Starts its import, and does not wait for it."""
    for key in _MXNETS_OWN:
        if getattr(options, key, None) not in (None, (), {}, False, "NONE", ("edges",)):
            flag = key.replace("_", "-")
            raise PartcheckError(f"--{flag} does not apply to ONNX, which runs on ONNX Runtime as it is. Drop it.")
    python, env = (
        (options.candidate_python, options.candidate_env) if isinstance(options, CompareOptions) else (None, {})
    )
    spec = BuildSpec(python=python, env=tuple(sorted((options.env | env).items())), worker="ort")
    return OnnxFramework(Runtime(session, spec, timeout=options.timeout), options.provider)


def open_file(runtime: OnnxFramework, name: str, model: Model) -> OnnxFile:
    return OnnxFile(runtime, Path(name), name, set(model.graph.input_names()) - model.weights.keys())


def feeds_for(framework: Framework, model: Model, file: OnnxFile, inputs: Inputs) -> Feeds:
    """What the user did not say is taken from the file."""
    unsaid = [port for port in file.graph.inputs if port.name in model.graph.input_names()]
    # MXNet takes floats for indices, so an integer input is the file's choice and not a difference.
    integers = {
        port.name: port.dtype for port in unsaid if "int" in port.dtype and not _declares(model, port.name, "dtype")
    }
    model, problems = _with_its_weights(model, file, inputs), []
    for shapes, dtypes in product(_declared_shapes(model, file, inputs), [integers, {}] if integers else [{}]):
        filled_in = replace(inputs, shapes={**shapes, **inputs.shapes}, dtypes={**dtypes, **inputs.dtypes})
        try:
            prepared = PreparedModel(framework, model, filled_in)
        except JobError as error:
            problems.append(error)
            continue
        file.require_fit(prepared)
        return Feeds(prepared)
    raise problems[-1]


def _declares(model: Model, name: str, aspect: str) -> bool:
    return any(f"__{aspect}__" in model.graph.nodes[place].attrs for place in model.graph.input_places(name))


def _declared_shapes(model: Model, file: OnnxFile, inputs: Inputs) -> Iterator[dict[str, Shape]]:
    """With a batch of 2 and of 1 where that is all that is free; then none, for a model that takes neither."""
    names = set(model.graph.input_names()) - model.weights.keys() - inputs.files.keys()
    ports = [port for port in file.graph.inputs if port.name in names and port.shape and len(port.free_axes) < 2]
    is_free = any(port.free_axes for port in ports)
    ports = [] if is_free and (inputs.files or inputs.shapes) else ports  # The batch is the user's.
    for batch in (2, 1)[: 1 + is_free] if ports else ():
        yield {port.name: tuple(batch if isinstance(n, str) else n for n in port.shape or ()) for port in ports}
    yield {}


def _with_its_weights(model: Model, file: OnnxFile, inputs: Inputs) -> Model:
    graph, uses = model.graph, variable_uses(model.graph)
    fed = {port.name for port in file.graph.inputs} | {*inputs.files, *inputs.shapes}
    # Data that is a constant in the file has been lost. It may be a weight if the model has none, and has other data.
    data = {name for name, use in uses.items() if use.role.is_main_data}
    may_borrow = uses.keys() - fed - (data if model.params_file or not data & fed else set())
    borrowed = {name: blob for name, blob in file.weights.items() if name in may_borrow}
    if model.params_file:
        return replace(model, weights={**borrowed, **model.weights})
    for _, node in graph.operators():
        if operators.fixes_gamma(node) and (beta := borrowed.get(graph.label(node.inputs[2]))):
            borrowed.setdefault(graph.label(node.inputs[1]), Blob.of(np.ones(*beta.spec)))
    weights = {**borrowed, **model.weights}
    if lacking := [name for name, use in uses.items() if use.role.is_parameter and name not in {*weights, *fed}]:
        raise PartcheckError(
            f"{model.label} has no weights, and {file.label} has none called {listing(lacking)}. Give --params."
        )
    if not any(uses[name].role is not Role.LABEL for name in borrowed):
        return replace(model, weights=weights)
    remark = f"The weights were taken from {file.label}, so they were not checked. --params gives the model its own."
    return replace(model, weights=weights, params_file=file.label, borrows=True, remarks=(*model.remarks, remark))
