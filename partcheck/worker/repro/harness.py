"""Exits 1 while the fault is there, 0 once it is gone, and 2 if it cannot tell. Written by partcheck.

It cannot tell if the build lacks the backend, the route or the device, or if something else fails. If the backend's
libraries or the .py files that were given to --import have moved, name them as arguments.
"""

from __future__ import annotations

import ctypes
import importlib.util
import os
import re
import signal
import subprocess
import sys
import traceback
from types import SimpleNamespace
from typing import Any, Callable, NoReturn

CASE = SimpleNamespace()


def report(symptom: str, detail: object = "") -> None:
    print(f"repro: {symptom}: {ascii(str(detail))[1:-1]}", flush=True)


def stop(symptom: str, detail: object = "") -> NoReturn:
    report(symptom, detail)
    os._exit(0)  # A runtime's own shutdown can crash, which is not this fault.


def same_form(what: str, got: Any, expected: Any) -> bool:
    for aspect in ("shape", "dtype"):
        if getattr(got, aspect) != getattr(expected, aspect):
            report(aspect, f"{what} has {getattr(got, aspect)}, and needs {getattr(expected, aspect)}")
    return bool((got.shape, got.dtype) == (expected.shape, expected.dtype))


def saved_weights(mx: Any) -> dict[str, Any]:
    saved = mx.nd.load("model-0000.params") if os.path.exists("model-0000.params") else {}
    return {key.partition(":")[2]: array for key, array in saved.items()}


def prepare(mx: Any) -> None:
    """Runs the user's Python, and loads the backend's libraries."""
    given = [os.path.abspath(word) for word in sys.argv[1:]]
    moved = [path for path in given if path.endswith(".py")]
    for name, folder in CASE.imports:
        if name.endswith(".py") and moved:
            name, folder = moved[0], os.path.dirname(moved.pop(0))
        sys.path.insert(0, folder)
        try:
            if name.endswith(".py"):
                spec: Any = importlib.util.spec_from_file_location(f"imported{len(sys.modules)}", name)
                sys.modules[spec.name] = importlib.util.module_from_spec(spec)
                spec.loader.exec_module(sys.modules[spec.name])
            else:
                importlib.import_module(name)
        except Exception as error:
            stop("no import", f"{name}: {error}")
    if not hasattr(mx.sym.Symbol, "simple_bind"):
        mx.npx.reset_np()
    if CASE.numpy_style:
        mx.set_np_shape(True)
    for library in [path for path in given if not path.endswith(".py")] or CASE.libraries:
        handle = ctypes.byref(ctypes.c_void_p())  # 2.0 writes through it, and earlier releases ignore it.
        mx.base.check_call(mx.base._LIB.MXLoadLib(os.fsencode(library), 0, handle))


def run(check: Callable[[], None], mx: Any = None) -> NoReturn:
    """Runs the check in the case's folder, and reports an error as a symptom."""
    try:
        signal.signal(signal.SIGSEGV, signal.SIG_DFL)  # MXNet's own handler can hang.
        if mx:
            prepare(mx)
        os.chdir(os.path.dirname(os.path.abspath(sys.argv[0])))  # The runtimes take only paths that are UTF-8.
        check()
    except Exception as error:
        traceback.print_exc()
        lines = f"{type(error).__name__}: {error}".split("Stack trace")[0].strip().splitlines()
        telling = ([line for line in lines if re.search("Check failed|Error in operator", line)] or lines)[-1]
        if "not found in Subgraph" in str(error):
            stop("no backend", f"MXNet {mx.__version__} has no backend {CASE.backend}")
        # This fault's error has the words of one of the case's, in order.
        words = [re.findall("[A-Za-z]+", line) for line in lines]
        is_own = any(all(w in rest for w in text.split()) for text in CASE.errors for rest in map(iter, words))
        stop("error" if is_own or "error" not in CASE.symptoms else "another error", telling)
    stop("done")


def observe() -> list[tuple[str, str]]:
    """Runs this script in a child process, so that a crash or a hang is a symptom like any other."""
    env = {**os.environ, **CASE.env, "ORT_DISABLE_TELEMETRY": "1", "REPRO_CHILD": "1"}
    try:
        child = subprocess.run([sys.executable, *sys.argv], env=env, stdout=subprocess.PIPE, timeout=CASE.timeout)
        output, end = child.stdout, [("crash", f"exit status {child.returncode}")] if child.returncode else []
    except subprocess.TimeoutExpired as hang:
        output, end = hang.stdout or b"", [("hang", f"no result in {hang.timeout:g} s")]
    return re.findall(r"repro: ([a-z ]+): (.*)", output.decode("ascii", "ignore")) + end


def verdict() -> tuple[int, str, list[tuple[str, str]]]:
    others: list[tuple[str, str]] = []
    for _ in range(CASE.tries):
        seen = observe()
        if ("started", "") not in seen:
            return 2, "It did not get as far as the candidate, so this says nothing about the fault.", seen
        own = [each for each in seen if each[0] in CASE.symptoms]
        if own:
            return 1, f"The fault is there: {CASE.fault}", own[:1]
        others = others or [each for each in seen if each[0] not in ("started", "done")]
    if others:
        return 2, "Something else went wrong, so this says nothing about the fault.", others
    if not CASE.symptoms:
        return 2, "The model binds, but this script cannot see the fault. Use `partcheck verify`.", []
    if CASE.secrets:
        return 2, f"The fault did not show without the options {CASE.secrets}. Add them to CASE, and empty secrets.", []
    return 0, "The fault is gone.", []


if __name__ == "__main__" and "REPRO_CHILD" not in os.environ:
    status, conclusion, symptoms = verdict()
    print(conclusion, *(f"  {symptom}: {detail}" for symptom, detail in symptoms), sep="\n")
    sys.exit(status)
