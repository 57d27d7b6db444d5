"""One candidate's way through the checks, and what it adds to the report."""

from __future__ import annotations

from dataclasses import dataclass, field

import msgspec

from partcheck.checks.coverage import check_coverage
from partcheck.checks.interface import moved_inputs
from partcheck.engine.candidate import Candidate
from partcheck.engine.gradients import GRADIENTS, judge_gradients
from partcheck.engine.reference import Reference
from partcheck.engine.scenarios import DEFAULT, Scenario
from partcheck.engine.static import examine
from partcheck.engine.values import ScenarioResult, judge_values
from partcheck.ir.blob import Blob
from partcheck.ir.partition import Partition
from partcheck.numerics.judgement import AGREED, Status
from partcheck.protocol.facts import Comparison
from partcheck.results import causes
from partcheck.results.finding import Finding
from partcheck.results.report import Run
from partcheck.runtime.failure import Failure

_MEASURED = (Status.ROUNDING, Status.WRONG)


@dataclass
class Trial:
    candidate: Candidate
    partition: Partition | None = None
    findings: list[Finding] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    comparisons: list[Comparison] = field(default_factory=list)
    outputs: list[list[Blob]] = field(default_factory=list)
    scenarios: list[str] = field(default_factory=list)
    coverage: float | None = None
    control_failure: Failure | None = None
    #: Passes ran, but the reference was too unsteady for any of what the backend took to be compared.
    is_vacuous: bool = False

    @property
    def can_run(self) -> bool:
        differs = self.is_another_side or bool(self.partition and self.partition.changed)
        return differs and not self.findings and not self.control_failure

    @property
    def has_wrong_passes(self) -> bool:
        return any(finding.scenario == DEFAULT for finding in self.findings)

    @property
    def is_another_side(self) -> bool:
        """Another build or model, as in `compare`, and not the reference partitioned."""
        return self.candidate.counterparts is not None

    @property
    def taken(self) -> set[int]:
        return {*self.partition.taken, *self.partition.lost} if self.partition else set()

    @property
    def outline(self) -> frozenset[frozenset[int]]:
        """What each region took, leaving aside the nodes that MXNet merges on some routes and not on others."""
        return frozenset(region.values for region in self.partition.regions) if self.partition else frozenset()

    @property
    def moved_inputs(self) -> list[str]:
        return moved_inputs(self.candidate.subject.graph, self.partition.input_order) if self.partition else []

    def check_statically(self, in_series: bool = False) -> None:
        examined = examine(self.candidate, in_series)
        self.partition, self.control_failure = examined.partition, examined.control_failure
        self.findings += examined.findings

    def check_values(self, reference: Reference, scenario: Scenario) -> None:
        partition = None if self.candidate.outputs_decide else self.partition
        judged = judge_values(reference, self.candidate, scenario, partition)
        self.record(scenario.name, judged)
        if scenario.name == DEFAULT and not self.findings and not self.control_failure:
            everything = {place for place, _ in reference.graph.operators()}
            self.check_coverage(reference, everything if self.is_another_side else self.taken)

    def check_gradients(self, reference: Reference) -> None:
        self.record(GRADIENTS, judge_gradients(reference, self.candidate))

    def record(self, scenario: str, judged: ScenarioResult) -> None:
        if judged.control_failure and scenario == DEFAULT:
            self.control_failure = judged.control_failure
        elif judged.control_failure:
            route = self.candidate.setup.route
            self.remarks.append(
                f"Route {route} cannot do {scenario} even without the backend: {judged.control_failure}"
            )
        else:
            self.scenarios.append(scenario)
        known = set(map(causes.occurrence, self.findings))
        self.findings += [
            msgspec.structs.replace(finding, scenario=scenario)
            for finding in judged.findings
            if causes.occurrence(finding) not in known
        ]
        self.doubts += judged.doubts
        self.remarks += judged.remarks
        self.comparisons += judged.comparisons
        self.outputs = self.outputs or judged.outputs

    def check_coverage(self, reference: Reference, taken: set[int]) -> None:
        unsteady = {each.tensor for each in self.comparisons if each.judgement.status is Status.UNSTABLE}
        compared = {each.tensor for each in self.comparisons if each.judgement.status in AGREED} - unsteady
        if unsteady and not taken & set(reference.graph.producers(compared)):
            self.is_vacuous = True
            return
        coverage = check_coverage(reference.graph, reference.liveness(), taken, compared | unsteady)
        self.coverage = coverage.live / coverage.taken if coverage.taken else None
        self.doubts += [coverage.doubt] if coverage.doubt and not self.doubts else []

    def summary(self) -> Run:
        setup = self.candidate.setup
        run = Run(
            route=setup.route,
            label=self.candidate.label,
            ops=setup.ops,
            regions=len(self.partition.regions) if self.partition else 0,
            nodes_taken=len(self.taken),
            moved_inputs=tuple(self.moved_inputs),
            scenarios=self.scenarios,
            tensors_compared=len({each.tensor for each in self.comparisons}),
            largest_error=max(
                (c.judgement.error for c in self.comparisons if c.judgement.status in _MEASURED), default=0
            ),
            coverage=self.coverage,
        )
        if self.findings or self.doubts:
            run.outcome = "different" if self.findings else "inconclusive"
        elif self.control_failure or self.is_vacuous:
            run.outcome = "skipped"
        elif not self.can_run and not self.scenarios:
            run.outcome = "unchanged"
        return run
