"""The candidate as its user runs it, with nothing read on the way, and more than once: a race shows only so."""

from __future__ import annotations

from partcheck.diagnostics import values
from partcheck.engine.checks.base import Check, after_sound_values
from partcheck.engine.correspondence import Relation
from partcheck.engine.effort import affordable
from partcheck.engine.ledger import Ledger
from partcheck.engine.result import Result, Skip
from partcheck.engine.scenarios import DEFAULT, ForwardRun, Scenario
from partcheck.engine.scope import RACES
from partcheck.engine.side import Side
from partcheck.engine.trial import Trial
from partcheck.errors import counted
from partcheck.protocol.facts import Comparison, Observed, Seen
from partcheck.runtime.process import Outcome

# A race that shows in half of all runs escapes this many once in 64 times.
_MOST_RUNS = 6
# Once a race has shown, this many runs say whether it is rare or the rule.
_RUNS_TO_COUNT = 3
# Regions that run through the runtime's engine race where they meet the nodes around them. Others hardly ever do.
_WORTH_IF_EXPOSED, _WORTH = 16, 0.4


class Races(Check):
    name, scenario = RACES, DEFAULT

    def obstacle(self, trial: Trial) -> Skip | None:
        if not (trial.candidate.setup.backend and trial.candidate.may_race and trial.scope.investigates):
            return Skip("its passes have run freely, and no more was called for", "--repeat N", is_moot=True)
        return after_sound_values(trial) or (None if DEFAULT in trial.judged else Skip("no pass could be judged"))

    def discharge_all(self, trials: list[Trial], ledger: Ledger) -> list[Result]:
        def runs_for(trial: Trial) -> int:
            """The routes that give one partition share its runs."""
            reference, correspondence = trial.reference, trial.correspondence
            is_exposed = trial.candidate.is_bit_exact and len(correspondence.taken) < reference.operator_count
            least, worth = (2, _WORTH_IF_EXPOSED) if is_exposed else (1, _WORTH)
            runs = range(affordable(trial.scope.effort, reference.model.cost, least, _MOST_RUNS, worth))
            sharing = [other for other in trials if other.correspondence.outline == correspondence.outline]
            return len(runs[sharing.index(trial) :: len(sharing)])

        def repeated(trial: Trial) -> Result:
            made = trial.scope.repeat
            return FreeRuns(trial, trial.reference.default_scenario).judge(runs_for(trial) - made, passed=made)

        return ledger.reference.session.map(repeated, trials)


class FreeRuns:
    """Holds free runs to the run that was judged."""

    def __init__(self, trial: Trial, scenario: Scenario) -> None:
        self._trial, self._reference, self._scenario = trial, trial.reference, scenario

    @classmethod
    def after(cls, trial: Trial, scenario: Scenario, judged: list[Observed]) -> FreeRuns:
        """Remembers the outputs that were judged. Their digests do, unless the reference's are no measure for them."""

        def kept(seen: Seen) -> Seen:
            is_needed = trial.correspondence.relation is Relation.KERNELS
            return Seen(seen.digest, trial.reference.feeds.keep(seen.blob.load()) if seen.blob and is_needed else None)

        trial.judged[scenario.name] = [Observed(list(map(kept, observed.outputs))) for observed in judged]
        return cls(trial, scenario)

    def judge(self, runs: int, first: Outcome[list[Observed]] | None = None, passed: int = 0) -> Result:
        """Judges this many runs, of which the `first` may be given. `passed` others came before them."""
        candidate, session = self._trial.candidate, self._reference.session
        results = [self._judge_run(first)] if first else []
        if first and (results[0].control_failure or (first.failure and first.failure.kind == "hang")):
            return results[0]
        results += session.map(lambda _: self._run(candidate), range(runs - len(results)))
        explains = self._trial.scope.investigates and candidate.may_race
        if explains and any(result.findings for result in results):
            results += session.map(lambda _: self._run(candidate), range(_RUNS_TO_COUNT - passed - runs))
        total = Result()
        for result in results:
            total.add(result)
        if total.findings and candidate.may_race:
            failed, made = sum(bool(result.findings) for result in results), passed + len(results)
            tally = f"It failed in {failed} of {counted(made, 'run')}{self._when_serialised() if explains else ''}."
            # Wrong values in one run and a crash in the next are one race.
            total.findings = [total.findings[0].saying(tally).but(failed_runs=failed, runs=made)]
        return total

    def _run(self, side: Side) -> Result:
        with self._reference.session.spool() as spool:
            return self._judge_run(side.run(self._scenario, spool, tapped=False))

    def _judge_run(self, outcome: Outcome[list[Observed]]) -> Result:
        graph, candidate, scenario, result = self._reference.graph, self._trial.candidate, self._scenario, Result()
        if outcome.failure:
            key = scenario.labels, "free"
            return self._reference.control.account_for(
                candidate, outcome.failure, lambda it: it.run(scenario, None, False), key
            )
        for run, judged, free in zip(scenario.passes, self._trial.judged[scenario.name], outcome.value or ()):
            if [seen.digest for seen in free.outputs] != [seen.digest for seen in judged.outputs]:
                comparisons = self._compare(run, free, judged)
                found = values.check_untapped(graph, comparisons, candidate.may_race)
                result.findings += [finding.but(stage=run.label) for finding in found]
                result.doubts += values.doubts(graph, comparisons)
                result.remarks += values.remarks(graph, comparisons)
        return result

    def _compare(self, run: ForwardRun, free: Observed, judged: Observed) -> list[Comparison]:
        if judged.output_blobs:
            return self._reference.compare_outputs(run, free.output_blobs, judged.output_blobs)
        return self._reference.replay(run, Observed(free.outputs)).comparisons

    def _when_serialised(self) -> str:
        if not (serialised := self._trial.candidate.serialised()):
            return ""
        side, setting = serialised
        if side is self._trial.candidate:
            return f", under {setting}"
        result = self._run(side)
        return f"; {setting} {'does not cure' if result.findings or result.control_failure else 'cures'} it"
