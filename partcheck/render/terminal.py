"""The report as a person reads it: what ran, each fault as a diagnostic, and the verdict."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from click import style

from partcheck.errors import counted
from partcheck.render.diagnostic import facts, heading
from partcheck.render.gate import entry_rows, gate_conclusion, verdict_word
from partcheck.render.text import paragraph, printable, table
from partcheck.results.causes import by_cause
from partcheck.results.finding import Finding
from partcheck.results.report import BuildRecord, DataRecord, Report, Run

_COLOURS = {"equivalent": "green", "different": "red", "inconclusive": "yellow", "error": "red"}
_MOST_ROWS, _MOST_FINDINGS = 12, 20
_NOTE_INDENT = 7
_SCENARIO_WORDS = {
    "edges": "edge cases",
    "new-weights": "new weights",
    "second-executor": "a second executor",
    "reshape": "reshaping",
    "train": "training",
    "reload": "reloading",
}


def report_lines(report: Report) -> Iterator[str]:
    yield style(printable(title(report)), bold=True)
    yield from table([*data_rows(report.data), ("weights", report.weights), ("seed", report.seed)])
    if report.runs:
        yield ""
        yield from table(run_rows(report.runs))
    groups = by_cause(report.findings)
    for group in groups[:_MOST_FINDINGS]:
        yield ""
        yield from finding_lines(group, report)
    if len(groups) > _MOST_FINDINGS:
        yield f"\n… and {counted(len(groups) - _MOST_FINDINGS, 'more fault')}, which --json lists."
    yield from closing_lines(report)


def gate_lines(report: Report) -> Iterator[str]:
    yield style(printable(title(report)), bold=True)
    yield from table(entry_rows(report.entries))
    for group in by_cause(report.findings):
        yield ""
        yield from finding_lines(group, report)
    yield from closing_lines(report)


def closing_lines(report: Report) -> Iterator[str]:
    limits = limits_of(report)
    if report.doubts or report.remarks or limits:
        yield ""
    yield from note_lines(report.remarks)
    yield from note_lines(limits, "limit")
    yield from note_lines(report.doubts, "doubt")
    yield ""
    word = style(verdict_word(report).upper(), fg=_COLOURS[report.verdict], bold=True)
    yield f"{word}  {printable(conclusion(report))}"


def limits_of(report: Report) -> list[str]:
    return [*unchecked(report), *(f"It assumes {each}." for each in report.assumes)] if not report.findings else []


def unchecked(report: Report) -> Iterator[str]:
    """Says what a pass does not cover, and which option would."""
    skipped = [each for each in report.checks if each.outcome == "skipped" and each.option]
    if spared := [each for each in skipped if each.route and each.check == "values"]:
        yield f"Values were not compared in {len(spared)} of {len(report.runs)} runs; {spared[0].option} would."
    if unasked := [
        f"{_SCENARIO_WORDS.get(each.check, each.check)} ({each.option})" for each in skipped if not each.route
    ]:
        yield f"Not checked: {', '.join(unasked)}."


def note_lines(notes: Iterable[str], label: str = "note") -> Iterator[str]:
    for note in notes:
        yield from paragraph(note, label.ljust(_NOTE_INDENT), " " * _NOTE_INDENT)


def finding_lines(group: Sequence[Finding], report: Report) -> Iterator[str]:
    finding = group[0]
    yield f"{style('FAIL', fg='red', bold=True)}  {printable(heading(group))}"
    starts = table([(node.name, node.op, "|") for node in finding.guilty])
    for start, node in zip(starts, finding.guilty):
        yield from paragraph(node.attributes, start[:-1], " " * min(len(start) - 1, 40)) or [start[:-1].rstrip()]
    yield from table(finding.table, _MOST_ROWS)
    for label, text in facts(group, report):
        yield from paragraph(text, _labelled(label), _labelled(""))
    for number, line in enumerate(finding.printed):
        yield f"{_labelled('' if number else 'output')}| {printable(line.expandtabs())}"
    if finding.command:
        yield _labelled("repeat") + printable(finding.command)


def _labelled(label: str) -> str:
    return f"  {label:8}"


def title(report: Report) -> str:
    builds = (", " if report.entries else " → ").join(dict.fromkeys(build.version for build in report.builds))
    parts = [report.model, report.backend and f"backend {report.backend}", BuildRecord("both", builds, "").name]
    return " · ".join(filter(None, parts)) or "partcheck"


def conclusion(report: Report) -> str:
    if report.entries:
        return gate_conclusion(report.entries)
    if report.search and report.search.outcomes and report.verdict != "inconclusive":
        found = counted(len(report.findings), "distinct fault") if report.findings else "No fault"
        return f"{found} in {counted(report.search.tried, report.search.unit)}."
    if report.expect_fail and report.verdict in ("different", "equivalent"):
        return "That is what --expect-fail asks for." if report.findings else "But --expect-fail asks for a difference."
    if report.verdict == "different":
        return f"{counted(len(by_cause(report.findings)), 'fault')}."
    if report.verdict != "equivalent":
        return report.error or "No fault was found, but the check is incomplete. Each doubt says why."
    checked = [run for run in report.runs if run.outcome == "equivalent"]
    ran = sum(bool(run.scenarios) for run in checked)
    runs = counted(len(checked), "run")
    if any(run.precision for run in checked):
        return f"No kernel or range is at fault in {runs}. The precision that quantising loses is not judged."
    if ran and ran == len(checked):
        return f"Names, shapes, dtypes and values agree in {runs}."
    return f"Names, shapes and dtypes agree in {runs}. Values were compared in {ran or 'none'} of them."


def data_rows(records: Iterable[DataRecord]) -> list[tuple[str, str]]:
    sources = {"given": "synthetic", "worked out": "synthetic; partcheck chose this shape, and --shape changes it"}
    return [(each.name, f"{each.shape} {each.dtype}, {sources.get(each.source, each.source)}") for each in records]


def run_rows(runs: Iterable[Run]) -> list[tuple[object, ...]]:
    rows: list[tuple[object, ...]] = [("route", "op list", "regions", "nodes", "checked", "coverage", "result")]
    for run in runs:
        coverage = "" if run.coverage is None else f"{run.coverage:.0%}"
        rows.append((run.route, run.label, run.regions, run.nodes_taken, _checked(run), coverage, result_of(run)))
    return list(zip(*(column for column in zip(*rows) if any(cell != "" for cell in column[1:]))))


def result_of(run: Run) -> str:
    """Words a run's outcome. One that compared no values has not shown that anything is equivalent."""
    return "values not checked" if run.outcome == "equivalent" and not run.scenarios else run.outcome


def _checked(run: Run) -> str:
    if not run.scenarios:
        return "names and shapes only"
    exact = "" if run.outcome in ("different", "inconclusive") else ", identical"
    closeness = f", largest error {run.largest_error:.2g}".replace("inf", "infinite") if run.largest_error else exact
    compared = counted(run.tensors_compared, "tensor") + closeness if run.tensors_compared else "no values compared"
    extras = [_SCENARIO_WORDS.get(name, name) for name in run.scenarios if name not in ("data", "revival")]
    compared += f"; {run.precision.db} dB" if run.precision and run.precision.db is not None else ""
    return f"names and shapes; {compared}" + f"; also {', '.join(extras)}" * bool(extras)
