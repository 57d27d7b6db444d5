"""Runs a gate's entries, and holds what they find against the baseline."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Callable, Collection, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from partcheck.commands.compare import compare
from partcheck.commands.saving import require_savable
from partcheck.commands.verify import verify
from partcheck.errors import PartcheckError, listing
from partcheck.formats import files, own_folder
from partcheck.gate.baseline import Baseline, Known, accepted, read_baseline, updating
from partcheck.gate.checklist import Checklist, files_of
from partcheck.gate.entry import entry_of, gone_faults, hold_strictly, new_faults
from partcheck.gate.file import Check, errors_in, read_gate
from partcheck.options import CompareOptions, Options
from partcheck.parallel.pool import open_pool
from partcheck.results import causes
from partcheck.results.finding import Finding
from partcheck.results.report import Entry, Report
from partcheck.runtime.session import Session

#: How often an entry runs to tell a steady fault from an intermittent one.
_RUNS = 3
#: What a race can look like from one run to the next.
_ERRATIC_KINDS = ("values", "gradients", "crash", "hang", "error")


def run_gate(
    session: Session, path: Path, shard: str | None, scheduler: str | None, update: bool, strict: bool | None = None
) -> Report:
    """`strict`, if given, overrides the file's key."""
    gate = read_gate(path)
    checks = _share(gate.checks, shard)
    flags = [*(["--shard", shard] if shard else []), *{None: [], True: ["--strict"], False: ["--no-strict"]}[strict]]
    with files.inside(path.parent):
        names, baseline_path = {check.name for check in gate.checks}, Path(gate.baseline)
        former = {check.former_name: check.name for check in gate.checks if check.former_name not in names}
        baseline = read_baseline(baseline_path).renamed(former)
        folder = Path(os.path.realpath(baseline_path)).parent
        owner = files.legible(os.path.relpath(os.path.realpath(path.name), folder))

        def known(check: Check) -> Known:
            found = baseline.of(check.name, owner)
            is_anothers = found.gate not in ("", owner) and (folder / found.gate).exists()
            return found.without_faults() if is_anothers else found

        _require_ready(path, checks, remote=bool(scheduler))
        if update:
            files.require_writable(baseline_path)
        runs = _run_all(session, checks, known, scheduler, update)
        # Whether the backend changes none of a suite cannot be told from a shard's part of it.
        idle = _idle_groups(checks, runs)
        if rest := [check for check in gate.checks if check.group in idle and check not in checks]:
            checks, runs = checks + rest, runs + _run_all(session, rest, known, scheduler, update)
        # Read again under a lock: another shard or gate may have updated it meanwhile.
        with updating(baseline_path, former) if update else nullcontext(baseline) as baseline:
            remarks = [] if shard else _leftovers(baseline, names, owner, update)
            gates = baseline.gates(folder) if update else set()
            for check, reports in zip(checks, runs):
                if update and reports[0].verdict != "error":
                    baseline.put(check.name, accepted(reports, known(check), owner), gates)
    if update:
        remarks.append(f"Wrote {gate.baseline}.")
    if path.parent != Path():
        remarks.append(f"Paths and commands are relative to {path.parent}.")
    entries = [entry_of(check, reports, known(check)) for check, reports in zip(checks, runs)]
    if gate.strict if strict is None else strict:
        for check, entry, reports in zip(checks, entries, runs):
            hold_strictly(entry, reports, known(check), _command(path.name, flags))
    report = _report(checks, entries, remarks)
    report.model, report.command = str(path), _command(str(path), flags)
    return report


def _command(file: str, flags: Sequence[str]) -> str:
    return " ".join([Options().command("gate", file), *map(shlex.quote, flags)])


def _idle_groups(checks: Sequence[Check], runs: Sequence[Sequence[Report]]) -> set[str]:
    changed = {check.group for check, reports in zip(checks, runs) if not reports[0].is_unchanged}
    return {check.group for check in checks} - changed


def _run_all(
    session: Session, checks: list[Check], known: Callable[[Check], Known], scheduler: str | None, update: bool
) -> list[list[Report]]:
    runs: dict[int, list[Report]] = {}
    items = [(number, known(check), update) for number, check in enumerate(checks)]
    with open_pool(session, Checklist(checks), scheduler) as pool:
        for number, (reports, saved) in pool.run(_run_entry, items):
            for folder, contents in saved.items():
                own_folder.publish(own_folder.drafted(session.new_path(), contents), Path(folder), "save")
            runs[number] = reports
            session.headline = f"{len(runs)} of {len(checks)} entries"
    return [runs[number] for number in range(len(checks))]


