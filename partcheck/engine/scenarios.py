"""The sequences of passes that a candidate is put through. Each sequence runs on one executor."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from partcheck.ir.roles import Role
from partcheck.models.feeds import Feeds
from partcheck.numerics import draws
from partcheck.protocol.jobs import BindSpec, Step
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


class ForwardRun(NamedTuple):
    #: Passes with the same label have the same inputs.
    label: str
    target: BindSpec
    step: Step


@dataclass(frozen=True)
class Scenario:
    name: str
    passes: list[ForwardRun]

    @property
    def labels(self) -> tuple[str, ...]:
        """They tell it from any other on the same model."""
        return (self.name, *(each.label for each in self.passes))


def failing_pass(finding: Finding, passes: Sequence[ForwardRun]) -> ForwardRun:
    """A failure knows its pass by number, and one that came before any pass goes with the first."""
    stages = {stage: each for number, each in enumerate(passes, 1) for stage in (each.label, f"pass {number}")}
    return stages.get(finding.stage, passes[0])


def make_scenario(feeds: Feeds, name: str) -> Scenario | None:
    """None if the model gives the scenario nothing to vary."""
    target = feeds.model.target
    first, second = (
        ForwardRun(f"pass {n + 1}", target, Step(feeds.weights | feeds.passes[n], is_own=not n)) for n in range(2)
    )
    if name == "train":
        return Scenario(name, [ForwardRun("a training pass", target, first.step._replace(training=True))])
    if name == "reshape":
        reshaped = feeds.model.reshaped(feeds.weights)
        if reshaped is None:
            return None
        step = Step(feeds.weights | feeds.draw_data(reshaped.signature, 1))
        return Scenario(name, [first, ForwardRun("a pass after reshaping", reshaped, step)])
    if name == "new-weights":
        later = _with_new_weights(feeds, first)
        return Scenario(name, [first, *later]) if later else None
    return Scenario(name, [first, second])


def edge_pass(feeds: Feeds, kind: str, number: int = 0, target: BindSpec | None = None) -> ForwardRun:
    """A pass on data of one of `edge_values.KINDS`. Each `number` gives another draw."""
    resized, target = target, target or feeds.model.target
    label = kind + " at another size" * bool(resized) + f", draw {number + 1}" * bool(number)
    return ForwardRun(
        label, target, Step(feeds.weights | feeds.draw_edge(target.signature, kind, number), is_edge=True)
    )


def _with_new_weights(feeds: Feeds, first: ForwardRun) -> list[ForwardRun]:
    passes, values = [], first.step.feeds
    for label, roles in _WEIGHT_GROUPS.items():
        fresh = {}
        for name, blob in feeds.weights.items():
            if (role := feeds.model.uses[name].role) in roles:
                random = draws.generator(feeds.model.inputs.seed, name, purpose=99)
                fresh[name] = feeds.keep(draws.redraw_weight(role, blob.load(), random))
        if fresh:
            values = values | fresh
            passes.append(ForwardRun(f"a pass with new {label}", first.target, Step(values)))
    return passes
