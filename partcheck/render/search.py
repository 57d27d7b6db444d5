"""What `sweep` and `fuzz` print: each cause once, with its count and its smallest occurrence."""

from __future__ import annotations

from collections.abc import Iterator

from click import style

from partcheck.errors import counted, listing
from partcheck.formats.text import shell_word
from partcheck.render.terminal import closing_lines, finding_lines, title
from partcheck.render.text import paragraph, printable, table
from partcheck.results.report import Covered, Report

_MOST_OPERATORS = 20


def search_lines(report: Report) -> Iterator[str]:
    search = report.search
    assert search is not None
    yield style(printable(title(report)), bold=True)
    outcomes = ", ".join(f"{count} {outcome}" for outcome, count in sorted(search.outcomes.items()))
    yield from paragraph(f"{counted(search.tried, search.unit)} with seed {report.seed}: {outcomes}")
    yield from (line for text in covered_texts(search.covered) for line in paragraph(text))
    if rows := conformance_rows(search.covered):
        yield ""
        yield from table(rows, _MOST_OPERATORS)
    if search.causes:
        yield ""
        yield from table([("count", "cause"), *((cause.count, cause.cause) for cause in search.causes)])
    for cause in search.causes:
        yield ""
        yield from finding_lines([cause.finding], report)
        if cause.folder:
            yield f"  script  python {printable(shell_word(cause.folder + '/repro.py'))}"
        elif ops := ", ".join(cause.finding.ops or ()):
            yield from paragraph(f"The smallest op list that shows it: {ops}")
    yield from closing_lines(report)


def conformance_rows(covered: Covered | None) -> list[tuple[object, ...]]:
    """Returns a header and a row for each operator, those with faults first."""
    rows = sorted(covered.conformance if covered else (), key=lambda each: not each.wrong)
    cells = [
        (each.op, each.right, each.declined, each.wrong)
        if each.right + each.declined + each.wrong
        else (each.op, "not tried", "", "")
        for each in rows
    ]
    return [("operator", "taken and right", "declined", "wrong"), *cells] if cells else []


def covered_texts(covered: Covered | None) -> Iterator[str]:
    if covered is None:
        return
    yield (
        f"The candidate took {counted(len(covered.operators), 'operator')}, "
        f"{counted(covered.attribute_values, 'attribute value')} "
        f"and {counted(covered.neighbours, 'pair')} of neighbours. "
        f"It was offered {counted(covered.pairs, 'pair')} of attribute values, ranks, dtypes and sizes."
    )
    gaps = {"It never took": covered.never_taken, "Never run:": covered.never_ran, "Never tried:": covered.never_tried}
    yield from (f"{words} {listing(names)}." for words, names in gaps.items() if names)
