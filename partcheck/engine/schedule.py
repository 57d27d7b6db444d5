"""Decides which checks each of a set of candidates gets, and runs them against one reference."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

from partcheck.engine.candidate import Candidate
from partcheck.engine.departures import Departures, weigh_departures
from partcheck.engine.reference import Reference
from partcheck.engine.result import ScenarioResult
from partcheck.engine.scenarios import DEFAULT, GRADIENTS, Scope
from partcheck.engine.trial import Trial
from partcheck.errors import PartcheckError

# Multiplications in one pass. Below the first, every route runs with every op list. Above the second, a pass
# takes many seconds, and each distinct partition runs once. Between them, each route runs once too.
_CHEAP, _COSTLY = 2e9, 1e11


@dataclass
class TrialSet:
    reference: Reference
    trials: list[Trial] = field(default_factory=list)
    #: What holds for all of the trials, such as the reference's own departures from the graph.
    shared: ScenarioResult = field(default_factory=ScenarioResult)


def run_trials(
    reference: Reference, candidates: Iterable[Candidate], scope: Scope, departures: Departures | None = None
) -> TrialSet:
    tried = TrialSet(reference, [Trial(reference, candidate, scope) for candidate in candidates])
    tasks = [trial.check_statically for trial in tried.trials]
    reference.session.map(lambda task: task(), tasks if scope.static else [*tasks, reference.draw_data])
    sound = [trial for trial in tried.trials if trial.can_run]
    for name in scope.scenario_names() if sound else ():
        _run_scenario(reference, name, sound, scope)
        scenario = None if name == GRADIENTS else reference.scenario(name)
        if departures and scenario:
            tried.shared.add(weigh_departures(sound, scenario, departures(scenario)))
        for trial in sound if name == DEFAULT else ():
            if DEFAULT in trial.scenarios and trial.can_run:
                trial.check_coverage()
        tried.shared.add(_shortfall(reference, name, sound, scope))
    if all(trial.result.control_failure for trial in tried.trials):
        problem, fix = reference.model.cannot_run
        raise PartcheckError(f"{problem}: {tried.trials[0].result.control_failure}. {fix}")
    return tried


def _run_scenario(reference: Reference, name: str, sound: list[Trial], scope: Scope) -> None:
    scenario = reference.scenario(DEFAULT if name == GRADIENTS else name)
    tried: list[Trial] = []
    # A route that turns out to be unusable leaves its partition to another.
    while fresh := [trial for trial in _chosen(reference, name, sound, scope) if trial not in tried]:
        tried += fresh
        for trial in fresh:
            if name == GRADIENTS:
                trial.check_gradients()
            elif scenario:
                trial.check_values(scenario)


def _shortfall(reference: Reference, name: str, sound: list[Trial], scope: Scope) -> ScenarioResult:
    """What is to be said if no trial got anything out of a scenario."""
    shared, scenario = ScenarioResult(), reference.scenario(DEFAULT if name == GRADIENTS else name)
    if name != DEFAULT and not any(_has_done(trial, name) for trial in sound):
        why = "none of the routes can do it" if scenario else "the model gives it nothing to vary"
        asked = name in (*scope.scenarios, GRADIENTS)
        (shared.doubts if asked else shared.remarks).append(f"Scenario {name} did not run: {why}.")
    if name == DEFAULT and not any(trial.scenarios and not trial.is_vacuous for trial in sound):
        shared.doubts.append("No values could be compared, for the reasons in the remarks.")
    return shared


def _has_done(trial: Trial, scenario: str) -> bool:
    return scenario in trial.scenarios or (scenario == GRADIENTS and trial.has_wrong_passes)


def _chosen(reference: Reference, scenario: str, sound: list[Trial], scope: Scope) -> list[Trial]:
    able = [
        trial
        for trial in sound
        if not trial.result.control_failure and (scenario in trial.scenarios or _can_do(trial, scenario))
    ]
    return _covering(able, reference.model.multiplications, scope.every_route)


def _can_do(trial: Trial, scenario: str) -> bool:
    route = trial.candidate.setup.route
    if scenario == GRADIENTS:  # They would only repeat a wrong forward pass, unless that came of fusion.
        return not trial.has_wrong_passes or trial.candidate.setup.fusion
    if scenario == "new-weights":
        return not trial.candidate.weights
    if scenario == "reload":
        return route in ("symbol", "optimize_for")
    feeds = trial.candidate.feeds
    return scenario != "reshape" or (feeds.model.framework.can_reshape(route) and not feeds.zeros)


def _covering(trials: list[Trial], multiplications: int, every_route: bool) -> list[Trial]:
    """The trials that get forward passes. Reordered inputs and many regions come first: they bring out faults."""
    if multiplications < _CHEAP:
        return trials
    every_route = every_route or multiplications < _COSTLY
    chosen: list[Trial] = []

    def novelty(trial: Trial) -> tuple[int, bool, bool, int]:
        new_partition = all(trial.outline != other.outline for other in chosen)
        new_route = all(trial.candidate.setup.route != other.candidate.setup.route for other in chosen)
        return new_partition + (every_route and new_route), new_route, bool(trial.moved_inputs), len(trial.outline)

    while trials and novelty(best := max(trials, key=novelty))[0]:
        chosen.append(best)
    return chosen
