"""Keeps a benchmark's records in a file, one to a line, so that an interrupted run can resume."""

import contextlib
from pathlib import Path
from typing import TypeVar

import msgspec

Line = TypeVar("Line")


def read_lines(path: Path, kind: type[Line]) -> list[Line]:
    lines = []
    for line in path.read_bytes().splitlines() if path.exists() else ():
        with contextlib.suppress(msgspec.DecodeError):  # An interrupted run may have cut it short.
            lines.append(msgspec.json.decode(line, type=kind))
    return lines


def append_line(path: Path, line: msgspec.Struct) -> None:
    with path.open("ab") as file:
        file.write(b"\n" + msgspec.json.encode(line))
