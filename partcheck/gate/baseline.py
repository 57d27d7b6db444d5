"""The faults that a team has accepted for now, by entry and by cause."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import msgspec

from partcheck.errors import PartcheckError
from partcheck.formats import files
from partcheck.results import causes
from partcheck.results.finding import Finding
from partcheck.results.report import Report

FORMAT = 1


class KnownFault(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    cause: str
    scenario: str = ""
    #: Where it showed. The same cause anywhere else is a new fault.
    names: list[str] = []
    nodes: list[str] = []
    routes: list[str] = []
    #: It shows only in some runs, and wherever it likes.
    intermittent: bool = False

    def covers(self, finding: Finding) -> bool:
        if self.intermittent:
            return finding.cause == self.cause or causes.is_race(finding)  # A race shows in many ways.
        same = (finding.cause, finding.scenario) == (self.cause, self.scenario)
        within = set(finding.nodes) <= set(self.nodes) and set(finding.names) <= set(self.names)
        return same and within and finding.route in self.routes


class Known(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    faults: list[KnownFault] = []
    #: By route and op list.
    nodes_taken: dict[str, int] = {}

    def covers(self, finding: Finding) -> bool:
        return any(fault.covers(finding) for fault in self.faults)

    @property
    def is_intermittent(self) -> bool:
        return any(fault.intermittent for fault in self.faults)


class Baseline(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    format: int = FORMAT
    entries: dict[str, Known] = {}


def read_baseline(path: Path) -> Baseline:
    if not path.exists():
        return Baseline()
    try:
        document = msgspec.json.decode(files.read_text(path), type=dict)
        if document.get("format", FORMAT) != FORMAT:
            raise PartcheckError(
                f"{path}: this partcheck reads format {FORMAT}, not {document['format']!r}. Mend it, or upgrade."
            )
        return msgspec.convert(document, Baseline)
    except (msgspec.DecodeError, RecursionError) as error:
        raise PartcheckError(
            f"{path}: not a baseline ({error}). Mend it, or delete it and use --update-baseline."
        ) from None


def write_baseline(path: Path, baseline: Baseline) -> None:
    ordered = Baseline(entries=dict(sorted(baseline.entries.items())))
    files.write_text(path, msgspec.json.format(msgspec.json.encode(ordered), indent=2).decode() + "\n")


def nodes_taken(report: Report) -> dict[str, int]:
    """A run that failed before it could be counted says nothing."""
    runs = [run for run in report.runs if run.nodes_taken or run.outcome == "unchanged"]
    return {run.name: run.nodes_taken for run in runs}


def accepted(reports: Sequence[Report], before: Known) -> Known:
    """All that repeated runs of an entry showed. An intermittent fault stays known until it is removed by hand."""
    faults = {(fault.cause, fault.scenario): fault for fault in before.faults if fault.intermittent}
    showings = [{(found.cause, found.scenario, found.route) for found in report.findings} for report in reports]
    for finding in (finding for report in reports for finding in report.findings):
        key = (finding.cause, finding.scenario)
        fault = faults.setdefault(key, KnownFault(cause=finding.cause, scenario=finding.scenario))
        fault.nodes, fault.routes = sorted({*fault.nodes, *finding.nodes}), sorted({*fault.routes, finding.route})
        fault.names = sorted({*fault.names, *finding.names})
        fault.intermittent |= causes.is_race(finding) or not all((*key, finding.route) in shown for shown in showings)
    return Known(faults=[faults[key] for key in sorted(faults)], nodes_taken=nodes_taken(reports[0]))
