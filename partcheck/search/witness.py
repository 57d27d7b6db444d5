"""The tensor by which repro.py knows a quantised model's fault, since its outputs differ from float anyway."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from partcheck.engine.scenarios import Scenario
from partcheck.engine.trial import Trial
from partcheck.ir.blob import Array
from partcheck.ir.graph import Graph, Tensor
from partcheck.results import causes
from partcheck.results.finding import Finding
from partcheck.sides.int8.side import KernelSide


class Address(NamedTuple):
    """A tensor, by its node's name, the number of earlier nodes with that name, and its output."""

    name: str
    namesakes: int
    output: int


class Witness(NamedTuple):
    in_pass: int
    original: Address
    quantised: Address
    seen: Array
    #: The same, with each wrong element put right.
    sound: Array


def witness_of(trial: Trial, scenario: Scenario, finding: Finding) -> Witness | None:
    reference, candidate = trial.reference, trial.candidate
    if not isinstance(candidate, KernelSide) or not causes.is_located(finding):
        return None
    number = next((n for n, each in enumerate(scenario.passes) if each.label == finding.stage), 0)
    with reference.session.spool() as spool:
        passes = candidate.run(scenario, spool, tapped=True).value
        evidence = passes and candidate.evidence(reference, scenario.passes[number], passes[number], finding, [])
        if not evidence:
            return None
        origin, got = list(evidence.got.items())[-1]
        seen, expected = np.array(got.real), evidence.expected[origin].real
    if seen.shape != expected.shape:
        return None
    slack = (finding.budget or 0) * np.abs(expected[np.isfinite(expected)]).max(initial=0)
    if got.scale and finding.kind == "range":  # The rest of the difference is the precision lost on the way.
        is_right, right = np.abs(got.scale.rounded(got.scale.clipped(expected)) - expected) <= slack, expected
    else:
        is_right, right = np.abs(seen - expected) <= slack, got.scale.rounded(expected) if got.scale else expected
    sound = np.where(is_right, seen, right)
    addresses = _address(reference.graph, origin), _address(candidate.model.graph, evidence.forms[origin])
    return Witness(number, *addresses, seen, sound)


def _address(graph: Graph, tensor: Tensor) -> Address:
    name = graph.nodes[tensor.node].name
    return Address(name, sum(node.name == name for node in graph.nodes[: tensor.node]), tensor.output)
