"""Opening users' files and writing ours, with errors that name the file."""

from __future__ import annotations

import os
import re
import uuid
from contextlib import contextmanager
from pathlib import Path
from typing import Iterable, Iterator

from partcheck.errors import PartcheckError

MAX_TEXT_BYTES = 256 << 20
#: How Python holds a byte of a path that is not UTF-8.
RAW_BYTE = re.compile("[\udc80-\udcff]")
_LFS_POINTER = b"version https://git-lfs"


def first_bytes(path: Path) -> bytes:
    """The start of a file that exists and has real content."""
    if path.exists() and not path.is_file():
        raise PartcheckError(f"{path}: not a regular file. Give the path of the file itself.")
    try:
        with path.open("rb") as file:
            start = file.read(64)
    except OSError as error:
        raise PartcheckError(f"{path}: {error.strerror}. Check the path.") from None
    if start.startswith(_LFS_POINTER):
        raise PartcheckError(f"{path}: this is a Git LFS pointer, not the file. Run `git lfs pull`.")
    return start


def require_text_size(path: Path) -> None:
    first_bytes(path)
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise PartcheckError(f"{path}: larger than the limit of {MAX_TEXT_BYTES >> 20} MiB. Is it the right file?")


def read_text(path: Path) -> str:
    require_text_size(path)
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise PartcheckError(f"{path}: not UTF-8 text. Check that it is the right file, saved as UTF-8.") from None


def stamp(path: Path | str) -> tuple[int, int, int]:
    """Changes with any write. The change time, unlike the modification time, cannot be kept by a copy or set back."""
    status = os.stat(path)
    return status.st_ino, status.st_size, status.st_ctime_ns


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a path to write to, which becomes `path` only if the block completes."""
    require_writable(path)
    path = Path(os.path.realpath(path))
    draft = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield draft
        os.replace(draft, path)
    except OSError as error:
        raise PartcheckError(f"{path}: cannot be written ({error.strerror}). Choose another path.") from None
    finally:
        if os.path.exists(draft):
            draft.unlink()


def write_text(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(legible(text), encoding="utf-8")


def legible(text: str) -> str:
    """Spells out the bytes of a path that are not UTF-8, as in `caf\\xe9`."""
    return RAW_BYTE.sub(lambda match: f"\\x{ord(match[0]) & 0xFF:02x}", text)


def is_same(one: Path, other: Path) -> bool:
    """Through any link, and whether or not the file exists yet."""
    if os.path.exists(one) and os.path.exists(other):
        return one.samefile(other)
    return os.path.realpath(one) == os.path.realpath(other)


def require_writable(path: Path, keep: Iterable[Path] = ()) -> None:
    """For failing before long work, not after it. `keep` are inputs, which no output may replace."""
    if any(is_same(path, source) for source in keep):
        raise PartcheckError(f"{path} is an input, and is never overwritten. Choose another path.")
    if path.exists() and not path.is_file():
        raise PartcheckError(f"{path}: not a regular file, so it cannot be written. Give the path of a file.")
    folder = next(parent for parent in Path(os.path.realpath(path)).parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise PartcheckError(f"{path}: cannot be written. Give the path of a file, in a folder you can write to.")


def require_room(nbytes: int, what: str) -> None:
    """Refuses what cannot fit in memory before anything tries to allocate it."""
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    if nbytes > memory:
        raise PartcheckError(
            f"{what} needs {nbytes >> 30:,} GiB, which cannot fit in this machine's {memory >> 30:,} GiB of memory. "
            "Check the shape, or use a smaller one."
        )


@contextmanager
def inside(folder: Path) -> Iterator[None]:
    before = os.getcwd()
    os.chdir(folder)
    try:
        yield
    finally:
        os.chdir(before)
