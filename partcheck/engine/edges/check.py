"""Chooses a candidate's probes, finds sizes for them, and tells what they show in the model's own terms."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import msgspec

from partcheck.engine.candidate import Candidate
from partcheck.engine.edges import sizes
from partcheck.engine.edges.bench import Bench
from partcheck.engine.edges.probes import Probe, kernel_probes, pair_probes
from partcheck.engine.edges.quantised import quantised_probes
from partcheck.engine.edges.whole import judge_whole, whole_passes
from partcheck.engine.onnx.candidate import OnnxCandidate
from partcheck.engine.reference import Reference
from partcheck.engine.result import ScenarioResult
from partcheck.engine.scenarios import EDGES, Pass, Scope, failing_pass
from partcheck.errors import listing
from partcheck.ir import surgery
from partcheck.ir.blob import Blob
from partcheck.ir.graph import Graph
from partcheck.ir.partition import Partition
from partcheck.numerics.judgement import AGREED
from partcheck.protocol.jobs import Choose
from partcheck.results import causes
from partcheck.results.finding import Finding


class Exhibit(NamedTuple):
    """A small model that shows an edge's fault on its own data."""

    graph: Graph
    weights: Mapping[str, Blob]
    data: Mapping[str, Blob]


@dataclass
class EdgesChecked:
    result: ScenarioResult = field(default_factory=ScenarioResult)
    probes: int = 0
    #: By the places of each finding.
    exhibits: dict[tuple[int, ...], Exhibit] = field(default_factory=dict)
    #: The outlines of the regions and operators that it settles for later candidates too.
    kinds: frozenset[Hashable] = frozenset()


def probed_kinds(reference: Reference, candidate: Candidate, scope: Scope) -> set[Hashable]:
    return reference.once((EDGES, candidate.setup.route if scope.every_route else None), set)


def check_edges(
    reference: Reference, candidate: Candidate, partition: Partition | None, scope: Scope, so_far: ScenarioResult
) -> EdgesChecked | None:
    """None if there is nothing new to try. What is wrong already is left out, so that one fault stays one finding."""
    wrong = {place for finding in so_far.findings for place in finding.places}
    if not all(map(causes.is_located, so_far.findings)) or (wrong and candidate.outputs_decide):
        return None
    if isinstance(candidate, OnnxCandidate):
        return None if wrong else _on_the_whole_file(reference, candidate, scope)
    bench = Bench(reference, candidate, scope)
    if candidate.quantisation:
        bench.screen([probe for probe in quantised_probes(reference, candidate) if wrong.isdisjoint(probe.places)])
        return _told(reference, bench, {})
    if candidate.outputs_decide:
        agreed = {comparison.tensor for comparison in so_far.comparisons if comparison.judgement.status in AGREED}
        bench.screen(pair_probes(reference, candidate, agreed))
        checked = _told(reference, bench, {})
        checked.result.add(ScenarioResult() if bench.failed else judge_whole(reference, candidate, scope))
        return checked
    return _on_kernels(reference, candidate, partition, scope, bench, wrong)


def check_edges_early(
    reference: Reference, candidate: Candidate, partition: Partition | None, scope: Scope
) -> EdgesChecked | None:
    """For a partitioned candidate whose passes still run. None unless all is well, as those may yet say why not."""
    checked = _on_kernels(
        reference, candidate, partition, scope, Bench(reference, candidate, scope, gives_up=True), set()
    )
    return checked if checked and not (checked.result.findings or checked.result.doubts) else None


def _on_kernels(
    reference: Reference, candidate: Candidate, partition: Partition | None, scope: Scope, bench: Bench, wrong: set[int]
) -> EdgesChecked | None:
    done, every = probed_kinds(reference, candidate, scope), kernel_probes(reference, candidate, partition)
    fresh = {key: probe for key, probe in every.items() if key not in done and wrong.isdisjoint(probe.places)}
    if not fresh:
        return None
    origins = _resized(reference, fresh.values(), lambda graph: list(sizes.variants(graph)))
    bench.screen(list(origins))
    if left := _left_out(fresh.values(), bench, origins):
        again = _resized(reference, left, sizes.like_the_models)
        origins |= again
        bench.screen(list(again))
    checked = replace(_told(reference, bench, origins), kinds=frozenset(fresh))
    if left := _left_out(fresh.values(), bench, origins):
        names = listing(reference.graph.names(probe.instances[0][-1] for probe in left), 3)
        checked.result.remarks.append(
            f"No edge case was tried for {names}: on its own, it is too large or the backend skips it."
        )
    return checked