def _run_entry(
    session: Session, checklist: Checklist, item: tuple[int, Known, bool]
) -> tuple[list[Report], dict[str, dict[str, bytes]]]:
    """Returns the entry's reports and, from another machine, the files of each folder of saved tensors."""
    number, known, update = item
    check, packed = checklist.check(session, number), checklist.packed_files
    reports = [_run_once(session, check)]
    # The first run is the one that is reported, so later ones must leave its tensors.
    again = replace(check, options=check.options.but(save=None))
    while len(reports) < _RUNS and reports[0].verdict != "error":
        unsure = reports[0].findings if update else new_faults(reports, known) if known.is_intermittent else []
        was_lucky = gone_faults(reports, known) and not new_faults(reports[:1], known)
        if not was_lucky and not any(finding.kind in _ERRATIC_KINDS for finding in unsure):
            break
        reports.append(_run_once(session, again))
        if reports[-1].verdict == "error":  # It would pass for a run in which the fault did not show.
            reports = reports[-1:]
    at_home = [packed.at_home(session, report) for report in reports]
    pairs = zip(at_home[0].findings, reports[0].findings)
    folders = {home.saved: here.saved for home, here in pairs if home.saved != here.saved}
    return at_home, {home: own_folder.contents_of(Path(here)) for home, here in folders.items()}


def _run_once(session: Session, check: Check) -> Report:
    try:
        if not isinstance(check.options, CompareOptions):
            return verify(session, check.model, check.options)
        report = compare(session, check.model, check.candidate, check.options)
    except PartcheckError as error:
        session.raise_if_machine(error)
        return Report(verdict="error", error=str(error))
    if not report.expect_fail or report.exit_code > 1:
        return report
    # The one obligation of such an entry is the difference, whatever else is left open beside that.
    message = "The two sides agree, and expect-fail asks for a difference."
    missing = Finding(kind="values", message=message, cause=causes.EXPECTED_DIFFERENCE_GONE, command=report.command)
    report.findings, report.checks, report.doubts = [missing] if report.exit_code else [], [], []
    report.enter("difference", failed=report.findings)
    return report.concluded()


def _report(checks: list[Check], entries: list[Entry], remarks: list[str]) -> Report:
    report = Report(
        entries=entries,
        findings=[finding for entry in entries for finding in entry.new],
        builds=list(dict.fromkeys(build for entry in entries for build in entry.builds)),
        remarks=remarks,
    )
    for entry in entries:
        notes = [f"{entry.name}: {note}" for note in entry.notes]
        is_open = entry.outcome in ("inconclusive", "error")
        report.remarks += [] if is_open else notes
        if entry.outcome != "unchanged":
            report.enter(
                "entry", notes or [f"{entry.name}: nothing was shown."] if is_open else [], entry.new, entry.name
            )
        if not entry.new:
            report.remarks += [f"{entry.name}: fixed since the baseline: {gone}." for gone in entry.gone]
    changed = {check.group for check, entry in zip(checks, entries) if entry.outcome != "unchanged"}
    for group in dict.fromkeys(check.group for check in checks if check.group not in changed):
        report.enter("suite", [f"{group}: the backend changed none of the graphs, so nothing was put to the test."])
    report.concluded()
    report.error = next((entry.notes[0] for entry in entries if entry.outcome == report.verdict == "error"), None)
    return report


def _leftovers(baseline: Baseline, names: Collection[str], owner: str, update: bool) -> list[str]:
    """Drops, on an update, the entries that are known to be this gate's and that it no longer has."""
    left = baseline.leftovers(names, owner)
    own = [key for key in left if baseline.entries[key].gate]
    remarks = []
    if own:
        what = "Dropped from the baseline" if update else "In the baseline"
        remarks.append(f"{what}, and no longer in the gate: {listing(own, 3)}.")
    if unowned := [key for key in left if key not in own]:
        remarks.append(
            f"In the baseline, and not in this gate: {listing(unowned, 3)}. Delete them unless another gate has them."
        )
    for key in own if update else ():
        del baseline.entries[key]
    return remarks


def _require_ready(path: Path, checks: Sequence[Check], remote: bool) -> None:
    """A missing file fails the gate now, and not after an hour of other entries."""
    for check in checks:
        with errors_in(path):
            list(files_of(check))
            require_savable(check.options)
        if remote and getattr(check.options, "convert", None):
            raise PartcheckError(f"{path}: {check.name} runs a converter, which needs this machine. Drop --scheduler.")


def _share(checks: list[Check], shard: str | None) -> list[Check]:
    match = re.fullmatch(r"(\d{1,6})/(\d{1,6})", shard or "1/1")
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise PartcheckError(f"--shard {shard}: write I/N with I from 1 to N, as in 1/4.")
    number, count = int(match[1]), int(match[2])
    if number > len(checks):
        raise PartcheckError(
            f"--shard {shard} would check nothing: the gate splits into {len(checks)} at most. Use fewer shards."
        )
    groups = list(dict.fromkeys(check.group for check in checks))
    if len(groups) < count:  # Only then is a suite split.
        return checks[number - 1 :: count]
    mine = set(groups[number - 1 :: count])
    return [check for check in checks if check.group in mine]
