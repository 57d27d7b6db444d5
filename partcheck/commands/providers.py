"""Makes an ONNX model and a build of ONNX Runtime ready to be verified."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path
from typing import cast

from partcheck.commands.assemble import LIBRARY, Checked
from partcheck.engine.driver import check_pairs
from partcheck.engine.reference import Reference
from partcheck.engine.result import Result
from partcheck.errors import PartcheckError, listing, suggest
from partcheck.formats import files
from partcheck.formats.checkpoint import Model
from partcheck.ir import onnx_operators, surgery
from partcheck.ir.graph import Tensor
from partcheck.models import adapting, data
from partcheck.models.feeds import Feeds
from partcheck.models.prepared import PreparedModel
from partcheck.options import Options
from partcheck.protocol.jobs import Setup
from partcheck.protocol.provider_jobs import LEVEL, LEVELS, ImportOnnx, ListProviders, Provider
from partcheck.runtime.builds import BuildSpec
from partcheck.runtime.onnx_runtime import OnnxFramework
from partcheck.runtime.runtime import Runtime
from partcheck.runtime.session import Session
from partcheck.sides.onnx_file.file import unreadable
from partcheck.sides.provider.side import ROUTE, ProviderSide

#: The packages of the plugins that `--backend` alone installs.
_PLUGINS = {"openvino": "onnxruntime-ep-openvino"}
_BUILT_IN_OPENVINO = "onnxruntime-openvino==1.24.1"
_ONLY_INTEL = (
    "OpenVINO's plugin takes only Intel's processors. Its built-in provider takes others too: "
    f"add --onnxruntime {_BUILT_IN_OPENVINO}, and no --with."
)
NO_OP_LIST = "ONNX Runtime has no op list: a provider chooses its own nodes."
_MXNETS_OWN = (
    "route",
    "then",
    "quantize",
    "grad",
    "params",
    "mxnet",
    "import_",
    "dtype",
    "export",
    "opset",
    "provider",
)


def open_provider(session: Session, options: Options) -> tuple[OnnxFramework, Runtime, Provider]:
    """Returns the build for the reference, the same with the user's plugins, and the provider that was asked for."""
    if options.ops or options.ops_file:
        raise PartcheckError(f"--ops does not apply to an ONNX model. {NO_OP_LIST} Drop it.")
    for flag in (flag for flag in _MXNETS_OWN if getattr(options, flag)):
        raise PartcheckError(f"--{flag.rstrip('_')} does not apply to verifying an ONNX model. Drop it.")
    sided = (key for key in options.__struct_fields__ if key.startswith(("reference_", "candidate_")))
    for flag in [key for key in sided if getattr(options, key)] + ["device"] * (options.device != "cpu"):
        raise PartcheckError(f"--{flag.replace('_', '-')} does not apply to a provider. Choose it with --backend.")
    if (level := options.backend_option.get(LEVEL, LEVELS[0])) not in LEVELS:
        raise PartcheckError(
            f"--backend-option {LEVEL}={level}: ONNX Runtime has no such level. Give one of {listing(LEVELS)}."
        )
    key = Provider, options.backend, options.onnxruntime, options.with_, options.library, options.build, options.timeout
    framework, runtime, provider = session.shared(key, lambda: _opened(session, options))
    return framework, runtime, provider._replace(options=options.backend_option)


def names_a_provider(options: Options) -> bool:
    """Says whether the backend is ONNX Runtime's, where there is no model to tell by."""
    has_plugin = any(
        b"CreateEpFactories" in Path(name).read_bytes() for name in options.library if Path(name).is_file()
    )
    is_named = (options.backend or "").lower() in ("cpu", *_PLUGINS) or "ExecutionProvider" in (options.backend or "")
    return bool(is_named or has_plugin or options.onnxruntime or options.with_)


