"""The candidate as its user runs it, with nothing read on the way, and more than once: a race shows only so."""

from __future__ import annotations

from dataclasses import replace

from partcheck.diagnostics import values
from partcheck.engine.checks.base import Check, after_sound_values
from partcheck.engine.correspondence import Relation
from partcheck.engine.effort import affordable
from partcheck.engine.ledger import Ledger
from partcheck.engine.result import Result, Skip
from partcheck.engine.scenarios import DEFAULT, ForwardRun, Scenario, edge_pass
from partcheck.engine.scope import RACES, VALUES
from partcheck.engine.side import Side
from partcheck.engine.trial import Trial
from partcheck.errors import counted, listing
from partcheck.numerics.edge_values import USUAL
from partcheck.numerics.judge import judge
from partcheck.numerics.judgement import Status
from partcheck.numerics.noise import Exact
from partcheck.numerics.precision import SMALL_ERROR
from partcheck.protocol.facts import Comparison, Observed, Seen
from partcheck.replay.reruns import LONG_RERUN
from partcheck.results import causes
from partcheck.results.finding import Finding
from partcheck.runtime.process import Outcome

# A race that shows in half of all runs escapes this many once in 64 times.
_MOST_RUNS = 6
# Once a race has shown, this many runs say whether it is rare or the rule.
_RUNS_TO_COUNT = 3
# Regions that run through the runtime's engine race where they meet the nodes around them. Others hardly ever do.
_WORTH_IF_EXPOSED, _WORTH = 4, 0.4
_PAIRS = 8
# Scheduling one takes about as long as this many multiplications.
_COST_OF_A_NODE = 1e6


class Races(Check):
    name, scenario = RACES, DEFAULT

    def obstacle(self, trial: Trial) -> Skip | None:
        if not (trial.candidate.setup.backend and trial.candidate.may_race and trial.scope.investigates):
            return Skip("its passes have run freely, and no more was called for", "--repeat N", is_moot=True)
        return after_sound_values(trial) or (None if DEFAULT in trial.judged else Skip("no pass could be judged"))

    def discharge_all(self, trials: list[Trial], ledger: Ledger) -> list[Result]:
        def repeated(trial: Trial) -> Result:
            """The routes that give one partition share its runs."""
            reference, correspondence, made = trial.reference, trial.correspondence, trial.scope.repeat
            is_exposed = trial.candidate.is_bit_exact and len(correspondence.taken) < reference.operator_count
            sharing = [other for other in trials if other.correspondence.outline == correspondence.outline]
            is_hunted = is_exposed and (trial.scope.has_own_ops or trial.scope.effort == "thorough")
            if is_hunted and trial is sharing[0] and (result := _often_and_small(trial)).findings:
                return result
            worth = _WORTH_IF_EXPOSED if is_exposed else _WORTH
            runs = range(affordable(trial.scope.effort, reference.model.cost, 1, _MOST_RUNS, worth))
            own = len(runs[sharing.index(trial) :: len(sharing)])
            return FreeRuns(trial, reference.default_scenario).judge(own - made, passed=made)

        return ledger.reference.session.map(repeated, trials)


def _often_and_small(trial: Trial) -> Result:
    """Runs many passes on one executor, on small pictures. Short kernels overlap far more often than long ones do."""
    feeds, model = trial.reference.feeds, trial.reference.model
    target = model.target if trial.scope.fixed_shape else model.reduced(feeds.weights) or model.target
    cost = model.cost_at(target.signature) + _COST_OF_A_NODE * trial.reference.operator_count
    if not affordable(trial.scope.effort, _PAIRS * cost, 0, 1):
        return Result()
    drawn = (edge_pass(feeds, USUAL, number, target) for number in range(2))
    pair = [ForwardRun(f"short pass {n}", target, run.step._replace(is_edge=False)) for n, run in enumerate(drawn, 1)]
    if not (tapped := trial.candidate.run(Scenario(RACES, pair), None, tapped=True).value):
        return Result()
    result = FreeRuns.after(trial, Scenario(RACES, pair * _PAIRS), tapped * _PAIRS).judge(1)
    shapes = listing(f"{name} of shape {target.signature.inputs[name].shape}" for name in target.data)
    told = f"Each run had {2 * _PAIRS} passes, with {shapes}."
    # That pass is not the model's own, so nothing but a race counts in it.
    return Result([finding.saying(told) for finding in result.findings])


def told_as_race(trial: Trial, scenario: Scenario, finding: Finding) -> Finding:
    """Asks whether wrong values from a region with no kernel of its own go away when one node runs at a time."""
    serialised = trial.candidate.serialised()
    if not serialised or serialised[0] is trial.candidate:
        return finding
    side, setting = serialised
    (calm,) = trial.derive(trial.reference, [side], VALUES, passes=scenario).trials
    if calm.result.findings or not calm.ran(VALUES):
        return finding
    message = f"{values.symptom(finding)} That is a race, as {setting} cures it. No one region is to blame."
    return finding.but(message=message, cause=causes.RACE, nodes=(), places=())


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
                comparisons = self._beyond_doubt(run, free, judged) or self._compare(run, free, judged)
                found = values.check_untapped(graph, comparisons, candidate.may_race)
                result.findings += [finding.but(stage=run.label) for finding in found]
                result.doubts += values.doubts(graph, comparisons)
                result.remarks += values.remarks(graph, comparisons)
            if result.findings:
                break
        return result

    def _beyond_doubt(self, run: ForwardRun, free: Observed, judged: Observed) -> list[Comparison]:
        """Spares a whole model its nudged reruns: kernels that always give the same bits must do so here too."""
        reference, scenario = self._reference, replace(self._scenario, passes=[run, run])
        are_reruns_dear = reference.model.is_large or reference.operator_count >= LONG_RERUN
        if not (self._trial.candidate.is_bit_exact and are_reruns_dear):
            return []
        key = "plain outputs", self._scenario.name, run.label
        plain = reference.once(
            key, lambda: reference.side.plain().run(scenario, reference.feeds.new_path(), False).value
        )
        digests = [[seen.digest for seen in each.outputs] for each in (judged, *(plain or ()))]
        if not plain or any(each != digests[0] for each in digests):
            return []
        judgements = (
            judge(ours.load(), theirs.load(), reference.tolerance, Exact())
            for ours, theirs in zip(free.output_blobs, plain[0].output_blobs)
        )
        found = (Comparison(head, n, each) for n, (head, each) in enumerate(zip(reference.graph.heads, judgements)))
        return [each for each in found if each.judgement.status is Status.WRONG and each.judgement.error > SMALL_ERROR]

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
        with self._reference.session.spool() as spool:
            outcome = side.run(self._scenario, spool, tapped=False)
            if outcome.failure:
                return f"; under {setting} it fails outright ({outcome.failure.line.rstrip('.')})"
            return f"; {setting} {'does not cure' if self._judge_run(outcome).findings else 'cures'} it"
