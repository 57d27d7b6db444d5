"""The ledger: every obligation of a command, and what came of it. The verdict is read from it, and nowhere else."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from partcheck.engine.reference import Reference
from partcheck.engine.result import Result
from partcheck.engine.scenarios import EDGES, GRADIENTS, SCENARIOS
from partcheck.engine.scope import INTERFACE, LIVENESS, RACES, SAMPLES, VALUES, Scope
from partcheck.engine.trial import Trial
from partcheck.errors import counted
from partcheck.results.finding import Finding
from partcheck.results.verdict import Obligation, outcome_of

#: The shared obligations: the reference side keeps to its own graph, and the backend does something to it.
REFERENCE, BACKEND = "reference", "backend"
_FAILED_TO = {
    INTERFACE: "No names or shapes could be compared",
    **dict.fromkeys([VALUES, LIVENESS], "No values could be compared"),
    EDGES: "No edge case (extreme values, odd sizes) could be tried",
    RACES: "No run was repeated to catch a race",
    SAMPLES: "The data set was not tried",
}
_TITLES = {INTERFACE: "names and shapes", LIVENESS: "coverage", EDGES: "edge cases"}
#: The checks that a user can turn on, each with its option.
_OPTIONS = {
    EDGES: "--edges",
    GRADIENTS: "--grad",
    **{name: f"--scenario {name}" for name in SCENARIOS},
}


@dataclass
class Ledger:
    reference: Reference
    scope: Scope
    trials: list[Trial] = field(default_factory=list)
    #: By the name of each obligation that belongs to no one trial.
    shared: dict[str, Result] = field(default_factory=dict)
    remarks: list[str] = field(default_factory=list)

    def enter(self, check: str, result: Result) -> None:
        self.shared.setdefault(check, Result()).add(result)

    @property
    def results(self) -> list[Result]:
        return [*(result for trial in self.trials for result in trial.results.values()), *self.shared.values()]

    @property
    def findings(self) -> list[Finding]:
        return [finding for result in self.results for finding in result.findings]

    def obligations(self) -> list[Obligation]:
        """Lists those of each trial, the shared ones, those that no trial answered, and those that nobody asked for."""
        own = [obligation for trial in self.trials for obligation in obligations_of(trial)]
        shared = [_obligation(check, result) for check, result in self.shared.items()]
        return [*own, *shared, *self._unanswered(), *self._unasked()]

    def row(self, check: str) -> str:
        """Says what has come of one check, unless it was skipped in every run."""
        results = (trial.results[check] for trial in self.trials if check in trial.results)
        outcomes = Counter(_obligation(check, result).outcome for result in results)
        told = [f"{outcome} in {counted(count, 'run')}" for outcome, count in outcomes.items() if outcome != "skipped"]
        return f"{_TITLES.get(check, check)}: {', '.join(told)}" if told else ""

    def doubts(self) -> list[str]:
        skipped = (each for each in self.obligations() if each.required and each.outcome == "skipped")
        # Those that open with the same clause differ only in the figures of another pass.
        openings: dict[str, str] = {}
        for doubt in (doubt for result in self.results for doubt in result.doubts):
            openings.setdefault(doubt.partition(": ")[0], doubt)
        return [
            *openings.values(),
            *(
                f"{_FAILED_TO.get(each.check, f'Scenario {each.check} did not run')}: {each.reason}."
                for each in skipped
            ),
        ]

    def _unanswered(self) -> Iterator[Obligation]:
        """Each trial may be excused from a check that was asked for, but not all of them."""
        is_settled = not any(trial.ran(VALUES) for trial in self.trials) and any(
            result.findings or result.doubts for result in self.results
        )
        for check in () if is_settled else self.scope.checks:
            skips = [trial.results[check].skip for trial in self.trials if check in trial.results]
            is_answered = any(not skip or skip.is_moot for skip in skips)
            if not skips or (check in self.scope.demanded and not is_answered):
                reasons = "; ".join(dict.fromkeys(skip.reason for skip in skips if skip))
                yield Obligation(check=check, outcome="skipped", reason=reasons or "it was never planned")

    def _unasked(self) -> Iterator[Obligation]:
        options = {VALUES: "leaving out --static"} if self.scope.static else _OPTIONS
        for check, option in options.items():
            if check not in (*self.scope.checks, *self.scope.declared_away) and not all(
                trial.refusal(check) for trial in self.trials
            ):
                yield Obligation(check=check, outcome="skipped", reason="not asked for", required=False, option=option)


def obligations_of(trial: Trial) -> list[Obligation]:
    route, label = trial.candidate.setup.route, trial.candidate.label
    return [_obligation(check, result, route, label) for check, result in trial.results.items()]


def _obligation(check: str, result: Result, route: str = "", label: str = "") -> Obligation:
    outcome = outcome_of(result.findings, result.doubts, result.skip)
    skip = result.skip if outcome == "skipped" else None
    return Obligation(
        check=check,
        route=route,
        label=label,
        outcome=outcome,
        reason=skip.reason if skip else " ".join(dict.fromkeys(result.doubts)),
        required=not (skip and skip.is_excused),
        option=skip.option if skip else "",
    )
