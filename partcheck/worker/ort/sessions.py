"""Makes ONNX Runtime's sessions, with a provider that is built in or a plugin, and tells its errors plainly."""

from __future__ import annotations

import importlib
import importlib.util
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import onnx
import onnxruntime

from partcheck.protocol.onnx_jobs import CPU_PROVIDER, PROVIDER
from partcheck.protocol.provider_jobs import ListProviders, Provider
from partcheck.worker import progress
from partcheck.worker.onnx_protos import Proto

# Its status codes, the path of the file, and the places in its own source.
_CLUTTER = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : |Load model from .*? failed: ?|Non-zero status code returned "
    r"|Name:'(out0)?' |Node \(\) |Status Message: "
    r"|/\S+\.(cc|h|cpp):\d+ (.*?\)( const)?( \[with .*?\])? )?"
)
_FATAL_ONLY = 4
_LARGEST_PROTO = 1 << 30


_registered: list[str] = []


def register(library: str) -> None:
    if library not in _registered:  # A second registration raises.
        progress.stage("library")
        with in_plain_words():
            onnxruntime.register_execution_provider_library(os.path.basename(library), library)
        _registered.append(library)


def _devices(modules: Sequence[str]) -> list[Any]:
    for plugin in map(importlib.import_module, filter(importlib.util.find_spec, modules)):
        if hasattr(plugin, "get_library_path"):
            register(plugin.get_library_path())
    return list(getattr(onnxruntime, "get_ep_devices", list)())


def providers(job: ListProviders) -> tuple[list[str], list[str]]:
    plugins = [device.ep_name for device in _devices(job.modules)]
    return list(dict.fromkeys([*onnxruntime.get_available_providers(), *plugins])), _registered


def session_options() -> Any:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = _FATAL_ONLY
    options.intra_op_num_threads = int(os.environ.get("OMP_NUM_THREADS") == "1")
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # Other jobs want the cores.
    return options


def open_session(source: str | bytes, provider: Provider, options: Any = None) -> Any:
    name, options = provider.name or CPU_PROVIDER, options or session_options()
    if not hasattr(onnxruntime.GraphOptimizationLevel, provider.level):
        progress.stage(PROVIDER)
        raise RuntimeError(f"this release has no level {provider.level}")
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, provider.level)
    for key, value in provider.entries.items():
        options.add_session_config_entry(key, value)
    is_plugin = name not in onnxruntime.get_available_providers() or name in _plugin_names(provider.modules)
    further: dict[str, Any] = {"disabled_optimizers": list(provider.disabled)} if provider.disabled else {}
    if is_plugin:
        devices = [device for device in _devices(provider.modules) if device.ep_name == name]
        options.add_provider_for_devices(devices[:1], provider.settings)
    else:
        further["providers"] = [(name, provider.settings)]
    with in_plain_words():
        session = onnxruntime.InferenceSession(source, options, enable_fallback=False, **further)
    session.disable_fallback()
    if name not in session.get_providers() and not is_plugin:
        progress.stage(PROVIDER)
        raise RuntimeError(f"ONNX Runtime fell back to {session.get_providers()[0]}")
    return session


def _plugin_names(modules: Sequence[str]) -> set[str]:
    return {device.ep_name for device in _devices(modules) if "library_path" in device.ep_metadata}


def as_source(model: Proto, scratch: str) -> str | bytes:
    """Returns the model as a session takes it, and works in `scratch` from here on.

    ONNX Runtime takes only paths that are UTF-8, so it never gets the user's path, or any absolute one.
    """
    os.chdir(scratch)
    if sum(len(constant.raw_data) for constant in model.graph.initializer) < _LARGEST_PROTO:
        return model.SerializeToString()
    onnx.save(model, "model.onnx", save_as_external_data=True, location="model.weights")
    return "model.onnx"


def optimised(source: str | bytes, provider: Provider) -> Proto:
    """Returns the graph that a session runs. That fails once a provider has compiled a node."""
    options = session_options()
    options.optimized_model_filepath = "optimised.onnx"
    options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "weights")
    open_session(source, provider, options)
    return onnx.load("optimised.onnx", load_external_data=False).graph


@contextmanager
def in_plain_words(ending: str = "") -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Its exceptions have no common class.
        raise RuntimeError(" ".join(_CLUTTER.sub("", str(error)).split()) + ending) from None
