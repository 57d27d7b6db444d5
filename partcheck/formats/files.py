"""Opening users' files and writing ours, with errors that name the file."""

from __future__ import annotations

import os
import re
import shutil
import tempfile
import uuid
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Iterable, Iterator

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
    """Yields a path to write to, whose content goes to `path` only if the block completes.

    A file is replaced in one step, and keeps its mode. A stream is written to.
    """
    require_writable(path)
    try:
        with _draft_for_stream(path) if is_stream(path) else _draft_for_file(Path(os.path.realpath(path))) as draft:
            yield draft
    except OSError as error:
        raise PartcheckError(f"{path}: cannot be written ({error.strerror}). Choose another path.") from None


@contextmanager
def _draft_for_file(path: Path) -> Iterator[Path]:
    draft = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.touch(0o600 if path.exists() else 0o666)  # The file that it replaces may be private.
        yield draft
        if path.exists():
            shutil.copymode(path, draft)
        os.replace(draft, path)
    finally:
        if os.path.exists(draft):
            draft.unlink()


@contextmanager
def _draft_for_stream(path: Path) -> Iterator[Path]:
    with tempfile.NamedTemporaryFile() as draft:
        yield Path(draft.name)
        with open_stream(path) as stream:
            shutil.copyfileobj(draft, stream)


def is_stream(path: Path) -> bool:
    """Says whether others write there too, or read as it comes: a device, a pipe, or an open descriptor."""
    is_summary = is_same(path, Path(os.environ.get("GITHUB_STEP_SUMMARY") or os.devnull))
    return is_summary or descriptor_of(path) is not None or (path.exists() and not (path.is_file() or path.is_dir()))


def open_stream(path: Path) -> IO[bytes]:
    """Opens a stream for adding to it. Opening a descriptor's file anew would write over what the shell puts there."""
    descriptor = descriptor_of(path)
    return open(path, "ab") if descriptor is None else open(descriptor, "wb", closefd=False)


def descriptor_of(path: Path) -> int | None:
    """Returns the descriptor of this process that a path stands for, as /dev/stdout does."""
    if os.path.realpath(path.parent) == os.path.realpath("/proc/self/fd") and path.name.isdecimal():
        return int(path.name)
    if path.is_symlink() and path.exists():
        return descriptor_of(path.parent / os.readlink(str(path)))
    return next(
        (number for number in (1, 2) if path.is_file() and is_same(path, Path(f"/proc/self/fd/{number}"))), None
    )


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
    if path.is_dir():
        raise PartcheckError(f"{path}: a folder, so it cannot be written. Give the path of a file.")
    if is_stream(path) and path.exists():
        return
    folder = next(parent for parent in Path(os.path.realpath(path)).parents if parent.exists())
    if not folder.is_dir():
        raise PartcheckError(f"{folder} is not a folder, so nothing can be written into it. Choose another path.")
    if not os.access(folder, os.W_OK):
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
