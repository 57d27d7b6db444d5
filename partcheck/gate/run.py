"""Runs a gate's entries, and holds what they find against the baseline."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import msgspec

from partcheck.commands.compare import compare
from partcheck.commands.verify import verify
from partcheck.engine.scenarios import DEFAULT, GRADIENTS
from partcheck.errors import PartcheckError, listing
from partcheck.formats import files
from partcheck.gate.baseline import Baseline, Known, accepted, nodes_taken, read_baseline, write_baseline
from partcheck.gate.checklist import Checklist, files_of
from partcheck.gate.file import Check, errors_in, read_gate
from partcheck.options import CompareOptions, Options
from partcheck.parallel.pool import open_pool
from partcheck.results import causes
from partcheck.results.finding import Finding
from partcheck.results.report import Entry, Report, Run
from partcheck.results.verdict import entry_outcome
from partcheck.runtime.session import Session

#: How often an entry runs to tell a steady fault from an intermittent one.
_RUNS = 3
#: What a race can look like from one run to the next.
_ERRATIC_KINDS = ("values", "gradients", "crash", "hang", "error")


def run_gate(session: Session, path: Path, shard: str | None, scheduler: str | None, update: bool) -> Report:
    gate = read_gate(path)
    checks = _share(gate.checks, shard)
    with _inside(path.parent):
        baseline, baseline_path = read_baseline(Path(gate.baseline)), Path(gate.baseline)
        _require_ready(path, checks, remote=bool(scheduler))
        if update:
            files.require_writable(baseline_path)
        known = [baseline.entries.get(check.name, Known()) for check in checks]
        runs = _run_all(session, checks, known, scheduler, update)
        remarks = [] if shard else _leftovers(baseline, checks, update)
        if update:
            for number, (check, reports) in enumerate(zip(checks, runs)):
                if reports[0].verdict != "error":
                    known[number] = baseline.entries[check.name] = accepted(reports, known[number])
            write_baseline(baseline_path, baseline)
            remarks.append(f"Wrote {gate.baseline}.")
    if path.parent != Path():
        remarks.append(f"Paths and commands are relative to {path.parent}.")
    return _report(path, checks, [_entry(*each) for each in zip(checks, runs, known)], remarks)


def _run_all(
    session: Session, checks: list[Check], known: list[Known], scheduler: str | None, update: bool
) -> list[list[Report]]:
    runs: dict[int, list[Report]] = {}
    with open_pool(session, Checklist(checks), scheduler) as pool:
        for number, reports in pool.run(_run_entry, [(number, known[number], update) for number in range(len(checks))]):
            runs[number] = reports
            session.headline = f"{len(runs)} of {len(checks)} entries"
    return [runs[number] for number in range(len(checks))]


def _run_entry(session: Session, checklist: Checklist, item: tuple[int, Known, bool]) -> list[Report]:
    number, known, update = item
    check = checklist.check(session, number)
    reports = [_run_once(session, check)]
    while len(reports) < _RUNS and reports[0].verdict != "error":
        unsure = reports[0].findings if update else _new(reports, known) if known.is_intermittent else []
        was_lucky = _fixed(reports, known) and not _new(reports[:1], known)
        if not was_lucky and not any(finding.kind in _ERRATIC_KINDS for finding in unsure):
            break
        reports.append(_run_once(session, check))
        if reports[-1].verdict == "error":  # It would pass for a run in which the fault did not show.
            reports = reports[-1:]
    return [checklist.packed_files.at_home(session, report) for report in reports]


def _run_once(session: Session, check: Check) -> Report:
    try:
        if not isinstance(check.options, CompareOptions):
            return verify(session, check.model, check.options)
        report = compare(session, check.model, check.candidate, check.options)
    except PartcheckError as error:
        session.raise_if_machine(error)
        return Report(verdict="error", error=str(error))
    if report.expect_fail and report.exit_code < 2:
        message = "The two sides agree, and expect-fail asks for a difference."
        missing = Finding(kind="values", message=message, cause=causes.EXPECTED_DIFFERENCE_GONE, command=report.command)
        report.verdict, report.findings = ("different", [missing]) if report.exit_code else ("equivalent", [])
    return report


def _new(reports: Sequence[Report], known: Known) -> list[Finding]:
    """The unknown faults that every run shows. One that comes and goes is put down to the known intermittent one."""
    steady = set.intersection(*(set(map(causes.occurrence, report.findings)) for report in reports))
    return [found for found in reports[0].findings if not known.covers(found) and causes.occurrence(found) in steady]


def _fixed(reports: Sequence[Report], known: Known) -> list[str]:
    """The causes of the steady faults that no run shows any more."""
    findings = [finding for report in reports for finding in report.findings]
    return [fault.cause for fault in known.faults if not fault.intermittent and not any(map(fault.covers, findings))]


def _entry(check: Check, reports: Sequence[Report], known: Known) -> Entry:
    report, new = reports[0], _new(reports, known)
    old = [finding for finding in report.findings if finding not in new]
    outcome = entry_outcome(
        new=new,
        known=old,
        doubts=report.doubts,
        proved=report.verdict == "equivalent",
        errors=report.verdict == "error",
        unchanged=check.group != check.name and {run.outcome for run in report.runs} == {"unchanged"},
    )
    entry = Entry(name=check.name, outcome=outcome, builds=report.builds, seed=report.seed, command=report.command)
    entry.new, entry.known = [msgspec.structs.replace(finding, entry=check.name) for finding in new], old
    entry.notes = [report.error] if report.error else [] if outcome == "unchanged" else list(report.doubts)
    entry.notes += _fewer_nodes(report, known)
    if outcome in ("known", "equivalent"):
        entry.notes += _unchecked(check.options, report.runs) if old else []
        entry.fixed = _fixed(reports, known)
    return entry


def _fewer_nodes(report: Report, known: Known) -> Iterator[str]:
    taken = nodes_taken(report)
    if fewer := [f"{taken[run]} for {n} by {run}" for run, n in known.nodes_taken.items() if taken.get(run, n) < n]:
        yield f"The backend takes fewer nodes than in the baseline: {listing(fewer)}."


def _unchecked(options: Options, runs: Sequence[Run]) -> Iterator[str]:
    """A fault stops its route's later checks, and does so even when the baseline lets it pass."""
    for what, scenario, asked in (("values", DEFAULT, not options.static), ("gradients", GRADIENTS, options.grad)):
        stopped = dict.fromkeys(
            run.route for run in runs if run.outcome == "different" and scenario not in run.scenarios
        )
        if asked and (stopped or not runs):
            yield f"Its known fault leaves the {what} unchecked by {listing(stopped) or 'any route'}."


