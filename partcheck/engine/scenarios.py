"""The sequences of passes that a candidate is put through. Each sequence runs on one executor."""

from __future__ import annotations

import glob
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from partcheck.ir.partition import Partition
from partcheck.ir.roles import Role
from partcheck.models.feeds import Feeds
from partcheck.numerics import draws
from partcheck.protocol.jobs import Step, Target
from partcheck.results.finding import Finding

DEFAULT, GRADIENTS, EDGES = "data", "gradients", "edges"
#: More data, for the outputs that stayed the same in the default passes.
REVIVAL = "revival"
#: Those that `--scenario` asks for.
SCENARIOS = ("new-weights", "reshape", "train", "reload")
# One group at a time: a cache that watches only the weight would be refreshed by a change to all.
_WEIGHT_GROUPS = {
    "weights": {Role.WEIGHT, Role.TABLE, Role.PACKED, Role.SLOPE},
    "biases": {Role.BIAS},
    "BatchNorm inputs": {Role.GAMMA, Role.BETA, Role.MEAN, Role.VARIANCE},
}


@dataclass(frozen=True)
class Scope:
    """How far a check goes."""

    static: bool = False
    #: Some of SCENARIOS, or "all".
    scenarios: tuple[str, ...] = ()
    grad: bool = False
    output_grad: str | None = None
    #: Patterns of the inputs that the candidate changes on purpose.
    allowed_changes: tuple[str, ...] = ()
    #: Each route gets its passes, whatever they cost.
    every_route: bool = False
    #: None is for where they can be had, and True for where their lack is a doubt.
    edges: bool | None = None
    #: An ONNX file's free axes must be tried at other lengths, with or without edges.
    proves_sizes: bool = False
    #: By the name of an input, or by "" for all others. With none, each way of asking for gradients is tried.
    grad_requests: Mapping[str, str] = field(default_factory=dict)
    #: Findings of wrong values get their tensors.
    saves: bool = False
    #: The place of the one node whose tensors they get, where a graph was cut after it.
    suspect: int | None = None
    #: The fewest free runs.
    repeat: int = 1
    #: More runs are made than a search can afford: to catch a race, to explain it, and to find a guilty node.
    investigates: bool = False

    def allowing(self, partition: Partition | None) -> Scope:
        """An input that comes with the backend's own array is changed on purpose."""
        supplied = map(glob.escape, partition.supplied if partition else ())
        return replace(self, allowed_changes=(*self.allowed_changes, *supplied))

    def scenario_names(self) -> list[str]:
        asked = SCENARIOS if "all" in self.scenarios else dict.fromkeys(self.scenarios)
        return [DEFAULT, *asked, *[GRADIENTS] * self.grad]


class Pass(NamedTuple):
    #: Passes with the same label have the same inputs.
    label: str
    target: Target
    step: Step


@dataclass(frozen=True)
class Scenario:
    name: str
    passes: list[Pass]

    @property
    def labels(self) -> tuple[str, ...]:
        """They tell it from any other on the same model."""
        return (self.name, *(each.label for each in self.passes))


def failing_pass(finding: Finding, passes: Sequence[Pass]) -> Pass:
    """A failure knows its pass by number, and one that came before any pass goes with the first."""
    stages = {stage: each for number, each in enumerate(passes, 1) for stage in (each.label, f"pass {number}")}
    return stages.get(finding.stage, passes[0])


def make_scenario(feeds: Feeds, name: str) -> Scenario | None:
    """None if the model gives the scenario nothing to vary."""
    target = feeds.model.target
    first, second = (
        Pass(f"pass {n + 1}", target, Step(feeds.weights | feeds.passes[n], is_own=not n)) for n in range(2)
    )
    if name == "train":
        return Scenario(name, [Pass("a training pass", target, first.step._replace(training=True))])
    if name == "reshape":
        reshaped = feeds.model.reshaped(feeds.weights)
        if reshaped is None:
            return None
        step = Step(feeds.weights | feeds.draw_data(reshaped.signature, 1))
        return Scenario(name, [first, Pass("a pass after reshaping", reshaped, step)])
    if name == "new-weights":
        later = _with_new_weights(feeds, first)
        return Scenario(name, [first, *later]) if later else None
    return Scenario(name, [first, second])


def edge_pass(feeds: Feeds, kind: str, number: int = 0, target: Target | None = None) -> Pass:
    """A pass on data of one of `edge_values.KINDS`. Each `number` gives another draw."""
    resized, target = target, target or feeds.model.target
    label = kind + " at another size" * bool(resized) + f", draw {number + 1}" * bool(number)
    return Pass(label, target, Step(feeds.weights | feeds.draw_edge(target.signature, kind, number), is_edge=True))


def _with_new_weights(feeds: Feeds, first: Pass) -> list[Pass]:
    passes, values = [], first.step.feeds
    for label, roles in _WEIGHT_GROUPS.items():
        fresh = {}
        for name, blob in feeds.weights.items():
            if (role := feeds.model.uses[name].role) in roles:
                random = draws.generator(feeds.model.inputs.seed, name, purpose=99)
                fresh[name] = feeds.keep(draws.redraw_weight(role, blob.load(), random))
        if fresh:
            values = values | fresh
            passes.append(Pass(f"a pass with new {label}", first.target, Step(values)))
    return passes
