"""Runs the Python of --import, once in each process."""

from __future__ import annotations

import importlib
import importlib.util
import sys
from pathlib import Path

from partcheck.protocol.channel import Import
from partcheck.worker import progress

#: For each import that has run, the files of the modules that it brought in.
sources: dict[Import, list[str]] = {}


def run(wanted: Import) -> None:
    if wanted in sources:
        return
    progress.stage(wanted.stage)
    sys.dont_write_bytecode = True  # The user's folders stay as they are.
    sys.path.insert(0, wanted.folder)
    before = set(sys.modules)
    try:
        if Import.is_file(wanted.name):
            _run_file(Path(wanted.name))
        else:
            importlib.import_module(wanted.name)
    except SystemExit as error:
        raise ImportError(f"it called sys.exit({error.code!r})") from None
    added = [getattr(module, "__dict__", {}) for name, module in list(sys.modules.items()) if name not in before]
    sources[wanted] = [each["__file__"] for each in added if each.get("__file__")]


def _run_file(path: Path) -> None:
    name = f"{path.stem}_{len(sources)}" if path.stem in sys.modules else path.stem
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None
    sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[name])
