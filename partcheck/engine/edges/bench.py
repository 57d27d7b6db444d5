"""Runs probes through the engine. Many share one graph, and only one that fails there too, alone, is a finding."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from partcheck.engine.candidate import Candidate, Kinship
from partcheck.engine.edges.judging import judge_edges
from partcheck.engine.edges.probes import Probe
from partcheck.engine.reference import Reference
from partcheck.engine.result import ScenarioResult
from partcheck.engine.scenarios import Pass, Scope, edge_pass
from partcheck.engine.static import examine
from partcheck.formats.checkpoint import Model
from partcheck.ir import operators, surgery
from partcheck.models.data import Inputs
from partcheck.models.feeds import Feeds
from partcheck.models.prepared import PreparedModel
from partcheck.numerics.edge_values import BETWEEN, HALVES, UNBOUNDED, USUAL
from partcheck.results import causes
from partcheck.results.finding import Finding
from partcheck.runtime.runtime import JobError

# Each costs about a second. Only a candidate that is wrong all over, or keeps crashing, needs more.
_MOST_RUNS = 40
# One at odd sizes, and one for the probes that the backend takes only at the model's.
_RUNS_IF_SOUND = 2


class Shown(NamedTuple):
    """What some probes showed, side by side."""

    findings: list[Finding]
    #: Those that the backend took, and those whose values were wrong.
    taken: list[Probe]
    wrong: list[Probe]
    passes: list[Pass]
    #: Holds the files that the passes read.
    feeds: Feeds


class Bench:
    def __init__(self, reference: Reference, candidate: Candidate, scope: Scope, gives_up: bool = False) -> None:
        """With `gives_up`, it makes no more runs than a sound candidate needs."""
        self._reference, self._candidate, self._scope = reference, candidate, scope
        self._runs, self._most_runs = 0, _RUNS_IF_SOUND if gives_up else _MOST_RUNS
        #: The probes that were put to the test, and the outcome of each that failed alone.
        self.tried: list[Probe] = []
        self.failed: dict[Probe, Shown] = {}
        #: Those that failed together with others, and that there was no time to try alone.
        self.unsettled: list[Probe] = []

    def screen(self, probes: Sequence[Probe]) -> None:
        """Single operators must come first: a region is not blamed again for one of them."""
        blamed = {place for probe in self.failed for place in probe.places}
        probes = [probe for probe in probes if blamed.isdisjoint(probe.places)]
        if self._runs >= self._most_runs:
            self.unsettled += probes
            return
        outcome = self.run(probes) if probes else None
        if outcome and not outcome.findings:
            self.tried += outcome.taken
        elif len(probes) == 1 and outcome:
            self.tried += probes
            self.failed[probes[0]] = outcome
        elif outcome and outcome.wrong:
            self.tried += [probe for probe in outcome.taken if probe not in outcome.wrong]
            for probe in outcome.wrong:
                self.screen([probe])
        elif len(probes) > 1:
            self.screen(probes[: len(probes) // 2])
            self.screen(probes[len(probes) // 2 :])

    def run(self, probes: Sequence[Probe]) -> Shown | None:
        """None if nothing can be said: the reference cannot run them, or the cutting itself upsets the backend."""
        self._runs += 1
        try:
            return self._run(probes, *self._sides(probes))
        except JobError:
            return None

    def _run(self, probes: Sequence[Probe], reference: Reference, candidate: Candidate) -> Shown | None:
        graph, feeds = reference.graph, reference.feeds
        partition, result = None, ScenarioResult()
        if candidate.setup.backend or candidate.setup.fusion or candidate.quantisation:
            partition, result = examine(reference, candidate, self._scope)
        # How rows of equal value are ordered is up to the kernel.
        has_ranks = len(probes) == 1 and any(node.op in operators.RANKING for node in graph.nodes)
        left_out = (BETWEEN, HALVES) if has_ranks else (BETWEEN,)
        passes = [edge_pass(feeds, kind) for kind in (USUAL, *reference.edge_kinds) if kind not in left_out]
        if not all(map(_concerns_size, result.findings)) or result.control_failure:
            return None
        heads = iter(graph.heads)
        members = {probe: set(graph.producers(islice(heads, len(probe.graph.heads)))) for probe in probes}
        if not result.findings:
            result = judge_edges(
                reference, candidate, passes, None if candidate.outputs_decide else partition, self._scope
            )
        if result.control_failure:
            return None
        is_partitioned = self._candidate.kinship is Kinship.PARTITIONED
        own = (partition.taken if partition else set()) if is_partitioned else set(range(len(graph.nodes)))
        wrong = {comparison.tensor.node for comparison in result.comparisons}
        taken, suspects = ([probe for probe in probes if members[probe] & places] for places in (own, wrong))
        return Shown(result.findings, taken, suspects, passes, feeds)

    def _sides(self, probes: Sequence[Probe]) -> tuple[Reference, Candidate]:
        ours, theirs = self._reference.model, self._candidate
        ranges = {name: limits for probe in probes for name, limits in probe.bounds.items() if limits != UNBOUNDED}
        weights = {name: blob for probe in probes for name, blob in probe.weights.items()}
        model = Model("an edge", surgery.side_by_side([probe.graph for probe in probes]), weights)
        feeds = Feeds(PreparedModel(ours.framework, model, Inputs(seed=ours.inputs.seed, ranges=ranges)))
        reference = Reference(feeds, self._reference.tolerance)
        if not theirs.has_own_graph:
            return reference, Candidate(feeds, theirs.setup, "edges")
        others = [probe.other or Model(model.label, probe.graph, feeds.weights) for probe in probes]
        weights = {name: blob for other in others for name, blob in other.weights.items()}
        model = Model(model.label, surgery.side_by_side([other.graph for other in others]), weights)
        own = Feeds(PreparedModel(theirs.model.framework, model, Inputs(seed=ours.inputs.seed), feeds.passes[0]))
        kinship, setup = Kinship.QUANTISED if theirs.quantisation else Kinship.SAME_MODEL, theirs.applied
        return reference, Candidate.standing_in_for(feeds, own, kinship, setup, "edges")


def _concerns_size(finding: Finding) -> bool:
    """A probe's inputs and their order are not the model's, so what a backend does to those is beside the point."""
    return finding.kind in ("error", "crash", "hang") or causes.is_wrong_output_form(finding)
