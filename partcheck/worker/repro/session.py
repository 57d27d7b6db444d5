"""The check for ONNX Runtime: one session, held to what the nodes give when each runs alone on the CPU."""

from __future__ import annotations

import importlib
import os
import sys
from typing import Any

import numpy as np

from partcheck.worker.repro.harness import CASE, report, run, same_form, stop

LIBRARIES = [os.path.abspath(path) for path in sys.argv[1:]] or CASE.libraries


def new_session() -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, CASE.level)
    for key, value in CASE.entries.items():
        options.add_session_config_entry(key, value)
    plugins = map(importlib.import_module, filter(importlib.util.find_spec, CASE.modules))
    for library in [*LIBRARIES, *(each.get_library_path() for each in plugins if hasattr(each, "get_library_path"))]:
        onnxruntime.register_execution_provider_library(os.path.basename(library), library)
    if CASE.provider in onnxruntime.get_available_providers() and not LIBRARIES:
        report("started")
        return onnxruntime.InferenceSession("model.onnx", options, [(CASE.provider, CASE.settings)])
    devices = [device for device in onnxruntime.get_ep_devices() if device.ep_name == CASE.provider]
    if not devices:
        stop("no backend", f"this ONNX Runtime has no {CASE.provider}")
    options.add_provider_for_devices(devices[:1], CASE.settings)
    report("started")
    return onnxruntime.InferenceSession("model.onnx", options)


def check() -> None:
    arrays, session = np.load("passes.npz"), new_session()
    session.disable_fallback()
    for prefix in CASE.passes:
        outputs = session.run(None, {each.name: arrays[prefix + each.name] for each in session.get_inputs()})
        for number, got in enumerate(outputs):
            expected = arrays[f"{prefix}output {number}"]
            if same_form(f"output {number}", got, expected):
                largest = np.abs(expected[np.isfinite(expected)].astype("float64")).max(initial=0)
                is_float = expected.dtype.kind == "f"
                agree = np.isclose(got, expected, 0, CASE.limit * largest, True) if is_float else got == expected
                if not agree.all():
                    report("outputs", f"output {number} has {got[~agree][:4]}, and needs {expected[~agree][:4]}")


if __name__ == "__main__":
    run(check)
