"""What the kinds of comparison share: a reference that departs from its own graph, and what explains a difference."""

from __future__ import annotations

import msgspec

from partcheck.engine.result import ScenarioResult
from partcheck.engine.scenarios import DEFAULT
from partcheck.engine.schedule import TrialSet
from partcheck.engine.trial import Trial
from partcheck.models.prepared import PreparedModel
from partcheck.numerics.judgement import AGREED, Judgement, Status
from partcheck.releases import changes
from partcheck.results.finding import Finding


def weigh_departures(tried: TrialSet, departures: ScenarioResult) -> None:
    """Adds the reference's own departures from the graph, unless the candidate's are the same and cancel them."""
    ran = [trial for trial in tried.trials if trial.scenarios]
    theirs = [finding for trial in ran for finding in _wrong_values(trial)]
    if not (departures.findings and theirs and all(_outputs_agree(trial, departures) for trial in ran)):
        tried.shared.add(departures)
        return
    tried.shared.remarks.append(f"The two sides agree, but both depart from the unfused graph: {theirs[0].message}")
    for trial in ran:
        _cancel(trial, departures)


def _wrong_values(trial: Trial) -> list[Finding]:
    return [finding for finding in trial.result.findings if (finding.kind, finding.scenario) == ("values", DEFAULT)]


def _outputs_agree(trial: Trial, departures: ScenarioResult) -> bool:
    passes = list(zip(trial.reference.default_scenario.passes, trial.result.outputs, departures.outputs))
    compared = (comparison for each in passes for comparison in trial.reference.compare_outputs(*each))
    return bool(passes) and all(comparison.judgement.status in AGREED for comparison in compared)


def _cancel(trial: Trial, departures: ScenarioResult) -> None:
    """In one model, a wrong tensor that the reference does not share stays a fault, though the outputs hide it."""
    shared = {place for finding in departures.findings for place in finding.places}
    cancelled = [
        finding
        for finding in _wrong_values(trial)
        if trial.candidate.outputs_decide or shared.intersection(finding.places)
    ]
    result = trial.result
    result.findings = [finding for finding in result.findings if finding not in cancelled]
    if not _wrong_values(trial):
        agreed = Judgement(Status.ROUNDING)
        result.comparisons = [
            each._replace(judgement=agreed) if each.judgement.status is Status.WRONG else each
            for each in result.comparisons
        ]
        trial.check_coverage()


def explained(findings: list[Finding], model: PreparedModel, one: str, other: str) -> list[Finding]:
    """Adds to each finding the known changes of its nodes between two releases."""

    def with_changes(finding: Finding) -> Finding:
        specs = model.signature.tensors
        known = [c for p in finding.places for c in changes.explain(model.graph, p, specs, one, other)]
        summaries = dict.fromkeys(change.summary for change in known)
        return msgspec.structs.replace(finding, message=" ".join([finding.message, *summaries]))

    return list(map(with_changes, findings)) if one != other else findings
