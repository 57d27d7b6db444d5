"""Finds the MXNet node behind an ONNX file's failure or wrong shape, and shows the ONNX nodes that stand for it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from partcheck.engine.scenarios import ForwardRun, failing_pass
from partcheck.errors import listing
from partcheck.ir.blob import Spec
from partcheck.ir.graph import Tensor
from partcheck.results import causes
from partcheck.results.finding import Finding

if TYPE_CHECKING:
    from partcheck.sides.onnx_file.side import OnnxSide

_MOST_NODES = 40


def located(candidate: OnnxSide, finding: Finding, passes: list[ForwardRun]) -> Finding:
    """`passes` are those of the finding's scenario."""
    return _miswired(candidate, finding) or _with_onnx_nodes(candidate, traced(candidate, finding, passes))


def _miswired(candidate: OnnxSide, finding: Finding) -> Finding | None:
    """An output that is another of the model's tensors is wrong through no node's fault."""
    graph, tensors = candidate.model.graph, {name: tensor for tensor, name in candidate.names.items()}
    rows = [
        (str(position), candidate.names[head], port.name)
        for position, (head, port) in enumerate(zip(graph.heads, candidate.file.graph.outputs))
        if graph.label(head) in finding.names and head in candidate.names and tensors.get(port.name, head) != head
    ]
    if not rows or finding.kind == "interface":
        return None
    message = "The file returns other tensors than the model does, or in another order. Outputs match by position."
    table = (("output", "should be", "is"), *rows)
    return Finding(
        kind=finding.kind,
        names=tuple(graph.label(graph.heads[int(row[0])]) for row in rows),
        message=message,
        cause=causes.OTHER_OUTPUTS,
        table=table,
        stage=finding.stage,
        scenario=finding.scenario,
    )


def traced(candidate: OnnxSide, finding: Finding, passes: list[ForwardRun]) -> Finding:
    """Bisects for the longest start of the graph that runs. Its first misshapen tensor, or else the next, is guilty."""
    if not passes or not (finding.kind in ("error", "crash") or causes.is_wrong_output_form(finding)):
        return finding
    each = failing_pass(finding, passes)
    graph, order, needs = candidate.model.graph, sorted(candidate.names), each.target.signature.tensors
    running, failing, middle = 0, len(order) + 1, len(order)
    specs: Mapping[Tensor, Spec] = {}
    while failing - running > 1:
        found = _specs(candidate, each, order[:middle])
        running, failing, specs = (running, middle, specs) if found is None else (middle, failing, found)
        middle = (running + failing) // 2
    aspect = "dtype" if finding.kind == "dtype" else "shape"
    misshapen = [t for t in specs if t in needs and getattr(specs[t], aspect) != getattr(needs[t], aspect)]
    if misshapen:
        guilty = misshapen[0]
        how = f"its result has the {aspect} {getattr(specs[guilty], aspect)}, not {getattr(needs[guilty], aspect)}"
    elif running < len(order):
        guilty, how = order[running], "cut before it, the file runs"
    elif finding.stage == "load" and order and _specs(candidate, each, order, taps_only=False) is not None:
        return finding.saying(
            "It loads once every tensor is read, so one of ONNX Runtime's optimisations trips over it."
        )
    else:
        return finding
    places = tuple(graph.producers([guilty], candidate.names))
    finding = finding.saying(f"The fault lies in {listing(graph.names(places))}: {how}.")
    return finding.but(nodes=graph.names(places), places=places)


def _specs(
    candidate: OnnxSide, each: ForwardRun, tensors: list[Tensor], taps_only: bool = True
) -> dict[Tensor, Spec] | None:
    with candidate.model.framework.session.spool() as spool:
        taps = {tensor: candidate.names[tensor] for tensor in tensors}
        passes = candidate.run_steps([each.step], taps, spool, taps_only).value
    return {tensor: seen.blob.spec for tensor, (seen,) in passes[0].taps.items() if seen.blob} if passes else None


def _with_onnx_nodes(candidate: OnnxSide, finding: Finding) -> Finding:
    own = {name for tensor, name in candidate.names.items() if tensor.node in finding.places}
    nodes = candidate.file.graph.producers(own, set(candidate.names.values()) - own)
    if folded := [] if nodes else sorted(own & candidate.file.graph.constants):
        return finding.saying(f"In the file, {folded[0]} is a constant.")
    if not nodes or len(finding.places) > _MOST_NODES:
        return finding
    rows = [(node.op, listing(node.inputs, 3), listing(node.outputs, 3), node.attrs) for node in nodes]
    return finding.but(table=(("ONNX node", "reads", "gives", "attributes"), *rows))
