"""Fills in the report of `reduce`, whatever kind of model was reduced."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

from partcheck.errors import counted
from partcheck.results.finding import Finding
from partcheck.results.report import Cause, Report, Search
from partcheck.search.case import Checked
from partcheck.search.repro import SCRIPT

NO_FAULT = "There is no fault to reduce, so nothing was written."
NOT_AGAIN = "The fault did not show again{}, so nothing was written."


class Reduction(NamedTuple):
    """A smallest case that was written into a folder."""

    folder: Path
    checked: Checked
    finding: Finding
    #: Its repro.py shows the fault.
    is_confirmed: bool
    attempts: int

    def enter(self, report: Report, model: str, operators: int, ending: str = ".") -> None:
        """Puts the case in the place of the model, which had this many operators."""
        own, left = self.checked.report, self.checked.case.size()[0]
        report.findings, report.runs, report.data, report.checks = [self.finding], own.runs, own.data, own.checks
        cause = Cause(cause=self.finding.cause, finding=self.finding, model=model, folder=str(self.folder))
        report.search = Search(unit="attempt", tried=self.attempts, causes=[cause])
        size = f"Reduced from {operators} to" if left < operators else "The case keeps the model's"
        outcome = (
            "reproduces it in a fresh process."
            if self.is_confirmed
            else "did NOT reproduce it: the fault may not reach the outputs. Use the command above."
        )
        report.remarks = [f"{size} {counted(left, 'operator')}{ending}", f"{self.folder / SCRIPT} {outcome}"]
