"""Runs the user's converter, and makes sure that what lies there afterwards is its work."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
from pathlib import Path

from partcheck.errors import PartcheckError
from partcheck.formats.checkpoint import SYMBOL_SUFFIX, params_beside, symbol_path
from partcheck.formats.files import is_same, stamp
from partcheck.privacy import NO_TELEMETRY, assignments_in, without_secret_assignments, without_secrets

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
        env=os.environ | NO_TELEMETRY,
    )
    try:
        output = process.communicate(timeout=limit)[0].decode(errors="replace").strip()
    except subprocess.TimeoutExpired:
        raise PartcheckError(f"The converter did not end within {limit:g} s. See --timeout.") from None
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    if process.returncode:
        last = without_secrets(output.splitlines()[-1] if output else "no output", os.environ | assignments_in(command))
        raise PartcheckError(
            f"The converter failed with status {process.returncode}: {last[:300]}. "
            f"Run it alone: {without_secret_assignments(command)}"
        )


def _files(candidate: str) -> list[Path]:
    """The symbol, then its weights, with the last epoch last."""
    if not any(Path(name).is_file() for name in (candidate, candidate + SYMBOL_SUFFIX)):
        return []
    symbol = symbol_path(candidate)
    return [symbol, *params_beside(symbol)]
