"""One candidate's way through the checks."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import msgspec

from partcheck.checks.coverage import check_coverage, unproved_outputs
from partcheck.checks.interface import moved_inputs
from partcheck.engine.candidate import Candidate, Kinship
from partcheck.engine.edges.check import EdgesChecked, Exhibit, check_edges, check_edges_early, probed_kinds
from partcheck.engine.gradients import judge_gradients
from partcheck.engine.int8.quantiser import quantised
from partcheck.engine.reference import Reference
from partcheck.engine.result import ScenarioResult
from partcheck.engine.scenarios import DEFAULT, EDGES, GRADIENTS, REVIVAL, Scenario, Scope
from partcheck.engine.static import examine
from partcheck.engine.values.passes import judge_values
from partcheck.engine.values.revival import Revival, revive, untried_conditions
from partcheck.ir.partition import Partition
from partcheck.models.dataset import DataSet
from partcheck.numerics.judgement import AGREED, Status

_STATIC = ""


@dataclass(eq=False)
class Trial:
    reference: Reference
    candidate: Candidate
    scope: Scope
    partition: Partition | None = None
    #: What a quantiser calibrates on, if that is more than the model's own data.
    data_set: DataSet | None = None
    #: What the static checks found, and each scenario that it was put through.
    results: dict[str, ScenarioResult] = field(default_factory=dict)
    coverage: float | None = None
    #: Passes ran, but the reference was too unsteady for any of what the backend took to be compared.
    is_vacuous: bool = False
    #: How many regions and operators were tried alone at the edges, and those that were wrong there.
    probes: int = 0
    exhibits: dict[tuple[int, ...], Exhibit] = field(default_factory=dict)
    _early_edges: EdgesChecked | None = None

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
        is_readable = not (self.candidate.quantisation and self.candidate.quantisation.renamed)
        return self.differs and is_readable and not self.result.findings and not self.result.control_failure

    @property
    def has_wrong_passes(self) -> bool:
        return any(finding.scenario == DEFAULT for finding in self.result.findings)

    @property
    def taken(self) -> set[int]:
        if not self.partition:
            return set()
        graph = self.candidate.model.graph
        rewritten = {place for place, node in graph.variables() if node.name in self.partition.supplied}
        readers = (place for place, node in graph.operators() if any(each.node in rewritten for each in node.inputs))
        return {*self.partition.taken, *self.partition.lost, *readers}

    @property
    def rewritten(self) -> list[str]:
        supplied = self.partition.supplied if self.partition else ()
        return [name for name in supplied if name in self.candidate.model.signature.inputs]

    @property
    def outline(self) -> frozenset[frozenset[int]]:
        """What each region took, leaving aside the nodes that MXNet merges on some routes and not on others."""
        return frozenset(region.values for region in self.partition.regions) if self.partition else frozenset()

    @property
    def moved_inputs(self) -> list[str]:
        return moved_inputs(self.candidate.model.graph, self.partition.input_order) if self.partition else []

    def passes_of(self, scenario: str) -> Scenario | None:
        """The passes that a scenario of this name puts it through."""
        if scenario == REVIVAL:
            return self.revival.scenario
        return self.reference.scenario(DEFAULT if scenario == GRADIENTS else scenario) if scenario else None

    @property
    def revival(self) -> Revival:
        wanted = tuple(untried_conditions(self.reference, self.candidate)), self.scope.edges is not False
        return self.reference.once((REVIVAL, wanted), lambda: revive(self.reference, *wanted))

    def check_statically(self) -> None:
        if self.candidate.setup.quantise is not None and not self.candidate.source:
            made = quantised(self.reference, self.candidate, self.data_set)
            if isinstance(made, ScenarioResult):
                self.results[_STATIC] = made
                return
            self.candidate = made
        self.partition, self.results[_STATIC] = examine(self.reference, self.candidate, self.scope)

    def check_values(self, scenario: Scenario, free_runs: int = 1) -> None:
        partition = None if self.candidate.outputs_decide else self.partition
        judged = judge_values(self.reference, self.candidate, scenario, partition, self.scope, free_runs)
        self.record(scenario.name, judged)

    def try_edges_early(self) -> None:
        self._early_edges = check_edges_early(self.reference, self.candidate, self.partition, self.scope)

    def check_edges(self) -> None:
        early = None if self.result.findings else self._early_edges
        if checked := early or check_edges(self.reference, self.candidate, self.partition, self.scope, self.result):
            probed_kinds(self.reference, self.candidate, self.scope).update(checked.kinds)
            self.record(EDGES, checked.result)
            self.probes, self.exhibits = checked.probes, checked.exhibits

    def check_gradients(self) -> None:
        self.record(GRADIENTS, judge_gradients(self.reference, self.candidate, self.scope.allowing(self.partition)))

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
        if not self.result.doubts:
            proved = {
                each.tensor for each in comparisons if each.output is not None and each.judgement.status in AGREED
            }
            unproved = unproved_outputs(graph, self.reference.liveness(), taken, self.revival.still_dead, proved)
            self.results[DEFAULT].doubts += [coverage.doubt] if coverage.doubt else unproved
            self.results[DEFAULT].doubts += [
                f"The two models differ at {graph.nodes[place].name}, and no data made it take its other branch. "
                "Give data that does with --input."
                for condition, place in untried_conditions(self.reference, self.candidate).items()
                if condition in self.revival.still_dead
            ]
