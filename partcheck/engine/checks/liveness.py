"""The values that agreed were alive. An output that stays the same gets more data, in search of some that moves it."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

from partcheck.diagnostics.coverage import check_coverage, unproved_outputs
from partcheck.engine.checks.base import Check, after_sound_values
from partcheck.engine.checks.values import Values
from partcheck.engine.effort import affordable
from partcheck.engine.result import UNSTEADY, Result, Skip
from partcheck.engine.scenarios import REVIVAL, Scenario, edge_pass
from partcheck.engine.scope import LIVENESS
from partcheck.engine.trial import Trial
from partcheck.engine.two_models import kept_nodes, unseen_changes, unseen_weights
from partcheck.ir import operators
from partcheck.ir.graph import Tensor
from partcheck.numerics.edge_values import USUAL
from partcheck.numerics.judgement import AGREED, Status
from partcheck.numerics.sketch import has_changed

# A label that two draws share by chance is the usual case, and a few more draws end that.
_FEWEST_DRAWS, _MOST_DRAWS, _WORTH = 2, 8, 24


class LivenessSearch(NamedTuple):
    #: The passes in which something changed that had stayed the same.
    scenario: Scenario
    still_dead: frozenset[Tensor]


class Revival(Values):
    def __init__(self) -> None:
        super().__init__(REVIVAL)

    def passes(self, trial: Trial) -> Scenario:
        return _search(trial).scenario

    def obstacle(self, trial: Trial) -> Skip | None:
        if skip := after_sound_values(trial):
            return skip
        return None if self.passes(trial).passes else Skip("no output needs other data, or none helps", is_moot=True)


class Liveness(Check):
    name = LIVENESS

    def obstacle(self, trial: Trial) -> Skip | None:
        return after_sound_values(trial)

    def discharge(self, trial: Trial) -> Result:
        graph, so_far = trial.reference.graph, trial.result
        changed = trial.correspondence.changed(graph)
        agreed = [each for each in so_far.comparisons if each.judgement.status in AGREED]
        unsteady = {each.tensor for each in so_far.comparisons if each.judgement.status is Status.UNSTABLE}
        compared = {each.tensor for each in agreed} - unsteady
        if unsteady and changed.isdisjoint(graph.producers(compared)):
            return Result(skip=UNSTEADY)
        liveness, dead = trial.reference.liveness(), _search(trial).still_dead
        coverage = check_coverage(graph, liveness, changed, compared | unsteady)
        result = Result(coverage=coverage.live / coverage.taken if coverage.taken else None)
        if so_far.doubts:
            result.skip = Skip("an earlier doubt leaves it open", is_moot=True)
            return result
        proved = {each.tensor for each in agreed if each.output is not None}
        result.doubts += (
            [coverage.doubt] if coverage.doubt else unproved_outputs(graph, liveness, changed, dead, proved)
        )
        result.doubts = [
            f"{doubt} {_advice(trial)}" if "depending on the data" in doubt else doubt for doubt in result.doubts
        ]
        result.doubts += unseen_changes(trial, compared) or unseen_weights(trial)
        result.doubts += [
            f"The two models differ at {graph.nodes[place].name}, and no data made it take its other branch. "
            "Give data that does with --input."
            for condition, place in _untried_conditions(trial).items()
            if condition in dead
        ]
        return result


def _advice(trial: Trial) -> str:
    """Asks only for what was not given, and for weights only if the model has some."""
    model = trial.reference.model
    lacks_weights = trial.reference.feeds.weights.keys() - model.given_weights.keys()
    wishes = ["trained weights with --params"] * bool(lacks_weights)
    lacks_data = any(model.uses[name].role.is_main_data and name not in model.given_data for name in model.data)
    return f"Give {', or '.join([*wishes, ('real' if lacks_data else 'other') + ' data with --input'])}."


def _untried_conditions(trial: Trial) -> dict[Tensor, int]:
    """Returns the conditions that never changed, each with its node if another model lacks that.

    The node either chooses a branch by the condition, or computes it.
    """
    if not (trial.correspondence.outputs_decide and trial.correspondence.has_own_graph):
        return {}
    graph, liveness, kept = trial.reference.graph, trial.reference.liveness(), kept_nodes(trial)
    conditions = {
        node.inputs[0] if operators.selects(node) else Tensor(place): place
        for place, node in graph.operators()
        if place not in kept and (operators.selects(node) or operators.compares(node))
    }
    steady = liveness.downstream - liveness.live
    return {condition: place for condition, place in conditions.items() if condition.node in steady}


def _search(trial: Trial) -> LivenessSearch:
    conditions = tuple(_untried_conditions(trial))
    key = REVIVAL, conditions, trial.scope.has_edge_values
    return trial.reference.once(key, lambda: _revive(trial, conditions))


def _revive(trial: Trial, conditions: Collection[Tensor]) -> LivenessSearch:
    reference, passes = trial.reference, []
    dead = {*reference.liveness().dead_outputs, *conditions}
    count = affordable(trial.scope.effort, reference.model.cost, _FEWEST_DRAWS, _MOST_DRAWS, _WORTH)
    draws = [(USUAL, number) for number in range(count)]
    if trial.scope.has_edge_values:
        draws[_FEWEST_DRAWS:_FEWEST_DRAWS] = [(kind, 0) for kind in reference.edge_kinds]
    before = reference.sketches(reference.default_scenario.passes[0], dead) if dead else {}
    for kind, number in draws:
        if not dead:
            break
        run = edge_pass(reference.feeds, kind, number)
        after = reference.sketches(run, dead)
        if revived := {tensor for tensor in dead & after.keys() if has_changed(before[tensor], after[tensor])}:
            dead -= revived
            passes.append(run)
    reference.remember(Scenario(REVIVAL, passes))
    return LivenessSearch(Scenario(REVIVAL, passes), frozenset(dead))
