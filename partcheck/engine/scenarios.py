"""The sequences of passes that a candidate is put through. Each sequence runs on one executor."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from partcheck.ir.roles import Role
from partcheck.models.prepared import Subject
from partcheck.numerics import draws
from partcheck.protocol.jobs import Step, Target

DEFAULT = "data"
# One group at a time: a cache that watches only the weight would be refreshed by a change to all.
_WEIGHT_GROUPS = {
    "weights": {Role.WEIGHT, Role.TABLE, Role.PACKED, Role.SLOPE},
    "biases": {Role.BIAS},
    "BatchNorm inputs": {Role.GAMMA, Role.BETA, Role.MEAN, Role.VARIANCE},
}


class Pass(NamedTuple):
    #: Passes with the same label have the same inputs.
    label: str
    target: Target
    step: Step


@dataclass(frozen=True)
class Scenario:
    name: str
    passes: list[Pass]


def make_scenario(subject: Subject, name: str) -> Scenario | None:
    """None if the model gives the scenario nothing to vary."""
    target = subject.target
    first, second = (Pass(f"pass {n + 1}", target, Step(subject.weights | subject.passes[n])) for n in range(2))
    if name == "train":
        return Scenario(name, [Pass("a training pass", target, first.step._replace(training=True))])
    if name == "reshape":
        reshaped = subject.reshaped()
        if reshaped is None:
            return None
        step = Step(subject.weights | subject.draw_data(reshaped.signature, 1))
        return Scenario(name, [first, Pass("a pass after reshaping", reshaped, step)])
    if name == "new-weights":
        later = _with_new_weights(subject, first)
        return Scenario(name, [first, *later]) if later else None
    return Scenario(name, [first, second])


def _with_new_weights(subject: Subject, first: Pass) -> list[Pass]:
    passes, feeds = [], first.step.feeds
    for label, roles in _WEIGHT_GROUPS.items():
        fresh = {}
        for name, blob in subject.weights.items():
            if (role := subject.uses[name].role) in roles:
                random = draws.generator(subject.side.options.seed, name, purpose=99)
                fresh[name] = subject.keep(draws.redraw_weight(role, blob.load(), random))
        if fresh:
            feeds = feeds | fresh
            passes.append(Pass(f"a pass with new {label}", first.target, Step(feeds)))
    return passes
