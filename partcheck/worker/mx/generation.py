"""Generates a graph from the build's own registry, with its inference as the judge of what is valid."""

from __future__ import annotations

import contextlib
import ctypes
import io
import os
import warnings
from random import Random
from typing import Any, Sequence

import mxnet as mx
from mxnet.base import _LIB, c_str_array, check_call

from partcheck.generation.growing import Inferred, grow
from partcheck.ir.blob import Spec, dtype_name
from partcheck.ir.graph import Node
from partcheck.ir.schema import Schema
from partcheck.protocol.facts import Generated
from partcheck.protocol.jobs import Generate, ReadSchemas
from partcheck.worker import progress
from partcheck.worker.mx import compat, registry
from partcheck.worker.mx.compat import Symbol


def schemas(job: ReadSchemas) -> list[Schema]:
    return list(map(registry.schema, job.ops))


def generate(job: Generate) -> Generated:
    progress.stage("generating")
    os.environ["DMLC_LOG_STACK_TRACE_DEPTH"] = "0"  # Most proposals are refused, and a backtrace is dear.
    warnings.simplefilter("ignore")
    with contextlib.redirect_stdout(io.StringIO()):
        known = {each.op: each for each in job.schemas}
        return Generated(*grow(Random(job.seed), job.taste, known, _infer, job.pattern))


def _infer(node: Node, given: Sequence[Spec]) -> Inferred | None:
    progress.keep(Generated(None, [node.op]))  # Inference can end the process.
    try:
        symbol = _composed(node, [mx.sym.var(f"given{slot}") for slot in range(len(given))])
        children = symbol.get_children()
        names = [] if children is None else children.list_outputs()
        arguments, outputs, aux = symbol.infer_shape_partial(**{n: spec.shape for n, spec in zip(names, given)})
        types = _types(symbol, names, given)
    except (mx.base.MXNetError, ValueError, IndexError, KeyError, TypeError):
        return None
    listed = symbol.list_arguments() + symbol.list_auxiliary_states()
    is_typed = types[0] is not None
    dtypes = map(dtype_name, types[0] + types[2]) if is_typed else [spec.dtype for spec in given[:1]] * len(listed)
    inputs = dict(zip(listed, map(_spec, arguments + aux, dtypes)))
    results = list(map(_spec, outputs, map(dtype_name, types[1]))) if is_typed else []
    return Inferred([inputs.get(name) for name in names], results)


def _types(symbol: Symbol, names: list[str], given: Sequence[Spec]) -> Any:
    try:
        return symbol.infer_type(**{name: compat.native(spec.dtype) for name, spec in zip(names, given)})
    except mx.base.MXNetError:
        if len(given) < len(names):  # Some operators insist on every input's dtype.
            return None, None, None
        raise


def _composed(node: Node, inputs: list[Symbol]) -> Symbol:
    """MXNet adds a variable for each input that is not given."""
    handle, keys, values = ctypes.c_void_p(), c_str_array(list(node.attrs)), c_str_array(list(node.attrs.values()))
    creator = compat.op_handle(node.op)
    check_call(_LIB.MXSymbolCreateAtomicSymbol(creator, len(node.attrs), keys, values, ctypes.byref(handle)))
    symbol = mx.sym.Symbol(handle)
    symbol._compose(*inputs, name=node.name)
    return symbol


def _spec(shape: Sequence[int] | None, dtype: str) -> Spec | None:
    return Spec(tuple(map(int, shape)), dtype) if shape and min(shape) > 0 else None