def _opened(session: Session, options: Options) -> tuple[OnnxFramework, Runtime, Provider]:
    asked = (options.backend or "CPU").lower().removesuffix("executionprovider")
    has_own = options.library or options.with_ or re.match(r"onnxruntime-", options.onnxruntime or "")
    packages = options.with_ or tuple(filter(None, [None if has_own else _PLUGINS.get(asked)]))
    modules = tuple(re.split(r"[^\w.-]", package)[0].replace("-", "_") for package in packages)
    env = tuple(sorted(options.env.items()))
    spec = BuildSpec(None, options.python, env, worker="ort", onnxruntime=options.onnxruntime)
    spec = spec if options.python else replace(spec, packages=packages)
    framework = OnnxFramework(Runtime(session, spec, timeout=options.timeout), None)
    runtime = Runtime(session, spec, list(map(Path, options.library)), timeout=options.timeout)
    known, plugins = runtime.require(ListProviders(modules), "ONNX Runtime does not start", "Install it again.")
    short = {name.removesuffix("ExecutionProvider"): name for name in known}
    for name in (name for word, name in short.items() if word.lower() == asked):
        framework.provider = name
        return framework, runtime, Provider(name, {}, modules)
    if plugins and set(known) <= set(framework.build.providers):
        if asked == "openvino" and not (has_own or options.onnxruntime or options.python):
            return _opened(session, options.but(onnxruntime=_BUILT_IN_OPENVINO))
        raise PartcheckError(
            f"{listing(Path(plugin).name for plugin in plugins)} was loaded, and offers no device on this machine. "
            + (_ONLY_INTEL if asked == "openvino" else "Run it where its hardware is.")
        )
    raise PartcheckError(
        f"ONNX Runtime {framework.build.version} has no provider {options.backend!r}. "
        f"{suggest(options.backend or '', short)} A plugin is loaded by --library F.so or --with PACKAGE."
    )


def read_model(framework: OnnxFramework, name: str) -> Model:
    path = Path(name)
    files.first_bytes(path)
    outcome = framework.runtime.attempt(ImportOnnx(str(path.absolute()), str(framework.session.new_path())))
    if outcome.value:
        return Model(name, *outcome.value, params_file=name, borrows=True)
    assert outcome.failure
    raise unreadable(name, outcome.failure)


def provider_pair(session: Session, name: str, options: Options) -> tuple[Reference, ProviderSide]:
    framework, runtime, provider = open_provider(session, options)
    model, inputs = adapting.cut_at(read_model(framework, name), options.outputs), options.on_first_sample().inputs
    if not any(model.graph.operators()):
        raise PartcheckError(f"{name} has no node that computes anything, so there is nothing to verify.")
    model = _with_shapes_as_constants(model, dict(inputs.files))
    feeds = Feeds(PreparedModel(framework, model, inputs.without(model.weights)))
    path = "" if options.outputs else str(Path(name).absolute())
    plain = ProviderSide(feeds, Setup(ROUTE), runtime=runtime, path=path)
    return Reference(plain, options.tolerance), plain.using(provider)


def check_provider(session: Session, name: str, options: Options) -> Checked:
    reference, side = provider_pair(session, name, options)
    ledger = check_pairs(reference, [side], options.full_scope())
    if options.library and side.provider.name in cast(OnnxFramework, reference.model.framework).build.providers:
        unused = f"{listing(options.library)} was loaded and never used: this checked {side.provider.name}."
        ledger.enter(LIBRARY, Result(doubts=[f"{unused} Choose its provider with --backend."]))
    return Checked(ledger, [reference.model.framework.record("both")], route=ROUTE)


def _with_shapes_as_constants(model: Model, given: dict[str, str]) -> Model:
    """An input that is read as a shape, an axis or the like is valid only as it was given."""
    graph, weights, changed = model.graph, dict(model.weights), {}
    shaping = {
        source
        for node in graph.nodes
        for source in onnx_operators.shaping_inputs(node)[node.op in ("onnx::NonZero", "onnx::Unique") :]
    }
    for place, node in graph.variables():
        if (
            Tensor(place) in shaping
            and node.name in given
            and (blob := data.read_input(node.name, Path(given[node.name])))
        ):
            weights[node.name], changed[place] = blob, replace(node, attrs={onnx_operators.CONSTANT: "given"})
    return replace(model, graph=surgery.with_nodes(graph, changed), weights=weights)
