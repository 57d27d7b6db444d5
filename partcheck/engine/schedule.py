"""Decides which checks each of a set of candidates gets, and runs them against one reference."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from functools import partial

from partcheck.engine.candidate import Candidate, Kinship
from partcheck.engine.departures import Departures, weigh_departures
from partcheck.engine.narrowing import borrow_places, narrow_findings
from partcheck.engine.reference import Reference
from partcheck.engine.result import ScenarioResult
from partcheck.engine.scenarios import DEFAULT, EDGES, GRADIENTS, REVIVAL, Scenario, Scope
from partcheck.engine.trial import Trial
from partcheck.engine.values.samples import try_samples, with_sample
from partcheck.errors import PartcheckError
from partcheck.models.dataset import DataSet
from partcheck.models.prepared import PreparedModel

# A race that shows in half of all runs escapes this many once in 64 times.
_RACE_RUNS, _RACE_RUNS_IF_COSTLY = 6, 2


@dataclass
class TrialSet:
    reference: Reference
    trials: list[Trial] = field(default_factory=list)
    #: What holds for all of the trials, such as the reference's own departures from the graph.
    shared: ScenarioResult = field(default_factory=ScenarioResult)


def run_trials(
    reference: Reference,
    candidates: Iterable[Candidate],
    scope: Scope,
    departures: Departures | None = None,
    data_set: DataSet | None = None,
) -> TrialSet:
    tried = TrialSet(reference, [Trial(reference, candidate, scope, data_set=data_set) for candidate in candidates])
    tasks = [trial.check_statically for trial in tried.trials]
    if any(trial.candidate.setup.quantise is not None for trial in tried.trials):
        reference.default_scenario  # noqa: B018  Quantisers need the weights and the data, and must not race to make them.
    reference.session.map(lambda task: task(), tasks if scope.static else [*tasks, reference.draw_data])
    sound = [trial for trial in tried.trials if trial.can_run]
    if sound and not scope.static:
        tasks = [partial(_run_scenarios, tried, sound, scope, departures)]
        first = min(_chosen(reference, DEFAULT, sound), key=sound.index, default=None)
        if first and _is_seldom_wrong(first.candidate) and scope.investigates and scope.edges is not False:
            tasks.append(first.try_edges_early)
        reference.session.map(lambda task: task(), tasks)
        if scope.edges is not False or scope.proves_sizes:
            _run_edges(tried, scope)
    borrow_places(tried.trials)
    for trial in tried.trials if scope.investigates else ():
        narrow_findings(trial)
    if data_set and data_set.varied:
        _run_samples(tried, data_set, reference_fuses=bool(departures))
    if all(trial.result.control_failure for trial in tried.trials):
        if not scope.static:
            reference.liveness()  # If one operator at a time fails too, that error names the node.
        problem, fix = reference.model.cannot_run
        raise PartcheckError(f"{problem}: {tried.trials[0].result.control_failure}. {fix}")
    return tried


def _is_seldom_wrong(candidate: Candidate) -> bool:
    """As a build's own backends are. Their probes can fill the core that their passes leave idle."""
    is_own = set(candidate.setup.chain).isdisjoint(candidate.model.framework.build.extensions)
    return is_own and candidate.kinship is Kinship.PARTITIONED


def _run_scenarios(tried: TrialSet, sound: list[Trial], scope: Scope, departures: Departures | None) -> None:
    for name in scope.scenario_names():
        scenario = sound[0].passes_of(name)
        if scenario:
            _run_scenario(tried, name, scenario, sound, departures)
        if name == DEFAULT:
            _prove_outputs(tried, departures)
        tried.shared.add(_shortfall(name, scenario, sound, scope))


def _run_scenario(
    tried: TrialSet, name: str, scenario: Scenario, sound: list[Trial], departures: Departures | None
) -> None:
    done: list[Trial] = []

    def check(trial: Trial) -> None:
        if name == GRADIENTS:
            trial.check_gradients()
        else:
            trial.check_values(scenario, _free_runs(trial, name, done))

    # A route that turns out to be unusable leaves its partition to another.
    while fresh := [trial for trial in _chosen(tried.reference, name, sound) if trial not in done]:
        done += fresh
        # The first shows what the reference gives. Those that give the same bits then need no replay and no scratch.
        check(fresh[0])
        tried.reference.session.map(check, [trial for trial in fresh[1:] if trial.candidate.setup.only_regroups])
        for trial in fresh[1:]:
            if not trial.candidate.setup.only_regroups:
                check(trial)
    if departures and name != GRADIENTS:
        tried.shared.add(weigh_departures(sound, scenario, departures(scenario)))


