"""An assertion for pytest suites."""

from __future__ import annotations

from typing import Any

from click import unstyle

from partcheck.api import AnyModel, Report, compare, verify
from partcheck.options import COMPARE_KEYS
from partcheck.render.terminal import report_lines

__all__ = ["assert_equivalent"]


def assert_equivalent(model: AnyModel | Report, candidate: AnyModel | None = None, **options: Any) -> Report:
    """Fails with the whole report unless the verdict is `equivalent`. An inconclusive check is no pass.

    Takes a finished Report, or the arguments of `verify`, or with a `candidate` or its options those of `compare`.
    """
    __tracebackhide__ = True
    if isinstance(model, Report):
        report = model
    elif candidate is not None or COMPARE_KEYS & options.keys():
        report = compare(model, candidate, **options)
    else:
        report = verify(model, **options)
    if report.verdict != "equivalent":
        raise AssertionError(unstyle("\n".join(report_lines(report))))
    return report
