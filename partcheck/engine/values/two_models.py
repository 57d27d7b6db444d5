"""What holds only between two models: their inner tensors may differ on purpose, and each rounds in its own way."""

from __future__ import annotations

import math
from collections.abc import Hashable

from partcheck.checks import values
from partcheck.engine.candidate import Candidate
from partcheck.engine.reference import Reference
from partcheck.engine.result import ScenarioResult
from partcheck.engine.scenarios import DEFAULT, Pass, Scenario
from partcheck.errors import listing
from partcheck.ir import operators
from partcheck.ir.bfloat16 import BFLOAT16
from partcheck.ir.graph import Graph, Node, Tensor
from partcheck.numerics.judgement import AGREED, Judgement, Status
from partcheck.numerics.precision import coarsest
from partcheck.protocol.facts import Comparison, Observed
from partcheck.protocol.jobs import Setup

# No rewrite of a formula rounds by more, so a larger error is not worth the runs that it takes to ask.
_MOST_ROUNDING = 0.05
_NO_EFFECT = ("Dropout", "_copy", "BlockGrad")


def let_outputs_decide(
    reference: Reference, candidate: Candidate, each: Pass, observed: Observed, judged: ScenarioResult
) -> None:
    """For a pass in which some tensors differ from their namesakes. Those only locate, unless a step hides them."""
    graph, alone, differing = (
        reference.graph,
        Observed(observed.outputs),
        values.having(Status.WRONG, judged.comparisons),
    )
    hidden = _hidden(reference, each, observed, differing)
    if not all(comparison.is_rescaled for comparison in hidden):
        judged.findings = list(map(values.hidden, judged.findings))
        return
    outputs = allow_own_rounding(reference, candidate, each, alone, reference.replay(each, alone).comparisons)
    if values.having(Status.WRONG, outputs):
        judged.findings = judged.findings or list(values.check_values(graph, (), outputs))
        return
    is_coarse = (
        BFLOAT16 in (reference.tolerance.precision, *reference.model.dtypes) and not reference.tolerance.explicit
    )
    if is_coarse and not (_may_cancel(graph, differing) and all(each.judgement.status in AGREED for each in outputs)):
        return  # Over a whole model, bfloat16 rounds by enough to hide a wrong layer.
    judged.findings, judged.comparisons = [], outputs
    judged.doubts = list(values.doubts(graph, outputs))
    if hidden:
        judged.doubts.append(
            f"The two models differ in the scale of {listing(graph.names(c.tensor.node for c in hidden))}, "
            "which a step such as argmax or sign hides. If that is on purpose, give the node another name."
        )
    elif differing:
        names = listing(graph.names(comparison.tensor.node for comparison in differing))
        told = f"The two models compute different tensors under these names: {names}."
        if is_coarse:
            judged.doubts.append(
                f"{told} Outputs in bfloat16 cannot show that this is harmless. Compare in float32 first."
            )
        else:
            judged.remarks.append(told)


def _may_cancel(graph: Graph, differing: list[Comparison]) -> bool:
    """Whether one difference follows another, or a node that ignores a shift or a scale reads it."""
    wrong = {comparison.tensor.node for comparison in differing}
    readers = graph.readers()
    return any(
        wrong & graph.downstream([place], operators.value_inputs) - {place}
        or any(operators.normalises(graph.nodes[reader]) for reader, _ in readers[place])
        for place in wrong
    )


def narrowed_to_changes(reference: Reference, candidate: Candidate, comparisons: list[Comparison]) -> list[Comparison]:
    """Where a converter dropped a node, the layers after it are not blamed if they are as they were."""
    ours, theirs = reference.graph, candidate.model.graph
    if not candidate.outputs_decide or reference.model.framework.build != candidate.model.framework.build:
        return comparisons
    names = {node.name for node in theirs.nodes}

    def outline(graph: Graph, node: Node) -> Hashable:
        sources = []
        for source in node.inputs:
            while graph.nodes[source.node].name not in names and graph.nodes[source.node].inputs:
                source = graph.nodes[source.node].inputs[0]
            sources.append((graph.nodes[source.node].name, source.output))
        return node.name, node.op, tuple(sorted(node.op_attrs.items())), tuple(sources)

    def is_changed(node: Node) -> bool:
        return outline(ours, node) not in kept or any(ours.label(source) in candidate.weights for source in node.inputs)

    def narrowed(comparison: Comparison) -> Comparison:
        nodes = {place: ours.nodes[place] for place in comparison.nodes}
        if all(node.name in names or node.op in _NO_EFFECT for node in nodes.values()):
            return comparison
        return comparison._replace(nodes=tuple(place for place, node in nodes.items() if is_changed(node)))

    wrong = values.having(Status.WRONG, comparisons)
    kept = {outline(theirs, node) for _, node in theirs.operators()} if wrong else set()
    return [narrowed(comparison) if comparison in wrong else comparison for comparison in comparisons]


