"""Judges one pass of a quantised candidate."""

from __future__ import annotations

from partcheck.checks import quantised
from partcheck.engine.candidate import Candidate
from partcheck.engine.reference import Reference
from partcheck.engine.result import ScenarioResult
from partcheck.engine.scenarios import Pass
from partcheck.ir.graph import Tensor
from partcheck.protocol.facts import Observed, Replayed
from partcheck.protocol.jobs import Replay, ReplayQuantised


def replay_quantised(
    reference: Reference, candidate: Candidate, each: Pass, observed: Observed, keep: frozenset[Tensor] = frozenset()
) -> Replayed:
    plan, feeds = candidate.quantisation, candidate.own_step(each.step).feeds
    assert plan
    tensors = {Tensor(place): feeds[node.name] for place, node in plan.graph.variables()} | observed.own_tensors
    floats = Replay(each.target, each.step, observed, reference.tolerance, reference.model.inputs.seed, keep=keep)
    is_first = each.label == reference.default_scenario.passes[0].label
    job = ReplayQuantised(floats, plan, tensors, candidate.calibration, measures_loss=is_first)
    return reference.model.require(job, f"reference, {each.label}")


def beyond_kernels(reference: Reference, replayed: Replayed) -> ScenarioResult:
    graph = reference.graph
    return ScenarioResult(
        list(quantised.check_ranges(graph, replayed.ranges)),
        [*quantised.range_doubts(graph, replayed.ranges), *quantised.unstudied_doubt(graph, replayed.unstudied)],
        losses=replayed.losses,
        shortcuts=replayed.shortcuts,
    )
