"""The candidate for an ONNX model: a whole session. Says what became of each node, and runs the passes."""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Hashable, Iterable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import onnx
import onnxruntime

from partcheck.ir.blob import TensorFile, digest
from partcheck.ir.graph import Graph, Tensor
from partcheck.ir.onnx_operators import QUANTISE, is_sampler
from partcheck.ir.partition import Partition, Region
from partcheck.protocol.facts import Observed, Seen
from partcheck.protocol.onnx_jobs import CPU_PROVIDER, PROVIDER
from partcheck.protocol.provider_jobs import Assign, Assignment, ListPasses, Provider, RunSession, WriteOnnx
from partcheck.worker import progress
from partcheck.worker.onnx_protos import Proto
from partcheck.worker.ort import graphs
from partcheck.worker.ort.sessions import as_source, in_plain_words, open_session, optimised, session_options

#: The log names only the pass that holds them all.
_RULES = """EliminateIdentity EliminateSlice UnsqueezeElimination EliminateDropout ExpandElimination CastElimination
    PreShapeNodeElimination NoopElimination DivMulFusion FuseReluClip GemmSumFusion GemmTransposeFusion NotWhereFusion
    ConvAddFusion ConvMulFusion ConvBNFusion Pad_Fusion MatMul_BatchNormalization_Fusion LabelEncoderFusion
    ClipQuantRewrite ReluQuantRewrite CastChainElimination""".split()
_NUMBERED = re.compile(r"partcheck node (\d+)\b")


def assign(job: Assign) -> Assignment:
    progress.stage("load")
    model, names = graphs.loaded(job.source)
    graph = job.source.target.graph
    if job.provider.name in ("", CPU_PROVIDER):
        final = optimised(as_source(model, job.scratch), job.provider)
        return _by_fusions(graph, names, model.graph, final)
    places = {name: tensor.node for tensor, name in names.items()}
    for node in model.graph.node:  # An assignment knows nodes only by their names.
        node.name = f"partcheck node {places[node.output[0]]}" if node.output[0] in places else ""
        for number, inner in enumerate(graphs.inner_nodes(node)):  # Control flow is taken if any of its nodes is.
            inner.name = f"{node.name} body {number}"
    options = session_options()
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    session = open_session(as_source(model, job.scratch), job.provider, options)
    if not hasattr(session, "get_provider_graph_assignment_info"):
        progress.stage(PROVIDER)
        raise RuntimeError("this ONNX Runtime cannot say which nodes it takes, as those from 1.24 can")
    return _by_regions(graph, job.provider.name, session.get_provider_graph_assignment_info())


def _by_fusions(graph: Graph, names: Mapping[Tensor, str], before: Proto, after: Proto) -> Assignment:
    """A region is what ONNX Runtime has changed between the tensors that it still has."""

    def outline(node: Proto) -> Hashable:
        return node.domain, node.op_type, tuple(node.input), tuple(node.output)

    final, writers = set(map(outline, after.node)), {name: node for node in after.node for name in node.output}
    kept = {name for node in before.node if outline(node) in final for name in node.output}

    def survives(tensor: Tensor) -> bool:
        """Codes that keep their name may have been given another scale."""
        node, writer = graph.nodes[tensor.node], writers.get(names[tensor])
        return writer is not None and (node.op != QUANTISE or names[node.inputs[1]] in writer.input)

    boundaries = {tensor for tensor in names if not graph.nodes[tensor.node].is_variable and survives(tensor)}
    groups = {place: place for place, _ in graph.operators() if names[Tensor(place)] not in kept}

    def root(place: int) -> int:
        while groups[place] != place:
            groups[place] = groups[groups[place]]
            place = groups[place]
        return place

    for place in groups:
        for source in graph.nodes[place].inputs:
            if source.node in groups and source not in boundaries:
                groups[root(source.node)] = root(place)
    return Assignment(_partition(graph, {place: root(place) for place in groups}, "fusion"), frozenset(boundaries))


def _by_regions(graph: Graph, provider: str, assigned: Iterable[Any]) -> Assignment:
    owners: dict[int, int | None] = {}
    for number, subgraph in enumerate(assigned):
        for found in (_NUMBERED.search(node.name) for node in subgraph.get_nodes()):
            if found and owners.get(int(found[1])) is None:
                owners[int(found[1])] = number if subgraph.ep_name == provider else None
    # A node that the first passes fused away goes with a neighbour, and has no tensor of its own to read.
    readers, named = graph.readers(), set(owners)
    for place, node in graph.operators():
        sources = [s.node for s in node.inputs if s.node in owners and len(readers[s.node]) == 1]
        owners.update({place: owners[sources[0]]} if place not in owners and sources else {})
    for place, _ in reversed(list(graph.operators())):
        owners.setdefault(place, next((owners[reader] for reader, _ in readers[place]), None))
    crossing = {
        source
        for place, node in graph.operators()
        for source in node.inputs
        if place in named and owners.get(source.node, owners[place]) != owners[place]
    }
    taken = {place: owner for place, owner in owners.items() if owner is not None}
    return Assignment(_partition(graph, taken, provider), frozenset(crossing))


