"""Loads a graph and infers its shapes and dtypes."""

from __future__ import annotations

import warnings
from typing import Any, Mapping, Sequence

import mxnet as mx

from partcheck.errors import listing
from partcheck.ir import misfits, operators
from partcheck.ir.blob import Spec, dtype_name
from partcheck.ir.graph import Graph, Node
from partcheck.protocol.facts import Loaded, Signature, Specs
from partcheck.protocol.jobs import Infer, Load
from partcheck.worker import progress
from partcheck.worker.mx import compat
from partcheck.worker.mx.compat import Symbol

Shapes = Mapping[str, "tuple[int, ...]"]


def load(job: Load) -> Loaded:
    progress.stage("load")
    symbol = compat.to_symbol(job.graph)
    return Loaded(compat.to_graph(symbol), tuple(symbol.list_auxiliary_states()), tuple(symbol.list_outputs()))


def infer(job: Infer) -> Signature:
    progress.stage("inference")
    internals = compat.to_symbol(job.graph).get_internals()
    data_shapes = _with_larger_batch(internals, job, _first_accepted(internals, job))
    shapes, tensor_shapes = _shapes(internals, {**job.weight_shapes, **data_shapes})
    dtypes, tensor_dtypes, given_dtypes = _dtypes(internals, job)
    from_data = _shapes_if_any(internals, data_shapes) if job.weight_shapes else shapes
    return Signature(
        inputs={name: Spec(shape, dtypes[name]) for name, shape in shapes.items()},
        tensors={
            tensor: Spec(shape, dtype)
            for tensor, shape, dtype in zip(compat.visible_tensors(internals), tensor_shapes, tensor_dtypes)
            if _is_known(shape)
        },
        given_shapes={**{name: shape for name, shape in shapes.items() if from_data.get(name) != shape}, **data_shapes},
        given_dtypes=given_dtypes,
    )


def inferred_specs(symbol: Symbol, signature: Signature) -> Specs:
    """What `infer_shape` and `infer_type` tell a user who gives what the original needs to be given."""
    present = set(symbol.list_inputs())
    shapes, output_shapes = _shapes(symbol, {k: v for k, v in signature.given_shapes.items() if k in present})
    dtypes, output_dtypes = _types(symbol, {k: v for k, v in signature.given_dtypes.items() if k in present})
    return Specs(
        [(name, Spec(shape, dtypes.get(name, "unknown"))) for name, shape in shapes.items()],
        [Spec(*pair) for pair in zip(output_shapes, output_dtypes or ["unknown"] * len(output_shapes))],
    )


def _first_accepted(internals: Symbol, job: Infer) -> dict[str, tuple[int, ...]]:
    problems: list[Exception] = []
    dynamic = []
    for attempt in job.attempts:
        try:
            shapes, tensor_shapes = _shapes(internals, {**job.weight_shapes, **attempt})
        except mx.base.MXNetError as error:
            problems.append(error)
            continue
        unknown = [name for name, shape in shapes.items() if not _is_known(shape)]
        misfit = _misfit(job.graph, internals, tensor_shapes) if job.is_resizing else None
        if misfit:
            problems.append(ValueError(f"Error in operator {misfit.name}: the shapes of its tensors do not fit"))
        elif unknown:
            problems.append(ValueError(f"the shape of {listing(unknown)} cannot be inferred"))
        elif all(map(_is_known, tensor_shapes)):
            return attempt
        else:
            dynamic.append(attempt)
    if dynamic:
        return dynamic[0]
    if isinstance(problems[0], mx.base.MXNetError) and "Error in operator" not in str(problems[0]):
        raise mx.base.MXNetError(f"{problems[0]}\nwhile inferring node {_first_to_raise(internals, job)}")
    raise problems[0]


def _misfit(graph: Graph, internals: Symbol, shapes: list[tuple[int, ...]]) -> Node | None:
    if not graph.uses(misfits.FITS):
        return None
    known = {tensor: shape for tensor, shape in zip(compat.visible_tensors(internals), shapes) if _is_known(shape)}
    return misfits.first_misfit(graph, known)


def _first_to_raise(internals: Symbol, job: Infer) -> str:
    """Some errors of inference name no node. Bisects the graph, whose tensors are listed in its own order."""
    passing, failing = 0, len(internals.list_outputs())
    while failing - passing > 1:
        middle = (passing + failing) // 2
        part = mx.sym.Group([internals[number] for number in range(middle)])
        given = {
            name: shape
            for name, shape in {**job.weight_shapes, **job.attempts[0]}.items()
            if name in part.list_inputs()
        }
        try:
            _shapes(part, given)
            passing = middle
        except mx.base.MXNetError:
            failing = middle
    return str(internals[failing - 1].name)


