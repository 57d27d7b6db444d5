"""A model on an MXNet build, with one route to its executor."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import islice

from partcheck.diagnostics.structure import check_structure, explain_failure
from partcheck.diagnostics.values import having
from partcheck.engine.checks.gradients import Training
from partcheck.engine.checks.values import judge_values
from partcheck.engine.departures import wrong_values
from partcheck.engine.reference import Reference
from partcheck.engine.result import Result
from partcheck.engine.scenarios import DEFAULT, EDGES, GRADIENTS, NEW_WEIGHTS, SECOND_EXECUTOR, Scenario
from partcheck.engine.scope import INTERFACE, VALUES, Scope
from partcheck.engine.side import Expected, Side
from partcheck.engine.trial import Trial
from partcheck.errors import PartcheckError, listing
from partcheck.formats.checkpoint import Model
from partcheck.ir import surgery
from partcheck.ir.blob import Shape
from partcheck.ir.graph import attribute_numbers
from partcheck.models import dimensions
from partcheck.models.feeds import Feeds
from partcheck.models.prepared import PreparedModel
from partcheck.numerics.judgement import Status
from partcheck.protocol.facts import Bound, Observed, Trained
from partcheck.protocol.jobs import Backward, Bind, BindSpec, Forward, Setup
from partcheck.releases.aiming import latent_changes
from partcheck.results import causes
from partcheck.results.finding import Finding
from partcheck.runtime.failure import Failure
from partcheck.runtime.mxnet_build import MXNetBuild
from partcheck.runtime.process import Outcome

_NAIVE_ENGINE = {"MXNET_ENGINE_TYPE": "NaiveEngine"}
# Route gluon-static hides most inner tensors, so that judging it takes reruns of the whole model.
_DEARNESS_OF_HIDDEN_TENSORS = 4
_LONGEST = 1024
_MOST_AIMED = 8


def mxnet_of(model: PreparedModel) -> MXNetBuild:
    assert isinstance(model.framework, MXNetBuild)
    return model.framework


@dataclass(frozen=True, eq=False)
class MXNetSide(Side):
    #: Added to the build's environment for its passes.
    env: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def unpartitioned(cls, feeds: Feeds, fusion: bool = False) -> MXNetSide:
        """Returns a model as a plain bind runs it. With `fusion`, that fuses whatever its build does by default."""
        return cls(feeds, Setup(feeds.model.plain_route, fusion=fusion))

    @property
    def framework(self) -> MXNetBuild:
        return mxnet_of(self.model)

    @property
    def applied(self) -> Setup:
        """What is left to do to its graph."""
        return self.setup

    def bind(self, allocate: bool = True, in_series: bool = False, with_weights: bool = False) -> Outcome[Bound]:
        """With `in_series` it may follow other op lists in their process, which spares a fork and a load."""
        # What one route leaves behind in MXNet can hide a fault of another, so only the op list may differ in a series.
        series = (self.model, repr(replace(self.setup, ops=None)), allocate) if in_series else None
        job = Bind(self.model.target, self.applied, allocate, self.feeds.weights if with_weights else {})
        return self.framework.runtime.attempt(job, self.name, series=series)

    def examine(self, reference: Reference, scope: Scope) -> tuple[Side, Result]:
        graph, setup, in_series = self.model.graph, self.setup, reference.serves_many_lists
        if setup.route == "gluon-static" and "_foreach" in graph.op_types():  # No control could show this reliably.
            failure = Failure("error", "a pass", "with static_alloc and static_shape, a foreach often gives garbage")
            return self, Result(control_failure=failure)
        may_rewrite = not scope.static and not set(setup.chain).isdisjoint(self.framework.build.extensions)
        outcome = self.bind(in_series=in_series, with_weights=may_rewrite)
        bound, flaws = outcome.value or Bound(), list[Finding]()
        if bound.partition and setup.only_regroups:
            flaws += check_structure(graph, bound.partition, setup.ops or ())
        if outcome.failure and not flaws:
            flaw = explain_failure(graph, bound, setup.ops or (), outcome.failure.line)
            if not flaw and setup.backend and outcome.failure.kind != "hang":
                shown = self.bind(allocate=False, in_series=in_series).value or bound
                flaw = explain_failure(graph, shown, setup.ops or (), outcome.failure.line)
                bound = replace(bound, partition=bound.partition or shown.partition)
            flaws += [flaw] if flaw else []
        side, result = self.examined(reference, scope, Outcome(bound, None if flaws else outcome.failure))
        result.findings += flaws
        return side, result

    def run(
        self, scenario: Scenario, spool: str | None, tapped: bool, expected: Expected = ()
    ) -> Outcome[list[Observed]]:
        target = self.own_target(scenario.passes[0]) or self.model.target
        if not self.correspondence.has_own_graph:
            return self.forward(target, scenario, spool, tapped, expected)
        outcome, pairs = self.forward(target, scenario, spool, tapped), self.correspondence.tensors
        for observed in outcome.value or ():
            observed.taps = {pairs[tensor]: seen for tensor, seen in observed.taps.items() if tensor in pairs}
        return outcome

    def forward(
        self, target: BindSpec, scenario: Scenario, spool: str | None, tapped: bool, expected: Expected = ()
    ) -> Outcome[list[Observed]]:
        """Runs the passes, and files the tensors under their places in `target`."""
        setup = replace(self.applied, reload=scenario.name == "reload")
        steps = [self.own_step(run.step) for run in scenario.passes]
        job = Forward(target, setup, steps, self.model.inputs.seed, spool, tapped, list(expected) or None)
        activity = f"{self.name}, with inner tensors read" if tapped else self.name
        return self.model.attempt_passes(job, activity, self.framework.runtime.with_env(self.env) if self.env else None)

    def train(self, job: Backward) -> Outcome[Trained]:
        return self.model.attempt_passes(job, f"route {self.setup.route}")

    def refusal(self, check: str) -> str | None:
        route = self.setup.route
        if check in (NEW_WEIGHTS, SECOND_EXECUTOR) and self.weights:
            return "the candidate has weights of its own"
        if check == "reload" and route not in ("symbol", "optimize_for"):
            return "only routes symbol and optimize_for give a symbol to save"
        if check == "reshape" and (self.feeds.zeros or not self.framework.can_reshape(route)):
            return "this executor cannot be reshaped"
        return None

    @property
    def is_bit_exact(self) -> bool:
        return self.setup.only_regroups

    @property
    def is_from_a_library(self) -> bool:
        """One of MXNet's own in a chain is taken to keep its weights, and so the whole chain is."""
        return bool(self.setup.chain) and set(self.setup.chain) <= set(self.framework.build.extensions)

    @property
    def dearness(self) -> float:
        return _DEARNESS_OF_HIDDEN_TENSORS if self.setup.route == "gluon-static" else 1

    def suspect_sizes(self, reference: Reference) -> Iterator[dict[str, Shape]]:
        """Yields a size for each change between the two releases that the model's own size hides."""
        model = reference.model
        versions = mxnet_of(model).build.version, self.framework.build.version
        for latent in islice(latent_changes(model.graph, model.signature.tensors, *versions), _MOST_AIMED):
            yield from dimensions.giving_side(reference.feeds, model.graph.nodes[latent.place].inputs[0], latent.side)
        if self.correspondence.has_own_graph:
            yield from self._past_new_limits(reference)

    def _past_new_limits(self, reference: Reference) -> Iterator[dict[str, Shape]]:
        """A slice that only one model has may end beyond the data's present length, and cut longer data short."""
        ours, theirs = (
            {end for node in graph.nodes for end in attribute_numbers(node.attrs.get("end", "")) if end <= _LONGEST}
            for graph in (reference.graph, self.model.graph)
        )
        shapes = reference.feeds.model.data_shapes
        for end in sorted(ours ^ theirs)[:_MOST_AIMED]:
            for each in reference.dimensions:
                if each.length <= end:
                    longer = each.length + each.step * ((end - each.length) // each.step + 1)
                    yield dimensions.resized(shapes, {each: longer})

    def plain(self) -> Side:
        return MXNetSide(self.feeds, Setup("bind-arrays"), "without the backend", self.correspondence, self.weights)

    def serialised(self) -> tuple[Side, str]:
        runtime = self.framework.runtime
        side = self if runtime.with_env(_NAIVE_ENGINE).spec == runtime.spec else replace(self, env=_NAIVE_ENGINE)
        return side, "MXNET_ENGINE_TYPE=NaiveEngine"

    def control_for(self, candidate: Side, is_exact: bool = False) -> Side | None:
        route = candidate.setup.route if isinstance(candidate, MXNetSide) else self.model.plain_route
        fusion = candidate.setup.fusion and candidate.correspondence.has_own_graph and not is_exact
        return MXNetSide(self.feeds, Setup(route, fusion=fusion), "without the backend")

    @property
    def may_depart(self) -> bool:
        return self.setup.fusion

    def departures(self, trial: Trial, scenario: Scenario) -> Result:
        """Checks the reference as its build ships like any other candidate."""
        reference, shipped = trial.reference, replace(self, label="reference")
        (own,) = reference.once(shipped.label, lambda: trial.derive(reference, [shipped], INTERFACE)).trials
        result = (
            judge_values(own, scenario, free_runs=0)
            if own.correspondence.differs and not own.result.findings
            else own.result
        )
        for finding in result.findings if scenario.name == DEFAULT else ():
            if finding.kind != "values":
                raise PartcheckError(
                    f"The reference fails with its default fusion. {finding.message} Try --backend NONE."
                )
        prefix = "Here the reference is at fault: its MXNet fuses operators by default, and that changes the result. "
        findings = [f.but(message=prefix + f.message, side="reference") for f in wrong_values(result)]
        return Result(findings, comparisons=having(Status.WRONG, result.comparisons), outputs=result.outputs)

    def explained(self, trial: Trial, finding: Finding, scenario: Scenario | None) -> Finding:
        return self._with_backtrace(trial, self._with_namesakes(trial, finding), scenario)

    def _with_namesakes(self, trial: Trial, finding: Finding) -> Finding:
        """MXNet keeps an extension's choice of nodes by name. So a fault may go once each node has its own."""
        graph, model = trial.reference.graph, trial.reference.model
        if not self.is_from_a_library or self.correspondence.has_own_graph or finding.scenario not in ("", DEFAULT):
            return finding

        def handed_over() -> list[str]:
            renamed = surgery.with_own_names(graph)
            if renamed == graph:
                return []
            source = Model(model.source.label, renamed, trial.reference.feeds.weights)
            feeds = Feeds(PreparedModel(model.framework, source, model.inputs, trial.reference.feeds.passes[0]))
            ledger = trial.derive(trial.reference.derived(feeds), [self.derived(feeds, None, "")], INTERFACE, VALUES)
            declined = set(self.correspondence.taken).difference(*(each.correspondence.taken for each in ledger.trials))
            is_open = ledger.findings or ledger.doubts()
            return [] if is_open else [f"{graph.nodes[p].name} ({graph.nodes[p].op})" for p in sorted(declined)]

        if not (nodes := trial.reference.once(("namesakes", self.setup.route), handed_over)):
            return finding
        return finding.saying(
            f"That is MXNet's doing: the backend declines {listing(nodes, 3)}, and gets it because it takes another "
            "node of the same name. With a name of its own for each node, the model passes."
        )

    def _with_backtrace(self, trial: Trial, finding: Finding, scenario: Scenario | None) -> Finding:
        """Adds the native backtrace of a crash. That takes another run, in which the crash may not come again."""

        def printed() -> tuple[str, ...]:
            side = replace(self, setup=replace(self.setup, traces_crashes=True))
            if finding.scenario == GRADIENTS:
                with trial.reference.session.spool() as spool:
                    failure = Training(trial, spool).backward(side).failure
            else:
                failure = (side.run(scenario, None, tapped=False) if scenario else side.bind()).failure
            return failure.words if failure and failure.kind == "crash" else finding.printed

        if finding.kind != "crash" or finding.scenario == EDGES:
            return finding
        key = ("backtrace", causes.occurrence(finding), finding.scenario)
        return finding.but(printed=trial.reference.once(key, printed))
