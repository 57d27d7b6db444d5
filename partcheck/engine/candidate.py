"""The side under test: a graph on a build, and a way to get its executor."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from partcheck.engine.scenarios import Scenario
from partcheck.ir.blob import Blob
from partcheck.ir.counterparts import counterparts
from partcheck.ir.graph import Tensor
from partcheck.models.prepared import Subject
from partcheck.protocol.facts import Observed
from partcheck.protocol.jobs import Forward, Setup, Step
from partcheck.runtime.process import Outcome


@dataclass(frozen=True)
class Candidate:
    subject: Subject
    setup: Setup
    label: str = ""
    #: For a candidate with a graph of its own: its weights, and the reference's tensor for each of its own.
    weights: Mapping[str, Blob] = field(default_factory=dict)
    counterparts: Mapping[Tensor, Tensor] | None = None
    #: Between two different models, tensors that share a name may differ on purpose, and only help to locate.
    outputs_decide: bool = False

    @classmethod
    def standing_in_for(
        cls, reference: Subject, subject: Subject, setup: Setup, outputs_decide: bool = False
    ) -> Candidate:
        """A candidate with a graph of its own, whose tensors are paired with the reference's by name."""
        specs, reference_specs = subject.target.signature.tensors, reference.target.signature.tensors
        pairs = counterparts(subject.graph, specs, reference.graph, reference_specs)
        # Shared weights are left to the steps, which may change them.
        weights = {name: blob for name, blob in subject.weights.items() if blob != reference.weights.get(name)}
        return cls(subject, setup, "", weights, pairs, outputs_decide)

    @property
    def name(self) -> str:
        return ", ".join(filter(None, [f"route {self.setup.route}", self.label]))

    def unpartitioned(self) -> Candidate:
        return replace(self, setup=Setup(self.setup.route), label="without the backend")

    def run(
        self,
        scenario: Scenario,
        spool: str | None,
        tapped: bool,
        expected: Sequence[dict[Tensor, str] | None] = (),
    ) -> Outcome[list[Observed]]:
        subject = self.subject
        setup = replace(self.setup, reload=scenario.name == "reload")
        steps = [self.own_step(each.step) for each in scenario.passes]
        known = list(expected) if expected and self.counterparts is None else None
        job = Forward(subject.target, setup, steps, subject.side.options.seed, spool, tapped, known)
        outcome = subject.side.runtime.attempt(job, self.name + ", tapped" * tapped, subject.is_large)
        if self.counterparts is not None:
            for observed in outcome.value or []:
                observed.taps = {self.counterparts[t]: s for t, s in observed.taps.items() if t in self.counterparts}
        return outcome

    def own_step(self, step: Step) -> Step:
        own_data = self.subject.passes[0] if self.counterparts is not None else {}
        feeds = {**own_data, **step.feeds, **self.weights}
        return step._replace(feeds={name: feeds[name] for name in self.subject.target.signature.inputs})