def _free_runs(trial: Trial, scenario: str, chosen: list[Trial]) -> int:
    """The routes that give one partition share its runs."""
    model, scope = trial.reference.model, trial.scope
    # MXNet's own regions run through the engine, and race where they meet the nodes around them.
    is_exposed = trial.candidate.setup.only_regroups and len(trial.taken) < trial.reference.operator_count
    is_worth_it = trial.candidate.setup.backend and (model.is_cheap or is_exposed)
    if scenario != DEFAULT or not scope.investigates or not is_worth_it:
        return scope.repeat
    sharing = [other for other in chosen if other.outline == trial.outline]
    runs = range(_RACE_RUNS_IF_COSTLY if model.is_costly else _RACE_RUNS)
    return max(scope.repeat, len(runs[sharing.index(trial) :: len(sharing)]))


def _prove_outputs(tried: TrialSet, departures: Departures | None) -> None:
    passed = [trial for trial in tried.trials if DEFAULT in trial.scenarios and trial.can_run]
    if passed and (scenario := passed[0].revival.scenario).passes:
        _run_scenario(tried, REVIVAL, scenario, passed, departures)
    for trial in passed:
        if trial.can_run:
            trial.check_coverage()


def _run_samples(tried: TrialSet, data_set: DataSet, reference_fuses: bool) -> None:
    ran = [trial for trial in tried.trials if DEFAULT in trial.scenarios]
    count = int(bool(ran))
    if not tried.shared.findings and (passed := [trial for trial in ran if trial.can_run]):
        count, shared = try_samples(passed, data_set, reference_fuses)
        tried.shared.add(shared)
    for result in (tried.shared, *(result for trial in tried.trials for result in trial.results.values())):
        result.findings = [with_sample(finding, data_set) for finding in result.findings]
    tried.shared.remarks += data_set.remarks(count)


def _run_edges(tried: TrialSet, scope: Scope) -> None:
    for trial in tried.trials:
        if DEFAULT in trial.scenarios:
            trial.check_edges()
    is_wrong = any(trial.result.findings for trial in tried.trials)
    if scope.edges and not is_wrong and not any(EDGES in trial.scenarios for trial in tried.trials):
        tried.shared.doubts.append("No edge case (extreme values, odd sizes) could be tried. See the notes.")


def _shortfall(name: str, scenario: Scenario | None, sound: list[Trial], scope: Scope) -> ScenarioResult:
    """What is to be said if no trial got anything out of a scenario."""
    shared = ScenarioResult()
    if name != DEFAULT and not any(_has_done(trial, name) for trial in sound):
        why = "none of the routes can do it" if scenario else "the model gives it nothing to vary"
        asked = name in (*scope.scenarios, GRADIENTS)
        (shared.doubts if asked else shared.remarks).append(f"Scenario {name} did not run: {why}.")
    if name == DEFAULT and not any(trial.scenarios and not trial.is_vacuous for trial in sound):
        shared.doubts.append("No values could be compared. The notes say why.")
    return shared


def _has_done(trial: Trial, scenario: str) -> bool:
    return scenario in trial.scenarios or (scenario == GRADIENTS and trial.has_wrong_passes)


def _chosen(reference: Reference, scenario: str, sound: list[Trial]) -> list[Trial]:
    able = [
        trial
        for trial in sound
        if not trial.result.control_failure and (scenario in trial.scenarios or _can_do(trial, scenario))
    ]
    return _covering(able, reference.model, sound[0].scope.every_route)


def _can_do(trial: Trial, scenario: str) -> bool:
    route = trial.candidate.setup.route
    if trial.candidate.quantisation and scenario in (GRADIENTS, "train", "new-weights"):
        return False
    if scenario == GRADIENTS:  # They would only repeat a wrong forward pass, unless that came of fusion.
        return not trial.has_wrong_passes or trial.candidate.setup.fusion
    if scenario == "new-weights":
        return not trial.candidate.weights
    if scenario == "reload":
        return route in ("symbol", "optimize_for")
    feeds = trial.candidate.feeds
    return scenario != "reshape" or (feeds.model.framework.can_reshape(route) and not feeds.zeros)


def _covering(trials: list[Trial], model: PreparedModel, every_route: bool) -> list[Trial]:
    """The trials that get forward passes. Reordered inputs and many regions come first: they bring out faults."""
    if model.is_cheap:
        return trials
    if not every_route:  # It hides most inner tensors, so that judging it takes reruns of the whole model.
        trials = [trial for trial in trials if trial.candidate.setup.route != "gluon-static"]
    every_route = every_route or not model.is_costly
    chosen: list[Trial] = []

    def kind(trial: Trial) -> Hashable:
        return trial.outline, trial.candidate.kinship

    def novelty(trial: Trial) -> tuple[int, bool, bool, int]:
        new_partition = all(kind(trial) != kind(other) for other in chosen)
        new_route = all(trial.candidate.setup.route != other.candidate.setup.route for other in chosen)
        return new_partition + (every_route and new_route), new_route, bool(trial.moved_inputs), len(trial.outline)

    while trials and novelty(best := max(trials, key=novelty))[0]:
        chosen.append(best)
    return chosen
