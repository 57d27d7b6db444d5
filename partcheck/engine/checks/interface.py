"""The candidate binds, and keeps the names, shapes and dtypes of the inputs and outputs."""

from __future__ import annotations

from contextlib import suppress

from partcheck.engine.checks.base import Check
from partcheck.engine.ledger import BACKEND, Ledger
from partcheck.engine.result import Result, Skip
from partcheck.engine.scope import INTERFACE, VALUES
from partcheck.engine.trial import Trial
from partcheck.errors import PartcheckError


class Interface(Check):
    name = INTERFACE

    def obstacle(self, trial: Trial) -> Skip | None:
        return None

    def discharge(self, trial: Trial) -> Result:
        trial.candidate, result = trial.candidate.examine(trial.reference, trial.scope)
        return result

    def discharge_all(self, trials: list[Trial], ledger: Ledger) -> list[Result]:
        def task(trial: Trial | None) -> Result:
            if trial:
                return self.discharge(trial)
            if VALUES in ledger.scope.checks and not ledger.scope.passes:
                with suppress(PartcheckError):  # The check of values meets it again, after any static fault.
                    ledger.reference.draw_data(with_weights=len(trials) > 1)
            return Result()

        # The data is made meanwhile, on a core that would otherwise be idle later.
        return ledger.reference.session.map(task, [None, *trials])[1:]

    def conclude(self, ledger: Ledger) -> None:
        applied = [trial for trial in ledger.trials if trial.candidate.setup.backend and trial.ran(INTERFACE)]
        if applied and not any(finding.stage == "partition" for finding in ledger.findings):
            partitions = [trial.correspondence.partition for trial in applied]
            is_idle = all(partition and not partition.changed for partition in partitions)
            backend = applied[0].candidate.setup.backend
            doubt = f"Backend {backend} left the graph as it was, so nothing was put to the test."
            ledger.enter(BACKEND, Result(doubts=[doubt] if is_idle else []))
