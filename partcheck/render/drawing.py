"""What the page's scripts draw: the nodes, each distinct partition on a grid, the faults and the errors."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from itertools import islice
from typing import Any

from partcheck.ir.graph import Graph, Tensor
from partcheck.ir.partition import Region
from partcheck.render.layout import Edge, place_on_grid
from partcheck.render.plotted import Fault, cautions, layers, plotted
from partcheck.render.text import printable
from partcheck.results.detail import ReportDetail
from partcheck.results.finding import Finding
from partcheck.results.report import Report

Json = dict[str, Any]
# Items on a grid are nodes by their place, regions numbered on from the last node, and an open region's two ports.
_ENTRY, _EXIT = -1, -2


def drawing(report: Report, detail: ReportDetail, groups: Sequence[Sequence[Finding]]) -> Json:
    graph = detail.graph
    places = iter(fault_places(graph, [finding for group in groups for finding in group]))
    faults = [sorted(set[int]().union(*islice(places, len(group)))) for group in groups]
    data = {record.name for record in report.data}
    weights = {place for place, node in graph.variables() if node.name not in data}
    hidden = weights.difference(*faults, (head.node for head in graph.heads))
    partitions = list(dict.fromkeys(run.regions for run in detail.runs)) or [()]
    depths = _depths(graph)
    showing = [_runs_showing(report, group) for group in groups]
    runs: list[Json] = []
    for at, run in enumerate(detail.runs):
        here = [Fault(n + 1, by_run[at], faults[n]) for n, by_run in enumerate(showing) if at in by_run]
        errors = plotted(graph, depths, run.judgements, here)
        runs.append({"partition": partitions.index(run.regions), "errors": errors, "cautions": list(cautions(here))})
        runs[-1]["layers"] = layers(depths, report.runs[at].precision)
    return {
        "nodes": [_node(detail, place) for place in range(len(graph.nodes))],
        "heads": [head.node for head in graph.heads],
        "depth": max(depths, default=0),
        "partitions": [_partition(graph, regions, hidden, weights) for regions in partitions],
        "runs": runs or [{"partition": 0, "errors": [], "cautions": [], "layers": []}],
        "faults": [{"nodes": places, "runs": list(by_run)} for places, by_run in zip(faults, showing)],
    }


def fault_places(graph: Graph, findings: Sequence[Finding]) -> list[list[int]]:
    """The inputs and nodes that each finding names. If it names no node, the inputs' readers stand in."""
    readers = graph.readers()
    found = []
    for finding in findings:
        names, nodes = set(finding.names), set(finding.nodes)
        inputs = {place for place, node in graph.variables() if node.name in names}
        blamed = set(finding.places) or {place for place, node in graph.operators() if node.name in nodes}
        if not blamed:
            blamed = {reader for place in inputs for reader, _ in readers[place]}
            blamed |= {head.node for head in graph.heads if graph.label(head) in names}
        found.append(sorted(inputs | blamed))
    return found


def _runs_showing(report: Report, group: Sequence[Finding]) -> dict[int, Finding]:
    """By the run's number, what it found."""
    setups = {(finding.route, finding.ops): finding for finding in reversed(group)}
    matching = {n: setups[run.route, run.ops] for n, run in enumerate(report.runs) if (run.route, run.ops) in setups}
    faulty = {n: finding for n, finding in matching.items() if report.runs[n].outcome == "different"}
    return faulty or matching or dict.fromkeys(range(len(report.runs) or 1), group[0])


def _node(detail: ReportDetail, place: int) -> Json:
    node, spec = detail.graph.nodes[place], detail.specs.get(Tensor(place))
    return {
        "name": printable(node.name),
        "op": "" if node.is_variable else printable(node.op),
        "inputs": [source.node for source in node.inputs],
        "spec": f"{spec.shape} {spec.dtype}" if spec else "",
        "attrs": printable(", ".join(f"{key}={value}" for key, value in node.op_attrs.items())),
    }


def _partition(graph: Graph, regions: Sequence[Region], hidden: Collection[int], weights: set[int]) -> Json:
    count, heads = len(graph.nodes), {head.node for head in graph.heads}
    shown = [place for place in range(count) if place not in hidden]
    owner = {place: count + number for number, region in enumerate(regions) for place in region.nodes}
    for place, readers in enumerate(graph.readers()):
        # A weight at fault is drawn beside its reader, which may be far inside a region.
        if place in weights and readers and readers[0][0] in owner:
            owner[place] = owner[readers[0][0]]

    members: dict[int, list[int]] = {}
    outer: set[Edge] = set()
    inner: dict[int, set[Edge]] = {count + number: set() for number in range(len(regions))}
    for place in shown:
        item = owner.get(place, place)
        members.setdefault(item, []).append(place)
        if place in heads and item in inner:
            inner[item].add((place, _EXIT))
        for source in (tensor.node for tensor in graph.nodes[place].inputs if tensor.node not in hidden):
            origin = owner.get(source, source)
            if origin == item:
                inner[item].add((source, place))
                continue
            outer.add((origin, item))
            if origin in inner:
                inner[origin].add((source, _EXIT))
            if item in inner:
                inner[item].add((_ENTRY, place))
    drawn = {
        item: {"name": printable(region.name), "size": len(region.nodes)} | _region_grid(members[item], inner[item])
        for item, region in enumerate(regions, count)
        if item in members
    }
    return {"regions": drawn, **_grid(sorted(members, key=lambda item: members[item][-1]), outer)}


def _region_grid(members: list[int], edges: set[Edge]) -> Json:
    ports = {end for edge in edges for end in edge} & {_ENTRY, _EXIT}
    return _grid([*ports & {_ENTRY}, *members, *ports & {_EXIT}], edges)


def _grid(items: Sequence[int], edges: set[Edge]) -> Json:
    ordered = sorted(edges)
    return {"cells": [(item, *cell) for item, cell in place_on_grid(items, ordered).items()], "edges": ordered}


def _depths(graph: Graph) -> list[int]:
    depths: list[int] = []
    for node in graph.nodes:
        depths.append(max((depths[source.node] + 1 for source in node.inputs), default=int(not node.is_variable)))
    return depths
