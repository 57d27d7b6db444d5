"""Words a fault as a compiler would: what is wrong and where, the guilty nodes, and then one labelled row a fact."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from partcheck.errors import counted, listing
from partcheck.results import causes
from partcheck.results.finding import Finding
from partcheck.results.report import Report

_MOST_OTHER_PLACES = 8


def heading(group: Sequence[Finding]) -> str:
    """`group` has the findings of one cause."""
    first, others = group[0], len(causes.grouped(group)) - 1
    what = first.cause
    if first.kind == "error":
        what = "an error"
    elif what.startswith(causes.wrong_values_from("")):
        what = causes.WRONG_VALUES
    where = f" in {listing(first.nodes, 3)}" if first.nodes else ""
    return what + where + f", and at {counted(others, 'more place')}" * bool(others)


def facts(group: Sequence[Finding], report: Report) -> Iterator[tuple[str, str]]:
    """Yields a label and a text for each row. The error and the worst element get rows of their own."""
    first, places = group[0], causes.grouped(group)
    before, worst, after = first.message.partition(f". {first.worst}") if first.worst else ("", "", "")
    symptom, _, error = before.rpartition(": error ")
    if worst and symptom:
        yield (
            "error",
            error.replace(", where", " of the largest value, where", 1).replace("inf of the largest value", "infinite"),
        )
        yield "worst", first.worst
        yield "why", symptom + after
    else:
        yield "why", first.message
    if others := [listing(place[0].nodes, 3) for place in places[1:]]:
        more = [f"and {len(others) - _MOST_OTHER_PLACES} more, which --json lists"] * (len(others) > _MOST_OTHER_PLACES)
        yield "also", "; ".join([*others[:_MOST_OTHER_PLACES], *more])
    if seen := _seen(places[0], report):
        yield "seen", seen
    if first.known:
        yield "known", first.known
    if first.saved:
        yield "saved", first.saved


def _seen(group: Sequence[Finding], report: Report) -> str:
    first, routes = group[0], [route for route in dict.fromkeys(finding.route for finding in group) if route]
    build = next((each.name for each in report.builds if each.side in (first.side, "both")), "")
    build += " (the reference)" * (first.side == "reference")
    by = f"by route{'s' * (len(routes) > 1)} {', '.join(routes)}" if routes else ""
    return " · ".join(filter(None, [by, first.stage, first.entry or build]))
