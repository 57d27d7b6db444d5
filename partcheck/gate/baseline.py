"""The faults that a team has accepted for now, by entry and by cause."""

from __future__ import annotations

import math
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from partcheck.errors import PartcheckError
from partcheck.formats import files
from partcheck.results import causes
from partcheck.results.finding import Finding, Kind
from partcheck.results.report import Gone, Report

FORMAT = 3
_LOCK_LIMIT_S = 120
#: A fault has grown when its error is more than this many times the known one. Other weights or data move it less.
GROWTH = 4
# A result of all zeros has an error of only 1. From here on, a fault has grown as soon as it has doubled.
_USELESS = 0.9


class Size(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    """A fault's error at one place, so that a large fault does not shelter a small one of the same cause."""

    route: str
    nodes: list[str] = []
    #: JSON has no number for infinity.
    error: Annotated[float, msgspec.Meta(gt=0)] | Literal["infinite"]


class KnownFault(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    cause: str
    kind: Kind | None = None
    scenario: str = ""
    #: Where it showed. The same cause anywhere else is a new fault.
    names: list[str] = []
    nodes: list[str] = []
    routes: list[str] = []
    #: It shows only in some runs, and wherever it likes.
    intermittent: bool = False
    #: Since format 2.
    sizes: list[Size] = []

    def error_at(self, finding: Finding) -> float:
        """The known error where this finding is. Without one, no error is too large."""
        here = [size for size in self.sizes if size.route == finding.route and not self.intermittent]
        same = [size for size in here if set(size.nodes) == set(finding.nodes)]
        near = [size for size in here if set(size.nodes) & set(finding.nodes)]
        errors = (math.inf if size.error == "infinite" else size.error for size in same or near or here)
        return max(errors, default=math.inf)

    def gone(self, findings: Sequence[Finding]) -> Gone | None:
        """Says where it no longer shows, if it has gone from any of its places."""
        shown = [set(finding.nodes) for finding in findings if self.matches(finding)]
        if not shown:
            return Gone(self.cause, self.kind or "values", tuple(self.nodes or self.names), tuple(self.routes))
        places = [size for size in self.sizes if size.nodes and all(nodes.isdisjoint(size.nodes) for nodes in shown)]
        nodes, routes = (
            sorted({node for size in places for node in size.nodes}),
            sorted({size.route for size in places}),
        )
        return Gone(self.cause, self.kind or "values", tuple(nodes), tuple(routes)) if places else None

    def matches(self, finding: Finding) -> bool:
        """Whether it is this fault, however large."""
        if self.intermittent:
            return finding.cause == self.cause or causes.is_race(finding)  # A race shows in many ways.
        same = (finding.cause, finding.scenario) == (self.cause, self.scenario)
        # A failure or a wrong gradient that was stored without a node is the same once its node has been found.
        is_placed = bool(self.nodes) or finding.kind not in ("error", "crash", "gradients")
        within = (not is_placed or set(finding.nodes) <= set(self.nodes)) and set(finding.names) <= set(self.names)
        # Route gluon-static is gluon with two more flags, and a baseline may be older than it is.
        return same and within and bool({finding.route, finding.route.removesuffix("-static")} & set(self.routes))


class Known(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    faults: list[KnownFault] = []
    #: By route and op list.
    nodes_taken: dict[str, int] = {}
    #: Since format 3: the gate file that it belongs to, from the baseline's folder. Several may share one baseline.
    gate: str = ""
    #: Since format 3: the nodes that each run in `nodes_taken` left alone.
    nodes_left: dict[str, list[str]] = {}

    def covers(self, finding: Finding) -> bool:
        error = self.error_at(finding)
        return error is not None and _error(finding) <= min(GROWTH * error, max(_USELESS, 2 * error))

    def error_at(self, finding: Finding) -> float | None:
        """None if the fault is not known."""
        return max((fault.error_at(finding) for fault in self.faults if fault.matches(finding)), default=None)

    def without_faults(self) -> Known:
        """Returns what another gate file inherits: how much the backend took, which excuses nothing."""
        return msgspec.structs.replace(self, faults=[])

    @property
    def is_intermittent(self) -> bool:
        return any(fault.intermittent for fault in self.faults)


class Baseline(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    format: int = FORMAT
    entries: dict[str, Known] = {}

    def renamed(self, former: Mapping[str, str]) -> Baseline:
        """With the names of format 1 turned into today's."""
        names = former if self.format == 1 else {}
        return Baseline(
            format=self.format, entries={names.get(name, name): each for name, each in self.entries.items()}
        )

    def of(self, entry: str, gate: str = "") -> Known:
        return self.entries.get(_qualified(entry, gate)) or self.entries.get(entry, Known())

    def put(self, entry: str, known: Known, gates: Collection[str]) -> None:
        """Stores an entry. If one of that name may be another of these `gates`', with whatever options, it stays."""
        held, key = self.entries.get(entry), _qualified(entry, known.gate)
        others = set(gates) - {known.gate}
        is_taken = held and (held.gate in others if held.gate else others and held.faults not in ([], known.faults))
        self.entries[key if is_taken or key in self.entries else entry] = known

    def gates(self, folder: Path) -> set[str]:
        """Returns the gate files that may use it: those that it names, and those in its `folder`."""
        named = {known.gate for known in self.entries.values() if known.gate and (folder / known.gate).exists()}
        return named | {
            path.name for path in folder.glob("*.toml") if path.is_file() and b"check]]" in path.read_bytes()
        }

    def leftovers(self, names: Collection[str], gate: str) -> list[str]:
        """Returns the keys of this gate's entries, or of no gate's, that are not among these names."""
        keys = {*names, *(_qualified(name, gate) for name in names)}
        return sorted(key for key, known in self.entries.items() if key not in keys and known.gate in (gate, ""))


def _qualified(entry: str, gate: str) -> str:
    return f"{entry} (in {gate})"


@contextmanager
def updating(path: Path, former: Mapping[str, str]) -> Iterator[Baseline]:
    """Yields the baseline as it is now, and writes it back. Other commands that update it wait meanwhile."""
    from filelock import SoftFileLock, Timeout

    lock = f"{os.path.realpath(path)}.lock"
    try:
        with SoftFileLock(lock, timeout=_LOCK_LIMIT_S):
            baseline = read_baseline(path).renamed(former)
            yield baseline
            write_baseline(path, baseline)
    except Timeout:
        raise PartcheckError(f"{lock} blocks the update. If no other gate is running, delete it.") from None


def read_baseline(path: Path) -> Baseline:
    if not path.exists():
        return Baseline()
    try:
        document = msgspec.json.decode(files.read_text(path), type=dict)
        if document.get("format", FORMAT) not in range(1, FORMAT + 1):
            raise PartcheckError(
                f"{path}: this partcheck reads formats 1 to {FORMAT}, not {document['format']!r}. Mend it, or upgrade."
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


def accepted(reports: Sequence[Report], before: Known, gate: str = "") -> Known:
    """All that repeated runs of an entry showed. An intermittent fault stays known until it is removed by hand."""
    faults = {(fault.cause, fault.scenario): fault for fault in before.faults if fault.intermittent}
    showings = [{(found.cause, found.scenario, found.route) for found in report.findings} for report in reports]
    for finding in (finding for report in reports for finding in report.findings):
        key = (finding.cause, finding.scenario)
        fault = faults.setdefault(key, KnownFault(cause=finding.cause, kind=finding.kind, scenario=finding.scenario))
        fault.nodes, fault.routes = sorted({*fault.nodes, *finding.nodes}), sorted({*fault.routes, finding.route})
        fault.names = sorted({*fault.names, *finding.names})
        fault.intermittent |= causes.is_race(finding) or not all((*key, finding.route) in shown for shown in showings)
    for key, fault in faults.items():
        shown = [found for report in reports for found in report.findings if (found.cause, found.scenario) == key]
        fault.sizes = [] if fault.intermittent else list(_sizes(shown))
    left = {run.name: list(run.nodes_left) for run in reports[0].runs if run.nodes_taken}
    return Known(
        faults=[faults[key] for key in sorted(faults)], nodes_taken=nodes_taken(reports[0]), gate=gate, nodes_left=left
    )


def _sizes(findings: Sequence[Finding]) -> Iterator[Size]:
    errors: dict[tuple[str, tuple[str, ...]], list[float]] = {}
    for finding in filter(_error, findings):
        errors.setdefault((finding.route, tuple(sorted(finding.nodes))), []).append(_error(finding))
    for (route, nodes), seen in sorted(errors.items()):
        # Two digits keep the last bits of another processor out of the file's history.
        largest = float(f"{max(seen):.2g}")
        yield Size(route=route, nodes=list(nodes), error=largest if math.isfinite(largest) else "infinite")


def _error(finding: Finding) -> float:
    """0 for a fault without a size."""
    return math.inf if math.isnan(finding.error or 0) else finding.error or 0
