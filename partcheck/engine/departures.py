"""A reference side that departs from its own graph: one that fuses as its build ships, or saved results.

Both sides are held against the graph. Where both depart from it, they are held against each other.
"""

from __future__ import annotations

from collections.abc import Sequence

from partcheck.diagnostics.values import having
from partcheck.engine.result import Result
from partcheck.engine.scenarios import Scenario
from partcheck.engine.trial import Trial
from partcheck.numerics.judgement import Judgement, Status
from partcheck.results.finding import Finding


def weigh_departures(trials: Sequence[Trial], check: str, scenario: Scenario) -> Result:
    """Returns what is left of the reference's departures, once the same ones in the candidates have cancelled them."""
    reference = trials[0].reference
    departures = reference.side.departures(trials[0], scenario)
    theirs = [finding for trial in trials for finding in wrong_values(trial.results[check])]
    outputs = (trial.results[check].outputs for trial in trials)
    if not (
        departures.findings
        and theirs
        and all(reference.outputs_agree(scenario.passes, each, departures.outputs) for each in outputs)
    ):
        return departures
    for trial in trials:
        _cancel(trial.results[check], departures, trial.correspondence.outputs_decide)
    return Result(remarks=[f"The two sides agree, but both depart from the unfused graph: {theirs[0].message}"])


def wrong_values(result: Result) -> list[Finding]:
    return [finding for finding in result.findings if finding.kind == "values"]


def _cancel(result: Result, departures: Result, outputs_decide: bool) -> None:
    """In one model, a wrong tensor that the reference does not share stays a fault, though the outputs hide it."""
    shared = {place for finding in departures.findings for place in finding.places}
    cancelled = [found for found in wrong_values(result) if outputs_decide or shared.intersection(found.places)]
    result.findings = [finding for finding in result.findings if finding not in cancelled]
    if not wrong_values(result):
        wrong, agreed = having(Status.WRONG, result.comparisons), Judgement(Status.ROUNDING)
        result.comparisons = [each._replace(judgement=agreed) if each in wrong else each for each in result.comparisons]
