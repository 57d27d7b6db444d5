"""What one step of a trial found."""

from __future__ import annotations

from dataclasses import dataclass, field

from partcheck.ir.blob import Blob
from partcheck.ir.graph import Tensor
from partcheck.protocol.facts import Comparison, Loss
from partcheck.results import causes
from partcheck.results.finding import Finding
from partcheck.runtime.failure import Failure


@dataclass
class ScenarioResult:
    findings: list[Finding] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    comparisons: list[Comparison] = field(default_factory=list)
    #: The untapped run's outputs in each pass, where they are small enough to keep.
    outputs: list[list[Blob]] = field(default_factory=list)
    #: How the control fails, if the candidate failed and the control does too.
    control_failure: Failure | None = None
    #: Of a quantised candidate: the precision of each layer, and the processor's shortcuts that its kernels took.
    losses: list[Loss] = field(default_factory=list)
    shortcuts: dict[Tensor, str] = field(default_factory=dict)

    def add(self, other: ScenarioResult) -> None:
        """A fault that both show stays one finding."""
        self.findings = causes.distinct([*self.findings, *other.findings])
        self.doubts += other.doubts
        self.remarks += other.remarks
        self.comparisons += other.comparisons
        self.outputs += other.outputs
        self.losses, self.shortcuts = self.losses or other.losses, self.shortcuts | other.shortcuts
        self.control_failure = self.control_failure or other.control_failure
