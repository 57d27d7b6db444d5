"""The report as JUnit XML: a test case for each run, each cause of a search, or each entry of a gate."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import count
from typing import NamedTuple
from xml.etree import ElementTree

from click import unstyle

from partcheck.render.terminal import conclusion, finding_lines, title
from partcheck.render.text import printable
from partcheck.results.causes import grouped
from partcheck.results.finding import Finding
from partcheck.results.report import Report

# JUnit has no "inconclusive". It is an error here, since CI shows a skipped test as green.
_ELEMENTS = {"different": "failure", "error": "error", "inconclusive": "error"}
_ELEMENTS |= dict.fromkeys(["known", "unchanged", "skipped"], "skipped")


class _Case(NamedTuple):
    name: str
    outcome: str
    findings: Sequence[Finding] = ()
    notes: Sequence[str] = ()


def junit_text(report: Report) -> str:
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(root, "testsuite", name=printable(title(report)))
    properties = ElementTree.SubElement(suite, "properties")
    builds = [(f"build {build.side}", f"{build.version} {build.library}") for build in report.builds]
    kept = [
        (f"dB, {run.name}", str(db)) for run in report.runs if run.precision and (db := run.precision.db) is not None
    ]
    for name, value in (*builds, *kept, ("seed", str(report.seed)), ("command", report.command)):
        ElementTree.SubElement(properties, "property", name=name, value=printable(value))
    names: set[str] = set()
    for case in _cases(report):
        element = ElementTree.SubElement(suite, "testcase", classname="partcheck", name=_unique(case.name, names))
        if case.outcome in _ELEMENTS:
            summary = next(iter([*(finding.message for finding in case.findings), *case.notes]), case.outcome)
            detail = ElementTree.SubElement(element, _ELEMENTS[case.outcome], message=printable(summary))
            lines = [line for group in grouped(case.findings) for line in finding_lines(group, report)]
            detail.text = unstyle("\n".join([*lines, *map(printable, case.notes)]))
    for attribute, path in {
        "tests": "testcase",
        "failures": "*/failure",
        "errors": "*/error",
        "skipped": "*/skipped",
    }.items():
        suite.set(attribute, str(len(suite.findall(path))))
    ElementTree.indent(root)
    return '<?xml version="1.0" encoding="utf-8"?>\n' + ElementTree.tostring(root, encoding="unicode") + "\n"


def _unique(name: str, taken: set[str]) -> str:
    """CI shows only one of the cases that share a name, and it may be the one that passed."""
    numbered = (printable(name) + f" ({number})" * (number > 1) for number in count(1))
    taken.add(free := next(each for each in numbered if each not in taken))
    return free


def _cases(report: Report) -> Iterator[_Case]:
    if report.expect_fail and report.exit_code < 2:
        yield _Case(
            "expected difference", "different" if report.exit_code else "equivalent", notes=[conclusion(report)]
        )
        return
    cases = list(_parts(report))
    yield from cases
    # Whatever no part accounts for, so that the file is green exactly when the exit code is 0.
    if not cases or (report.exit_code and not any(case.outcome == report.verdict for case in cases)):
        yield _Case("verdict", report.verdict, report.findings, [*filter(None, [report.error]), *report.doubts])


def _parts(report: Report) -> Iterator[_Case]:
    for entry in report.entries:
        yield _Case(entry.name, entry.outcome, entry.new or entry.known, entry.notes)
    for cause in report.search.causes if report.search else ():
        yield _Case(cause.cause, "different", [cause.finding])
    for run in () if report.search else report.runs:
        findings = [finding for finding in report.findings if (finding.route, finding.ops) == (run.route, run.ops)]
        yield _Case(run.name, run.outcome, findings, report.doubts if run.outcome == "inconclusive" else ())
