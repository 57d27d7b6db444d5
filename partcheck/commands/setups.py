"""From options to what runs: a build, op lists, and the setups that apply a backend."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from partcheck.errors import PartcheckError, listing, suggest
from partcheck.formats.text import read_op_list
from partcheck.ir import operators
from partcheck.ir.graph import Graph
from partcheck.models.prepared import PreparedModel
from partcheck.options import QUANTISERS, Options
from partcheck.protocol.channel import Import
from partcheck.protocol.jobs import REGROUPING, Setup
from partcheck.runtime.mxnet_build import MXNetBuild
from partcheck.runtime.runtime import Runtime
from partcheck.runtime.session import Session
from partcheck.sides.mxnet import mxnet_of

OpLists = dict[str, tuple[str, ...] | None]
LabelledSetups = list[tuple[str, Setup]]
_NO_QUANTISER = f"--quantize needs a backend that quantises: {listing(QUANTISERS)}."


def open_framework(session: Session, options: Options) -> MXNetBuild:
    """Starts MXNet's import, and does not wait for it."""
    if options.onnxruntime or options.with_:
        raise PartcheckError("--onnxruntime and --with are for verifying an .onnx model. Drop them.")
    libraries = [Path(library) for library in options.library]
    imports = [Import.of(name) for name in options.import_]
    runtime = Runtime(session, options.build, libraries, options.device, options.timeout, imports)
    return MXNetBuild(runtime, options.backend, options.then)


def unused_libraries(framework: MXNetBuild, backend: str | None, *graphs: Graph) -> list[str]:
    """A doubt if libraries were loaded, and the check runs neither a backend nor an operator of theirs."""
    build, names = framework.build, listing(Path(library).name for library in framework.runtime.libraries)
    is_applied = any(name in build.extensions for name in (backend, *framework.then))
    if not names or is_applied or any(graph.uses(build.extension_ops) for graph in graphs):
        return []
    fix = (
        f"Choose its backend with --backend: {listing(build.extensions)}."
        if build.extensions
        else "It registers no backend, and none of its operators is in the model. Drop --library."
    )
    checked = "no backend" if backend in (None, "NONE") else f"MXNet's own backend {backend}"
    return [f"{names} was loaded and never used: this checked {checked}. {fix}"]


def listed_ops(options: Options) -> tuple[str, ...]:
    return (*options.ops, *(read_op_list(Path(options.ops_file)) if options.ops_file else ()))


def ignored_op_list(framework: MXNetBuild, backend: str | None) -> str:
    """Returns a sentence if no op list reaches this backend."""
    is_ignored = backend in framework.build.extensions
    return f"MXNet ignores an op list for an extension: {backend} chooses its own nodes." * is_ignored


def op_lists(model: PreparedModel, backend: str | None, listed: Sequence[str]) -> tuple[OpLists, list[str]]:
    """The op lists to try, by label, and remarks on them."""
    if listed:
        ops, remarks = mxnet_of(model).canonical_ops(listed)
        return {"listed ops": ops}, [*remarks, *filter(None, [ignored_op_list(mxnet_of(model), backend)])]
    if backend not in REGROUPING:
        return {"": None}, []
    every = tuple(model.graph.op_types())
    dense = tuple(op for op in every if op in operators.DENSE)
    return {"all ops": every, **({"dense ops": dense} if dense and dense != every else {})}, []


def routes(framework: MXNetBuild, options: Options) -> tuple[str, ...]:
    return framework.routes(options.backend or "", options.route, bool(options.backend_option))


def backend_setups(framework: MXNetBuild, lists: OpLists, options: Options) -> LabelledSetups:
    """Each op list by each route, with the list's label."""
    setups = [
        (label, Setup(route, options.backend, ops, options.backend_option, then=options.then))
        for label, ops in lists.items()
        for route in routes(framework, options)
    ]
    if not options.quantises:
        if options.quantize and not options.static:
            raise PartcheckError(_NO_QUANTISER)
        return setups
    how = {"calib_mode": "naive", "quantized_dtype": "auto"} | options.quantize
    quantising = [("", Setup(route, options.backend, quantise=how)) for route in options.route or ["symbol"]]
    # What a quantised model cannot be asked is asked of the float graph, as the backend fuses it.
    asks_more = options.grad or options.scope.scenarios or options.then or options.backend_option or any(lists.values())
    return quantising + [(label or "float", setup) for label, setup in setups if asks_more]


def require_excluded_nodes(graph: Graph, options: Options) -> None:
    """MXNet passes over a name that it does not find. Its own names for fused nodes start with sg_."""
    names = [node.name for _, node in graph.operators()]
    for name in filter(None, options.quantize.get("excluded_sym_names", "").split(",")):
        if name not in names and not name.startswith("sg_"):
            raise PartcheckError(f"--quantize excluded_sym_names: there is no node {name!r}. {suggest(name, names)}")


def shipped_setups(model: PreparedModel, options: Options) -> tuple[LabelledSetups, list[str]]:
    """The setups to try, with their labels, and remarks on them.

    With a backend, as `verify` would. Otherwise a plain bind, which fuses if the build does and NONE is not said.
    """
    if options.backend in (None, "NONE"):
        if options.then:
            raise PartcheckError("--then says what follows a backend. Add --backend NAME.")
        if options.quantize:
            raise PartcheckError(_NO_QUANTISER)
        if options.ops or options.ops_file or options.backend_option or set(options.route) - {"bind"}:
            raise PartcheckError("--route, --ops and --backend-option say how to apply a backend. Add --backend NAME.")
        return [("", Setup(model.plain_route, fusion=options.backend is None))], []
    lists, remarks = op_lists(model, options.backend, listed_ops(options))
    return backend_setups(mxnet_of(model), lists, options), remarks


def require_export_for_its_options(options: Options) -> None:
    if (options.provider or options.opset) and not options.export:
        raise PartcheckError("--provider and --opset need --export onnx.")