def _report(path: Path, checks: list[Check], entries: list[Entry], remarks: list[str]) -> Report:
    report = Report(
        model=str(path),
        entries=entries,
        findings=[finding for entry in entries for finding in entry.new],
        builds=list(dict.fromkeys(build for entry in entries for build in entry.builds)),
        command=CompareOptions().command("gate", str(path)),
        remarks=remarks,
    )
    for entry in entries:
        (report.doubts if entry.outcome in ("inconclusive", "error") else report.remarks).extend(
            f"{entry.name}: {note}" for note in entry.notes
        )
        report.remarks += [f"{entry.name}: fixed since the baseline: {cause}." for cause in entry.fixed]
    changed = {check.group for check, entry in zip(checks, entries) if entry.outcome != "unchanged"}
    for group in dict.fromkeys(check.group for check in checks if check.group not in changed):
        report.doubts.append(f"{group}: the backend changed none of the graphs, so nothing was put to the test.")
    report.concluded()
    report.error = next((entry.notes[0] for entry in entries if entry.outcome == report.verdict == "error"), None)
    return report


def _leftovers(baseline: Baseline, checks: Sequence[Check], update: bool) -> list[str]:
    gone = sorted(baseline.entries.keys() - {check.name for check in checks})
    for name in gone if update else ():
        del baseline.entries[name]
    what = "Dropped from the baseline" if update else "In the baseline"
    return [f"{what}, and no longer in the gate: {listing(gone, 3)}."] if gone else []


def _require_ready(path: Path, checks: Sequence[Check], remote: bool) -> None:
    """A missing file fails the gate now, and not after an hour of other entries."""
    for check in checks:
        with errors_in(path):
            list(files_of(check))
        if remote and getattr(check.options, "convert", None):
            raise PartcheckError(f"{path}: {check.name} runs a converter, which needs this machine. Drop --scheduler.")


def _share(checks: list[Check], shard: str | None) -> list[Check]:
    match = re.fullmatch(r"(\d{1,6})/(\d{1,6})", shard or "1/1")
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise PartcheckError(f"--shard {shard}: write I/N with I from 1 to N, as in 1/4.")
    groups = list(dict.fromkeys(check.group for check in checks))
    if not (mine := set(groups[int(match[1]) - 1 :: int(match[2])])):
        raise PartcheckError(f"--shard {shard} would check nothing: the gate splits into {len(groups)} at most.")
    return [check for check in checks if check.group in mine]


@contextmanager
def _inside(folder: Path) -> Iterator[None]:
    before = os.getcwd()
    os.chdir(folder)
    try:
        yield
    finally:
        os.chdir(before)
