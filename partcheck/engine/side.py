"""A side: a model on a runtime. The reference and the candidate are both sides, and the engine knows no more of them.

A new kind of candidate implements `bind` and `run`. Every other method has a default that suits a backend which
changes the reference's own graph.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, ClassVar

from partcheck.diagnostics.interface import check_interface, moved_inputs
from partcheck.diagnostics.shapes import check_shapes
from partcheck.engine.correspondence import Correspondence, Relation
from partcheck.engine.result import Result
from partcheck.engine.saving import Evidence, float_evidence
from partcheck.engine.scenarios import GRADIENTS, ForwardRun, Scenario
from partcheck.engine.scope import Scope
from partcheck.ir.blob import Blob, Shape
from partcheck.ir.graph import Tensor
from partcheck.models.feeds import Feeds
from partcheck.models.prepared import PreparedModel
from partcheck.protocol.facts import Bound, Observed, Replayed, Trained
from partcheck.protocol.jobs import Backward, BindSpec, Setup, Step
from partcheck.results.finding import Finding
from partcheck.results.report import Run
from partcheck.runtime.process import Outcome

if TYPE_CHECKING:
    from typing import Self

    from partcheck.engine.probes.cutting import Probe
    from partcheck.engine.reference import Reference
    from partcheck.engine.trial import Trial

#: For each pass, the reference's digests where they are known. A tensor that matches need not be kept.
Expected = Sequence[dict[Tensor, str] | None]


@dataclass(frozen=True, eq=False)
class Side(ABC):
    feeds: Feeds
    setup: Setup
    label: str = ""
    correspondence: Correspondence = field(default_factory=Correspondence)
    #: The weights in which it differs from the reference. Shared ones come with each pass, which may change them.
    weights: Mapping[str, Blob] = field(default_factory=dict)

    #: Pieces of the model can be cut out, and run in the same way.
    can_be_cut: ClassVar[bool] = True
    #: Its nodes may run at the same time. Otherwise a difference between free and tapped runs is no race.
    may_race: ClassVar[bool] = True

    @property
    def model(self) -> PreparedModel:
        return self.feeds.model

    @property
    def name(self) -> str:
        return ", ".join(filter(None, [f"route {self.setup.route}", self.label]))

    @property
    def moved_inputs(self) -> list[str]:
        partition = self.correspondence.partition
        return moved_inputs(self.model.graph, partition.input_order) if partition else []

    # Binding and running.

    @abstractmethod
    def bind(self) -> Outcome[Bound]:
        """Gets as far as an executor, and says what the backend made of the graph."""

    @abstractmethod
    def run(
        self, scenario: Scenario, spool: str | None, tapped: bool, expected: Expected = ()
    ) -> Outcome[list[Observed]]:
        """Runs the passes on one executor. Tensors go to the file `spool`, under the reference's names for them."""

    def train(self, job: Backward) -> Outcome[Trained]:
        """Runs a training step once for each way of asking for gradients."""
        raise NotImplementedError

    def examine(self, reference: Reference, scope: Scope) -> tuple[Side, Result]:
        """Binds, and checks the result by name. Returns the side with all that is known of it then."""
        return self.examined(reference, scope, self.bind())

    def examined(self, reference: Reference, scope: Scope, outcome: Outcome[Bound]) -> tuple[Self, Result]:
        bound, model = outcome.value or Bound(), self.model
        allowed = scope.allowing(bound.partition).allowed_changes
        findings = list(check_interface(model.graph, model.aux, bound, allowed))
        # With other inputs, inference has nothing to agree with.
        findings = findings or list(check_shapes(model.graph, model.signature, bound, allowed))
        result = Result(findings)
        if outcome.failure and not findings:
            result = reference.control.account_for(self, outcome.failure, lambda side: side.bind(), "bind")
        partition = None if result.control_failure and not result.findings else bound.partition
        return replace(self, correspondence=self.correspondence.partitioned(partition)), result

    def own_step(self, step: Step) -> Step:
        """Returns the step with this side's own weights, and a value for each input that only it has."""
        own_data = self.feeds.passes[0] if self.correspondence.has_own_graph else {}
        feeds = {**own_data, **step.feeds, **self.weights}
        return step._replace(feeds={name: feeds[name] for name in self.model.signature.inputs})

    def own_target(self, run: ForwardRun) -> BindSpec | None:
        """Returns its graph at the sizes of this pass, or None if it does not take them."""
        if not self.correspondence.has_own_graph:
            return run.target
        shapes = {name: blob.spec.shape for name, blob in run.data.items()}
        return self.model.at(shapes, self.feeds.weights, must_fit=False)

    # What it can do, and what it costs.

    def refusal(self, check: str) -> str | None:
        """Says why it cannot be put through a check, if so."""
        return "this candidate cannot do that" if check in (GRADIENTS, "train", "reload") else None

    @property
    def is_bit_exact(self) -> bool:
        """Whether it runs the reference's own kernels, so that a sound one gives the very same bits."""
        return False

    @property
    def only_regroups(self) -> bool:
        """Whether it runs the reference's own kernels on the reference's own graph."""
        return self.is_bit_exact and not self.correspondence.is_foreign

    @property
    def is_from_a_library(self) -> bool:
        """Whether it runs the user's own backend, of which nobody knows what it keeps from one pass to the next."""
        return False

    @property
    def dearness(self) -> float:
        """How many times the usual it costs to judge its passes."""
        return 1

    def declared_sizes(self) -> list[dict[str, Shape]] | None:
        """Returns other shapes for its data, if it declares which it takes."""
        return None

    def suspect_sizes(self, reference: Reference) -> Iterable[dict[str, Shape]]:
        """Returns other shapes for its data, at which it is known to be likely to differ."""
        return ()

    def probes(self, trial: Trial) -> dict[Hashable, Probe] | None:
        """Returns the pieces to try alone, if the usual ones will not do."""
        return None if self.can_be_cut else {}

    # Other sides that follow from it.

    def against(self, reference: Feeds, relation: Relation) -> Self:
        """Returns it as a candidate with a graph of its own."""
        weights = {name: blob for name, blob in self.feeds.weights.items() if blob != reference.weights.get(name)}
        return replace(
            self, correspondence=Correspondence.between(reference.model, self.model, relation), weights=weights
        )

    def derived(self, reference: Feeds, own: Feeds | None, label: str) -> Side:
        """Returns the same way of running for another model. One with a graph of its own needs its `own`."""
        side = replace(self, feeds=own or reference, label=label, correspondence=self.correspondence.partitioned(None))
        return side.against(reference, self.correspondence.relation) if own else side

    @property
    def origin(self) -> Side:
        """The side that was given, if examining that made this one."""
        return self

    def plain(self) -> Side:
        """Returns its model without any backend."""
        return replace(self, setup=Setup(self.setup.route), label="without the backend")

    def on(self, feeds: Feeds) -> Side:
        """Returns the reference side for another model, such as a part of this one."""
        return replace(self.plain(), feeds=feeds)

    def with_all_taps(self) -> Side | None:
        """Returns the same with more of its tensors to read, if that changes how it runs."""
        return None

    def serialised(self) -> tuple[Side, str] | None:
        """Returns the same with one node running at a time, and the setting that does it."""
        return None

    # As a reference.

    def refusal_as_reference(self, check: str) -> str | None:
        return None

    def control_for(self, candidate: Side, is_exact: bool = False) -> Side | None:
        """Returns this model as the candidate would run it without its backend. `is_exact` rules out any fusion."""
        return self.plain()

    @property
    def may_depart(self) -> bool:
        """Whether its results may be others than those of its graph, run one node at a time."""
        return False

    def departures(self, trial: Trial, scenario: Scenario) -> Result:
        """Returns where they are others, with its outputs in each pass."""
        raise NotImplementedError

    # Judging and explaining.

    def replay(
        self, reference: Reference, run: ForwardRun, observed: Observed, is_exhaustive: bool = False
    ) -> Replayed:
        """Holds the tensors of one of its passes to the reference."""
        return reference.replay(run, observed, self.is_bit_exact, is_exhaustive)

    def assess(self, reference: Reference, replayed: Replayed) -> Result:
        """Returns what a replay shows besides its comparisons."""
        return Result()

    def evidence(
        self, reference: Reference, run: ForwardRun, observed: Observed, finding: Finding, places: list[int]
    ) -> Evidence | None:
        """Returns the inputs of these guilty nodes, and both sides' results."""
        return float_evidence(reference, run, observed, places)

    def explained(self, trial: Trial, finding: Finding, scenario: Scenario | None) -> Finding:
        """Adds what only this kind of side can say about a fault. `scenario` has the passes that showed it."""
        return finding

    def narrowed(self, trial: Trial, finding: Finding) -> Finding | None:
        """Returns a fault with its guilty nodes, if this kind of side has a way of its own to find them."""
        return None

    def annotate(self, reference: Reference, row: Run) -> list[str]:
        """Fills in its own columns of the report's row, and returns remarks."""
        return []
