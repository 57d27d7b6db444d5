"""Tells one defect from another. A failure that has all the traits of a reduced case is taken for its fault."""

from __future__ import annotations

import re
from collections import Counter

from partcheck.engine.scenarios import SCENARIOS
from partcheck.generation.taste import needs
from partcheck.ir import operators
from partcheck.ir.graph import Graph, Node
from partcheck.ir.partition import Partition
from partcheck.results.causes import RANGE, WRONG_VALUES, is_silent, is_wrong_kernel
from partcheck.results.finding import Finding
from partcheck.search.case import Checked
from partcheck.search.oddities import NAMESAKES, oddities
from partcheck.search.shrinking import ESSENTIAL

# These change a layer's size or cost, and hardly ever what a backend does with it.
_INCIDENTAL = ESSENTIAL | {"pad"}
_SILENT, _TELLING_WORDS = "silent", 12


def traits(checked: Checked, finding: Finding, is_reduced: bool) -> frozenset[str]:
    graph, has_backend = checked.reference.graph, checked.report.backend not in (None, "NONE")
    odd = oddities(graph)
    if has_backend and finding.kind not in ("error", "crash"):  # Structure is what its regions are told apart by.
        odd &= {NAMESAKES}
    general = frozenset({*odd, _SILENT if is_silent(finding) else finding.kind} if odd else ())
    if general and is_reduced:
        return general
    if has_backend:
        return general | _of_region(
            graph, checked.trial_of(finding).correspondence.partition if checked.trials else None, finding
        )
    # Any other candidate takes each operator by itself. Whatever the symptom, the nodes tell the defect.
    return general.union(
        *[needs(graph.nodes[place]) for place in finding.places] or [frozenset({_symptom(graph, finding)})]
    )


def _of_region(graph: Graph, partition: Partition | None, finding: Finding) -> frozenset[str]:
    scenario = {f"scenario {finding.scenario}"} if finding.scenario in SCENARIOS else set()
    if not partition or not is_wrong_kernel(finding):
        return frozenset({_symptom(graph, finding), *scenario})
    cause = RANGE if finding.cause == RANGE else WRONG_VALUES
    blamed, lost = set(finding.places), set(partition.lost)
    members = {place for region in partition.regions if blamed & set(region.nodes) for place in region.nodes}
    members |= blamed & lost
    region_of = {place: region for region in partition.regions for place in region.nodes}
    uses = Counter(source.node for source in (*graph.heads, *(s for node in graph.nodes for s in node.inputs)))
    shared = [
        source.node
        for place in members
        for source in graph.nodes[place].inputs
        if uses[source.node] > 1 and source.node in region_of
        if place in lost or region_of[place] is region_of[source.node]
    ]
    if shared:  # What was fused onto a tensor that is needed elsewhere, and which reader suffers, makes no difference.
        return frozenset({cause, *scenario, *(f"{_kind(graph.nodes[place])} used twice" for place in shared)})
    nodes = [graph.nodes[place] for place in members or blamed]
    unusual = (f"{node.op} {key}" for node in nodes for key in node.op_attrs if key not in _INCIDENTAL)
    return frozenset({cause, *scenario, *map(_kind, nodes), *unusual})


def _symptom(graph: Graph, finding: Finding) -> str:
    """An error goes by its first words, without the operator, dtype or name that happened to meet it."""
    if finding.kind != "error":
        return finding.cause
    words, ops = re.sub(r"\((\w|\(\w+\))*\)", "", finding.cause).split(), graph.op_types()
    return " ".join([word for word in words if word not in (*ops, "_")][:_TELLING_WORDS])


def title(finding: Finding, seen: frozenset[str]) -> str:
    cause = WRONG_VALUES if finding.cause not in seen and finding.kind == "values" else finding.cause
    needed = sorted(trait for trait in seen - {cause, _SILENT} if not trait.startswith(finding.kind))
    needed = [re.sub(r"onnx::(\w+ )?", "", trait) for trait in needed]
    return f"{cause} ({', '.join(needed)})" if needed else cause


def _kind(node: Node) -> str:
    is_activation = len(node.inputs) == 1 and node.op not in ("Dropout", "Pooling", "_copy", *operators.LINEAR)
    return "activation" if is_activation else node.op
