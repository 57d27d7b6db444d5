"""The report as one HTML file that needs nothing else."""

from __future__ import annotations

import base64
import io
from collections.abc import Sequence
from importlib import resources
from itertools import groupby, zip_longest

import jinja2
from markupsafe import Markup
from PIL import Image

from partcheck.errors import counted
from partcheck.ir.blob import Blob
from partcheck.render import diagnostic, terminal
from partcheck.render.drawing import drawing
from partcheck.render.gate import verdict_word
from partcheck.render.layout import place_labels
from partcheck.render.search import conformance_rows, covered_texts
from partcheck.render.text import printable
from partcheck.results.causes import by_cause, is_outdated_baseline
from partcheck.results.detail import detail_of
from partcheck.results.finding import Finding
from partcheck.results.report import Entry, Report

_LARGEST_PICTURE = (800, 800)
_MOST_ORDER_ROWS = 300
OrderRow = tuple[int, str, str]


def html_text(report: Report) -> str:
    detail, groups = detail_of(report), by_cause(report.findings)
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_page_file),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_as_text,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment.get_template("report.html").render(
        report=report,
        verdict_word=verdict_word(report),
        detail=detail,
        groups=groups,
        drawing=detail and drawing(report, detail, groups),
        picture=detail and detail.picture and _data_url(detail.picture),
        terminal=terminal,
        diagnostic=diagnostic,
        ledger_rows=ledger_rows,
        counted=counted,
        covered_texts=covered_texts,
        conformance_rows=conformance_rows,
        order_rows=order_rows,
        place_labels=place_labels,
        entries=[_entry_groups(entry) for entry in report.entries],
        inline=lambda name: Markup(_page_file(name)),
    )


def ledger_rows(report: Report) -> list[tuple[str, ...]]:
    """Returns a header and a row for each obligation."""
    rows = (
        (each.check, ", ".join(filter(None, [each.route, each.label])), each.outcome, each.reason, each.option)
        for each in report.checks
    )
    return [("check", "run", "outcome", "why", "to check it"), *rows]


def order_rows(before: Sequence[str], after: Sequence[str]) -> list[OrderRow | str]:
    """Position, name before and name after. A long stretch that stayed in place is told in words."""
    every = [(number, *names) for number, names in enumerate(zip_longest(before, after, fillvalue=""))]
    rows: list[OrderRow | str] = []
    for stayed, group in groupby(every, key=lambda row: row[1] == row[2]):
        stretch = list(group)
        if stayed and len(stretch) > 5:
            rows += [*stretch[:2], f"{len(stretch) - 4:,} more in the same places", *stretch[-2:]]
        else:
            rows += stretch
    if len(rows) > _MOST_ORDER_ROWS:
        return [*rows[:_MOST_ORDER_ROWS], "The rest is left out; --json lists the inputs that moved."]
    return rows


def _entry_groups(entry: Entry) -> tuple[Entry, list[list[Finding]], list[list[Finding]], list[list[Finding]]]:
    """Returns the entry with its new faults, its known ones, and what a strict gate holds against its baseline."""
    outdated = [finding for finding in entry.new if is_outdated_baseline(finding)]
    new = [finding for finding in entry.new if finding not in outdated]
    return entry, _of_entry(entry, new), _of_entry(entry, entry.known), _of_entry(entry, outdated)


def _of_entry(entry: Entry, findings: Sequence[Finding]) -> list[list[Finding]]:
    return by_cause(finding.but(entry=entry.name) for finding in findings)


def _as_text(value: object) -> object:
    """Spells out control characters as the terminal does, but keeps the lines of a message."""
    if isinstance(value, str) and not isinstance(value, Markup):
        return "\n".join(map(printable, value.split("\n")))
    return value


def _page_file(name: str) -> str:
    return (resources.files("partcheck.render") / "page" / name).read_text(encoding="utf-8")


def _data_url(picture: Blob) -> str:
    image, file = Image.fromarray(picture.load()), io.BytesIO()
    image.thumbnail(_LARGEST_PICTURE)
    image.save(file, "JPEG", quality=85)
    return "data:image/jpeg;base64," + base64.b64encode(file.getvalue()).decode()
