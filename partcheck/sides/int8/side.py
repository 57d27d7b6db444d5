"""A quantised model. Each integer kernel is held to the operators that it stands for, on its own inputs."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from partcheck.diagnostics import quantised
from partcheck.diagnostics.interface import changed_output_count
from partcheck.engine.correspondence import Relation
from partcheck.engine.probes.cutting import Probe
from partcheck.engine.reference import Reference
from partcheck.engine.result import Result
from partcheck.engine.saving import Evidence
from partcheck.engine.scenarios import EDGES, GRADIENTS, NEW_WEIGHTS, SECOND_EXECUTOR, ForwardRun, Scenario
from partcheck.engine.scope import Scope
from partcheck.engine.side import Expected, Side
from partcheck.engine.trial import Trial
from partcheck.ir import surgery
from partcheck.ir.blob import Blob
from partcheck.ir.graph import Tensor
from partcheck.ir.quantised import Quantisation, read_quantisation
from partcheck.models.feeds import Feeds
from partcheck.numerics.quanta import Calibration, Held, Scale
from partcheck.protocol.facts import Bound, Loss, Observed, Replayed
from partcheck.protocol.jobs import Replay, ReplayQuantised, Setup
from partcheck.results.finding import Finding
from partcheck.results.report import Run
from partcheck.runtime.process import Outcome
from partcheck.sides.int8.probes import quantised_probes
from partcheck.sides.mxnet import MXNetSide

if TYPE_CHECKING:
    from typing import Self


@dataclass(frozen=True, eq=False)
class QuantisedSide(MXNetSide):
    """Under a stated tolerance, its outputs are held to the float model's like any other model's."""

    #: How its ranges relate to the model's own data.
    calibration: Calibration = Calibration.UNRELATED
    #: The side whose backend made this model.
    source: Side | None = None
    quantisation: Quantisation | None = None

    @staticmethod
    def of(
        reference: Reference, feeds: Feeds, setup: Setup, calibration: Calibration, source: Side | None = None
    ) -> QuantisedSide:
        kind, relation = (
            (QuantisedSide, Relation.OUTPUTS) if reference.tolerance.explicit else (KernelSide, Relation.KERNELS)
        )
        return kind(feeds, setup, calibration=calibration, source=source).against(reference.feeds, relation)

    @property
    def plan(self) -> Quantisation:
        assert self.quantisation
        return self.quantisation

    def against(self, reference: Feeds, relation: Relation) -> Self:
        side = super().against(reference, relation)
        plan = read_quantisation(reference.model.graph, self.model.graph, self.model.signature.tensors)
        return replace(side, correspondence=side.correspondence.partitioned(plan.partition), quantisation=plan)

    @property
    def applied(self) -> Setup:
        return Setup(self.setup.route, traces_crashes=self.setup.traces_crashes)

    @property
    def origin(self) -> Side:
        return self.source or self

    def examined(self, reference: Reference, scope: Scope, outcome: Outcome[Bound]) -> tuple[Self, Result]:
        """The backend's work is done, so a bind has no partition to show."""
        return self, super().examined(reference, scope, outcome)[1]

    def derived(self, reference: Feeds, own: Feeds | None, label: str) -> Side:
        fresh = replace(self, setup=self.applied, calibration=Calibration.UNRELATED, source=None)
        return MXNetSide.derived(fresh, reference, own, label)

    def refusal(self, check: str) -> str | None:
        if check in (GRADIENTS, "train", NEW_WEIGHTS, SECOND_EXECUTOR):
            return "a quantised model is made for inference with its own weights"
        if check == EDGES and self.correspondence.outputs_decide:
            return "a stated tolerance cannot hold for values that calibration clips"
        return super().refusal(check)