def _with_larger_batch(internals: Symbol, job: Infer, single: dict[str, tuple[int, ...]]) -> dict[str, tuple[int, ...]]:
    """A batch of 1 hides what mixes samples. A model allows 2 if its outputs double and its weights stay."""
    doubled = {name: (2, *shape[1:]) for name, shape in single.items() if name in job.open_batches and shape[0] == 1}
    if not doubled:
        return single
    larger, graph = {**single, **doubled}, job.graph
    try:
        (inputs, before), (new_inputs, after) = (
            _shapes(internals, {**job.weight_shapes, **shapes}) for shapes in (single, larger)
        )
    except mx.base.MXNetError:
        return single
    reached = graph.downstream((p for p, node in graph.variables() if node.name in doubled), operators.forward_inputs)
    outputs = {head for head in graph.heads if head.node in reached}
    outputs_double = all(
        old and _is_known(old) and new == (2 * old[0], *old[1:])
        for tensor, old, new in zip(compat.visible_tensors(internals), before, after)
        if tensor in outputs
    )
    weights_stay = all(new_inputs[name] == shape for name, shape in inputs.items() if name not in job.data)
    return larger if outputs_double and weights_stay else single


def _dtypes(internals: Symbol, job: Infer) -> tuple[dict[str, str], list[str], dict[str, str]]:
    """The dtypes of the inputs and of all tensors, and the fewest that must be given to get them."""
    stated = _with_defaults(internals, {**job.weight_dtypes, **job.data_dtypes}, job)
    dtypes, tensor_dtypes = _types(internals, stated)
    if not dtypes:
        raise ValueError("the dtypes of the inputs cannot be inferred")
    of_data = {name: dtypes[name] for name in (*job.data, *job.data_dtypes)}
    return dtypes, tensor_dtypes, of_data if _types_if_any(internals, of_data) == dtypes else dtypes


def _with_defaults(symbol: Symbol, stated: dict[str, str], job: Infer) -> dict[str, str]:
    """Adds the first guess under which every dtype follows: none, then one dtype for the data, then for all."""
    # Not `attr_dict`, which fails on a name that holds a $.
    declared = {node.name for _, node in job.graph.variables() if "__dtype__" in node.attrs}
    usual = list(dict.fromkeys(["float32", *(dtype for dtype in stated.values() if "float" in dtype)]))
    guesses = [
        {**{name: dtype for name in names if name not in declared}, **stated}
        for names in (job.data, symbol.list_arguments())
        for dtype in (*usual, "float16", "float64")
    ]
    return next((guess for guess in (stated, *guesses) if _types_if_any(symbol, guess)), guesses[0])


def _types_if_any(symbol: Symbol, given: Mapping[str, str]) -> dict[str, str]:
    try:
        return _types(symbol, given)[0]
    except mx.base.MXNetError:  # Some operators raise where a dtype is merely unknown.
        return {}


def _shapes_if_any(symbol: Symbol, given: Shapes) -> dict[str, tuple[int, ...]]:
    try:
        return _shapes(symbol, given)[0]
    except mx.base.MXNetError:  # Some operators raise where a shape is merely unknown.
        return {}


def _shapes(symbol: Symbol, given: Shapes) -> tuple[dict[str, tuple[int, ...]], list[tuple[int, ...]]]:
    arguments, outputs, aux = symbol.infer_shape_partial(**given)
    return _by_name(symbol, list(map(_plain, arguments + aux))), list(map(_plain, outputs))


def _plain(shape: Sequence[int] | None) -> tuple[int, ...]:
    """With -1 for each unknown length, under either rules."""
    if shape is not None and compat.has_numpy_shapes():
        return tuple(map(int, shape))
    return tuple(int(length) or -1 for length in shape or (0,))


def _types(symbol: Symbol, given: Mapping[str, str]) -> tuple[dict[str, str], list[str]]:
    """Empty if some dtype stays unknown."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        arguments, outputs, aux = symbol.infer_type(**{name: compat.native(dtype) for name, dtype in given.items()})
    if arguments is None:
        return {}, []
    return _by_name(symbol, [dtype_name(t) for t in arguments + aux]), [dtype_name(t) for t in outputs]


def _by_name(symbol: Symbol, values: list[Any]) -> dict[str, Any]:
    return dict(zip(symbol.list_arguments() + symbol.list_auxiliary_states(), values))


def _is_known(shape: tuple[int, ...]) -> bool:
    return -1 not in shape
