"""The benchmark's report."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from textwrap import shorten

from mutants.folder import Case, Result
from partcheck.render.text import table

Judged = list[tuple[Case, Result]]
Columns = dict[str, Callable[[Case, Result], bool]]
_UNDECIDED: Columns = {
    "inconclusive": lambda _, result: result.verdict == "inconclusive",
    "errors": lambda _, result: result.verdict == "error",
}
_MUTANTS: Columns = {
    "mutants": lambda *_: True,
    "passed": lambda _, result: result.verdict == "equivalent",
    "located": lambda _, result: result.located,
    **_UNDECIDED,
    "allclose passed": lambda case, _: case.allclose,
}
_CORRECT: Columns = {
    "correct runs": lambda *_: True,
    "false alarms": lambda _, result: result.verdict == "different",
    **_UNDECIDED,
    "allclose alarms": lambda case, _: not case.allclose,
}


def label_lines(cases: list[Case]) -> Iterator[str]:
    """A rewrite that MXNet rejects is left out, and named."""
    counts = Counter((case.kind, case.truth) for case in cases)
    truths, kinds = ("differs", "close", "equal", "rejected"), dict.fromkeys(case.kind for case in cases)
    yield from table([["oracle", *truths], *([kind, *(counts[kind, truth] for truth in truths)] for kind in kinds)])
    for case in cases:
        if case.kind != "mutant" and not case.counts:
            yield f"left out  {case.id}  {case.description}"


def result_lines(cases: list[Case], results: Mapping[str, Result], every: bool) -> Iterator[str]:
    """Names each case that went wrong, or `every` case."""
    judged = [(case, results[case.id]) for case in cases if case.id in results]
    for case, result in sorted(judged, key=lambda pair: _trouble(*pair)):
        if word := _trouble(case, result) or (result.verdict if every else ""):
            notes = [f"shown by {case.shown_by}" * bool(case.shown_by), shorten(result.said, 240)]
            yield f"{word}  {case.id}  {case.description}" + "".join(f"  [{note}]" for note in notes if note)
    counted = [pair for pair in judged if pair[0].counts]
    yield from _table([pair for pair in counted if pair[0].kind == "mutant"], _MUTANTS)
    yield from _table([pair for pair in counted if pair[0].kind != "mutant"], _CORRECT)


def _trouble(case: Case, result: Result) -> str:
    wrong = {"equivalent": "survivor"} if case.kind == "mutant" else {"different": "false alarm"}
    return (wrong | {"inconclusive": "inconclusive", "error": "error"}).get(result.verdict, "") * case.counts


def _table(judged: Judged, columns: Columns) -> Iterator[str]:
    if not judged:
        return
    groups = {case.model: [pair for pair in judged if pair[0].model == case.model] for case, _ in judged}
    rows: list[list[object]] = [["model", *columns, "seconds each"]]
    for name, pairs in (groups | {"all": judged}).items():
        counts = [sum(holds(*pair) for pair in pairs) for holds in columns.values()]
        rows.append([name, *counts, f"{sum(result.seconds for _, result in pairs) / len(pairs):.1f}"])
    yield ""
    yield from table([*rows, ["", *(f"{count / len(judged):.1%}" for count in counts), ""]])
