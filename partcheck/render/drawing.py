"""What the page's scripts draw: the nodes, each distinct partition on a grid, the faults and the errors."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from typing import Any

from partcheck.ir.graph import Graph, Tensor
from partcheck.ir.partition import Region
from partcheck.render.layout import Edge, place_on_grid
from partcheck.render.text import printable
from partcheck.results.detail import ReportDetail, RunDetail
from partcheck.results.finding import Finding
from partcheck.results.report import Report

Json = dict[str, Any]
# Items on a grid are nodes by their place, regions numbered on from the last node, and an open region's two ports.
_ENTRY, _EXIT = -1, -2


def drawing(report: Report, detail: ReportDetail, groups: Sequence[Sequence[Finding]]) -> Json:
    graph = detail.graph
    faults = fault_places(graph, [group[0] for group in groups])
    data = {record.name for record in report.data}
    weights = {place for place, node in graph.variables() if node.name not in data}
    hidden = weights.difference(*faults, (head.node for head in graph.heads))
    partitions = list(dict.fromkeys(run.regions for run in detail.runs)) or [()]
    depths = _depths(graph)
    runs = [{"partition": partitions.index(run.regions), "errors": _errors(run, depths)} for run in detail.runs]
    return {
        "nodes": [_node(detail, place) for place in range(len(graph.nodes))],
        "heads": [head.node for head in graph.heads],
        "depth": max(depths, default=0),
        "partitions": [_partition(graph, regions, hidden, weights) for regions in partitions],
        "runs": runs or [{"partition": 0, "errors": []}],
        "faults": [{"nodes": places, "runs": _runs_showing(report, group)} for places, group in zip(faults, groups)],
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


def _runs_showing(report: Report, group: Sequence[Finding]) -> list[int]:
    setups = {(finding.route, finding.ops) for finding in group}
    matching = [number for number, run in enumerate(report.runs) if (run.route, run.ops) in setups]
    faulty = [number for number in matching if report.runs[number].outcome == "different"]
    return faulty or matching or list(range(len(report.runs) or 1))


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


def _errors(run: RunDetail, depths: Sequence[int]) -> list[Json]:
    """As in the JSON report, an infinite number is null."""
    return [
        {
            "node": tensor.node,
            "output": tensor.output,
            "depth": depths[tensor.node],
            "status": judgement.status.value,
            "error": float(judgement.error) if math.isfinite(judgement.error) else None,
            "budget": float(judgement.budget) if math.isfinite(judgement.budget) else None,
        }
        for tensor, judgement in sorted(run.judgements.items())
    ]
