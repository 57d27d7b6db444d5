"""What `gate` prints: each entry on a line, then the new faults."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from click import style

from partcheck.errors import listing
from partcheck.render.terminal import closing_lines, finding_lines, title
from partcheck.render.text import printable, table
from partcheck.results.causes import grouped
from partcheck.results.report import Entry, Report


def gate_lines(report: Report) -> Iterator[str]:
    yield style(printable(title(report)), bold=True)
    yield from table(entry_rows(report.entries))
    for group in grouped(report.findings):
        yield ""
        yield from finding_lines(group, report)
    yield from closing_lines(report)


def entry_rows(entries: Sequence[Entry]) -> list[tuple[object, ...]]:
    rows = [(e.outcome, e.name, listing(dict.fromkeys(f.cause[:50] for f in e.new or e.known), 2)) for e in entries]
    return [("result", "entry", "faults"), *rows]
