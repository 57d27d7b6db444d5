"""Keeps the labels and verdicts of a run. Lines are appended as they are known, so a run resumes."""

import contextlib
from pathlib import Path
from typing import TypeVar

import msgspec

from kernels.mutations import Mutant

#: A mutant takes the first of these that it has on any subject.
LABELS = ("subtle", "caught", "between", "equal")
Line = TypeVar("Line")


class Case(msgspec.Struct, frozen=True):
    mutant: Mutant
    #: One of LABELS, or why the mutant was not run.
    label: str
    seconds: float
    #: The digest of the object code.
    code: str = ""
    #: The label on each subject, and the pass that showed it.
    subjects: dict[str, tuple[str, str]] = {}

    @property
    def caught_elsewhere(self) -> bool:
        return self.label == "subtle" and any(label == "caught" for label, _ in self.subjects.values())


class Verdict(msgspec.Struct, frozen=True):
    id: str
    subject: str
    exit: int
    seconds: float
    command: str


def read_lines(path: Path, kind: type[Line]) -> list[Line]:
    lines = []
    for line in path.read_bytes().splitlines() if path.exists() else ():
        with contextlib.suppress(msgspec.DecodeError):  # An interrupted run may have cut it short.
            lines.append(msgspec.json.decode(line, type=kind))
    return lines


def append_line(path: Path, line: Case | Verdict) -> None:
    with path.open("ab") as file:
        file.write(b"\n" + msgspec.json.encode(line))
