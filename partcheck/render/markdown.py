"""A summary in Markdown, for a CI job's page or a comment."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate

from click import unstyle

from partcheck.render.gate import entry_rows, verdict_word
from partcheck.render.terminal import conclusion, finding_lines, limits_of, run_rows, title
from partcheck.render.text import printable
from partcheck.results.causes import by_cause
from partcheck.results.report import Report

_MOST_FAULTS = 30
# GitHub drops a step's whole summary beyond 1 MiB, and several commands may add to one.
_MOST_BYTES = 250_000
_CUT_SHORT = "The rest is left out, for its size. The JSON and HTML reports have all of it."


def markdown_text(report: Report) -> str:
    """Returns the summary. What would pass the limit is left out, line by line, and the last line says so."""
    kept: list[str] = []
    room = _MOST_BYTES - len(_CUT_SHORT)
    for block in _blocks(report):
        lines = block.split("\n")
        fitting = bisect_right(list(accumulate(len(line.encode()) + 2 for line in lines)), room)
        if fitting < len(lines):
            # A table or a list may end early. A fence must be closed, so its block goes whole.
            rest = "\n".join(lines[:fitting]) if fitting > 2 and not block.startswith("`") else ""
            return "\n\n".join(filter(None, [*kept, rest, _CUT_SHORT])) + "\n"
        kept.append(block)
        room -= sum(len(line.encode()) + 2 for line in lines)
    return "\n\n".join(kept) + "\n"


def _blocks(report: Report) -> Iterator[str]:
    yield f"## partcheck: {verdict_word(report)}"
    yield f"**{_text(conclusion(report))}** {_text(title(report))}"
    groups = by_cause(report.findings)
    for group in groups[:_MOST_FAULTS]:
        yield _code(unstyle("\n".join(finding_lines(group, report))))
    if len(groups) > _MOST_FAULTS:
        yield f"… and {len(groups) - _MOST_FAULTS} more."
    if report.entries or report.runs:
        yield _table(entry_rows(report.entries) if report.entries else run_rows(report.runs))
    if notes := [*(f"- **Doubt:** {_text(d)}" for d in report.doubts), *(f"- {_text(r)}" for r in report.remarks)]:
        yield "\n".join(notes)
    if limits := limits_of(report):
        yield "\n".join(f"- **Limit:** {_text(limit)}" for limit in limits)
    if report.command:
        yield _code(f"{printable(report.command)}  # seed {report.seed}")


def _text(value: object) -> str:
    """Whatever could be markup is escaped."""
    return re.sub(r"[\\`*_\[\]<>#|&~$]", r"\\\g<0>", printable(str(value)))


def _code(text: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}text\n{text}\n{fence}"


def _table(rows: Sequence[Sequence[object]]) -> str:
    lines = [list(map(_text, row)) for row in rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (lines[0], ["---"] * len(lines[0]), *lines[1:]))
