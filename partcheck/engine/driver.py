"""The one driver: it runs the checks on any pairs of sides, and writes down what each showed.

A pass is earned. Before a check runs, each of its obligations is entered in the ledger as skipped and required, which
makes the verdict inconclusive. Only the check itself can replace that entry: by a result, or by a reason that excuses
it. So a check that is lost on the way costs a false doubt, and never a false pass.

The driver knows neither the checks' subjects nor the candidates' kinds. A check that needs another pair judged, such as
a probe, a cut or a batch of a data set, hands that pair back to the driver through `Trial.derive`.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from partcheck.engine.advice import advise
from partcheck.engine.checks.base import Check
from partcheck.engine.checks.edges import Edges
from partcheck.engine.checks.gradients import Gradients
from partcheck.engine.checks.interface import Interface
from partcheck.engine.checks.liveness import Liveness, Revival
from partcheck.engine.checks.races import Races
from partcheck.engine.checks.samples import Samples
from partcheck.engine.checks.values import Values
from partcheck.engine.ledger import Ledger
from partcheck.engine.locate import locate
from partcheck.engine.reference import Reference
from partcheck.engine.result import BEYOND_EFFORT, NEVER_RAN, Result, Skip
from partcheck.engine.scenarios import SCENARIOS
from partcheck.engine.scope import VALUES, Scope
from partcheck.engine.side import Side
from partcheck.engine.trial import Trial
from partcheck.runtime.runtime import JobError

CHECKS: dict[str, Check] = {
    check.name: check
    for check in (
        *(Interface(), Races(), Revival(), Liveness(), Gradients(), Edges(), Samples()),
        *map(Values, (VALUES, *SCENARIOS)),
    )
}


def check_pairs(reference: Reference, candidates: Iterable[Side], scope: Scope) -> Ledger:
    """Runs the checks. Raises JobError if the model runs by none of the routes, even without a backend."""
    ledger = run_checks(reference, candidates, scope)
    if not ledger.findings and all(trial.result.control_failure for trial in ledger.trials):
        if not (scope.static or scope.only):
            reference.liveness()  # If one operator at a time fails too, that error names the node.
        problem, fix = reference.model.cannot_run
        failure = ledger.trials[0].result.control_failure
        raise JobError(f"{problem}: {failure}. {fix}", failure)
    return ledger


def run_checks(reference: Reference, candidates: Iterable[Side], scope: Scope) -> Ledger:
    sides = list(candidates)
    scope = replace(scope, checks_state=any(side.is_from_a_library for side in sides))
    ledger = Ledger(reference, scope, [Trial(reference, side, scope, check_pairs) for side in sides])
    for name in scope.checks:
        for trial in ledger.trials:
            trial.results[name] = Result(skip=NEVER_RAN)
        discharge(CHECKS[name], ledger)
        if not scope.only and (row := ledger.row(name)):
            reference.session.settled(row)
        locate(ledger, name)
    if not scope.only:
        advise(ledger)
    return ledger


def discharge(check: Check, ledger: Ledger) -> None:
    able = []
    for trial in ledger.trials:
        if skip := check.obstacle(trial):
            trial.results[check.name] = Result(skip=skip)
        else:
            able.append(trial)
    done: list[Trial] = []
    # A route that turns out to be unusable leaves its turn to another.
    while fresh := [trial for trial in check.chosen(able) if trial not in done]:
        done += fresh
        for trial, result in zip(fresh, check.discharge_all(fresh, ledger), strict=True):
            trial.results[check.name] = check.stamped(result)
            if result.control_failure and not result.findings:
                result.skip = Skip(f"the route fails there even without the backend ({result.control_failure})")
            if result.skip:
                able.remove(trial)
    for trial in able:
        if trial not in done:
            trial.results[check.name] = Result(skip=BEYOND_EFFORT)
    check.conclude(ledger)