def _partition(graph: Graph, owners: Mapping[int, int], op: str) -> Partition:
    members: dict[int, list[int]] = {}
    for place in sorted(owners):
        members.setdefault(owners[place], []).append(place)
    stem = op.replace("ExecutionProvider", "")
    regions = (Region(f"{stem}{n}", op, tuple(places), frozenset(places)) for n, places in enumerate(members.values()))
    return Partition(tuple(regions), (), (), bool(members), tuple(graph.input_names()))


def run(job: RunSession) -> list[Observed]:
    graph, spool, passes = job.source.target.graph, TensorFile(job.spool), []
    # A replay carries on from the candidate's own draws.
    draws = {Tensor(place) for place, node in graph.operators() if is_sampler(node)}
    sessions: dict[int, tuple[Any, dict[Tensor, str]]] = {}
    for number, step in enumerate(job.steps):
        if step.executor not in sessions:
            progress.stage("load")
            sessions[step.executor] = _opened(job, step.feeds, job.taps | draws if job.reads_draws else job.taps)
        progress.stage(f"pass {number + 1}")
        session, names = sessions[step.executor]
        with in_plain_words():
            feeds = {
                each.name: step.feeds[each.name].load() for each in session.get_inputs() if each.name in step.feeds
            }
            results = session.run(None, feeds | _unread(session, feeds))
        arrays = {each.name: np.asarray(result) for each, result in zip(session.get_outputs(), results)}
        seen = {name: Seen(digest(array), spool.put(array)) for name, array in arrays.items()}
        taps = {tensor: [seen[f"{name}:tap"]] for tensor, name in names.items() if f"{name}:tap" in seen}
        passes.append(Observed([seen[names[head]] for head in graph.heads], taps))
    return passes


def _unread(session: Any, fed: Mapping[str, Any]) -> dict[str, Any]:
    """Returns zeros for the inputs that no output depends on, which a session asks for all the same."""
    return {
        each.name: np.zeros(
            [length if isinstance(length, int) else 1 for length in each.shape],
            {"float": "float32", "double": "float64"}.get(each.type[7:-1], each.type[7:-1]),
        )
        for each in session.get_inputs()
        if each.name not in fed
    }


def _opened(job: RunSession, feeds: Mapping[str, Any], taps: Iterable[Tensor]) -> tuple[Any, dict[Tensor, str]]:
    source = job.source
    weights = {name: feeds[name] for name, own in source.weights.items() if not source.path or feeds[name] != own}
    model, names = graphs.loaded(source._replace(weights=weights))
    written = {name for node in model.graph.node for name in node.output}
    outputs = {each.name for each in model.graph.output}
    for name in sorted(written.intersection(names[tensor] for tensor in taps)):
        model.graph.node.append(onnx.helper.make_node("Identity", [name], [f"{name}:tap"]))
        model.graph.output.append(onnx.ValueInfoProto(name=f"{name}:tap"))
    model.graph.output.extend(
        onnx.ValueInfoProto(name=name) for name in {names[h] for h in source.target.graph.heads} - outputs
    )
    onnxruntime.set_seed(job.seed + 1)
    with tempfile.TemporaryDirectory(dir=os.path.dirname(job.spool)) as scratch:
        return open_session(as_source(model, scratch), job.provider), names


def passes_that_fire(job: ListPasses) -> list[str]:
    progress.stage("load")
    source, options = as_source(graphs.loaded(job.source)[0], job.scratch), session_options()
    options.log_severity_level = 0
    with tempfile.TemporaryFile() as log:
        os.dup2(log.fileno(), 2)
        with suppress(RuntimeError):  # The last pass to fire may be the one that breaks the graph.
            open_session(source, Provider(CPU_PROVIDER), options)
        log.seek(0)
        fired = dict.fromkeys(re.findall(r"GraphTransformer (\S+) modified: 1", log.read().decode(errors="replace")))
    return [name for each in fired for name in (_RULES if "RuleBased" in each else [each])]


def write(job: WriteOnnx) -> bytes:
    """The outputs get their types, without which onnx's checker refuses a file."""
    model = onnx.shape_inference.infer_shapes(graphs.loaded(job.source)[0])
    del model.graph.value_info[:]
    return model.SerializeToString()
