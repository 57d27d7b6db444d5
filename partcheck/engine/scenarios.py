"""The sequences of passes that a candidate is put through. Each sequence runs in one process."""

from __future__ import annotations

import zlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from partcheck.ir.blob import Blob
from partcheck.ir.roles import Role
from partcheck.models.feeds import Feeds
from partcheck.numerics import draws
from partcheck.numerics.edge_values import USUAL
from partcheck.protocol.jobs import BindSpec, Step
from partcheck.results.finding import Finding

DEFAULT, GRADIENTS, EDGES = "data", "gradients", "edges"
#: More data, for the outputs that stayed the same in the default passes.
REVIVAL = "revival"
#: Those that `--scenario` asks for.
NEW_WEIGHTS, SECOND_EXECUTOR = "new-weights", "second-executor"
#: Begins the label of a pass in which an executor gets other weights.
WITH_NEW = "a pass with new"
SCENARIOS = (NEW_WEIGHTS, SECOND_EXECUTOR, "reshape", "train", "reload")
# One group at a time: a cache that watches only the weight would be refreshed by a change to all.
_WEIGHT_GROUPS = {
    "weights": {Role.WEIGHT, Role.TABLE, Role.PACKED, Role.SLOPE},
    "biases": {Role.BIAS},
    "BatchNorm inputs": {Role.GAMMA, Role.BETA, Role.MEAN, Role.VARIANCE},
}
#: A probe is cheap enough for each role to have a pass.
EACH_ROLE = {role.value: {role} for role in Role if role.is_parameter and role is not Role.CONSTANT}
_LAST = "the last element"
# Where each lies in a weight, as a share of its length.
_ELEMENTS = {"the first element": 0.0, _LAST: 1.0, "one inner element": 0.382}


class ForwardRun(NamedTuple):
    #: Passes with the same label and sizes have the same inputs.
    label: str
    target: BindSpec
    step: Step
    #: At an edge, its values are ordinary ones.
    is_usual: bool = False

    @property
    def data(self) -> dict[str, Blob]:
        return {name: self.step.feeds[name] for name in self.target.data}

    @property
    def key(self) -> str:
        """It tells the pass from any other on the same model."""
        return f"{self.label} {zlib.crc32(repr([blob.spec for blob in self.data.values()]).encode())}"


@dataclass(frozen=True)
class Scenario:
    name: str
    passes: list[ForwardRun]

    @property
    def labels(self) -> tuple[str, ...]:
        """They tell it from any other on the same model."""
        return (self.name, *(each.key for each in self.passes))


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
    if name in (NEW_WEIGHTS, SECOND_EXECUTOR):
        later = (
            with_new_weights(feeds, first, _WEIGHT_GROUPS) if name == NEW_WEIGHTS else on_two_executors(feeds, first)
        )
        return Scenario(name, [first, *later]) if later else None
    return Scenario(name, [first, second])


def edge_pass(feeds: Feeds, kind: str, number: int = 0, target: BindSpec | None = None) -> ForwardRun:
    """A pass on data of one of `edge_values.KINDS`. Each `number` gives another draw."""
    resized, target = target, target or feeds.model.target
    label = kind + " at another size" * bool(resized) + f", draw {number + 1}" * bool(number)
    step = Step(feeds.weights | feeds.draw_edge(target.signature, kind, number), is_edge=True)
    return ForwardRun(label, target, step, is_usual=kind == USUAL)


def resized_pass(feeds: Feeds, target: BindSpec, number: int = 0) -> ForwardRun:
    """Returns a pass on data like the model's own, at the sizes of `target`."""
    step = Step(feeds.weights | feeds.draw_like_own(target.signature, number), is_edge=True)
    return ForwardRun(
        "its own data at another size" + f", draw {number + 1}" * bool(number), target, step, is_usual=True
    )


def with_new_weights(feeds: Feeds, first: ForwardRun, groups: Mapping[str, Collection[Role]]) -> list[ForwardRun]:
    """Returns a pass for each group of weights, in which those are new."""
    passes, values = [], first.step.feeds
    for label, roles in groups.items():
        fresh = {}
        for name in feeds.weights:
            if (role := feeds.model.uses[name].role) in roles:
                random = draws.generator(feeds.model.inputs.seed, name, purpose=99)
                fresh[name] = feeds.keep(draws.redraw_weight(role, values[name].load(), random))
        if fresh:
            values = values | fresh
            step = Step(values, is_edge=first.step.is_edge)
            passes.append(ForwardRun(f"{WITH_NEW} {label}", first.target, step))
    return passes


def with_one_new_element(feeds: Feeds, last: ForwardRun) -> list[ForwardRun]:
    """Returns passes that each change one element of some weights, which a cache that compares only some overlooks."""
    passes, values = [], last.step.feeds
    for group, element in [
        *(("weights", each) for each in _ELEMENTS),
        *((each, _LAST) for each in list(_WEIGHT_GROUPS)[1:]),
    ]:
        if names := [name for name in feeds.weights if feeds.model.uses[name].role in _WEIGHT_GROUPS[group]]:
            changed = {name: draws.with_new_element(values[name].load(), _ELEMENTS[element]) for name in names}
            values = values | {name: feeds.keep(array) for name, array in changed.items()}
            label = f"{WITH_NEW} {group}, changed only in {element}"
            passes.append(ForwardRun(label, last.target, last.step._replace(feeds=values)))
    return passes


def on_two_executors(feeds: Feeds, first: ForwardRun) -> list[ForwardRun]:
    """Returns a pass on a second executor that has other weights, and one on the first again."""
    others = with_new_weights(feeds, first, {"": set().union(*_WEIGHT_GROUPS.values())})
    return [
        ForwardRun(label, first.target, step)
        for other in others
        for label, step in (
            ("a pass on a second executor with other weights", other.step._replace(executor=1)),
            ("a pass on the first of two executors", first.step),
        )
    ]


def with_trained_weights(feeds: Feeds, first: ForwardRun) -> list[ForwardRun]:
    """Returns a pass on an executor of its own, whose weights have dead channels and tiny variances."""
    trained = {}
    for name, blob in feeds.weights.items():
        random, values = draws.generator(feeds.model.inputs.seed, name, purpose=98), blob.load()
        if (changed := draws.like_trained(feeds.model.uses[name].role, values, random)) is not values:
            trained[name] = feeds.keep(changed)
    step = first.step._replace(feeds=first.step.feeds | trained, executor=1)
    return [ForwardRun("weights with dead channels and tiny variances", first.target, step)] if trained else []
