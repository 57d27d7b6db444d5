"""Runs the Python of --import, once in each process."""

from __future__ import annotations

import importlib
import importlib.util
import sys
from pathlib import Path

from partcheck.protocol.channel import Import
from partcheck.worker import progress

done: set[Import] = set()


def run(wanted: Import) -> None:
    if wanted in done:
        return
    progress.stage(wanted.stage)
    sys.dont_write_bytecode = True  # The user's folders stay as they are.
    sys.path.insert(0, wanted.folder)
    try:
        if Import.is_file(wanted.name):
            _run_file(Path(wanted.name))
        else:
            importlib.import_module(wanted.name)
    except SystemExit as error:
        raise ImportError(f"it called sys.exit({error.code!r})") from None
    done.add(wanted)


def _run_file(path: Path) -> None:
    name = f"{path.stem}_{len(done)}" if path.stem in sys.modules else path.stem
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None
    sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[name])
