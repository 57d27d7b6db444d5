"""The one rule for a verdict. A report, each of its runs and each entry of a gate get theirs here."""

from __future__ import annotations

from typing import Literal

Verdict = Literal["equivalent", "different", "error", "inconclusive"]
#: "unchanged" and "skipped" runs prove nothing, and count only if all are so.
RunOutcome = Literal["equivalent", "different", "inconclusive", "unchanged", "skipped"]
#: "known" has only faults that are in the baseline, and "unchanged" is a suite's graph that the backend left.
EntryOutcome = Literal["equivalent", "known", "different", "error", "inconclusive", "unchanged"]
EXIT_CODES: dict[Verdict, int] = {"equivalent": 0, "different": 1, "error": 2, "inconclusive": 3}


def verdict_of(*, faults: object, doubts: object, proved: object, errors: object = False) -> Verdict:
    """A fault beats an error, and an error a doubt. Without any of them, a pass still needs a proof."""
    if faults:
        return "different"
    if errors:
        return "error"
    return "equivalent" if proved and not doubts else "inconclusive"


def run_outcome(*, faults: object, doubts: object, skipped: bool, unchanged: bool) -> RunOutcome:
    verdict = verdict_of(faults=faults, doubts=doubts, proved=True)
    assert verdict != "error"
    if verdict != "equivalent":
        return verdict
    return "skipped" if skipped else "unchanged" if unchanged else verdict


def entry_outcome(
    *, new: object, known: object, doubts: object, proved: object, errors: object, unchanged: bool
) -> EntryOutcome:
    """A known fault stands for the proof that it prevents."""
    verdict = verdict_of(faults=new, doubts=doubts, proved=proved or known, errors=errors)
    if verdict == "inconclusive" and unchanged:
        return "unchanged"
    return "known" if verdict == "equivalent" and known else verdict
