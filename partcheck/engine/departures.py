"""A reference side that departs from its own graph: one that fuses as its build ships, or saved results.

Both sides are held against the graph. Where both depart from it, they are held against each other.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import msgspec

from partcheck.checks.values import having
from partcheck.engine.candidate import Candidate
from partcheck.engine.reference import Reference
from partcheck.engine.result import ScenarioResult
from partcheck.engine.scenarios import DEFAULT, Scenario, Scope
from partcheck.engine.trial import Trial
from partcheck.errors import PartcheckError
from partcheck.numerics.judgement import AGREED, Judgement, Status
from partcheck.protocol.jobs import Setup
from partcheck.results.finding import Finding

#: The reference side's departures in a scenario, with its outputs there.
Departures = Callable[[Scenario], ScenarioResult]


def shipped_departures(reference: Reference, scope: Scope) -> Departures:
    setup = Setup(reference.model.plain_route, fusion=True)
    shipped = Trial(reference, Candidate(reference.feeds, setup, "reference"), scope)
    prefix = "Here the reference is at fault: its MXNet fuses operators by default, and that changes the result. "

    def departures(scenario: Scenario) -> ScenarioResult:
        if not shipped.results:
            shipped.check_statically()
        if shipped.differs and not any(finding.kind != "values" for finding in shipped.result.findings):
            shipped.check_values(scenario, free_runs=0)
        for finding in shipped.result.findings if scenario.name == DEFAULT else ():
            if finding.kind != "values":
                raise PartcheckError(
                    f"The reference fails with its default fusion. {finding.message} Try --backend NONE."
                )
        own = shipped.results.get(scenario.name, ScenarioResult())
        return ScenarioResult(
            [msgspec.structs.replace(f, message=prefix + f.message, side="reference") for f in _wrong_values(own)],
            comparisons=having(Status.WRONG, own.comparisons),
            outputs=own.outputs,
        )

    return departures


def weigh_departures(trials: Sequence[Trial], scenario: Scenario, departures: ScenarioResult) -> ScenarioResult:
    """What is left of the reference's departures, once the same ones in the candidates have cancelled them."""
    ran = [trial for trial in trials if scenario.name in trial.scenarios]
    theirs = [finding for trial in ran for finding in _wrong_values(trial.results[scenario.name])]
    if not (departures.findings and theirs and all(_outputs_agree(trial, scenario, departures) for trial in ran)):
        return departures
    for trial in ran:
        _cancel(trial.results[scenario.name], departures, trial.candidate.outputs_decide)
    return ScenarioResult(remarks=[f"The two sides agree, but both depart from the unfused graph: {theirs[0].message}"])


def _wrong_values(result: ScenarioResult) -> list[Finding]:
    return [finding for finding in result.findings if finding.kind == "values"]


def _outputs_agree(trial: Trial, scenario: Scenario, departures: ScenarioResult) -> bool:
    passes = list(zip(scenario.passes, trial.results[scenario.name].outputs, departures.outputs))
    compared = (comparison for each in passes for comparison in trial.reference.compare_outputs(*each))
    return bool(passes) and all(comparison.judgement.status in AGREED for comparison in compared)


def _cancel(result: ScenarioResult, departures: ScenarioResult, outputs_decide: bool) -> None:
    """In one model, a wrong tensor that the reference does not share stays a fault, though the outputs hide it."""
    shared = {place for finding in departures.findings for place in finding.places}
    cancelled = [found for found in _wrong_values(result) if outputs_decide or shared.intersection(found.places)]
    result.findings = [finding for finding in result.findings if finding not in cancelled]
    if not _wrong_values(result):
        wrong, agreed = having(Status.WRONG, result.comparisons), Judgement(Status.ROUNDING)
        result.comparisons = [each._replace(judgement=agreed) if each in wrong else each for each in result.comparisons]
