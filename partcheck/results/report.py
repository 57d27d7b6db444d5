"""The report: what `--json` writes, and Python callers get."""

from __future__ import annotations

from collections.abc import Sequence

import msgspec

from partcheck import __version__
from partcheck.errors import listing
from partcheck.results.finding import Finding, Kind
from partcheck.results.verdict import EXIT_CODES, EntryOutcome, Obligation, RunOutcome, Verdict, outcome_of, verdict_of

REPORT_FORMAT = 1


class BuildRecord(msgspec.Struct, frozen=True):
    #: "reference", "candidate" or "both".
    side: str
    version: str
    library: str

    @property
    def name(self) -> str:
        return f"MXNet {self.version}" if self.version[:1].isdigit() else self.version


class DataRecord(msgspec.Struct, frozen=True):
    name: str
    shape: tuple[int, ...]
    dtype: str
    #: A file, "recorded", "zeros", or how synthetic data got its shape: "given" or "worked out".
    #: The outputs that `inspect` lists are "inferred", and its other tensors have their operator here.
    source: str


class LayerPrecision(msgspec.Struct, frozen=True):
    nodes: tuple[str, ...]
    places: tuple[int, ...]
    #: Its result against the float layer on the same inputs, and against the float model. None if that is infinite.
    own_db: float | None
    db: float | None


class PrecisionRecord(msgspec.Struct, frozen=True):
    """What a quantised model keeps of the float one, as ratios of signal to error in dB."""

    #: Of all the tensors that become floats again.
    db: float | None
    layers: list[LayerPrecision]


class Run(msgspec.Struct, kw_only=True):
    """What was checked on one route with one op list."""

    route: str
    label: str = ""
    ops: tuple[str, ...] | None = None
    outcome: RunOutcome = "equivalent"
    regions: int = 0
    nodes_taken: int = 0
    #: The operators that a backend left alone, if it took any.
    nodes_left: tuple[str, ...] = ()
    moved_inputs: tuple[str, ...] = ()
    #: The scenarios whose passes were compared; "data" is the default one. Empty if only static checks ran.
    scenarios: list[str] = []
    tensors_compared: int = 0
    #: The regions and operators that were tried alone, at values and sizes that the model does not reach.
    edge_probes: int = 0
    #: JSON has null for an infinite one.
    largest_error: float | None = 0.0
    #: Of the operators taken that lie downstream of the data, the share whose output changes with it.
    coverage: float | None = None
    precision: PrecisionRecord | None = None

    @property
    def name(self) -> str:
        return ", ".join(filter(None, [f"route {self.route}", self.label]))


class Cause(msgspec.Struct, kw_only=True):
    """One defect that a search met, perhaps many times."""

    cause: str
    count: int = 1
    #: Its smallest occurrence.
    finding: Finding
    model: str = ""
    #: Where its reduced case was written.
    folder: str | None = None


class Conformance(msgspec.Struct, frozen=True):
    """What became of one operator's nodes. With none at all, it was not tried."""

    op: str
    right: int
    declined: int
    wrong: int


class Covered(msgspec.Struct, kw_only=True):
    """What a fuzzer's graphs held, of those that ran."""

    #: How often the candidate took each operator.
    operators: dict[str, int]
    #: How many distinct values of attributes, and pairs of neighbours, it took.
    attribute_values: int
    neighbours: int
    #: Operators that it never took, operators that never ran, and choices of attributes that were never tried.
    never_taken: list[str]
    never_ran: list[str]
    never_tried: list[str]
    #: How many distinct pairs of one node's traits were tried: its attributes' values, and its rank, dtype and size.
    pairs: int = 0
    #: For each operator that was taken or aimed at.
    conformance: list[Conformance] = []


class Search(msgspec.Struct, kw_only=True):
    #: What was tried: "op list", "graph" or "attempt".
    unit: str
    tried: int = 0
    #: How many of them passed, failed, repeated a partition, and so on.
    outcomes: dict[str, int] = {}
    causes: list[Cause] = []
    covered: Covered | None = None


class Gone(msgspec.Struct, frozen=True):
    """A fault of the baseline, and where it no longer shows."""

    cause: str
    kind: Kind
    #: For a fault in inputs, their names.
    nodes: tuple[str, ...]
    routes: tuple[str, ...]

    def __str__(self) -> str:
        at = f" at {listing(self.nodes)}" if self.nodes else ""
        return self.cause + at + (f", by route {listing(self.routes)}" if any(self.routes) else "")


class Entry(msgspec.Struct, kw_only=True):
    """One model, backend, op list and build of a gate."""

    name: str
    outcome: EntryOutcome
    new: list[Finding] = []
    known: list[Finding] = []
    #: The causes in the baseline that are gone.
    fixed: list[str] = []
    gone: list[Gone] = []
    #: Its error or its doubts, where the backend takes fewer nodes than in the baseline, and what known faults hide.
    notes: list[str] = []
    builds: list[BuildRecord] = []
    seed: int = 0
    command: str = ""


class Report(msgspec.Struct, kw_only=True, dict=True):
    format: int = REPORT_FORMAT
    verdict: Verdict = "inconclusive"
    #: Faults only.
    findings: list[Finding] = []
    #: What stands between this report and a proof.
    doubts: list[str] = []
    remarks: list[str] = []
    #: The ledger, from which the verdict follows.
    checks: list[Obligation] = []
    #: The declarations that a pass rests on.
    assumes: list[str] = []
    runs: list[Run] = []
    #: The lowest of the runs'.
    coverage: float | None = None
    model: str = ""
    backend: str | None = None
    builds: list[BuildRecord] = []
    data: list[DataRecord] = []
    weights: str = ""
    seed: int = 0
    command: str = ""
    #: Why nothing could be checked, if the verdict is "error".
    error: str | None = None
    search: Search | None = None
    entries: list[Entry] = []
    #: Exit codes 0 and 1 are swapped.
    expect_fail: bool = False
    partcheck: str = __version__

    @property
    def exit_code(self) -> int:
        code = EXIT_CODES[self.verdict]
        return 1 - code if self.expect_fail and code < 2 else code

    def version_of(self, side: str) -> str:
        """Of the MXNet build on this side, "reference" or "candidate"."""
        return next((build.version for build in self.builds if build.side in (side, "both")), "")

    def enter(self, check: str, doubts: Sequence[str] = (), failed: object = False, label: str = "") -> None:
        """Adds an obligation that belongs to no one run."""
        outcome = outcome_of(failed, doubts)
        self.checks.append(Obligation(check=check, label=label, outcome=outcome, reason=" ".join(doubts)))
        self.doubts += doubts

    @property
    def is_unchanged(self) -> bool:
        """Whether the backend left the graph as it was in every run that could be made."""
        return {run.outcome for run in self.runs} - {"skipped"} == {"unchanged"}

    def concluded(self) -> Report:
        self.doubts, self.remarks = list(dict.fromkeys(self.doubts)), list(dict.fromkeys(self.remarks))
        self.coverage = min((run.coverage for run in self.runs if run.coverage is not None), default=None)
        self.verdict = verdict_of(self.checks, has_errors=any(entry.outcome == "error" for entry in self.entries))
        return self