def _on_the_whole_file(reference: Reference, candidate: OnnxCandidate, scope: Scope) -> EdgesChecked:
    checked, graph = EdgesChecked(judge_whole(reference, candidate, scope)), reference.graph
    for finding in checked.result.findings:
        each = failing_pass(finding, whole_passes(reference, candidate))
        data = {name: each.step.feeds[name] for name in each.target.data}
        checked.exhibits[finding.places] = Exhibit(surgery.with_declared(graph, data), reference.feeds.weights, data)
    return checked


def _resized(
    reference: Reference, probes: Iterable[Probe], sizes_of: Callable[[Graph], list[Graph]]
) -> dict[Probe, Probe]:
    """Each probe at the first of its sizes that inference accepts, with the probe that it was made from."""
    choices = [(probe, sizes_of(probe.graph)) for probe in probes]
    chosen: list[int] = []
    while len(chosen) < len(choices):
        job = Choose([graphs for _, graphs in choices[len(chosen) :]], sizes.MOST_ELEMENTS)
        outcome = reference.model.attempt(job, "choosing sizes for edge cases")
        chosen += [*(outcome.value or []), *[-1] * bool(outcome.failure)]
    return {replace(probe, graph=graphs[n]): probe for (probe, graphs), n in zip(choices, chosen) if n >= 0}


def _left_out(probes: Iterable[Probe], bench: Bench, origins: Mapping[Probe, Probe]) -> list[Probe]:
    settled = {origins[probe] for probe in (*bench.tried, *bench.unsettled)}
    blamed = {place for probe in bench.failed for place in probe.places}
    return [probe for probe in probes if probe.is_needed and probe not in settled and blamed.isdisjoint(probe.places)]


def _told(reference: Reference, bench: Bench, origins: Mapping[Probe, Probe]) -> EdgesChecked:
    checked, graph = EdgesChecked(probes=len(bench.tried)), reference.graph
    for probe, shown in bench.failed.items():
        finding, origin = shown.findings[0], origins.get(probe, probe)
        each = failing_pass(finding, shown.passes)
        # If even the usual values fail, it may be the size that does it.
        at_own_size = bench.run([origin]) if each is shown.passes[0] and origin.graph != probe.graph else shown
        if finding.kind != "values" and at_own_size and at_own_size.findings and each is shown.passes[0]:
            continue  # It fails where the model's own nodes did not, so it is the cutting that upsets the backend.
        only_size = at_own_size is not None and not at_own_size.findings
        checked.result.findings.append(_placed(graph, finding, probe, each, only_size))
        feeds = {name: blob.inline() for name, blob in each.step.feeds.items()}
        data = {name: feeds.pop(name) for name in each.target.data}
        checked.exhibits[probe.places] = Exhibit(each.target.graph, feeds, data)
    if bench.unsettled and not checked.result.findings:
        names = listing(graph.names(probe.instances[0][-1] for probe in bench.unsettled), 3)
        checked.result.doubts.append(
            f"Edge cases of {names} failed in a batch with others, and were not retried alone."
        )
    return checked


def _placed(graph: Graph, finding: Finding, probe: Probe, each: Pass, only_size: bool) -> Finding:
    shapes = listing(dict.fromkeys(str(each.step.feeds[name].spec.shape) for name in each.target.data))
    edge = (
        f"with an input of shape {shapes}, and not at the model's own size"
        if only_size
        else f"on {each.label}, of shape {shapes}"
    )
    names, others = listing(graph.names(probe.instances[0])), len(probe.instances) - 1
    alike = f" The model has {others} more of the same kind." if others else ""
    return msgspec.structs.replace(
        finding,
        message=f"{finding.message.removesuffix('.')}. It shows when {names} runs alone {edge}.{alike}",
        names=(),
        nodes=graph.names(probe.places),
        places=probe.places,
        stage=f"shape {shapes}" if only_size else each.label,
    )
