"""What came of one obligation."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from partcheck.ir.blob import Blob
from partcheck.ir.graph import Graph, Tensor
from partcheck.protocol.facts import Comparison
from partcheck.results import causes
from partcheck.results.finding import Finding
from partcheck.runtime.failure import Failure


class Skip(NamedTuple):
    """Why an obligation was not discharged."""

    reason: str
    #: The option that would have it checked.
    option: str = ""
    #: A pass can do without it, provided that another candidate gets through any check that was asked for.
    is_excused: bool = True
    #: There is nothing left for it to show, so it answers even for a check that was asked for.
    is_moot: bool = False


NEVER_RAN = Skip("it never ran", is_excused=False)
STOPPED = Skip("a fault stops it", is_moot=True)
UNCHANGED = Skip("the backend left the graph as it was")
BEYOND_EFFORT = Skip("another route was checked in its place", "--effort thorough")
UNSTEADY = Skip("all that the backend took lies behind an operator that varies from run to run")


class Counterexample(NamedTuple):
    """A small model that shows an edge's fault on its own data."""

    graph: Graph
    weights: Mapping[str, Blob]
    data: Mapping[str, Blob]


@dataclass
class Result:
    findings: list[Finding] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    comparisons: list[Comparison] = field(default_factory=list)
    #: The free run's outputs in each pass, where they are small enough to keep.
    outputs: list[list[Blob]] = field(default_factory=list)
    #: How the control fails, if the candidate failed and the control does too.
    control_failure: Failure | None = None
    skip: Skip | None = None
    #: Of the changed operators that the data reaches, the share that responds to it.
    coverage: float | None = None
    #: How many pieces were tried alone and, by the places of each finding, the piece that shows it.
    probes: int = 0
    counterexamples: dict[tuple[int, ...], Counterexample] = field(default_factory=dict)
    #: The largest error of each piece that did not pass alone, and the nodes of those that did.
    errors: dict[tuple[int, ...], float] = field(default_factory=dict)
    vouched: set[int] = field(default_factory=set)
    #: The tensors that two models compute differently from the same inputs, though no output shows it.
    differing: set[Tensor] = field(default_factory=set)

    def add(self, other: Result) -> None:
        """Takes in what another step found. A fault that both show stays one finding."""
        self.findings = causes.distinct([*self.findings, *other.findings])
        self.doubts += other.doubts
        self.remarks += other.remarks
        self.comparisons += other.comparisons
        self.outputs += other.outputs
        self.control_failure = self.control_failure or other.control_failure
        self.probes += other.probes
        self.errors = self.errors | other.errors
        self.vouched = self.vouched | other.vouched
        self.differing = self.differing | other.differing
        self.counterexamples |= other.counterexamples