def _hidden(reference: Reference, each: Pass, observed: Observed, differing: list[Comparison]) -> list[Comparison]:
    """The differences that reach a step, with no later node of the candidate making up for them."""
    graph, wrong = reference.graph, {comparison.tensor.node for comparison in differing}
    reached = graph.downstream(wrong, operators.value_inputs)
    steps = [place for place in reached if operators.hides(graph.nodes[place]) and place not in wrong]
    before = graph.producers(map(Tensor, steps), observed.taps, operators.value_inputs)
    last = {source for place in before for source in operators.value_inputs(graph.nodes[place])} & observed.taps.keys()
    last = {t for t in last if not wrong & graph.downstream([t.node], operators.value_inputs) - {t.node}}
    last = {tensor for tensor in last if tensor.node in reached}
    if not last:
        return []
    taps = {tensor: observed.taps[tensor] for tensor in last}
    return values.having(Status.WRONG, reference.replay(each, Observed(taps=taps)).comparisons)


def allow_own_rounding(
    reference: Reference, candidate: Candidate, each: Pass, observed: Observed, comparisons: list[Comparison]
) -> list[Comparison]:
    """Turns the roles round for small errors: the candidate's formula may round where the reference's does not."""
    wrong = values.having(Status.WRONG, comparisons)
    is_bound_so = each.target is reference.model.target or candidate.resized
    if not (wrong and is_bound_so and all(map(_may_be_rounding, wrong)) and _rounds_otherwise(reference, candidate)):
        return comparisons
    mirror, theirs = Reference(candidate.feeds, reference.tolerance), {b: a for a, b in candidate.counterparts.items()}
    mirrored = Pass(each.label, candidate.target, candidate.own_step(each.step))

    def judged_by_the_candidates_graph(seen: Observed) -> dict[Tensor | int, Judgement]:
        taps = {theirs[tensor]: seen.taps[tensor] for tensor in seen.taps.keys() & observed.taps.keys()}
        found = mirror.replay(mirrored, Observed(seen.outputs, taps)).comparisons
        return {candidate.counterparts[c.tensor] if c.output is None else c.output: c.judgement for c in found}

    with reference.session.spool() as spool:
        plain = Candidate(reference.feeds, Setup(reference.model.plain_route), "the reference")
        ours = plain.run(Scenario(DEFAULT, [each]), spool, tapped=bool(observed.taps)).value
        swapped = judged_by_the_candidates_graph(ours[0]) if ours else {}
    own = judged_by_the_candidates_graph(observed)

    def reconsidered(comparison: Comparison) -> Comparison:
        key = comparison.tensor if comparison.output is None else comparison.output
        is_faithful = key in own and own[key].status in AGREED
        if is_faithful and key in swapped and swapped[key].status in (*AGREED, Status.UNDECIDED):
            return comparison._replace(judgement=swapped[key])
        return comparison

    return [reconsidered(comparison) if comparison in wrong else comparison for comparison in comparisons]


def _may_be_rounding(comparison: Comparison) -> bool:
    """An error with a note was measured on some finer scale than the tensor's."""
    error, note = comparison.judgement.error, comparison.judgement.note
    return error <= _MOST_ROUNDING or (bool(note) and math.isfinite(error))


def _rounds_otherwise(reference: Reference, candidate: Candidate) -> bool:
    """With other operators, that is. Less precision is a fault unless --precision declares it."""
    if not candidate.has_own_graph or candidate.quantisation or reference.tolerance.explicit:
        return False
    models = (reference.model, candidate.model)
    ours, theirs = (coarsest(model.dtypes) for model in models)
    our_ops, their_ops = ([(node.op, node.inputs) for node in model.graph.nodes] for model in models)
    return theirs <= ours and our_ops != their_ops
