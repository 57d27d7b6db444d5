"""What holds only between two models: their inner tensors may differ on purpose."""

from __future__ import annotations

from collections.abc import Hashable

from partcheck.diagnostics import values
from partcheck.engine import excuses
from partcheck.engine.excuses import Hearing
from partcheck.engine.reference import Reference
from partcheck.engine.result import Result
from partcheck.engine.scenarios import ForwardRun
from partcheck.engine.trial import Trial
from partcheck.errors import listing
from partcheck.ir import operators
from partcheck.ir.bfloat16 import BFLOAT16
from partcheck.ir.graph import Graph, Node, Tensor
from partcheck.numerics.judgement import AGREED, Status
from partcheck.protocol.facts import Comparison, Observed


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


def narrowed_to_changes(trial: Trial, comparisons: list[Comparison]) -> list[Comparison]:
    """Where a converter dropped a node, the layers after it are not blamed if they are as they were."""
    reference, candidate = trial.reference, trial.candidate
    ours, theirs = reference.graph, candidate.model.graph
    builds = {side.model.framework.fingerprint() for side in (reference, candidate)}
    if not trial.correspondence.outputs_decide or len(builds) > 1:
        return comparisons
    names = {node.name for node in theirs.nodes}

    def outline(graph: Graph, node: Node) -> Hashable:
        sources = []
        for source in node.inputs:
            while graph.nodes[source.node].name not in names and graph.nodes[source.node].inputs:
                source = graph.nodes[source.node].inputs[0]
            sources.append((graph.nodes[source.node].name, source.output))
        return node.name, node.kind, tuple(sources)

    def is_changed(node: Node) -> bool:
        return outline(ours, node) not in kept or any(ours.label(source) in candidate.weights for source in node.inputs)

    def narrowed(comparison: Comparison) -> Comparison:
        nodes = {place: ours.nodes[place] for place in comparison.nodes}
        if all(node.name in names or operators.is_identity(node) for node in nodes.values()):
            return comparison
        return comparison._replace(nodes=tuple(place for place, node in nodes.items() if is_changed(node)))

    wrong = values.having(Status.WRONG, comparisons)
    kept = {outline(theirs, node) for _, node in theirs.operators()} if wrong else set()
    return [narrowed(comparison) if comparison in wrong else comparison for comparison in comparisons]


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
