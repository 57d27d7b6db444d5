"""Runs the user's converter, and makes sure that what lies there afterwards is its work."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
from pathlib import Path

from partcheck.errors import PartcheckError
from partcheck.formats.checkpoint import SYMBOL_SUFFIX, epochs_beside, symbol_path
from partcheck.formats.files import is_same, stamp

_DEFAULT_LIMIT_S = 3600


def require_other_files(reference: str, candidate: str) -> None:
    for path in _files(candidate)[:1]:
        if any(is_same(path, source) for source in _files(reference)):
            raise PartcheckError(f"{path} is an input, and the converter would overwrite it. Choose another CANDIDATE.")


def convert(command: str, candidate: str, has_own_params: bool, timeout: float | None) -> None:
    before = {path: stamp(path) for path in _files(candidate)}
    _run(command, timeout or _DEFAULT_LIMIT_S)
    if not (after := _files(candidate)):
        raise PartcheckError(f"The converter did not write {candidate}. Check that --convert and CANDIDATE agree.")
    for path in after[:1] if has_own_params else {after[0], after[-1]}:
        if before.get(path) == stamp(path):
            raise PartcheckError(
                f"The converter left {path} as it was, so that file is stale. Delete it, or fix --convert."
            )


def _run(command: str, limit: float) -> None:
    process = subprocess.Popen(
        command,
        shell=True,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    )
    try:
        output = process.communicate(timeout=limit)[0].decode(errors="replace").strip()
    except subprocess.TimeoutExpired:
        raise PartcheckError(f"The converter did not end within {limit:g} s. See --timeout.") from None
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    if process.returncode:
        last = output.splitlines()[-1][:300] if output else "no output"
        raise PartcheckError(f"The converter failed with status {process.returncode}: {last}. Run it alone: {command}")


def _files(candidate: str) -> list[Path]:
    """The symbol, then its epochs in order."""
    if not any(Path(name).is_file() for name in (candidate, candidate + SYMBOL_SUFFIX)):
        return []
    symbol = symbol_path(candidate)
    return [symbol, *epochs_beside(symbol)]
