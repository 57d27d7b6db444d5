"""Makes the two sides of a comparison ready, with the same data and, where one has none, the same weights."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import msgspec

from partcheck.checks.interface import changed_inputs, changed_output_count, is_allowed
from partcheck.checks.shapes import check_output_forms
from partcheck.formats.checkpoint import Model
from partcheck.ir import operators
from partcheck.ir.counterparts import counterparts, translated
from partcheck.ir.graph import Graph, Node, Tensor
from partcheck.ir.roles import Role, variable_uses
from partcheck.models.prepared import Subject
from partcheck.options import Options
from partcheck.results import causes
from partcheck.results.finding import Finding
from partcheck.runtime.framework import Framework


def options_for(options: Options, model: Model, other: Model) -> Options:
    """Leaves out what is said about inputs that only the other model has."""
    foreign = set(other.graph.input_names()) - set(model.graph.input_names())
    kept = {
        key: {n: v for n, v in getattr(options, key).items() if n not in foreign} for key in ("shape", "dtype", "input")
    }
    return msgspec.structs.replace(options, **kept)


def reference_subject(side: Framework, model: Model, other: Model) -> Subject:
    if other.params_file and not model.params_file:
        borrowed = translated(other.weights, other.graph, model.graph)
        model = replace(model, weights={**model.weights, **borrowed}, params_file=other.params_file, borrows=True)
    return Subject(side, model, zeroed=_unshared_states(model, other))


def candidate_subject(side: Framework, model: Model, reference: Subject) -> Subject:
    """Raises JobError if MXNet cannot load the candidate or infer its shapes."""
    if not model.params_file:
        borrowed = translated(reference.weights, reference.graph, model.graph)
        source = reference.model.params_file or f"{reference.model.label}, whose weights {model.label} takes,"
        model = replace(model, weights={**model.weights, **borrowed}, params_file=source, borrows=True)
    names, zeroed = set(model.graph.input_names()), _unshared_states(model, reference.model)
    data = {name: blob for name, blob in reference.passes[0].items() if name in names}
    return Subject(side, model, given=data, zeroed=zeroed)


def check_pair(reference: Subject, candidate: Subject) -> Iterator[Finding]:
    """The two take the same data, and give outputs of the same form."""
    graph, theirs = reference.graph, candidate.target.signature.tensors
    lost, gained = _unshared_data(reference, candidate), _unshared_data(candidate, reference)
    if lost or gained:
        yield changed_inputs(causes.LOST_INPUTS if lost else causes.GAINED_INPUTS, lost or gained)
    elif len(graph.heads) != len(candidate.graph.heads):
        yield changed_output_count(graph, len(candidate.graph.heads))
    elif set(candidate.graph.heads) <= theirs.keys():
        specs, may_be_coarser = [theirs[head] for head in candidate.graph.heads], bool(candidate.side.options.precision)
        for finding in check_output_forms("inference", graph, reference.target.signature, specs, may_be_coarser):
            places = _first_reshaped(reference, candidate) if finding.kind == "shape" else ()
            yield msgspec.structs.replace(finding, places=places, nodes=graph.names(places))


def _unshared_data(ours: Subject, theirs: Subject) -> tuple[str, ...]:
    allowed = ours.side.options.allow_interface_change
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


def _first_reshaped(reference: Subject, candidate: Subject) -> tuple[int, ...]:
    """The nodes that give another shape from inputs of the same shape."""
    graph, specs = reference.graph, reference.target.signature.tensors
    alike = set(counterparts(candidate.graph, candidate.target.signature.tensors, graph, specs).values())
    alike |= {Tensor(place) for place, _ in graph.variables()}
    shared = {node.name for node in candidate.graph.nodes}
    return tuple(
        place
        for place, node in graph.operators()
        if node.name in shared and Tensor(place) not in alike and set(node.inputs) <= alike
    )


def _unshared_states(model: Model, other: Model) -> set[str]:
    """Data that only this model has, such as an RNN's first states. Zeros are what the other side can match."""
    theirs = set(other.graph.input_names())
    uses = variable_uses(model.graph)
    return {name for name, use in uses.items() if name not in theirs and use.role in (Role.DATA, Role.STATE)}
