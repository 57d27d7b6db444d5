"""Makes the two sides of a comparison ready, with the same data and, where one has none, the same weights."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from partcheck.diagnostics.interface import changed_inputs, changed_output_count, is_allowed
from partcheck.diagnostics.shapes import check_output_forms
from partcheck.engine.scope import Scope
from partcheck.errors import PartcheckError
from partcheck.formats.checkpoint import Model
from partcheck.ir import operators
from partcheck.ir.counterparts import translated
from partcheck.ir.graph import Graph, Node, Tensor
from partcheck.ir.pairing import namesakes, paired_tensors
from partcheck.ir.quantised import coded_weights, input_ranges
from partcheck.ir.roles import Role, variable_uses
from partcheck.models.data import Inputs
from partcheck.models.feeds import Feeds
from partcheck.models.prepared import PreparedModel
from partcheck.numerics.precision import Tolerance
from partcheck.results import causes
from partcheck.results.finding import Finding
from partcheck.runtime.framework import Framework


def reference_feeds(framework: Framework, model: Model, other: Model, inputs: Inputs) -> Feeds:
    if other.params_file and not model.params_file:
        borrowed = translated(other.weights, other.graph, model.graph)
        model = replace(model, weights={**model.weights, **borrowed}, params_file=other.params_file, borrows=True)
    return Feeds(PreparedModel(framework, model, _own(inputs, model, other)), _unshared_states(model, other))


def candidate_feeds(framework: Framework, model: Model, reference: Feeds, inputs: Inputs) -> Feeds:
    """Raises JobError if MXNet cannot load the candidate or infer its shapes."""
    other = reference.model.source
    if not model.params_file:
        borrowed = translated(reference.weights, reference.model.graph, model.graph)
        source = other.params_file or f"{other.label}, whose weights {model.label} takes,"
        model = replace(model, weights={**model.weights, **borrowed}, params_file=source, borrows=True)
    names = set(model.graph.input_names())
    data = {name: blob for name, blob in reference.passes[0].items() if name in names}
    return Feeds(PreparedModel(framework, model, _own(inputs, model, other), data), _unshared_states(model, other))


def _own(inputs: Inputs, model: Model, other: Model) -> Inputs:
    """Leaves out what is said about inputs that only the other model has."""
    return inputs.without(set(other.graph.input_names()) - set(model.graph.input_names()))


def check_pair(
    reference: PreparedModel, candidate: PreparedModel, scope: Scope, tolerance: Tolerance
) -> Iterator[Finding]:
    """The two take the same data, and give outputs of the same form."""
    graph, theirs, allowed = reference.graph, candidate.signature.tensors, scope.allowed_changes
    lost, gained = _unshared_data(reference, candidate, allowed), _unshared_data(candidate, reference, allowed)
    if lost or gained:
        yield changed_inputs(causes.LOST_INPUTS if lost else causes.GAINED_INPUTS, lost or gained)
    elif len(graph.heads) != len(candidate.graph.heads):
        yield changed_output_count(graph, len(candidate.graph.heads))
    elif set(candidate.graph.heads) <= theirs.keys():
        specs, may_be_coarser = [theirs[head] for head in candidate.graph.heads], bool(tolerance.precision)
        for finding in check_output_forms("inference", graph, reference.signature, specs, may_be_coarser):
            places = _first_reshaped(reference, candidate) if finding.kind == "shape" else ()
            yield finding.but(places=places, nodes=graph.names(places))


def _unshared_data(ours: PreparedModel, theirs: PreparedModel, allowed: Sequence[str]) -> tuple[str, ...]:
    main = [name for name in ours.data if ours.uses[name].role.is_main_data]
    unshared = [name for name in main if name not in theirs.uses and not is_allowed(name, allowed)]
    shares_data = set(ours.data) & set(theirs.data)
    return tuple(name for name in unshared if not (shares_data and _is_first_state(name, ours.graph, theirs.graph)))


def _is_first_state(name: str, ours: Graph, theirs: Graph) -> bool:
    """Of a fused RNN, or of cells that the other model fuses: their hidden weights or a gate multiply it."""
    moved = ours.downstream(ours.input_places(name), lambda node: node.inputs if operators.is_exact(node) else ())
    readers = ours.readers()
    reads = [(ours.nodes[reader], slot) for place in moved for reader, slot in readers[place]]

    def is_in_cell(node: Node) -> bool:
        is_hidden = node.op == "FullyConnected" and ours.nodes[node.inputs[1].node].name.endswith("h2h_weight")
        return is_hidden or node.op in ("elemwise_mul", "broadcast_mul")

    own, fused = (sum(node.op == "RNN" for node in graph.nodes) for graph in (ours, theirs))
    return any((node.op == "RNN" and slot >= 2) or (fused > own and is_in_cell(node)) for node, slot in reads)


def _first_reshaped(reference: PreparedModel, candidate: PreparedModel) -> tuple[int, ...]:
    """The nodes that give another shape from inputs of the same shape."""
    graph, specs = reference.graph, reference.signature.tensors
    alike = set(paired_tensors(candidate.graph, candidate.signature.tensors, graph, specs).values())
    alike |= {Tensor(place) for place, _ in graph.variables()}
    shared = namesakes(graph, candidate.graph)
    return tuple(
        place
        for place, node in graph.operators()
        if place in shared and Tensor(place) not in alike and set(node.inputs) <= alike
    )


def _unshared_states(model: Model, other: Model) -> set[str]:
    """Data that only this model has, such as an RNN's first states. Zeros are what the other side can match."""
    theirs = set(other.graph.input_names())
    uses = variable_uses(model.graph)
    return {name for name, use in uses.items() if name not in theirs and use.role in (Role.DATA, Role.STATE)}


def for_quantised(model: Model, quantised: Model, inputs: Inputs) -> Inputs:
    """Synthetic data keeps to the ranges that were calibrated. Raises unless both sides have the same weights."""
    if coded_weights(quantised.graph) and not (model.params_file and quantised.params_file):
        side, lacking = ("candidate", quantised) if model.params_file else ("reference", model)
        raise PartcheckError(
            f"{lacking.label} has no weights, and those of a quantised layer cannot be shared. Give --{side}-params."
        )
    names = set(model.graph.input_names()) - model.weights.keys() - inputs.files.keys()
    ranges = {name: ends for name, ends in input_ranges(quantised.graph).items() if name in names}
    return replace(inputs, ranges={**ranges, **inputs.ranges})
