"""The folder that outlives a command. Several commands may share it."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

import platformdirs

from partcheck.errors import MachineError


def cache_home() -> Path:
    return Path(os.environ.get("PARTCHECK_CACHE") or platformdirs.user_cache_dir("partcheck")).expanduser().absolute()


def optional_cache_folder(name: str) -> Path | None:
    """Returns a folder for what only saves time, or None if it cannot be written, as in a read-only home."""
    with suppress(MachineError):
        folder = cache_folder(name)
        return folder if os.access(folder, os.W_OK) else None
    return None


def cache_folder(name: str) -> Path:
    folder = cache_home() / name
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise MachineError(
            f"{folder}: the cache cannot be made ({error.strerror}). Set PARTCHECK_CACHE to a folder you can write to."
        ) from None
    return folder
