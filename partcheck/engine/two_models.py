"""What holds only between two models: their inner tensors may differ on purpose."""

from __future__ import annotations

import math
from collections.abc import Collection

from partcheck.diagnostics import values
from partcheck.engine import excuses
from partcheck.engine.excuses import Hearing
from partcheck.engine.reference import Reference
from partcheck.engine.result import Result
from partcheck.engine.scenarios import ForwardRun
from partcheck.engine.trial import Trial
from partcheck.errors import listing
from partcheck.ir import operators, pairing
from partcheck.ir.bfloat16 import BFLOAT16
from partcheck.ir.blob import Blob
from partcheck.ir.graph import Graph, Node, Tensor
from partcheck.numerics.gap import measure_gap
from partcheck.numerics.judgement import AGREED, BEHIND, Status
from partcheck.numerics.precision import PRECISIONS
from partcheck.protocol.facts import Comparison, Observed

_ENOUGH_DECISIONS = 2000
# More changed nodes than this are a converter's work, and lie on one another's paths.
_FEW_CHANGES = 16
_PLAIN = PRECISIONS["float32"].plain


def let_outputs_decide(hearing: Hearing, judged: Result) -> None:
    """Judges a pass again in which paired tensors differ. Those only locate, unless a step hides them."""
    reference, observed = hearing.trial.reference, hearing.observed
    graph, differing = reference.graph, values.having(Status.WRONG, judged.comparisons)
    before_steps = _before_steps(reference, hearing.run, observed, differing)
    hidden = values.having(Status.WRONG, before_steps)
    if not all(comparison.is_rescaled for comparison in hidden):
        judged.findings = list(map(values.hidden, judged.findings))
        return
    outputs = excuses.judged(hearing._replace(observed=Observed(observed.outputs)), judged).comparisons
    if values.having(Status.WRONG, outputs):
        judged.findings = judged.findings or list(values.check_values(graph, (), outputs))
        return
    is_coarse = (
        BFLOAT16 in (reference.tolerance.precision, *reference.model.dtypes) and not reference.tolerance.explicit
    )
    if is_coarse and not (_may_cancel(graph, differing) and all(each.judgement.status in AGREED for each in outputs)):
        return  # Over a whole model, bfloat16 rounds by enough to hide a wrong layer.
    judged.differing = {comparison.tensor for comparison in differing}
    after = graph.downstream({tensor.node for tensor in judged.differing}, operators.value_inputs)
    outputs = [_marked_behind(each) if each.tensor.node in after else each for each in outputs]
    judged.findings, judged.comparisons = [], list(outputs)
    # A difference that nothing can cancel has only faded, and may still turn a decision on other data.
    if before_steps and _may_cancel(graph, differing):
        judged.comparisons += [each for each in before_steps if each.judgement.status in AGREED]
    judged.doubts = list(values.doubts(graph, outputs))
    if hidden:
        judged.doubts.append(
            f"The two models differ in the scale or offset of {listing(graph.names(c.tensor.node for c in hidden))}, "
            "which a step such as argmax or sign hides. If that is on purpose, compare the two without that step."
        )
    elif differing:
        names = listing(graph.names(comparison.tensor.node for comparison in differing))
        told = f"The two models compute different tensors at {names}."
        if is_coarse:
            judged.doubts.append(
                f"{told} Outputs in bfloat16 cannot show that this is harmless. Compare in float32 first."
            )
        else:
            judged.remarks.append(told)


def _marked_behind(output: Comparison) -> Comparison:
    if output.judgement.status is not Status.UNDECIDED or output.judgement.note:
        return output
    return output._replace(judgement=output.judgement._replace(note=BEHIND))


def _may_cancel(graph: Graph, differing: list[Comparison]) -> bool:
    """Whether one difference follows another, or a node that ignores a shift or a scale reads it."""
    wrong = {comparison.tensor.node for comparison in differing}
    readers = graph.readers()
    return any(
        wrong & graph.downstream([place], operators.value_inputs) - {place}
        or any(operators.normalises(graph.nodes[reader]) for reader, _ in readers[place])
        for place in wrong
    )


def narrowed_to_changes(trial: Trial, comparisons: list[Comparison]) -> list[Comparison]:
    """Where a converter dropped a node, the layers after it are not blamed if they are as they were."""
    wrong = values.having(Status.WRONG, comparisons)
    builds = {side.model.framework.fingerprint() for side in (trial.reference, trial.candidate)}
    if not wrong or not trial.correspondence.outputs_decide or len(builds) > 1:
        return comparisons
    nodes, kept = trial.reference.graph.nodes, kept_nodes(trial)
    paired = {tensor.node for tensor in trial.correspondence.tensors.values()}

    def narrowed(comparison: Comparison) -> Comparison:
        if all(place in paired or operators.is_identity(nodes[place]) for place in comparison.nodes):
            return comparison
        return comparison._replace(nodes=tuple(place for place in comparison.nodes if place not in kept))

    return [narrowed(comparison) if comparison in wrong else comparison for comparison in comparisons]


