"""An ONNX model in one session of ONNX Runtime, as the reference or as a candidate."""

from __future__ import annotations

import json
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from partcheck.engine.probes.cutting import Probe
from partcheck.engine.reference import Reference
from partcheck.engine.result import Result
from partcheck.engine.scenarios import GRADIENTS, NEW_WEIGHTS, Scenario
from partcheck.engine.scope import Scope
from partcheck.engine.side import Expected, Side
from partcheck.engine.trial import Trial
from partcheck.errors import PartcheckError
from partcheck.ir.blob import Shape
from partcheck.ir.graph import Tensor
from partcheck.ir.onnx_graph import Port, other_lengths
from partcheck.ir.onnx_operators import AXES, overhangs
from partcheck.models.feeds import Feeds
from partcheck.protocol.facts import Bound, Observed
from partcheck.protocol.jobs import BindSpec, Job, Setup
from partcheck.protocol.onnx_jobs import CPU_PROVIDER, PROVIDER
from partcheck.protocol.provider_jobs import Assign, Assignment, Provider, RunSession, Source
from partcheck.results.finding import Finding
from partcheck.runtime.process import Outcome
from partcheck.runtime.runtime import Result as Made
from partcheck.runtime.runtime import Runtime
from partcheck.sides.provider import blame, pieces

if TYPE_CHECKING:
    from partcheck.results.report import Run

ROUTE = "session"
_LEAST_PATIENCE_S = 120


@dataclass(frozen=True, eq=False, kw_only=True)
class ProviderSide(Side):
    #: It has the user's plugins, which the reference's runtime never loads.
    runtime: Runtime
    provider: Provider = Provider()  # noqa: RUF009
    #: The user's file, if this is the whole model.
    path: str = ""
    taps: frozenset[Tensor] = frozenset()

    may_race = False

    def using(self, provider: Provider) -> ProviderSide:
        return replace(self, provider=provider, setup=Setup(ROUTE, provider.name or None))

    def source(self, target: BindSpec) -> Source:
        return Source(target, self.feeds.weights, self.path)

    def attempt(self, job: Job[Made], activity: str) -> Outcome[Made]:
        patience = _LEAST_PATIENCE_S + self.model.cost / 1e9
        outcome = self.runtime.attempt(job, activity, self.model.is_large, patience=patience)
        if outcome.failure and outcome.failure.stage == PROVIDER:
            raise PartcheckError(f"{self.provider.name} does not start: {outcome.failure.line}. Check its build.")
        return outcome

    def _assign(self) -> Outcome[Assignment]:
        source = self.source(self.model.target)
        with self.runtime.session.scratch_folder() as scratch:
            job = Assign(source._replace(weights={}) if self.path else source, self.provider, scratch)
            return self.attempt(job, self.name)

    def bind(self) -> Outcome[Bound]:
        return _as_bound(self._assign())

    def examine(self, reference: Reference, scope: Scope) -> tuple[Side, Result]:
        outcome = self._assign()
        side, result = self.examined(reference, scope, _as_bound(outcome))
        # With nothing else to read, the outputs stand for a tapped run.
        taps = outcome.value.boundaries - set(self.model.graph.heads) if outcome.value else frozenset()
        return replace(side, taps=taps), result

    def run(
        self, scenario: Scenario, spool: str | None, tapped: bool, expected: Expected = ()
    ) -> Outcome[list[Observed]]:
        steps, taps = [run.step for run in scenario.passes], self.taps if tapped else frozenset()
        source, seed = self.source(scenario.passes[0].target), self.model.inputs.seed
        job = RunSession(source, self.provider, steps, seed, spool or self.feeds.new_path(), taps, tapped)
        return self.attempt(job, self.name + ", with inner tensors read" * bool(taps))

    def refusal(self, check: str) -> str | None:
        is_refused = check in (GRADIENTS, NEW_WEIGHTS, "train", "reload")
        return "a session runs inference, on the weights that it was made with" if is_refused else None

    @property
    def is_from_a_library(self) -> bool:
        return bool(self.runtime.libraries) and self.provider.name not in ("", CPU_PROVIDER)

    def declared_sizes(self) -> list[dict[str, Shape]]:
        variables = [node for _, node in self.model.graph.variables() if AXES in node.attrs]
        ports = [Port(node.name, (axes := json.loads(node.attrs[AXES])) and tuple(axes), "") for node in variables]
        return list(filter(self._is_long_enough, other_lengths(ports, self.feeds.model.data_shapes)))

    def _is_long_enough(self, shapes: dict[str, Shape]) -> bool:
        windows = [node for _, node in self.model.graph.operators() if "kernel_shape" in node.attrs]
        is_longer = all(a >= b for name, own in self.feeds.model.data_shapes.items() for a, b in zip(shapes[name], own))
        target = None if is_longer or not windows else self.model.at(shapes, self.feeds.weights)
        specs = target.signature.tensors if target else {}
        return not any(overhangs(node, specs[node.inputs[0]].shape) for node in windows if node.inputs[0] in specs)

    def probes(self, trial: Trial) -> dict[Hashable, Probe]:
        return pieces.probes(trial)

    def derived(self, reference: Feeds, own: Feeds | None, label: str) -> ProviderSide:
        return replace(
            self, feeds=reference, label=label, path="", correspondence=self.correspondence.partitioned(None)
        )

    def on(self, feeds: Feeds) -> Side:
        return replace(self.plain(), feeds=feeds, path="")

    def plain(self) -> ProviderSide:
        return replace(self.using(Provider()), label="with optimisations off", taps=frozenset())

    def control_for(self, candidate: Side, is_exact: bool = False) -> Side | None:
        """Some releases change a graph even with optimisations off, so the same wrong values excuse nothing."""
        return None if is_exact else self.plain()

    def with_all_taps(self) -> Side | None:
        """A provider may show nothing between its nodes. On the CPU, the nodes that stay are the reference's own."""
        every = frozenset(t for t in self.model.signature.tensors if not self.model.graph.nodes[t.node].is_variable)
        return replace(self, taps=every) if self.path and self.provider.name != CPU_PROVIDER else None

    def narrowed(self, trial: Trial, finding: Finding) -> Finding:
        return blame.narrowed(self, trial, finding)

    def annotate(self, reference: Reference, row: Run) -> list[str]:
        is_idle = self.correspondence.partition and not self.correspondence.differs
        is_provider = self.provider.name != CPU_PROVIDER
        return [f"{self.provider.name} took no node, and left all to the CPU."] if is_idle and is_provider else []


def _as_bound(outcome: Outcome[Assignment]) -> Outcome[Bound]:
    return Outcome(Bound(outcome.value.partition) if outcome.value else None, outcome.failure)
