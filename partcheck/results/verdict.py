"""The one rule for a verdict: it follows from obligations, for a report, each of its runs and each entry of a gate."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

import msgspec

Outcome = Literal["held", "failed", "undecided", "skipped"]
Verdict = Literal["equivalent", "different", "error", "inconclusive"]
#: "unchanged" and "skipped" runs prove nothing, and count only if all are so.
RunOutcome = Literal["equivalent", "different", "inconclusive", "unchanged", "skipped"]
#: "known" has only faults that are in the baseline, and "unchanged" is a suite's graph that the backend left.
EntryOutcome = Literal["equivalent", "known", "different", "error", "inconclusive", "unchanged"]
EXIT_CODES: dict[Verdict, int] = {"equivalent": 0, "different": 1, "error": 2, "inconclusive": 3}


class Obligation(msgspec.Struct, frozen=True, kw_only=True):
    """One thing that is to be shown, and what came of it."""

    check: str
    #: The run that it is about, if it is about one.
    route: str = ""
    label: str = ""
    outcome: Outcome
    #: Why it is undecided or was skipped.
    reason: str = ""
    #: A pass needs it. One that was skipped is still required, unless its reason excuses that.
    required: bool = True
    #: The option that would have it checked.
    option: str = ""


def outcome_of(findings: object, doubts: object, is_skipped: object = False) -> Outcome:
    if findings:
        return "failed"
    if doubts:
        return "undecided"
    return "skipped" if is_skipped else "held"


def verdict_of(obligations: Sequence[Obligation], has_errors: bool = False) -> Verdict:
    """A fault beats an error, and an error a doubt. For a pass something is required, and all of it holds."""
    outcomes = {each.outcome for each in obligations if each.required}
    if "failed" in outcomes:
        return "different"
    if has_errors:
        return "error"
    return "equivalent" if outcomes == {"held"} else "inconclusive"
