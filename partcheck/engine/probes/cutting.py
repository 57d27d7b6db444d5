"""Cuts regions and single operators out of a model, each as a small model of its own."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace

from partcheck.engine.trial import Trial
from partcheck.formats.checkpoint import Model
from partcheck.ir import operators, sizes, surgery
from partcheck.ir.blob import Blob
from partcheck.ir.graph import Graph, Node, Tensor
from partcheck.models.bounds import defined_within, reachable, union
from partcheck.models.feeds import Feeds
from partcheck.models.prepared import PreparedModel
from partcheck.numerics.edge_values import UNBOUNDED, Bounds
from partcheck.numerics.judgement import AGREED

Places = tuple[int, ...]
# A larger region is probed one operator at a time.
_SMALL_REGION = 8


@dataclass(frozen=True, eq=False)
class Probe:
    #: The model's nodes that it stands for, once for each time that they occur. It was cut from the first.
    instances: list[Places]
    #: Its variables declare their shapes.
    graph: Graph
    bounds: Mapping[str, Bounds]
    #: The backend took just these nodes as one, or as part of a region that gets no probe.
    is_needed: bool = True
    weights: Mapping[str, Blob] = field(default_factory=dict)
    #: What stands in its place in another model.
    other: Model | None = None

    @property
    def places(self) -> Places:
        return tuple(sorted({place for instance in self.instances for place in instance}))


def kernel_probes(trial: Trial) -> dict[Hashable, Probe]:
    """One for each distinct region and operator that the candidate computes in its own way, by its outline."""
    reference, partition = trial.reference, trial.correspondence.partition
    graph, specs = reference.graph, reference.model.signature.tensors
    regions = [] if not partition or trial.candidate.is_bit_exact else partition.regions
    small = [region.nodes for region in regions if 1 < len(region.nodes) <= _SMALL_REGION]
    covered = {place for places in small for place in places}
    bounds = reachable(reference.feeds) if reference.model.inputs.ranges else {}
    readers = surgery.outside_readers(graph)

    probes: dict[Hashable, Probe] = {}
    for places in (*((place,) for place in sorted(trial.correspondence.changed(graph))), *small):
        if not all(_can_stand_alone(graph.nodes[place]) for place in places):
            continue
        sources = surgery.sources_of(graph, places)
        if any(graph.label(source) in reference.model.target.sparse for source in sources):
            continue  # A probe is dense, so it would try a kernel that the model does not use.
        names = {source: f"{graph.label(source)}_{len(probes)}_{number}" for number, source in enumerate(sources)}
        if cut := surgery.extract(graph, places, names, specs, readers):
            nodes = [graph.nodes[place] for place in places]
            limits = [defined_within(nodes, source, bounds.get(source, UNBOUNDED)) for source in sources]
            key, is_needed = sizes.outline(cut), len(places) > 1 or places[0] not in covered
            first = probes.get(key) or Probe([], cut, dict(zip(names.values(), limits)), is_needed)
            widened = {name: union(own, other) for (name, own), other in zip(first.bounds.items(), limits)}
            first.instances.append(places)
            probes[key] = replace(first, bounds=widened, is_needed=first.is_needed or is_needed)
    return probes


def pair_probes(trial: Trial) -> dict[Hashable, Probe]:
    """One for each distinct pair of nodes that agreed so far, though their operators or attributes differ.

    They keep their weights and sizes, and get only values that their inputs are known to reach: the two may well be
    the same for those alone.
    """
    reference, candidate, twins = trial.reference, trial.candidate, trial.correspondence.tensors
    ours, theirs, graph = reference.model, candidate.model, reference.graph
    agreed = {each.tensor for each in trial.result.comparisons if each.judgement.status in AGREED}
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
            and sizes.is_small(cut)
        ):
            limits = {
                name: defined_within([graph.nodes[place]], source, bounds[source]) for name, source in data.items()
            }
            key = (graph.nodes[place].kind, theirs.graph.nodes[twin].kind, tuple(limits.values()))
            probe = Probe([], cut, limits, True, weights[0], Model("edge", other, weights[1]))
            probes.setdefault(key, probe).instances.append((place,))
    return probes


def _can_stand_alone(node: Node) -> bool:
    return bool(node.inputs) and not node.subgraphs and not operators.is_random(node, training=False)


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
