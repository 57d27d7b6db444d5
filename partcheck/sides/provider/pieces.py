"""Cuts pieces out of an ONNX model. Constants stay constant there, since a fusion depends on their values."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping
from dataclasses import replace

import numpy as np

from partcheck.engine.probes.cutting import Probe, pieces
from partcheck.engine.reference import Reference
from partcheck.engine.scenarios import ForwardRun
from partcheck.engine.trial import Trial
from partcheck.formats.checkpoint import Model
from partcheck.ir import onnx_operators, operators, surgery
from partcheck.ir.blob import Blob, Spec
from partcheck.ir.graph import Graph, Tensor
from partcheck.ir.widths import kind_without_width
from partcheck.models.data import Inputs
from partcheck.models.feeds import Feeds
from partcheck.models.prepared import PreparedModel
from partcheck.protocol.facts import Observed

_LARGEST_PROBE, _MOST_TRIPS = 1 << 19, 1000


class Cutter:
    """Cuts with the values that the reference has in one pass."""

    def __init__(self, reference: Reference, run: ForwardRun) -> None:
        self._reference, self._run, self.graph = reference, run, reference.graph
        self.readers = surgery.all_readers(self.graph)
        self.varying = onnx_operators.dependence(self.graph, reference.model.data)[0]
        self._values = {Tensor(place): run.step.feeds[node.name] for place, node in self.graph.variables()}

    def values(self, tensors: Collection[Tensor]) -> Mapping[Tensor, Blob]:
        if lacking := set(tensors) - self._values.keys():
            self._values |= self._reference.values_of(self._run, Observed(), lacking)
        return self._values

    def cut(
        self, places: Collection[int], constants: Collection[Tensor], suffix: str = ""
    ) -> tuple[Graph, dict[str, Tensor]] | None:
        """Returns these nodes alone, and the model's tensor for each of their inputs."""
        sources = surgery.sources_of(self.graph, places)
        names = {source: self.graph.label(source) + suffix for source in sources}
        names = names if len(set(names.values())) == len(names) else {s: f"{n}_{s.node}" for s, n in names.items()}
        known = self._run.target.signature.tensors
        values = self.values([source for source in sources if source not in known])
        specs = {source: known.get(source) or values[source].spec for source in sources}
        specs |= dict.fromkeys(surgery.results_of(places, self.readers), Spec((), ""))
        if not (cut := surgery.extract(self.graph, places, names, specs, self.readers)):
            return None
        held = {names[source] for source in sources if source in constants}
        marked = {
            p: replace(n, attrs={**n.attrs, onnx_operators.CONSTANT: ""}) for p, n in cut.variables() if n.name in held
        }
        return surgery.with_nodes(cut, marked), {name: source for source, name in names.items()}

    def feeds(self, places: Collection[int]) -> Feeds | None:
        """Returns these nodes as a model, with the reference's own inputs to them as its data."""
        sources = surgery.sources_of(self.graph, places)
        if not (cut := self.cut(places, [source for source in sources if source.node not in self.varying])):
            return None
        (graph, inputs), values, model = cut, self.values(sources), self._reference.model
        data = {name: values[source] for name, source in inputs.items() if source.node in self.varying}
        weights = {name: values[source] for name, source in inputs.items() if name not in data}
        piece = Model(model.source.label, graph, weights)
        return Feeds(PreparedModel(model.framework, piece, Inputs(seed=model.inputs.seed), data))


def probes(trial: Trial) -> dict[Hashable, Probe]:
    """Returns the smallest of each distinct piece. Only its floats that depend on the data get edge values."""
    reference = trial.reference
    cutter, graph = Cutter(reference, reference.default_scenario.passes[0]), reference.graph
    specs = reference.model.signature.tensors

    def is_free(source: Tensor) -> bool:
        return source.node in cutter.varying and specs[source].dtype.startswith("float") and specs[source].size > 1

    def can_stand_alone(place: int) -> bool:
        node = graph.nodes[place]
        is_plain = node.op not in onnx_operators.CONTROL_FLOW and not operators.is_random(node, training=False)
        return is_plain and place in cutter.varying and specs.keys() >= {Tensor(place), *node.inputs}

    def size(places: tuple[int, ...]) -> int:
        return sum(specs[source].size for source in surgery.sources_of(graph, places))

    def form(source: Tensor) -> Hashable:
        """A single whole number may be an exponent, and choose the kernel."""
        blob = reference.feeds.weights.get(graph.label(source)) if graph.nodes[source.node].is_variable else None
        is_whole = blob and blob.spec.size == 1 and float(blob.load().item()).is_integer()
        return specs[source].dtype, len(specs[source].shape), is_free(source), bool(is_whole)

    chosen: dict[Hashable, list[tuple[int, ...]]] = {}
    usable = (places for places in dict.fromkeys(pieces(trial, cutter.readers)) if all(map(can_stand_alone, places)))
    for places in sorted(usable, key=size):
        nodes = [graph.nodes[place] for place in places]
        if any(map(is_free, surgery.sources_of(graph, places))) and not any(map(operators.is_layer, nodes[1:])):
            key = tuple((kind_without_width(node), *map(form, node.inputs)) for node in nodes)
            chosen.setdefault(key, []).append(places)
    chosen = {key: instances for key, instances in chosen.items() if size(instances[0]) <= _LARGEST_PROBE}
    held = {s for first, *_ in chosen.values() for s in surgery.sources_of(graph, first) if not is_free(s)}
    values, found = cutter.values(held), dict[Hashable, Probe]()
    for number, (outline, instances) in enumerate(chosen.items()):
        if cut := cutter.cut(instances[0], held, f"_{number}"):
            weights = {name: values[source] for name, source in cut[1].items() if source in held}
            found[outline] = Probe(instances, cut[0], {}, weights, is_rigid=True)
    for place in sorted(trial.correspondence.taken):
        node, free = graph.nodes[place], {s for s in graph.nodes[place].inputs if s in specs and is_free(s)}
        if free and node.op in onnx_operators.CONTROL_FLOW and not onnx_operators.is_sampler(node):
            found |= _of_control_flow(cutter, place, set(node.inputs) - free, f"_{len(found)}")
    return found


def _of_control_flow(cutter: Cutter, place: int, held: Collection[Tensor], suffix: str) -> dict[Hashable, Probe]:
    """An If is tried on each branch. A Loop is tried only if it is sure to end soon, whatever its data."""
    node, values, found = cutter.graph.nodes[place], cutter.values(held), dict[Hashable, Probe]()
    first = values[node.inputs[0]].load() if node.inputs[0] in held else None
    if node.op == "onnx::Loop" and (first is None or node.attrs.get("omits", "")[:2] == "[0" or first > _MOST_TRIPS):
        return {}
    for branch in (True, False) if node.op == "onnx::If" else (None,):
        forced = {} if branch is None else {node.inputs[0]: Blob.of(np.full_like(first, branch))}
        # An If with a constant condition would be inlined before the provider saw it.
        if cut := cutter.cut([place], set(held) - forced.keys(), f"{suffix}_{branch}"):
            weights = {name: forced.get(source, values[source]) for name, source in cut[1].items() if source in held}
            found[place, branch] = Probe([(place,)], cut[0], {}, weights, is_rigid=True)
    return found
