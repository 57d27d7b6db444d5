"""Results that were saved earlier, as the reference: a recording, or outputs alone.

The old build is gone, so the roles turn round. The new build replays the graph on the saved tensors.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from partcheck.diagnostics import values
from partcheck.engine.reference import Reference
from partcheck.engine.result import Result
from partcheck.engine.scenarios import DEFAULT, GRADIENTS, Scenario
from partcheck.engine.side import Side
from partcheck.engine.trial import Trial
from partcheck.formats.recording import Recording
from partcheck.ir.blob import Blob, digest
from partcheck.ir.graph import Graph, Tensor
from partcheck.ir.pairing import paired_tensors
from partcheck.numerics.judgement import Status
from partcheck.protocol.facts import Comparison, Observed, Seen
from partcheck.releases.explanation import explained
from partcheck.sides.mxnet import MXNetSide


@dataclass(frozen=True, eq=False, kw_only=True)
class SavedSide(MXNetSide):
    outputs: list[Blob]
    recording: Recording | None

    def refusal_as_reference(self, check: str) -> str | None:
        return "saved results hold no gradients" if check == GRADIENTS else None

    def control_for(self, candidate: Side, is_exact: bool = False) -> Side | None:
        """What this build gives without a backend is no excuse here: it is the very thing that is under test."""
        if isinstance(candidate, MXNetSide) and (is_exact or not candidate.setup.backend):
            return None
        return super().control_for(candidate, is_exact)

    @property
    def may_depart(self) -> bool:
        return True

    def departures(self, trial: Trial, scenario: Scenario) -> Result:
        if scenario.name != DEFAULT:
            return Result()
        graph, comparisons = self.model.graph, list(map(_turned_round, self._replayed(trial.reference)))
        findings, remarks = list(values.check_values(graph, (), comparisons)), list(values.remarks(graph, comparisons))
        if self.recording:
            findings = explained(
                findings, graph, self.model.signature.tensors, self.recording.mxnet, self.framework.build.version
            )
        elif findings:
            remarks.append("Outputs alone cannot locate a change. A recording from `partcheck record` can.")
        return Result(findings, list(values.doubts(graph, comparisons)), remarks, comparisons, [self.outputs])

    def _replayed(self, reference: Reference) -> list[Comparison]:
        model, recording, first = self.model, self.recording, reference.default_scenario.passes[0]
        seen = list(map(self._seen, self.outputs))
        taps: dict[Tensor, list[Seen]] = {}
        if recording:
            specs = {tensor: blob.spec for tensor, blob in recording.tensors.items()}
            pairs = paired_tensors(recording.graph, specs, model.graph, model.signature.tensors)
            taps = {ours: [self._seen(recording.tensors[theirs])] for theirs, ours in pairs.items()}
        comparisons = reference.replay(first, Observed(seen, taps)).comparisons
        if recording and values.having(Status.WRONG, comparisons) and not self._is_the_model_of(recording):
            alone = reference.replay(first, Observed(seen)).comparisons
            return comparisons if values.having(Status.WRONG, alone) else alone
        return comparisons

    def _is_the_model_of(self, recording: Recording) -> bool:
        def identity(graph: Graph, weights: Mapping[str, Blob]) -> object:
            nodes = [(node.name, node.inputs, node.is_variable or node.op_attrs) for node in graph.nodes]
            return nodes, {name: recording.digest(blob) for name, blob in weights.items()}

        return identity(self.model.graph, self.feeds.weights) == identity(recording.graph, recording.weights)

    def _seen(self, blob: Blob) -> Seen:
        return Seen(self.recording.digest(blob) if self.recording else digest(blob.load()), blob)


def _turned_round(comparison: Comparison) -> Comparison:
    """It is the saved value that was expected."""
    worst = comparison.judgement.worst
    worst = worst and worst._replace(got=worst.expected, expected=worst.got)
    return comparison._replace(judgement=comparison.judgement._replace(worst=worst))
