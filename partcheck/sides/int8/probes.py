"""Cuts integer kernels out of a quantised model, each with the types, ranges and weights that it has there."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import replace

from partcheck.engine.probes import sizes
from partcheck.engine.probes.cutting import Probe
from partcheck.engine.reference import Reference
from partcheck.engine.side import Side
from partcheck.formats.checkpoint import Model
from partcheck.ir import surgery
from partcheck.ir.builder import Builder, declared
from partcheck.ir.graph import VARIABLE, Graph, Node, Tensor
from partcheck.ir.quantised import DEQUANTISE, QUANTISE, REQUANTISE, Claim, Quantisation, calibrated_range
from partcheck.ir.widths import kind_without_width
from partcheck.numerics.edge_values import Bounds

# For a tensor whose range follows the data. The usual values of a probe fill it.
_ANY_PEAK = 4.0


def quantised_probes(reference: Reference, candidate: Side, plan: Quantisation) -> dict[Hashable, Probe]:
    """One for each distinct kernel, cut from its smallest instance."""
    specs = candidate.model.signature.tensors
    graph, readers = reference.graph, surgery.outside_readers(reference.graph)
    probes: dict[Hashable, Probe] = {}
    for claim in sorted(
        plan.kernels, key=lambda each: sum(specs[s].size for s in plan.graph.nodes[each.result.node].inputs)
    ):
        kinds = tuple(kind_without_width(graph.nodes[place]) for place in claim.nodes)
        key = kinds, tuple(specs[form].dtype for form in (*claim.operands.values(), claim.result))
        if key in probes:
            probes[key].instances.append(claim.nodes)
        elif probe := _probe(reference, candidate, claim, f"edge{len(probes)}_", readers):
            probes[key] = probe
    return probes


def _probe(
    reference: Reference, candidate: Side, claim: Claim, stem: str, readers: Mapping[int, list[tuple[int, Tensor]]]
) -> Probe | None:
    graph, own, specs = reference.graph, candidate.model.graph, reference.model.signature.tensors
    sources = surgery.sources_of(graph, claim.nodes)
    data = {source: form for source, form in claim.operands.items() if not own.nodes[form.node].is_variable}
    names = {
        source: stem + graph.label(source) + f"_{number}" * (source in data) for number, source in enumerate(sources)
    }
    weights = {
        names[source]: reference.feeds.weights.get(graph.label(source)) for source in sources if source not in data
    }
    small = {**specs, **sizes.odd_operands([graph.nodes[place] for place in claim.nodes], list(data), specs)}
    cut = surgery.extract(graph, claim.nodes, names, small, readers)
    if not cut or len(cut.heads) > 1 or not data or not all(weights.values()):
        return None
    bounds = {form: _range(own, form, candidate.model.signature.tensors[form].dtype) for form in data.values()}
    inputs = {form: declared(Node(VARIABLE, names[source]), small[source]) for source, form in data.items()}
    other = _alone(candidate, claim.result, inputs, bounds, stem)
    # Beyond twice the range, values only saturate alike.
    reach = {inputs[form].name: (2 * low, 2 * high) for form, (low, high) in bounds.items()}
    given = {name: blob for name, blob in weights.items() if blob}
    return Probe([claim.nodes], cut, reach, given, other, is_rigid=True) if other else None


def _alone(
    candidate: Side, result: Tensor, inputs: Mapping[Tensor, Node], bounds: Mapping[Tensor, Bounds], stem: str
) -> Model | None:
    """The kernel between changes of type, which give it the codes that it gets in the model."""
    own, specs, b = candidate.model.graph, candidate.model.signature.tensors, Builder()
    kernel, places, weights = own.nodes[result.node], {}, {}
    for form, variable in inputs.items():
        ends = dict(zip(("min_calib_range", "max_calib_range"), bounds[form]))
        places[form.node] = b.op(
            QUANTISE, f"{variable.name}_in", b.add(variable), out_type=specs[form].dtype, **ends
        ).node
    for place in dict.fromkeys(source.node for source in kernel.inputs if source.node not in places):
        node = own.nodes[place]
        if node.name not in candidate.feeds.weights or not node.is_variable:
            return None
        places[place] = b.add(declared(Node(VARIABLE, stem + node.name), specs[Tensor(place)])).node
        weights[stem + node.name] = candidate.feeds.weights[node.name]
    last = b.add(replace(kernel, inputs=tuple(Tensor(places[place], output) for place, output in kernel.inputs)))
    for op in {"float32": (), "int32": (REQUANTISE, DEQUANTISE)}.get(specs[result].dtype, (DEQUANTISE,)):
        last = b.op(op, stem + op, *(Tensor(last.node, output) for output in range(3)))
    return Model("edge", replace(b.graph(last), saved_by=own.saved_by), weights)


def _range(graph: Graph, tensor: Tensor, dtype: str) -> Bounds:
    """The nearest one that was calibrated on the way to this tensor."""
    node = graph.nodes[tensor.node]
    while not calibrated_range(node) and node.inputs and node.op not in (QUANTISE, REQUANTISE):
        node = graph.nodes[node.inputs[0].node]
    peak = max(map(abs, calibrated_range(node) or ()), default=0) or _ANY_PEAK
    return 0 if dtype == "uint8" else -peak, peak