@dataclass(frozen=True, eq=False)
class KernelSide(QuantisedSide):
    #: What its replays have shown: the precision of each layer, and the processor's shortcuts that its kernels took.
    _losses: list[Loss] = field(default_factory=list, init=False)
    _shortcuts: dict[Tensor, str] = field(default_factory=dict, init=False)

    def against(self, reference: Feeds, relation: Relation) -> KernelSide:
        side = super().against(reference, relation)
        return replace(side, correspondence=replace(side.correspondence, tensors=side.plan.floats))

    def examine(self, reference: Reference, scope: Scope) -> tuple[Side, Result]:
        """Its inputs differ on purpose, and its first pass shows the form of its outputs."""
        count = len(self.model.graph.heads)
        findings = [] if count == len(reference.graph.heads) else [changed_output_count(reference.graph, count)]
        return self, Result(findings, list(quantised.renamed_doubt(self.plan.renamed)))

    def refusal(self, check: str) -> str | None:
        return "nothing says what its renamed kernels must give" if self.plan.renamed else super().refusal(check)

    def run(
        self, scenario: Scenario, spool: str | None, tapped: bool, expected: Expected = ()
    ) -> Outcome[list[Observed]]:
        if not tapped:
            return super().run(scenario, spool, tapped)
        # A monitor does not show the ranges. So the inner tensors become outputs.
        plan, graph = self.plan, self.plan.with_all_outputs()
        outcome = self.forward(replace(self.model.target, graph=graph), scenario, spool, tapped=False)
        for observed in outcome.value or ():
            own = dict(zip(graph.heads, observed.outputs))
            observed.own_tensors = {head: seen.blob for head, seen in own.items() if seen.blob}
            observed.taps = {plan.floats[head]: [seen] for head, seen in own.items() if head in plan.floats}
            del observed.outputs[len(plan.graph.heads) :]
        return outcome

    def probes(self, trial: Trial) -> dict[Hashable, Probe]:
        return quantised_probes(trial.reference, self, self.plan)

    def replay(
        self, reference: Reference, run: ForwardRun, observed: Observed, is_exhaustive: bool = False
    ) -> Replayed:
        return self._replay(reference, run, observed, frozenset())

    def assess(self, reference: Reference, replayed: Replayed) -> Result:
        graph, ranges = reference.graph, replayed.ranges
        self._losses[:] = self._losses or replayed.losses
        self._shortcuts.update(replayed.shortcuts)
        doubts = [*quantised.range_doubts(graph, ranges), *quantised.unstudied_doubt(graph, replayed.unstudied)]
        return Result(list(quantised.check_ranges(graph, ranges)), doubts)

    def annotate(self, reference: Reference, row: Run) -> list[str]:
        row.precision = quantised.precision_record(reference.graph, self._losses) if self._losses else None
        remarks = list(quantised.shortcut_remarks(reference.graph, self._shortcuts))
        return [*remarks, *quantised.precision_remark(row.precision)] if row.precision else remarks

    def _own_tensors(self, run: ForwardRun, observed: Observed) -> dict[Tensor, Blob]:
        feeds = self.own_step(run.step).feeds
        return {Tensor(place): feeds[node.name] for place, node in self.plan.graph.variables()} | observed.own_tensors

    def _replay(self, reference: Reference, run: ForwardRun, observed: Observed, keep: frozenset[Tensor]) -> Replayed:
        seed, is_first = reference.model.inputs.seed, run.label == reference.default_scenario.passes[0].label
        floats = Replay(run.target, run.step, observed, reference.tolerance, seed, keep=keep, is_exhaustive=True)
        job = ReplayQuantised(floats, self.plan, self._own_tensors(run, observed), self.calibration, is_first)
        return reference.model.require(job, f"reference, {run.label}")

    def evidence(
        self, reference: Reference, run: ForwardRun, observed: Observed, finding: Finding, places: list[int]
    ) -> Evidence | None:
        """Takes the first wrong tensor of the finding's nodes: a kernel's, a change of type's or a float node's."""
        graph, plan, guilty, own = reference.graph, self.plan, set(finding.places), self._own_tensors(run, observed)
        claims = [claim for claim in plan.claims if claim.blamed and guilty.issuperset(claim.blamed)]
        floats = {origin: form for form, origin in plan.floats.items() if origin.node in guilty}
        sources = surgery.sources_of(graph, sorted(guilty))
        wanted = frozenset([*floats, *sources, *(claim.origin for claim in claims)])
        replayed = self._replay(reference, run, observed, wanted)

        def held(form: Tensor) -> Held:
            limits = [float(own[limit].load().flat[0]) for limit in plan.range_of(form)] if form in plan.coded else None
            return Held(own[form].load(), Scale(own[form].spec.dtype, *limits) if limits else None)

        def inputs(tensors: list[Tensor], forms: Mapping[Tensor, Tensor]) -> dict[Tensor, Held]:
            return {t: held(forms[t]) if t in forms else Held(run.step.feeds[graph.label(t)].load()) for t in tensors}

        for kind, claim, expected in replayed.misses:
            if kind == finding.kind and claim in claims:
                origin, read = claim.origin, list(surgery.sources_of(graph, claim.nodes)) or [claim.origin]
                got = {origin: held(claim.result)}
                return Evidence(
                    inputs(read, claim.operands), {origin: Held(expected.load())}, got, {origin: claim.result}
                )
        results = {origin: form for origin, form in floats.items() if origin in replayed.kept}
        if not results:
            return None
        # A float node reads the last form of each tensor, which is a float again.
        forms = {origin: form for form, origin in plan.floats.items()}
        forms |= {claim.origin: claim.result for claim in plan.claims if claim.result not in plan.coded}
        known = [source for source in sources if source in forms or graph.nodes[source.node].is_variable]
        return Evidence(
            inputs(known, forms),
            {origin: Held(replayed.kept[origin].load()) for origin in results},
            {origin: held(form) for origin, form in results.items()},
            results,
        )
