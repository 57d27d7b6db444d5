"""Cuts operators, short chains and small regions out of a model, each as a small model of its own."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from partcheck.engine.probes import sizes
from partcheck.engine.trial import Trial
from partcheck.formats.checkpoint import Model
from partcheck.ir import operators, surgery
from partcheck.ir.blob import Blob
from partcheck.ir.graph import Graph, Tensor
from partcheck.models.bounds import between_thresholds, defined_within, reachable, union
from partcheck.models.feeds import Feeds
from partcheck.models.prepared import PreparedModel
from partcheck.numerics.edge_values import UNBOUNDED, Bounds
from partcheck.numerics.judgement import AGREED

Places = tuple[int, ...]
#: A region of more nodes is probed by its chains alone.
SMALL_REGION = 8
_LONGEST_CHAIN = 4


@dataclass(frozen=True, eq=False)
class Probe:
    #: The model's nodes that it stands for, once for each time that they occur. It was cut from the first.
    instances: list[Places]
    #: Its variables declare their shapes.
    graph: Graph
    bounds: Mapping[str, Bounds]
    weights: Mapping[str, Blob] = field(default_factory=dict)
    #: What stands in its place in another model.
    other: Model | None = None
    #: No backend is likely to fuse these nodes, so they get few sizes.
    is_unlikely: bool = False
    #: It keeps its size and its weights.
    is_rigid: bool = False

    @property
    def length(self) -> int:
        return len(self.instances[0])

    @property
    def places(self) -> Places:
        return tuple(sorted({place for instance in self.instances for place in instance}))


def kernel_probes(trial: Trial) -> dict[Hashable, Probe]:
    """Returns one for each distinct piece that the candidate computes in its own way, the shortest first."""
    reference = trial.reference
    graph, specs = reference.graph, reference.model.signature.tensors
    bounds = reachable(reference.feeds) if reference.model.inputs.ranges else {}
    readers = surgery.outside_readers(graph)
    forms = {
        place: (node.kind, inputs) if trial.scope.fixed_shape else sizes.form(node, inputs)
        for place, node in graph.operators()
        if _can_stand_alone(reference.model, place)
        for inputs in [tuple(specs[source] for source in node.inputs)]
    }
    probes: dict[Hashable, Probe] = {}
    for places in sorted(dict.fromkeys(pieces(trial, readers)), key=len):
        if not all(place in forms for place in places):
            continue
        nodes, sources = [graph.nodes[place] for place in places], surgery.sources_of(graph, places)
        order = [*sources, *map(Tensor, places)]
        wiring = tuple(order.index(s if s in sources else Tensor(s.node)) for node in nodes for s in node.inputs)
        results = tuple((places.index(t.node), t.output) for t in surgery.results_of(places, readers))
        key = tuple(forms[place] for place in places), wiring, results
        limits = [defined_within(nodes, source, bounds.get(source, UNBOUNDED)) for source in sources]
        if first := probes.get(key):
            first.instances.append(places)
            widened = {name: union(own, other) for (name, own), other in zip(first.bounds.items(), limits)}
            probes[key] = replace(first, bounds=widened)
            continue
        names = {source: f"{graph.label(source)}_{len(probes)}_{number}" for number, source in enumerate(sources)}
        if cut := surgery.extract(graph, places, names, specs, readers):
            is_unlikely = any(map(operators.is_layer, nodes[1:]))
            probes[key] = Probe([places], cut, dict(zip(names.values(), limits)), is_unlikely=is_unlikely)
    return probes


def pieces(trial: Trial, readers: Mapping[int, list[tuple[int, Tensor]]]) -> Iterator[Places]:
    """Yields each changed node and, of a candidate that may fuse them, each chain and each small region."""
    graph, correspondence = trial.reference.graph, trial.correspondence
    yield from ((place,) for place in sorted(correspondence.changed(graph)))
    if not correspondence.partition or trial.candidate.is_bit_exact:
        return
    regions, taken = correspondence.partition.regions, correspondence.taken
    yield from (region.nodes for region in regions if 1 < len(region.nodes) <= SMALL_REGION)
    # A graph pass makes no regions, and may match on a node's neighbours though it leaves them as they are.
    region_of = {place: number for number, region in enumerate(regions) for place in region.nodes}
    chains: list[Places] = [(place,) for place, _ in graph.operators()]
    for _ in range(_LONGEST_CHAIN - 1):
        chains = [
            (*chain, reader)
            for chain in chains
            for reader in dict.fromkeys(reader for reader, _ in readers[chain[-1]][:_LONGEST_CHAIN])
            if reader >= 0 and region_of.get(reader) == region_of.get(chain[-1])
        ]
        for chain in chains:
            # Nothing can be fused across a tensor that another node needs.
            if not taken.isdisjoint(chain) and {t.node for t in surgery.results_of(chain, readers)} == {chain[-1]}:
                yield chain


def pair_probes(trial: Trial) -> dict[Hashable, Probe]:
    """One for each distinct pair of nodes that agreed so far, though their operators or attributes differ.

    They keep their weights and sizes, and get only values that their inputs are known to reach: the two may well be
    the same for those alone.
    """
    reference, candidate, twins = trial.reference, trial.candidate, trial.correspondence.tensors
    ours, theirs, graph = reference.model, candidate.model, reference.graph
    so_far = trial.result
    agreed = {each.tensor for each in so_far.comparisons if each.judgement.status in AGREED} - so_far.differing
    pairs = {(a.node, b.node) for b, a in twins.items() if a in agreed}
    unlike = [(a, b) for a, b in sorted(pairs) if graph.nodes[a].kind != theirs.graph.nodes[b].kind]
    bounds = reachable(reference.feeds) if unlike else {}
    readers = [surgery.outside_readers(model.graph) for model in (ours, theirs)] if unlike else []
    probes: dict[Hashable, Probe] = {}
    for place, twin in sorted(unlike, key=lambda pair: ours.signature.tensors[Tensor(pair[0])].size):
        stem = f"_{len(probes)}"
        our_names = _paired_names(ours, place, stem, lambda tensor: tensor)
        their_names = _paired_names(theirs, twin, stem, twins.get)
        weights = [
            _weights(feeds, names) for feeds, names in ((reference.feeds, our_names), (candidate.feeds, their_names))
        ]
        data = {name: source for source, name in our_names.items() if name not in weights[0]}
        if (
            data.keys() != set(their_names.values()) - weights[1].keys()
            or not data
            or not bounds.keys() >= set(data.values())
        ):
            continue
        cut = surgery.extract(graph, [place], our_names, ours.signature.tensors, readers[0])
        other = surgery.extract(theirs.graph, [twin], their_names, theirs.signature.tensors, readers[1])
        if (
            cut
            and other
            and [head.output for head in cut.heads] == [head.output for head in other.heads]
            and sizes.elements(cut) <= sizes.MOST_ELEMENTS
        ):
            node, unlike_node = graph.nodes[place], theirs.graph.nodes[twin]
            limits = {
                name: between_thresholds(node, unlike_node, defined_within([node], source, bounds[source]))
                for name, source in data.items()
            }
            key = (node.kind, unlike_node.kind, tuple(limits.values()))
            probe = Probe([], cut, limits, weights[0], Model("edge", other, weights[1]), is_rigid=True)
            probes.setdefault(key, probe).instances.append((place,))
    return probes


def _can_stand_alone(model: PreparedModel, place: int) -> bool:
    """A probe is dense, so it would try another kernel than a model with sparse inputs uses."""
    node, specs = model.graph.nodes[place], model.signature.tensors
    is_plain = all(source in specs and model.graph.label(source) not in model.target.sparse for source in node.inputs)
    return is_plain and bool(node.inputs) and not node.subgraphs and not operators.is_random(node, training=False)


def _paired_names(
    model: PreparedModel, place: int, stem: str, in_reference: Callable[[Tensor], Tensor | None]
) -> dict[Tensor, str]:
    """Names for a node's inputs, which are the same in both models for tensors that pair up."""
    nodes = model.graph.nodes
    return {
        source: (nodes[source.node].name if nodes[source.node].is_variable else f"input{in_reference(source)}") + stem
        for source in nodes[place].inputs
    }


def _weights(feeds: Feeds, names: Mapping[Tensor, str]) -> dict[str, Blob]:
    nodes = {name: feeds.model.graph.nodes[source.node] for source, name in names.items()}
    return {
        name: feeds.weights[node.name]
        for name, node in nodes.items()
        if node.is_variable and node.name in feeds.weights
    }
