"""Holds what the runs of one entry found against the baseline."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Sequence

from partcheck.engine.result import STOPPED
from partcheck.engine.scenarios import EDGES, GRADIENTS
from partcheck.engine.scope import VALUES
from partcheck.errors import listing
from partcheck.gate.baseline import Known, nodes_taken
from partcheck.gate.file import Check
from partcheck.results import causes
from partcheck.results.finding import Finding, Kind
from partcheck.results.report import Entry, Gone, Report
from partcheck.results.verdict import EntryOutcome, Obligation, outcome_of, verdict_of


def new_faults(reports: Sequence[Report], known: Known) -> list[Finding]:
    """Returns the unknown or grown faults. One that comes and goes is put down to a known race, if there is one."""
    unknown = [[finding for finding in report.findings if not known.covers(finding)] for report in reports]
    if not known.is_intermittent:
        return next(filter(None, unknown), [])
    steady = set.intersection(*(set(map(causes.occurrence, findings)) for findings in unknown))
    return [finding for finding in unknown[0] if causes.occurrence(finding) in steady]


def gone_faults(reports: Sequence[Report], known: Known) -> list[Gone]:
    """The steady faults that no run shows any more, at one of their places or at all."""
    findings = [finding for report in reports for finding in report.findings]
    return [gone for fault in known.faults if not fault.intermittent and (gone := fault.gone(findings))]


def entry_of(check: Check, reports: Sequence[Report], known: Known) -> Entry:
    report, new = reports[0], new_faults(reports, known)
    old = [finding for finding in report.findings if finding not in new]
    # A known fault stands for the proof that it prevents.
    standing = Obligation(
        check="entry", outcome=outcome_of(new, report.doubts or not (old or report.verdict == "equivalent"))
    )
    outcome: EntryOutcome = verdict_of([standing], has_errors=report.verdict == "error")
    if outcome == "inconclusive" and check.group != check.name and report.is_unchanged:
        outcome = "unchanged"
    elif outcome == "equivalent" and old:
        outcome = "known"
    entry = Entry(name=check.name, outcome=outcome, builds=report.builds, seed=report.seed, command=report.command)
    entry.new = [found.but(entry=check.name, message=_message(found, known)) for found in new]
    entry.known = old
    entry.notes = [report.error] if report.error else [] if outcome == "unchanged" else list(report.doubts)
    entry.notes += _fewer_nodes(report, known)
    if outcome in ("known", "equivalent"):
        entry.notes += _unchecked(report)
        entry.notes += _unsized(old, known)
        entry.gone = gone_faults(reports, known)
        entry.fixed = [gone.cause for gone in entry.gone]
    return entry


def hold_strictly(entry: Entry, reports: Sequence[Report], known: Known, command: str) -> None:
    """Fails an entry that its baseline no longer describes."""

    def fail(kind: Kind, cause: str, what: str) -> None:
        message = f"{what} The gate is strict: if that is intended, run it with --update-baseline."
        entry.new.append(Finding(kind=kind, cause=cause, message=message, entry=entry.name, command=command))
        entry.outcome = "different"

    for note in _fewer_nodes(reports[0], known):
        entry.notes.remove(note)
        fail("structure", causes.FEWER_NODES, note)
    if entry.gone:
        fail(
            entry.gone[0].kind, causes.KNOWN_FAULT_GONE, f"Fixed since the baseline: {'; '.join(map(str, entry.gone))}."
        )


def _message(finding: Finding, known: Known) -> str:
    if (before := known.error_at(finding)) is None:
        return finding.message
    now = f"{finding.error:.2g}" if finding.error and math.isfinite(finding.error) else "infinite"
    growth = f"its error was {before:.2g} in the baseline and is now {now}"
    return f"A known fault has grown: {growth}. {finding.message}"


def _fewer_nodes(report: Report, known: Known) -> Iterator[str]:
    taken = nodes_taken(report)
    if fewer := [f"{taken[run]} of {n} by {run}" for run, n in known.nodes_taken.items() if taken.get(run, n) < n]:
        runs = (run for run in report.runs if run.name in known.nodes_left)
        gone = dict.fromkeys(
            name for run in runs for name in Counter(run.nodes_left) - Counter(known.nodes_left[run.name])
        )
        names = f" It no longer takes {listing(gone)}." * bool(gone)
        yield f"The backend takes fewer nodes than in the baseline: {listing(fewer)}.{names}"


def _unsized(findings: Sequence[Finding], known: Known) -> Iterator[str]:
    unsized = [fault for fault in known.faults if not fault.sizes and not fault.intermittent]
    if any(finding.error and fault.matches(finding) for fault in unsized for finding in findings):
        yield "The baseline does not say how large its known fault is, so it could grow unseen. Use --update-baseline."


def _unchecked(report: Report) -> Iterator[str]:
    """A fault stops its route's later checks, and does so even when the baseline lets it pass."""
    stopped = [each for each in report.checks if each.reason == STOPPED.reason]
    for check, what in {VALUES: "values", GRADIENTS: "gradients", EDGES: "edge cases"}.items():
        if routes := dict.fromkeys(each.route or "any route" for each in stopped if each.check == check):
            yield f"Its known fault leaves the {what} unchecked by {listing(routes)}."
