"""The errors that the page shows for a run: those of its forward passes, and each fault's own, all with a label."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

from partcheck.engine.scenarios import EDGES, GRADIENTS
from partcheck.errors import listing
from partcheck.ir.graph import Graph, Tensor
from partcheck.numerics.judgement import Judgement, Status
from partcheck.render.text import printable
from partcheck.results.causes import is_race
from partcheck.results.finding import Finding
from partcheck.results.report import PrecisionRecord


class Fault(NamedTuple):
    #: As the page counts, from 1.
    number: int
    finding: Finding
    places: Sequence[int]


def plotted(
    graph: Graph, depths: Sequence[int], judgements: Mapping[Tensor, Judgement], faults: Sequence[Fault]
) -> list[dict[str, Any]]:
    """As in the JSON report, an infinite number is null."""

    def point(tensors: Sequence[Tensor], judgement: Judgement, label: str, prefix: str = "") -> dict[str, Any]:
        return {
            "name": printable(prefix + listing([_name(graph, tensor) for tensor in tensors], 3)),
            "label": printable(label),
            "nodes": [tensor.node for tensor in tensors],
            "depth": max(depths[tensor.node] for tensor in tensors),
            "status": judgement.status.value,
            "error": float(judgement.error) if math.isfinite(judgement.error) else None,
            "budget": float(judgement.budget) if math.isfinite(judgement.budget) else None,
        }

    # A pass that missed a fault is no word in favour of its nodes, and a race may lie in any node.
    races = any(is_race(fault.finding) for fault in faults)
    blamed = range(len(graph.nodes)) if races else {place for fault in faults for place in fault.places}
    passes = {t: j for t, j in judgements.items() if j.status is not Status.IDENTICAL or t.node not in blamed}
    points = []
    for fault in faults:
        error, budget = fault.finding.error, fault.finding.budget
        if error is not None and (tensors := _wrong_tensors(graph, judgements, fault)):
            prefix = "gradient of " * (fault.finding.kind == "gradients")
            points.append(point(tensors, Judgement(Status.WRONG, error, budget or 0), _label(fault, tensors), prefix))
            if len(tensors) == 1 and tensors[0] in passes and passes[tensors[0]].error == error:
                del passes[tensors[0]]
    label = "worst forward pass" + ", with inner tensors read" * races
    points += [point([tensor], judgement, label) for tensor, judgement in sorted(passes.items())]
    for each in points if blamed else ():
        if each["status"] == Status.WRONG.value and each["label"] == label and each["nodes"][0] not in blamed:
            each["status"] = "inherited"  # The node only passes on what a guilty one gave it.
    return points


def layers(depths: Sequence[int], precision: PrecisionRecord | None) -> list[dict[str, Any]]:
    """The dB of each quantised layer, by depth."""
    points = [
        {
            "name": printable(listing(layer.nodes, 3)),
            "nodes": layer.places,
            "depth": max(depths[place] for place in layer.places),
            "own": layer.own_db,
            "total": layer.db,
        }
        for layer in (precision.layers if precision else ())
    ]
    return sorted(points, key=itemgetter("depth"))


def cautions(faults: Sequence[Fault]) -> Iterator[str]:
    """Why the forward passes may look right although there is a fault."""
    for number, finding, _ in faults:
        if is_race(finding):
            yield f"Fault {number} shows only when the model is run as a user runs it. Reading inner tensors hides it."
        elif finding.scenario == EDGES:
            yield f"Fault {number} shows on other values or sizes than those of the ordinary forward passes."
        elif finding.kind == "range":
            yield f"Fault {number} is measured against the float model. The kernel may be right on its own integers."
        elif finding.scenario == GRADIENTS:
            yield f"Fault {number} shows in a training step, and the forward passes say nothing about it."


def _wrong_tensors(graph: Graph, judgements: Mapping[Tensor, Judgement], fault: Fault) -> list[Tensor]:
    """The finding's error is the largest of theirs."""
    finding, places = fault.finding, set(fault.places)
    if not finding.places:
        inputs = [Tensor(place) for place, node in graph.variables() if node.name in finding.names]
        if named := inputs or [head for head in dict.fromkeys(graph.heads) if graph.label(head) in finding.names]:
            return named
    wrong = [
        tensor
        for tensor, judgement in sorted(judgements.items())
        if tensor.node in places and judgement.status is Status.WRONG and judgement.error >= (finding.error or 0)
    ]
    # Nodes that were tried alone have no wrong tensor in the model's own passes.
    return wrong or [Tensor(place) for place in fault.places]


def _label(fault: Fault, tensors: Sequence[Tensor]) -> str:
    finding = fault.finding
    how = "as a user runs it" if is_race(finding) else "on other values or sizes" * (finding.scenario == EDGES)
    among = "the largest among them" * (len(tensors) > 1)
    return ", ".join(filter(None, [f"fault {fault.number}", finding.stage, how, among]))


def _name(graph: Graph, tensor: Tensor) -> str:
    return graph.nodes[tensor.node].name + f"[{tensor.output}]" * bool(tensor.output)
