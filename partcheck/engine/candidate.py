"""The side under test: a graph on a build, and a way to get its executor."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto

from partcheck.engine.scenarios import Scenario
from partcheck.ir.blob import Blob
from partcheck.ir.counterparts import counterparts
from partcheck.ir.graph import Tensor
from partcheck.ir.operators import read_tensors
from partcheck.ir.quantised import Quantisation, read_quantisation
from partcheck.models.feeds import Feeds
from partcheck.models.prepared import PreparedModel
from partcheck.numerics.quanta import Calibration
from partcheck.protocol.facts import Bound, Observed
from partcheck.protocol.jobs import Bind, Forward, Setup, Step, Target
from partcheck.runtime.process import Outcome


class Kinship(Enum):
    """What the candidate is to the reference."""

    #: The reference's own model on the reference's own build, by some setup.
    PARTITIONED = auto()
    #: The same, where results that were saved earlier stand for the reference.
    AGAINST_SAVED = auto()
    #: A model whose tensors must all agree with their namesakes: on another build, say, or migrated.
    SAME_MODEL = auto()
    #: A model whose tensors may differ from their namesakes on purpose.
    OTHER_MODEL = auto()
    #: The reference with integer kernels, each of which is held to the operators that it stands for.
    QUANTISED = auto()
    #: A file for ONNX Runtime.
    ONNX = auto()


@dataclass(frozen=True)
class Candidate:
    feeds: Feeds
    setup: Setup
    label: str = ""
    kinship: Kinship = Kinship.PARTITIONED
    #: For a candidate with a graph of its own: its weights, and the reference's tensor for each of its own.
    weights: Mapping[str, Blob] = field(default_factory=dict)
    counterparts: Mapping[Tensor, Tensor] = field(default_factory=dict)
    #: Its own graph with the data shapes of a scenario that does not start at the model's.
    resized: Target | None = None
    quantisation: Quantisation | None = None
    #: How its ranges relate to the model's own data.
    calibration: Calibration = Calibration.UNRELATED
    #: The candidate whose backend made this model.
    source: Candidate | None = None

    @classmethod
    def standing_in_for(
        cls, reference: Feeds, feeds: Feeds, kinship: Kinship, setup: Setup, label: str = ""
    ) -> Candidate:
        """A candidate with a graph of its own, whose tensors are paired with the reference's by name."""
        ours, theirs = feeds.model, reference.model
        read = read_tensors(ours.graph)
        pairs = counterparts(ours.graph, ours.signature.tensors, theirs.graph, theirs.signature.tensors, read)
        # Shared weights are left to the steps, which may change them.
        weights = {name: blob for name, blob in feeds.weights.items() if blob != reference.weights.get(name)}
        if kinship is not Kinship.QUANTISED:
            return cls(feeds, setup, label, kinship, weights, pairs)
        plan = read_quantisation(theirs.graph, ours.graph, ours.signature.tensors)
        return cls(feeds, setup, label, kinship, weights, plan.floats, quantisation=plan)

    @property
    def model(self) -> PreparedModel:
        return self.feeds.model

    @property
    def target(self) -> Target:
        return self.resized or self.model.target

    @property
    def name(self) -> str:
        return ", ".join(filter(None, [f"route {self.setup.route}", self.label]))

    @property
    def has_own_graph(self) -> bool:
        return self.kinship in (Kinship.SAME_MODEL, Kinship.OTHER_MODEL, Kinship.QUANTISED)

    @property
    def outputs_decide(self) -> bool:
        return self.kinship is Kinship.OTHER_MODEL

    @property
    def control_route(self) -> str:
        return self.setup.route

    @property
    def closer(self) -> Candidate | None:
        """The same with more of its tensors to read, where that changes how it runs."""
        return None

    def bind(self, allocate: bool = True, in_series: bool = False, with_weights: bool = False) -> Outcome[Bound]:
        """`in_series` lets it follow other op lists in their process, which spares a fork and a load."""
        # What one route leaves behind in MXNet can hide a fault of another, so only the op list may differ in a series.
        series = (self.model, repr(replace(self.setup, ops=None)), allocate) if in_series else None
        job = Bind(
            self.model.target, self.applied, allocate, {**self.feeds.weights, **self.weights} if with_weights else {}
        )
        return self.model.framework.runtime.attempt(job, self.name, series=series)

    def run(
        self,
        scenario: Scenario,
        spool: str | None,
        tapped: bool,
        expected: Sequence[dict[Tensor, str] | None] = (),
        env: Mapping[str, str] | None = None,
    ) -> Outcome[list[Observed]]:
        """`env` is added to the build's environment, for this run."""
        setup = replace(self.applied, reload=scenario.name == "reload")
        steps = [self.own_step(each.step) for each in scenario.passes]
        known = list(expected) if expected and not self.has_own_graph else None
        target = self.target if self.has_own_graph else scenario.passes[0].target
        # A monitor does not show the ranges. So the inner tensors of a quantised graph become outputs.
        plan = self.quantisation if tapped else None
        target = replace(target, graph=plan.with_all_outputs()) if plan else target
        job = Forward(target, setup, steps, self.model.inputs.seed, spool, tapped and not plan, known)
        runtime = self.model.framework.runtime
        activity = self.name + ", with inner tensors read" * tapped
        outcome = self.model.attempt_passes(job, activity, runtime.with_env(env) if env else None)
        for observed in outcome.value or [] if self.has_own_graph else []:
            if plan:
                observed.taps = {head: [seen] for head, seen in zip(target.graph.heads, observed.outputs)}
                observed.own_tensors = {head: seen.blob for head, (seen,) in observed.taps.items() if seen.blob}
                del observed.outputs[len(plan.graph.heads) :]
            observed.taps = {self.counterparts[t]: s for t, s in observed.taps.items() if t in self.counterparts}
        return outcome

    @property
    def applied(self) -> Setup:
        """What is left to do to its graph."""
        return Setup(self.setup.route, traces_crashes=self.setup.traces_crashes) if self.source else self.setup

    def own_step(self, step: Step) -> Step:
        own_data = self.feeds.passes[0] if self.has_own_graph else {}
        feeds = {**own_data, **step.feeds, **self.weights}
        return step._replace(feeds={name: feeds[name] for name in self.model.signature.inputs})
