"""One candidate's way through the checks."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import msgspec

from partcheck.checks.coverage import check_coverage
from partcheck.checks.interface import moved_inputs
from partcheck.engine.candidate import Candidate, Kinship
from partcheck.engine.gradients import judge_gradients
from partcheck.engine.reference import Reference
from partcheck.engine.result import ScenarioResult
from partcheck.engine.scenarios import DEFAULT, GRADIENTS, Scenario, Scope
from partcheck.engine.static import examine
from partcheck.engine.values import judge_values
from partcheck.ir.partition import Partition
from partcheck.numerics.judgement import AGREED, Status

_STATIC = ""


@dataclass(eq=False)
class Trial:
    reference: Reference
    candidate: Candidate
    scope: Scope
    partition: Partition | None = None
    #: What the static checks found, and each scenario that it was put through.
    results: dict[str, ScenarioResult] = field(default_factory=dict)
    coverage: float | None = None
    #: Passes ran, but the reference was too unsteady for any of what the backend took to be compared.
    is_vacuous: bool = False

    @property
    def result(self) -> ScenarioResult:
        """All that has been found so far."""
        total = ScenarioResult()
        for name, result in self.results.items():
            total.add(replace(result, control_failure=result.control_failure if name in (_STATIC, DEFAULT) else None))
        return total

    @property
    def scenarios(self) -> list[str]:
        """Those that its route could do."""
        return [name for name, result in self.results.items() if name != _STATIC and not result.control_failure]

    @property
    def differs(self) -> bool:
        """Whether the candidate is anything but the reference itself."""
        return self.candidate.kinship is not Kinship.PARTITIONED or bool(self.partition and self.partition.changed)

    @property
    def can_run(self) -> bool:
        return self.differs and not self.result.findings and not self.result.control_failure

    @property
    def has_wrong_passes(self) -> bool:
        return any(finding.scenario == DEFAULT for finding in self.result.findings)

    @property
    def taken(self) -> set[int]:
        return {*self.partition.taken, *self.partition.lost} if self.partition else set()

    @property
    def outline(self) -> frozenset[frozenset[int]]:
        """What each region took, leaving aside the nodes that MXNet merges on some routes and not on others."""
        return frozenset(region.values for region in self.partition.regions) if self.partition else frozenset()

    @property
    def moved_inputs(self) -> list[str]:
        return moved_inputs(self.candidate.model.graph, self.partition.input_order) if self.partition else []

    def check_statically(self) -> None:
        self.partition, self.results[_STATIC] = examine(self.reference, self.candidate, self.scope)

    def check_values(self, scenario: Scenario) -> None:
        partition = None if self.candidate.outputs_decide else self.partition
        self.record(scenario.name, judge_values(self.reference, self.candidate, scenario, partition, self.scope))

    def check_gradients(self) -> None:
        self.record(GRADIENTS, judge_gradients(self.reference, self.candidate, self.scope))

    def record(self, scenario: str, judged: ScenarioResult) -> None:
        judged.findings = [msgspec.structs.replace(finding, scenario=scenario) for finding in judged.findings]
        if judged.control_failure and scenario != DEFAULT:
            route = self.candidate.setup.route
            judged.remarks.append(
                f"Route {route} cannot do {scenario} even without the backend: {judged.control_failure}"
            )
        self.results[scenario] = judged

    def check_coverage(self) -> None:
        graph, comparisons = self.reference.graph, self.result.comparisons
        everything = {place for place, _ in graph.operators()}
        taken = self.taken if self.candidate.kinship is Kinship.PARTITIONED else everything
        unsteady = {each.tensor for each in comparisons if each.judgement.status is Status.UNSTABLE}
        compared = {each.tensor for each in comparisons if each.judgement.status in AGREED} - unsteady
        if unsteady and not taken & set(graph.producers(compared)):
            self.is_vacuous = True
            return
        coverage = check_coverage(graph, self.reference.liveness(), taken, compared | unsteady)
        self.coverage = coverage.live / coverage.taken if coverage.taken else None
        self.results[DEFAULT].doubts += [coverage.doubt] if coverage.doubt and not self.result.doubts else []
