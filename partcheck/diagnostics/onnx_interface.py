"""An ONNX file declares the model's inputs, by name, and as many outputs."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence

from partcheck.diagnostics.interface import changed_output_count, unallowed_changes
from partcheck.errors import counted
from partcheck.ir.blob import Spec
from partcheck.ir.graph import Graph
from partcheck.ir.onnx_graph import OnnxGraph, Port
from partcheck.results import causes
from partcheck.results.finding import Finding


def check_names(graph: Graph, needed: Collection[str], onnx: OnnxGraph, allowed: Sequence[str]) -> Iterator[Finding]:
    """`needed` is the data that the model's outputs depend on."""
    theirs = {port.name for port in onnx.inputs}
    changes = {causes.LOST_INPUTS: set(needed) - theirs, causes.GAINED_INPUTS: theirs - set(graph.input_names())}
    yield from unallowed_changes(changes, allowed)
    if len(onnx.outputs) != len(graph.heads):
        yield changed_output_count(graph, len(onnx.outputs))


def check_declared(side: str, pairs: Mapping[str, tuple[Spec, Port]], any_float: bool) -> Iterator[Finding]:
    """`side` is "input" or "output". `any_float` is for a file that computes in less precision on purpose."""
    shapes = [(n, str(spec.shape), port.shape_text) for n, (spec, port) in pairs.items() if not port.takes(spec.shape)]
    dtypes = [
        (name, spec.dtype, port.dtype)
        for name, (spec, port) in pairs.items()
        if port.dtype not in (spec.dtype, "unknown")
        and not (any_float and "float" in spec.dtype and "float" in port.dtype)
    ]
    cause = causes.wrong_input if side == "input" else causes.wrong_output
    for aspect, rows in (("shape", shapes), ("dtype", dtypes)):
        if rows:
            yield Finding(
                kind="shape" if aspect == "shape" else "dtype",
                names=tuple(row[0] for row in rows),
                message=f"The file declares {counted(len(rows), side)} with the wrong {aspect}.",
                cause=cause(aspect),
                table=((side, "needs", "got"), *rows),
            )
