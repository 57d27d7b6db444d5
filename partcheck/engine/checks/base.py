"""What a check is, and how one that runs the whole model chooses its candidates."""

from __future__ import annotations

from abc import ABC
from collections.abc import Hashable

from partcheck.engine.effort import affordable
from partcheck.engine.ledger import Ledger
from partcheck.engine.result import STOPPED, UNCHANGED, Result, Skip
from partcheck.engine.scope import INTERFACE, VALUES
from partcheck.engine.trial import Trial


class Check(ABC):
    name: str
    #: The scenario that its findings belong to.
    scenario = ""

    def obstacle(self, trial: Trial) -> Skip | None:
        """Says why the trial cannot be put through it, if so."""
        bound = trial.results.get(INTERFACE)
        if bound and (bound.findings or bound.skip):
            return bound.skip or STOPPED
        if not trial.correspondence.differs:
            return UNCHANGED
        if self.name != VALUES and trial.result.control_failure:
            return trial.skip_of(VALUES) or STOPPED
        refusal = trial.refusal(self.name)
        return Skip(refusal) if refusal else None

    def chosen(self, able: list[Trial]) -> list[Trial]:
        """Picks the trials that the effort pays for."""
        return able

    def discharge(self, trial: Trial) -> Result:
        raise NotImplementedError

    def discharge_all(self, trials: list[Trial], ledger: Ledger) -> list[Result]:
        return list(map(self.discharge, trials))

    def conclude(self, ledger: Ledger) -> None:  # noqa: B027
        """Enters what follows from all of the trials together."""

    def stamped(self, result: Result) -> Result:
        result.findings = [each.but(scenario=self.scenario or each.scenario) for each in result.findings]
        return result


def after_sound_values(trial: Trial) -> Skip | None:
    """Returns the obstacle for a check that builds on the default passes, which must have run and found nothing."""
    return STOPPED if trial.result.findings else trial.skip_of(VALUES)


def covering(trials: list[Trial]) -> list[Trial]:
    """Picks one trial for each partition, and then as many as the effort pays for, the most novel first."""
    chosen: list[Trial] = []

    def kind(trial: Trial) -> Hashable:
        return (
            type(trial.candidate),
            trial.correspondence.outline,
            trial.correspondence.outline or trial.correspondence.taken,
        )

    def is_new_route(trial: Trial) -> bool:
        return all(trial.candidate.setup.route != other.candidate.setup.route for other in chosen)

    def is_required(trial: Trial) -> bool:
        return all(kind(trial) != kind(other) for other in chosen) or (trial.scope.every_route and is_new_route(trial))

    def worth(trial: Trial) -> tuple[object, ...]:
        """Reordered inputs and many regions bring out faults."""
        side = trial.candidate
        return (
            is_required(trial),
            -side.dearness,
            is_new_route(trial),
            bool(side.moved_inputs),
            len(trial.correspondence.outline),
        )

    left, spent = list(trials), 0.0
    while left:
        best = max(left, key=worth)
        if not is_required(best):
            spent += best.reference.model.cost * best.candidate.dearness
            if not affordable(best.scope.effort, spent, least=0, most=1):
                break
        chosen.append(best)
        left.remove(best)
    return chosen
