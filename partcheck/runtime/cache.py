"""The folder that outlives a command. Several commands may share it."""

from __future__ import annotations

import os
from pathlib import Path

import platformdirs

from partcheck.errors import MachineError


def cache_home() -> Path:
    return Path(os.environ.get("PARTCHECK_CACHE") or platformdirs.user_cache_dir("partcheck")).absolute()


def cache_folder(name: str) -> Path:
    folder = cache_home() / name
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise MachineError(
            f"{folder}: the cache cannot be made ({error.strerror}). Set PARTCHECK_CACHE to a folder you can write to."
        ) from None
    return folder
