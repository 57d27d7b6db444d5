"""Puts examples side by side in one graph, and that through the driver: on edge values, and with other weights."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import islice
from typing import NamedTuple

from partcheck.diagnostics.values import having
from partcheck.engine import scenarios
from partcheck.engine.correspondence import Relation
from partcheck.engine.probes.examples import Example
from partcheck.engine.reference import Reference
from partcheck.engine.result import STOPPED
from partcheck.engine.scenarios import EDGES, NEW_WEIGHTS, SECOND_EXECUTOR, ForwardRun, Scenario, edge_pass
from partcheck.engine.scope import INTERFACE, VALUES
from partcheck.engine.side import Side
from partcheck.engine.trial import Trial
from partcheck.formats.checkpoint import Model
from partcheck.ir import operators, surgery
from partcheck.models.data import Inputs
from partcheck.models.feeds import Feeds
from partcheck.models.prepared import PreparedModel
from partcheck.numerics.edge_values import BETWEEN, HALVES, KINDS, UNBOUNDED, USUAL
from partcheck.numerics.judgement import Judgement, Status
from partcheck.protocol.facts import Comparison
from partcheck.results import causes
from partcheck.results.finding import Finding
from partcheck.runtime.runtime import JobError


class Shown(NamedTuple):
    """What some examples showed, side by side."""

    findings: list[Finding]
    #: Those that the backend took.
    taken: list[Example]
    #: Those whose values were wrong, and those that were just beyond rounding, each with its largest error.
    wrong: dict[Example, Judgement]
    near: dict[Example, Judgement]
    passes: list[ForwardRun]
    #: Holds the files that the passes read.
    feeds: Feeds


def show(trial: Trial, examples: Sequence[Example], like: ForwardRun | None = None) -> Shown | None:
    """Returns None if nothing can be said: the reference cannot run them, or the cutting upsets the backend.

    With a pass that they should be `like`, the others are left out where that one can do without them.
    """
    try:
        feeds, candidate = _sides(trial, examples)
        reference, graph = trial.reference.derived(feeds), feeds.model.graph
        passes = _passes(trial, reference, examples, like)
        (tried,) = trial.derive(reference, [candidate], INTERFACE, VALUES, passes=Scenario(EDGES, passes)).trials
    except JobError:
        return None
    result = tried.result
    if not all(map(_concerns_size, tried.results[INTERFACE].findings)) or result.control_failure:
        return None
    heads = iter(graph.heads)
    owners = {place: each for each in examples for place in graph.producers(islice(heads, len(each.graph.heads)))}

    def largest(comparisons: Iterable[Comparison]) -> dict[Example, Judgement]:
        ranked = sorted(comparisons, key=lambda each: each.judgement.error)
        return {owners[each.tensor.node]: each.judgement for each in ranked if each.tensor.node in owners}

    taken = {owners[place] for place in tried.correspondence.changed(graph) if place in owners}
    wrong, near = (largest(having(status, result.comparisons)) for status in (Status.WRONG, Status.UNDECIDED))
    return Shown(result.findings, [each for each in examples if each in taken], wrong, near, passes, feeds)


def _passes(
    trial: Trial, reference: Reference, examples: Sequence[Example], like: ForwardRun | None
) -> list[ForwardRun]:
    feeds = reference.feeds
    if like and like.label in KINDS:
        return [edge_pass(feeds, like.label)]
    # How rows of equal value are ordered is up to the kernel.
    has_ranks = len(examples) == 1 and reference.graph.uses(operators.RANKING)
    left_out = (BETWEEN, HALVES) if has_ranks else (BETWEEN,)
    passes = [edge_pass(feeds, kind) for kind in (USUAL, *reference.edge_kinds) if kind not in left_out]
    if any(example.probe.is_rigid for example in examples):
        return passes
    # A cache that the model has shown stale needs no more proof.
    result = trial.results.get(NEW_WEIGHTS)
    if (
        result
        and not result.findings
        and result.skip in (None, STOPPED)
        and (like or any(example.is_first for example in examples))
    ):
        passes += scenarios.with_new_weights(feeds, passes[0], scenarios.EACH_ROLE)
        passes += scenarios.with_one_new_element(feeds, passes[-1])
    failed = trial.results.get(SECOND_EXECUTOR)
    return passes if failed and failed.findings else passes + scenarios.with_trained_weights(feeds, passes[0])


def _sides(trial: Trial, examples: Sequence[Example]) -> tuple[Feeds, Side]:
    ours, theirs = trial.reference.model, trial.candidate
    ranges = {name: limits for each in examples for name, limits in each.bounds.items() if limits != UNBOUNDED}
    weights = {name: blob for each in examples for name, blob in each.probe.weights.items()}
    model = Model("an edge", surgery.side_by_side([each.graph for each in examples]), weights)
    feeds = Feeds(PreparedModel(ours.framework, model, Inputs(seed=ours.inputs.seed, ranges=ranges)))
    if not theirs.correspondence.has_own_graph:
        return feeds, theirs.derived(feeds, None, "edges")
    others = [each.probe.other or Model(model.label, each.graph, feeds.weights) for each in examples]
    weights = {name: blob for other in others for name, blob in other.weights.items()}
    model = Model(model.label, surgery.side_by_side([other.graph for other in others]), weights)
    own = Feeds(PreparedModel(theirs.model.framework, model, Inputs(seed=ours.inputs.seed), feeds.passes[0]))
    side = theirs.derived(feeds, own, "edges")
    # Each tensor of a pair of nodes is an output.
    return feeds, side.against(feeds, Relation.TENSORS) if side.correspondence.outputs_decide else side


def _concerns_size(finding: Finding) -> bool:
    """A probe's inputs and their order are not the model's, so what a backend does to those is beside the point."""
    return finding.kind in ("error", "crash", "hang") or causes.is_wrong_output_form(finding)
