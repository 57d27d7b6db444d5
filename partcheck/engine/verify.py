"""Does this backend keep the model's interface and values?"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from partcheck.checks.finding import Finding
from partcheck.engine.candidate import Candidate
from partcheck.engine.options import SCENARIOS, Options
from partcheck.engine.reference import Reference
from partcheck.engine.result import BuildRecord, Report
from partcheck.engine.scenarios import DEFAULT
from partcheck.engine.side import Side
from partcheck.engine.subject import Subject
from partcheck.engine.trial import Trial
from partcheck.engine.values import REGROUPING
from partcheck.engine.zoo import open_model
from partcheck.errors import PartcheckError, counted, listing
from partcheck.model import operators
from partcheck.model.text import read_op_list
from partcheck.protocol.jobs import Setup
from partcheck.runtime.session import Session

OpLists = dict[str, tuple[str, ...] | None]
# Multiplications in one pass. Below the first, every route runs with every op list. Above the second, a pass
# takes many seconds, and each distinct partition runs once. Between them, each route runs once too.
_CHEAP, _COSTLY = 2e9, 1e11


def verify(session: Session, model: str, options: Options) -> Report:
    if not options.backend:
        raise PartcheckError("Say which backend to verify, as in --backend default or --backend MKLDNN.")
    side = Side(session, options)
    listed = listed_ops(options)
    subject = Subject(side, open_model(session, model, options.params))
    lists, remarks = op_lists(subject, listed)
    report = verify_lists(Reference(subject), lists, options)
    report.remarks[:0] = remarks
    return report


def listed_ops(options: Options) -> tuple[str, ...]:
    return (*options.ops, *(read_op_list(Path(options.ops_file)) if options.ops_file else ()))


def op_lists(subject: Subject, listed: Sequence[str]) -> tuple[OpLists, list[str]]:
    """The op lists to try, by label, and remarks on them."""
    if listed:
        ops, remarks = subject.side.canonical_ops(listed)
        return {"listed ops": ops}, remarks
    if subject.side.options.backend not in REGROUPING:
        return {"": None}, []
    every = tuple(subject.graph.op_types())
    dense = tuple(op for op in every if op in operators.DENSE)
    return {"all ops": every, **({"dense ops": dense} if dense and dense != every else {})}, []


def verify_lists(reference: Reference, lists: OpLists, options: Options) -> Report:
    """The engine proper. Searches call it many times with one reference."""
    subject, session = reference.subject, reference.subject.side.runtime.session
    trials = [
        Trial(Candidate(subject, Setup(route, options.backend, ops, options.backend_option), label))
        for label, ops in lists.items()
        for route in subject.side.routes(options.backend or "")
    ]
    session.map(Trial.check_statically, trials)
    report = new_report(subject, options, "verify", subject.model.label)
    sound = [trial for trial in trials if trial.can_run]
    for name in _scenario_names(options) if sound else ():
        _run_scenario(reference, name, sound, options, report)
    if any(trial.scenarios for trial in trials) or not all(trial.unusable for trial in trials):
        return _concluded(report, trials, options)
    raise PartcheckError("{}: {line}. {}".format(*subject.cannot_run, line=trials[0].unusable))


def new_report(subject: Subject, options: Options, *command: str) -> Report:
    build = subject.side.build
    return Report(
        model=subject.model.label,
        backend=options.backend,
        builds=[BuildRecord("both", build.version, build.library)],
        data=subject.data_records(),
        weights=subject.model.params_file or "synthesised",
        seed=options.seed,
        command=options.command(*command),
        remarks=list(subject.model.remarks),
    )


def _scenario_names(options: Options) -> list[str]:
    asked = SCENARIOS if "all" in options.scenario else dict.fromkeys(options.scenario)
    return [] if options.static else [DEFAULT, *asked]


def _run_scenario(reference: Reference, name: str, sound: list[Trial], options: Options, report: Report) -> None:
    scenario, subject = reference.scenario(name), reference.subject
    able = [trial for trial in sound if not trial.unusable and _can_do(trial, name)]
    chosen = _covering(able, subject.multiplications, every_route=bool(options.route))
    if scenario:
        for trial in chosen:
            trial.check_values(reference, scenario)
    if name != DEFAULT and not any(name in trial.scenarios for trial in sound):
        why = "none of the routes can do it" if scenario else "the model gives it nothing to vary"
        (report.doubts if name in options.scenario else report.remarks).append(f"Scenario {name} did not run: {why}.")
    if name == DEFAULT and not any(trial.scenarios and not trial.is_vacuous for trial in sound):
        report.doubts.append("No values could be compared, for the reasons in the remarks.")


def _can_do(trial: Trial, scenario: str) -> bool:
    route = trial.candidate.setup.route
    if scenario == "reload":
        return route in ("symbol", "optimize_for")
    return scenario != "reshape" or trial.candidate.subject.side.can_reshape(route)


def _covering(trials: list[Trial], multiplications: int, every_route: bool) -> list[Trial]:
    """The trials that get forward passes. Reordered inputs and many regions come first: they bring out faults."""
    if multiplications < _CHEAP:
        return trials
    every_route = every_route or multiplications < _COSTLY
    chosen: list[Trial] = []

    def novelty(trial: Trial) -> tuple[int, bool, bool, int]:
        new_partition = all(_shape_of(trial) != _shape_of(other) for other in chosen)
        new_route = all(trial.candidate.setup.route != other.candidate.setup.route for other in chosen)
        return new_partition + (every_route and new_route), new_route, bool(trial.moved_inputs), len(_shape_of(trial))

    while trials and novelty(best := max(trials, key=novelty))[0]:
        chosen.append(best)
    return chosen


def _shape_of(trial: Trial) -> frozenset[frozenset[int]]:
    """What each region took, leaving aside the nodes that MXNet merges on some routes and not on others."""
    assert trial.partition is not None
    return frozenset(region.values for region in trial.partition.regions)


def _concluded(report: Report, trials: list[Trial], options: Options) -> Report:
    for trial in trials:
        report.runs.append(trial.summary())
        report.findings += [_placed(finding, trial, options) for finding in trial.findings]
        report.doubts += trial.doubts
        report.remarks += [*trial.remarks, *_remarks(trial, harmless=not any(each.findings for each in trials))]
    unchanged = [run for run in report.runs if run.outcome == "unchanged"]
    if unchanged and all(run.outcome in ("unchanged", "skipped") for run in report.runs):
        report.doubts.append(f"Backend {options.backend} left the graph as it was, so nothing was put to the test.")
    elif unchanged:
        where = listing(dict.fromkeys(", ".join(filter(None, [run.route, run.label])) for run in unchanged))
        report.remarks.append(f"The backend changed nothing by: {where}.")
    return report.concluded()


def _remarks(trial: Trial, harmless: bool) -> Iterator[str]:
    if trial.unusable:
        yield f"Route {trial.candidate.setup.route} cannot run this model even without the backend: {trial.unusable}"
    if (moved := trial.moved_inputs) and harmless:
        under = f" under {trial.candidate.label}" if trial.candidate.label else ""
        yield f"Partitioning{under} changes the DFS order of {counted(len(moved), 'input')}: {listing(moved, 3)}."


def _placed(finding: Finding, trial: Trial, options: Options) -> Finding:
    """Says where a finding arose, and how to repeat just that."""
    setup = trial.candidate.setup
    narrowed = msgspec.structs.replace(
        options,
        route=(setup.route,),
        scenario=(finding.scenario,) if finding.scenario in SCENARIOS else (),
        **({} if options.ops_file else {"ops": setup.ops or ()}),
    )
    command = narrowed.command("verify", trial.candidate.subject.model.label)
    return msgspec.structs.replace(finding, route=setup.route, ops=setup.ops, command=command)
