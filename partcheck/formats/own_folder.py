"""Writes into a folder that the user names, and replaces there only what partcheck can tell that it wrote.

A hidden manifest lists the digest of each such file. A file that was edited since then is the user's.
"""

from __future__ import annotations

import hashlib
import os
import shutil
from pathlib import Path
from typing import Collection, Iterable, Mapping

from partcheck.errors import PartcheckError
from partcheck.formats import files

MANIFEST = ".partcheck-files"
_BLOCK_BYTES = 1 << 20


def require_own(folder: Path, names: Iterable[str], flag: str) -> None:
    """Raises unless each of these files is absent from the folder, or is as partcheck left it."""
    files.require_writable(folder / MANIFEST)
    listed = _listed(folder)
    for path in (folder / name for name in names):
        if os.path.lexists(path) and not _is_own(path, listed):
            raise PartcheckError(
                f"{path} would be replaced, and partcheck cannot tell that it wrote this file. "
                f"Move it away, or choose another {flag}."
            )


def publish(drafts: Path, folder: Path, flag: str, replaces: Collection[str] = ()) -> None:
    """Copies the files of `drafts` into the folder, and deletes those of `replaces` that have no successor."""
    new = {path.name: _line(path) for path in sorted(drafts.iterdir()) if path.name != MANIFEST}
    require_own(folder, {*new, *replaces}, flag)
    before = _listed(folder)
    # Old and new are both listed until the end, so that an interrupted command leaves a folder that is still ours.
    _write_manifest(folder, before | set(new.values()))
    for name in new:
        with files.replacing(folder / name) as draft:
            shutil.copyfile(drafts / name, draft)
    for name in set(replaces) - new.keys():
        if (folder / name).exists():
            (folder / name).unlink()
    untouched = {line for line in before if line.partition("  ")[2] not in (*new, *replaces)}
    _write_manifest(folder, untouched | set(new.values()))


def contents_of(folder: Path) -> dict[str, bytes]:
    """Reads a folder's files, for another machine to publish."""
    return {path.name: path.read_bytes() for path in sorted(folder.iterdir()) if path.name != MANIFEST}


def drafted(drafts: Path, contents: Mapping[str, bytes]) -> Path:
    """Makes a folder of drafts with these contents, and returns it."""
    drafts.mkdir()
    for name, content in contents.items():
        (drafts / name).write_bytes(content)
    return drafts


def _is_own(path: Path, listed: Collection[str]) -> bool:
    return path.is_file() and not path.is_symlink() and _line(path) in listed


def _line(path: Path) -> str:
    """Describes a file as sha256sum does."""
    digest = hashlib.sha256()
    with path.open("rb") as file:
        for block in iter(lambda: file.read(_BLOCK_BYTES), b""):
            digest.update(block)
    return f"{digest.hexdigest()}  {path.name}"


def _listed(folder: Path) -> set[str]:
    manifest = folder / MANIFEST
    return set(files.read_text(manifest).splitlines()) if manifest.is_file() else set()


def _write_manifest(folder: Path, lines: Iterable[str]) -> None:
    files.write_text(folder / MANIFEST, "".join(f"{line}\n" for line in sorted(lines)))
