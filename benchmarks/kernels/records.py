"""Keeps the labels and verdicts of a run. Lines are appended as they are known, so a run resumes."""

import msgspec

from kernels.mutations import Mutant

#: A mutant takes the first of these that it has on any subject.
LABELS = ("subtle", "caught", "between", "equal")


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
