"""The words for a gate's result, in whatever kind of report."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from partcheck.errors import counted, listing
from partcheck.results import causes
from partcheck.results.report import Entry, Report

#: What can be wrong with entries, said of one and of several.
_TROUBLES = {
    "different": ("has new faults", "have new faults"),
    "outdated": ("no longer matches the baseline", "no longer match the baseline"),
    "error": ("could not run", "could not run"),
    "inconclusive": ("is inconclusive", "are inconclusive"),
}


def verdict_word(report: Report) -> str:
    """A gate that passes with known faults has not shown that anything is equivalent."""
    has_faults = any(entry.known for entry in report.entries)
    return "passed" if report.verdict == "equivalent" and has_faults else report.verdict


def gate_conclusion(entries: Sequence[Entry]) -> str:
    counts = Counter(map(_state, entries))
    total = f"{len(entries):,} {'entry' if len(entries) == 1 else 'entries'}"
    parts = [f"{counts[key]:,} of {total} {said[counts[key] > 1]}" for key, said in _TROUBLES.items() if counts[key]]
    if known := sum(len(causes.grouped(entry.known)) for entry in entries):
        parts = [*(parts or ["No new fault"]), f"{counted(known, 'known fault')} remain{'s' * (known == 1)}"]
    parts = parts or [f"No fault in {total}"]
    if counts["unchanged"]:
        parts.append(f"the backend left {counted(counts['unchanged'], 'graph')} unchanged")
    return "; ".join(parts) + "."


def entry_rows(entries: Sequence[Entry]) -> list[tuple[object, ...]]:
    rows = [(e.outcome, e.name, listing(dict.fromkeys(f.cause[:50] for f in e.new or e.known), 2)) for e in entries]
    return [("result", "entry", "faults"), *rows]


def _state(entry: Entry) -> str:
    return "outdated" if entry.new and all(map(causes.is_outdated_baseline, entry.new)) else entry.outcome
