"""Shrinks a case while the same fault persists. Every attempt goes through one cached gate."""

from __future__ import annotations

import math
from collections.abc import Callable
from itertools import islice

from partcheck.errors import PartcheckError
from partcheck.formats.symbol_file import symbol_json
from partcheck.options import Options
from partcheck.results import causes
from partcheck.results.finding import Finding
from partcheck.runtime.mxnet_build import MXNetBuild
from partcheck.search import shrinking
from partcheck.search.case import Case, Checked, check_case

_SAMPLES = 4
_MOST_TRIES = 12
# The chance of passing over a smaller case that has the fault as often as the first one did.
_MISS = 0.1


class Reducer:
    def __init__(self, framework: MXNetBuild, options: Options, finding: Finding, width: int = 1) -> None:
        """`width` proposals are tried at once. The first that works is taken, so the result does not depend on it."""
        self._framework, self._width = framework, width
        # The outputs change as the case shrinks, so no gradient of the user's would fit them.
        self._options = options.narrowed(finding).but(output_grad=None, grad_req=(), edges=False)
        self.finding = finding
        self.attempts = 0
        #: How often a case is run before it is taken not to fail.
        self.tries = 1
        self._rejected: set[object] = set()

    def start(self, case: Case) -> Checked | None:
        """Checks that the case shows the fault, and finds out whether it does so every time."""
        may_race = self.finding.scenario and not self._options.export
        samples = [self._shows(case) for _ in range(_SAMPLES if may_race else 1)]
        while not any(samples) and len(samples) < _MOST_TRIES:
            samples.append(self._shows(case))
        rate = sum(map(bool, samples)) / len(samples)
        if 0 < rate < 1 or (rate and causes.is_race(self.finding)):
            self.tries = min(_MOST_TRIES, 2 * math.ceil(math.log(_MISS) / math.log(1 - min(rate, 0.7))))
        return next(filter(None, samples), None)

    def shrink(self, best: Checked, on_better: Callable[[Checked], None], is_late: Callable[[], bool]) -> Checked:
        while True:
            before = best
            for shrink in shrinking.passes(best.case.size()[0]):
                skipped = 0
                while not is_late():
                    better, skipped = self._first_better(best, shrink, skipped, is_late)
                    if better is None:
                        break
                    best = better
                    on_better(best)
            if best is before:
                return best

    def fault_in(self, checked: Checked) -> Finding | None:
        return causes.same_defect_among(checked.report.findings, self.finding)

    def _first_better(
        self, best: Checked, shrink: shrinking.Pass, skip: int, is_late: Callable[[], bool]
    ) -> tuple[Checked | None, int]:
        """Goes on from where the pass last succeeded: what failed before then will mostly fail again."""
        specs, size = best.reference.model.signature.tensors, best.case.size()
        proposals = islice(enumerate(shrink(best.case, specs)), skip, None)
        fresh = (
            (number, case) for number, case in proposals if case.size() < size and _key(case) not in self._rejected
        )
        while not is_late() and (batch := list(islice(fresh, self._width))):
            for (number, case), checked in zip(batch, self._framework.session.map(self.attempt, [c for _, c in batch])):
                if checked:
                    return checked, number
                self._rejected.add(_key(case))
        return None, 0

    def attempt(self, case: Case) -> Checked | None:
        """An intermittent fault must show twice, or shrinking would drift towards cases where it hardly ever does."""
        needed = min(2, self.tries)
        for _ in range(self.tries):
            try:
                checked = self._run(case)
            except PartcheckError as error:
                self._framework.session.raise_if_machine(error)
                return None
            if self.fault_in(checked) and not (needed := needed - 1):
                return checked
        return None

    def _shows(self, case: Case) -> Checked | None:
        checked = self._run(case)
        return checked if self.fault_in(checked) else None

    def _run(self, case: Case) -> Checked:
        self.attempts += 1
        return check_case(self._framework, case, self._options)


def _key(case: Case) -> object:
    return hash(symbol_json(case.graph)), case.ops, len(case.weights), len(case.data)
