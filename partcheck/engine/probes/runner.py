"""Runs probes through the driver. Many share one graph, and only one that fails there too, alone, is a finding."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from partcheck.engine.correspondence import Relation
from partcheck.engine.probes.cutting import Probe
from partcheck.engine.result import Counterexample, Result
from partcheck.engine.scenarios import EDGES, ForwardRun, Scenario, edge_pass, failing_pass
from partcheck.engine.scope import INTERFACE, VALUES
from partcheck.engine.side import Side
from partcheck.engine.trial import Trial
from partcheck.errors import listing
from partcheck.formats.checkpoint import Model
from partcheck.ir import operators, sizes, surgery
from partcheck.ir.graph import Graph
from partcheck.models.data import Inputs
from partcheck.models.feeds import Feeds
from partcheck.models.prepared import PreparedModel
from partcheck.numerics.edge_values import BETWEEN, HALVES, UNBOUNDED, USUAL
from partcheck.protocol.jobs import Choose
from partcheck.results import causes
from partcheck.results.finding import Finding
from partcheck.runtime.runtime import JobError

# Each costs about a second. Only a candidate that is wrong all over, or keeps crashing, needs more.
_MOST_RUNS = 40


class Shown(NamedTuple):
    """What some probes showed, side by side."""

    findings: list[Finding]
    #: Those that the backend took, and those whose values were wrong.
    taken: list[Probe]
    wrong: list[Probe]
    passes: list[ForwardRun]
    #: Holds the files that the passes read.
    feeds: Feeds


class ProbeRunner:
    def __init__(self, trial: Trial) -> None:
        self._trial, self._graph, self._runs = trial, trial.reference.graph, 0
        #: For each probe at another size, the one that it was made from.
        self._origins: dict[Probe, Probe] = {}
        #: The probes that passed, and what each showed that failed alone.
        self._passed: list[Probe] = []
        self._failed: dict[Probe, Shown] = {}
        #: Those that failed together with others, and that there was no time to try alone.
        self._unsettled: list[Probe] = []

    def run(self, probes: Sequence[Probe]) -> Result:
        """Tries each probe at a small odd size, unless it brings its own model, and then at the model's size."""
        free = [probe for probe in probes if not probe.other]
        self._screen([*self._resized(free, lambda graph: list(sizes.variants(graph))), *(p for p in probes if p.other)])
        self._screen(self._resized(self._left_out(free), sizes.like_the_models))
        result = Result(probes=len(self._passed))
        for probe, shown in self._failed.items():
            self._report(probe, shown, result)
        if self._unsettled and not result.findings:
            names = self._names(self._unsettled)
            result.doubts.append(f"Edge cases of {names} failed in a batch with others, and were not retried alone.")
        if left := self._left_out(free):
            names = self._names(left)
            result.remarks.append(
                f"No edge case was tried for {names}: on its own, it is too large or the backend skips it."
            )
        return result

    def _resized(self, probes: Sequence[Probe], sizes_of: Callable[[Graph], list[Graph]]) -> list[Probe]:
        """Returns each probe at the first of its sizes that inference accepts."""
        choices = [sizes_of(probe.graph) for probe in probes]
        chosen: list[int] = []
        while len(chosen) < len(choices):
            job = Choose(choices[len(chosen) :], sizes.MOST_ELEMENTS)
            outcome = self._trial.reference.model.attempt(job, "choosing sizes for edge cases")
            chosen += [*(outcome.value or []), *([-1] if outcome.failure else [])]
        resized = {
            replace(probe, graph=graphs[n]): probe for probe, graphs, n in zip(probes, choices, chosen) if n >= 0
        }
        self._origins |= resized
        return list(resized)

    def _left_out(self, probes: Sequence[Probe]) -> list[Probe]:
        settled = {self._origins.get(probe) for probe in (*self._passed, *self._unsettled)}
        return [probe for probe in self._unblamed(probes) if probe.is_needed and probe not in settled]

    def _unblamed(self, probes: Sequence[Probe]) -> list[Probe]:
        blamed = {place for probe in self._failed for place in probe.places}
        return [probe for probe in probes if blamed.isdisjoint(probe.places)]

    def _screen(self, probes: Sequence[Probe]) -> None:
        """Single operators must come first: a region is not blamed again for one of them."""
        probes = self._unblamed(probes)
        if not probes or self._runs >= _MOST_RUNS:
            self._unsettled += probes
            return
        shown = self._show(probes)
        if shown and not shown.findings:
            self._passed += shown.taken
        elif shown and len(probes) == 1:
            self._failed[probes[0]] = shown
        elif shown and shown.wrong:
            self._passed += [probe for probe in shown.taken if probe not in shown.wrong]
            for probe in shown.wrong:
                self._screen([probe])
        elif len(probes) > 1:
            self._screen(probes[: len(probes) // 2])
            self._screen(probes[len(probes) // 2 :])

    def _show(self, probes: Sequence[Probe]) -> Shown | None:
        """Returns None if nothing can be said: the reference cannot run them, or the cutting upsets the backend."""
        self._runs += 1
        try:
            feeds, candidate = self._sides(probes)
            reference, graph = self._trial.reference.derived(feeds), feeds.model.graph
            # How rows of equal value are ordered is up to the kernel.
            has_ranks = len(probes) == 1 and any(node.op in operators.RANKING for node in graph.nodes)
            left_out = (BETWEEN, HALVES) if has_ranks else (BETWEEN,)
            passes = [edge_pass(feeds, kind) for kind in (USUAL, *reference.edge_kinds) if kind not in left_out]
            (trial,) = self._trial.derive(
                reference, [candidate], INTERFACE, VALUES, passes=Scenario(EDGES, passes)
            ).trials
        except JobError:
            return None
        if not all(map(_concerns_size, trial.results[INTERFACE].findings)) or trial.result.control_failure:
            return None
        heads = iter(graph.heads)
        members = {probe: set(graph.producers(islice(heads, len(probe.graph.heads)))) for probe in probes}
        wrong = {comparison.tensor.node for comparison in trial.result.comparisons}
        taken, suspects = (
            [p for p in probes if members[p] & places] for places in (trial.correspondence.changed(graph), wrong)
        )
        return Shown(trial.result.findings, taken, suspects, passes, feeds)

    def _sides(self, probes: Sequence[Probe]) -> tuple[Feeds, Side]:
        ours, theirs = self._trial.reference.model, self._trial.candidate
        ranges = {name: limits for probe in probes for name, limits in probe.bounds.items() if limits != UNBOUNDED}
        weights = {name: blob for probe in probes for name, blob in probe.weights.items()}
        model = Model("an edge", surgery.side_by_side([probe.graph for probe in probes]), weights)
        feeds = Feeds(PreparedModel(ours.framework, model, Inputs(seed=ours.inputs.seed, ranges=ranges)))
        if not theirs.correspondence.has_own_graph:
            return feeds, theirs.derived(feeds, None, "edges")
        others = [probe.other or Model(model.label, probe.graph, feeds.weights) for probe in probes]
        weights = {name: blob for other in others for name, blob in other.weights.items()}
        model = Model(model.label, surgery.side_by_side([other.graph for other in others]), weights)
        own = Feeds(PreparedModel(theirs.model.framework, model, Inputs(seed=ours.inputs.seed), feeds.passes[0]))
        side = theirs.derived(feeds, own, "edges")
        # Each tensor of a pair of nodes is an output.
        return feeds, side.against(feeds, Relation.TENSORS) if side.correspondence.outputs_decide else side

    def _report(self, probe: Probe, shown: Shown, result: Result) -> None:
        finding, origin = shown.findings[0], self._origins.get(probe, probe)
        run = failing_pass(finding, shown.passes)
        is_usual = run is shown.passes[0]
        # If even the usual values fail, it may be the size that does it.
        at_own_size = self._show([origin]) if is_usual and origin.graph != probe.graph else shown
        if finding.kind != "values" and is_usual and at_own_size and at_own_size.findings:
            # It fails where the model's own nodes did not, so the cutting may be what upsets the backend.
            result.doubts.append(
                f"No edge case could be tried for {self._names([probe])}, as it fails alone. {finding.message}"
            )
            return
        shapes = listing(dict.fromkeys(str(run.step.feeds[name].spec.shape) for name in run.target.data))
        if at_own_size is not None and not at_own_size.findings:
            stage, edge = f"shape {shapes}", f"with an input of shape {shapes}, and not at the model's own size"
        else:
            stage, edge = run.label, f"on {run.label}, of shape {shapes}"
        alike = f" The model has {len(probe.instances) - 1} more of the same kind." if probe.instances[1:] else ""
        finding = finding.saying(
            f"It shows when {listing(self._graph.names(probe.instances[0]))} runs alone {edge}.{alike}"
        )
        nodes = self._graph.names(probe.places)
        result.findings.append(finding.but(names=(), nodes=nodes, places=probe.places, stage=stage))
        result.probes += 1
        feeds = {name: blob.inline() for name, blob in run.step.feeds.items()}
        data = {name: feeds.pop(name) for name in run.target.data}
        result.counterexamples[probe.places] = Counterexample(run.target.graph, feeds, data)

    def _names(self, probes: Sequence[Probe]) -> str:
        return listing(self._graph.names(probe.instances[0][-1] for probe in probes), 3)


def _concerns_size(finding: Finding) -> bool:
    """A probe's inputs and their order are not the model's, so what a backend does to those is beside the point."""
    return finding.kind in ("error", "crash", "hang") or causes.is_wrong_output_form(finding)
