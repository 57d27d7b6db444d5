"""What holds only between two models: their inner tensors may differ on purpose."""

from __future__ import annotations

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
from partcheck.ir.graph import Graph, Node, Tensor
from partcheck.numerics.judgement import AGREED, Status
from partcheck.protocol.facts import Comparison, Observed

_ENOUGH_DECISIONS = 2000


def let_outputs_decide(hearing: Hearing, judged: Result) -> None:
    """Judges a pass again in which paired tensors differ. Those only locate, unless a step hides them."""
    reference, observed = hearing.trial.reference, hearing.observed
    graph, differing = reference.graph, values.having(Status.WRONG, judged.comparisons)
    hidden = _hidden(reference, hearing.run, observed, differing)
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
    judged.findings, judged.comparisons = [], outputs
    judged.doubts = list(values.doubts(graph, outputs))
    if hidden:
        judged.doubts.append(
            f"The two models differ in the scale of {listing(graph.names(c.tensor.node for c in hidden))}, "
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
        f"No tensor of the candidate could be paired with {listing(graph.names(hidden), 3)}, and the {decisions} "
        "decisions that follow from there are too few to show it right. Give a larger batch, or cut both models "
        "before the step that decides."
    )
    return [doubt] if hidden and decisions < _ENOUGH_DECISIONS else []


def kept_nodes(trial: Trial) -> set[int]:
    """Returns the reference's nodes that the candidate has as they are, weights included."""
    graph, candidate = trial.reference.graph, trial.candidate
    same = pairing.unchanged(candidate.model.graph, graph, trial.correspondence.tensors)
    return {place for place in same if candidate.weights.keys().isdisjoint(map(graph.label, graph.nodes[place].inputs))}


def _hidden(reference: Reference, run: ForwardRun, observed: Observed, differing: list[Comparison]) -> list[Comparison]:
    """The differences that reach a step, with no later node of the candidate making up for them."""
    graph, wrong = reference.graph, {comparison.tensor.node for comparison in differing}
    reached = graph.downstream(wrong, operators.value_inputs)
    steps = [place for place in reached if operators.is_piecewise_constant(graph.nodes[place]) and place not in wrong]
    before = graph.producers(map(Tensor, steps), observed.taps, operators.value_inputs)
    last = {source for place in before for source in operators.value_inputs(graph.nodes[place])} & observed.taps.keys()
    last = {t for t in last if not wrong & graph.downstream([t.node], operators.value_inputs) - {t.node}}
    last = {tensor for tensor in last if tensor.node in reached}
    if not last:
        return []
    taps = {tensor: observed.taps[tensor] for tensor in last}
    return values.having(Status.WRONG, reference.replay(run, Observed(taps=taps)).comparisons)