def unseen_changes(trial: Trial, compared: Collection[Tensor]) -> list[str]:
    """Returns a doubt for changed nodes of which only a few decisions were compared, such as labels."""
    graph, specs = trial.reference.graph, trial.reference.model.signature.tensors
    if not trial.correspondence.outputs_decide:
        return []

    def shown(node: Node) -> list[Tensor]:
        return [] if operators.hides_values(node) else operators.value_inputs(node)

    seen = {*graph.producers(compared, (), shown), *operators.order_keepers(graph, specs), *kept_nodes(trial)}
    read = set(graph.producers(graph.heads, (), operators.forward_inputs)) & trial.reference.liveness().downstream
    hidden = [place for place in read - seen if not operators.is_piecewise_constant(graph.nodes[place])]
    after = graph.downstream(hidden, operators.value_inputs)
    decisions = sum(specs[head].size for head in set(graph.heads) if head.node in after and head in specs)
    doubt = (
        f"No tensor of the candidate is known to equal {listing(graph.names(hidden), 3)}, and the {decisions} "
        "decisions that follow from there are too few to show it right. Give a larger batch, or cut both models "
        "before the step that decides."
    )
    return [doubt] if hidden and decisions < _ENOUGH_DECISIONS else []


def unseen_weights(trial: Trial) -> list[str]:
    """Returns a doubt for weights that differ, though no output did and no other change could make up for them."""
    graph, other, tolerance = trial.reference.graph, trial.candidate.model.graph, trial.reference.tolerance
    is_lenient = tolerance.explicit or tolerance.precision
    if not trial.correspondence.outputs_decide or is_lenient or len(graph.nodes) != len(other.nodes):
        return []
    gaps, readers = _weight_gaps(trial), graph.readers()
    changed = {place for place, _ in graph.operators()} - kept_nodes(trial)
    alike = pairing.unchanged(other, graph, trial.correspondence.tensors)
    names = []
    for place in sorted(changed & alike if len(changed) <= _FEW_CHANGES else ()):
        node, after = graph.nodes[place], graph.downstream([place], operators.value_inputs)
        is_alone = changed & {*after, *graph.producers([Tensor(place)])} == {place}
        is_cancelled = any(operators.normalises(graph.nodes[reader]) for reader, _ in readers[place])
        # The rows in which a table differs have had a pass of their own.
        if is_alone and not is_cancelled and not operators.table_of(node):
            names += [name for name in map(graph.label, node.inputs) if gaps.get(name, 0) > _PLAIN]
    doubt = (
        f"The two models differ in {listing(names, 3)}, and no data showed the effect of that on an output. "
        "Give data that does with --input, or take the same weights for both."
    )
    return [doubt] if names else []


def kept_nodes(trial: Trial) -> set[int]:
    """Returns the reference's nodes that the candidate has as they are, weights included."""
    graph, gaps = trial.reference.graph, _weight_gaps(trial)
    same = pairing.unchanged(trial.candidate.model.graph, graph, trial.correspondence.tensors)
    return {place for place in same if gaps.keys().isdisjoint(map(graph.label, graph.nodes[place].inputs))}


def _weight_gaps(trial: Trial) -> dict[str, float]:
    """Returns the error of each of the candidate's weights that is not the reference's."""

    def gap(name: str, theirs: Blob) -> float:
        ours = trial.reference.feeds.weights.get(name)
        return measure_gap(theirs.load(), ours.load()).error if ours and ours.spec == theirs.spec else math.inf

    def measure() -> dict[str, float]:
        return {name: error for name, blob in trial.candidate.weights.items() if (error := gap(name, blob))}

    return trial.reference.once(("weight gaps", trial.candidate.feeds), measure)


def _before_steps(
    reference: Reference, run: ForwardRun, observed: Observed, differing: list[Comparison]
) -> list[Comparison]:
    """Compares what the steps behind the differences read, to see whether a later node has made up for them."""
    graph, wrong = reference.graph, {comparison.tensor.node for comparison in differing}
    reached = graph.downstream(wrong, operators.value_inputs)
    # A node behind a step may make up for what the step passed on.
    earlier = graph.producers(map(Tensor, wrong), (), operators.value_inputs)
    steps = [place for place in reached.difference(earlier) if operators.is_piecewise_constant(graph.nodes[place])]
    before = graph.producers(map(Tensor, steps), observed.taps, operators.value_inputs)
    last = {source for place in before for source in operators.value_inputs(graph.nodes[place])} & observed.taps.keys()
    last = {tensor for tensor in last if tensor.node in reached}
    if not last:
        return []
    taps = {tensor: observed.taps[tensor] for tensor in last}
    return reference.replay(run, Observed(taps=taps)).comparisons
