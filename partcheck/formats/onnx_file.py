"""What can be said of an ONNX file without ONNX's packages."""

from __future__ import annotations

import mmap
import os
import re
from pathlib import Path

# An entry of a tensor's `external_data`, up to its value, whose length takes one or two bytes.
_LOCATION = re.compile(rb"\x0a\x08location\x12([\x01-\x7f]|[\x80-\xff][\x01-\x1f])")


def is_onnx(name: object) -> bool:
    return isinstance(name, str) and name.lower().endswith(".onnx")


def external_files(path: Path) -> list[Path]:
    """Those beside it that hold its weights."""
    if not path.is_file() or not path.stat().st_size or not os.access(path, os.R_OK):
        return []
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        spans = [(found.end(), _length(found[1])) for found in _LOCATION.finditer(content)]
        names = {os.fsdecode(content[start : start + length]) for start, length in spans}
    return sorted(path.parent / name for name in names if os.path.isfile(path.parent / name))


def _length(varint: bytes) -> int:
    return sum((byte & 0x7F) << 7 * number for number, byte in enumerate(varint))
