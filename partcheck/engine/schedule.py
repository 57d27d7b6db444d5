"""Runs a set of trials against one reference, and gathers them into a report."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import msgspec

from partcheck.engine.gradients import GRADIENTS
from partcheck.engine.reference import Reference
from partcheck.engine.scenarios import DEFAULT
from partcheck.engine.trial import Trial
from partcheck.errors import PartcheckError, counted, listing
from partcheck.models.prepared import Subject
from partcheck.options import SCENARIOS, Options
from partcheck.results.detail import keep_detail
from partcheck.results.finding import Finding
from partcheck.results.report import Report

# Multiplications in one pass. Below the first, every route runs with every op list. Above the second, a pass
# takes many seconds, and each distinct partition runs once. Between them, each route runs once too.
_CHEAP, _COSTLY = 2e9, 1e11


def run_trials(
    reference: Reference, trials: list[Trial], options: Options, report: Report, words: Sequence[str]
) -> Report:
    """`words` start the command that repeats a finding."""
    subject = reference.subject
    tasks: list[Callable[[], None]] = [partial(trial.check_statically, reference.serves_many_lists) for trial in trials]
    subject.side.runtime.session.map(lambda task: task(), tasks if options.static else [*tasks, reference.draw_data])
    sound = [trial for trial in trials if trial.can_run]
    for name in _scenario_names(options) if sound else ():
        _run_scenario(reference, name, sound, options, report)
    if all(trial.control_failure for trial in trials):
        problem, fix = subject.cannot_run
        raise PartcheckError(f"{problem}: {trials[0].control_failure}. {fix}")
    _gather(report, trials, options, words)
    keep_detail(report, reference, trials)
    return report


def new_report(subject: Subject, options: Options, *command: str) -> Report:
    return Report(
        model=subject.model.label,
        backend=options.backend,
        builds=[subject.side.record()],
        data=subject.data_records(),
        weights=subject.model.params_file or "synthesised",
        seed=options.seed,
        command=options.command(*command),
        remarks=list(subject.model.remarks),
    )


def _scenario_names(options: Options) -> list[str]:
    asked = SCENARIOS if "all" in options.scenario else dict.fromkeys(options.scenario)
    return [] if options.static else [DEFAULT, *asked, *[GRADIENTS] * options.grad]


def _run_scenario(reference: Reference, name: str, sound: list[Trial], options: Options, report: Report) -> None:
    scenario = reference.scenario(DEFAULT if name == GRADIENTS else name)
    tried: list[Trial] = []
    # A route that turns out to be unusable leaves its partition to another.
    while fresh := [trial for trial in _chosen(reference, name, sound, options) if not any(trial is t for t in tried)]:
        tried += fresh
        for trial in fresh:
            if name == GRADIENTS:
                trial.check_gradients(reference)
            elif scenario:
                trial.check_values(reference, scenario)
    if name != DEFAULT and not any(_has_done(trial, name) for trial in sound):
        why = "none of the routes can do it" if scenario else "the model gives it nothing to vary"
        asked = name in (*options.scenario, GRADIENTS)
        (report.doubts if asked else report.remarks).append(f"Scenario {name} did not run: {why}.")
    if name == DEFAULT and not any(trial.scenarios and not trial.is_vacuous for trial in sound):
        report.doubts.append("No values could be compared, for the reasons in the remarks.")


def _has_done(trial: Trial, scenario: str) -> bool:
    return scenario in trial.scenarios or (scenario == GRADIENTS and trial.has_wrong_passes)


def _chosen(reference: Reference, scenario: str, sound: list[Trial], options: Options) -> list[Trial]:
    able = [
        trial
        for trial in sound
        if not trial.control_failure and (scenario in trial.scenarios or _can_do(trial, scenario))
    ]
    return _covering(able, reference.subject.multiplications, every_route=bool(options.route))


def _can_do(trial: Trial, scenario: str) -> bool:
    route = trial.candidate.setup.route
    if scenario == GRADIENTS:  # They would only repeat a wrong forward pass, unless that came of fusion.
        return not trial.has_wrong_passes or trial.candidate.setup.fusion
    if scenario == "new-weights":
        return not trial.candidate.weights
    if scenario == "reload":
        return route in ("symbol", "optimize_for")
    subject = trial.candidate.subject
    return scenario != "reshape" or (subject.side.can_reshape(route) and not subject.zeros)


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


def _gather(report: Report, trials: list[Trial], options: Options, words: Sequence[str]) -> None:
    for trial in trials:
        report.runs.append(trial.summary())
        report.findings += [_placed(finding, trial, options, words) for finding in trial.findings]
        report.doubts += trial.doubts
        report.remarks += [*trial.remarks, *_remarks(trial, harmless=not any(each.findings for each in trials))]
    unchanged = [run for run in report.runs if run.outcome == "unchanged"]
    partitions = [trial.partition for trial in trials if trial.candidate.setup.backend and not trial.control_failure]
    if partitions and all(partition and not partition.changed for partition in partitions):
        report.doubts.append(f"Backend {options.backend} left the graph as it was, so nothing was put to the test.")
    elif unchanged:
        where = "; ".join(run.name for run in unchanged)
        report.remarks.append(f"The backend changed nothing by: {where}.")


def _remarks(trial: Trial, harmless: bool) -> Iterator[str]:
    if trial.control_failure:
        route = trial.candidate.setup.route
        yield f"Route {route} cannot run this model even without the backend: {trial.control_failure}"
    if (moved := trial.moved_inputs) and harmless:
        under = f" under {trial.candidate.label}" if trial.candidate.label else ""
        yield f"Partitioning{under} changes the DFS order of {counted(len(moved), 'input')}: {listing(moved, 3)}."


def _placed(finding: Finding, trial: Trial, options: Options, words: Sequence[str]) -> Finding:
    placed = msgspec.structs.replace(finding, route=trial.candidate.setup.route, ops=trial.candidate.setup.ops)
    return msgspec.structs.replace(placed, command=repeat_command(placed, options, words))


def repeat_command(finding: Finding, options: Options, words: Sequence[str]) -> str:
    """The command that checks just the route, op list and scenario of this finding."""
    narrowed = msgspec.structs.replace(
        options,
        route=(finding.route,) if options.backend not in (None, "NONE") else options.route,
        scenario=(finding.scenario,) if finding.scenario in SCENARIOS else (),
        ops=options.ops if options.ops_file else finding.ops or (),
    )
    return narrowed.command(*words)
