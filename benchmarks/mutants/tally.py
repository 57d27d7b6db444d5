"""The benchmark's report."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from textwrap import shorten

from mutants.folder import Case, Group, Result
from partcheck.render.text import table

Judged = list[tuple[Case, Result]]
Columns = dict[str, Callable[[Case, Result], bool]]
_EXITS: Columns = {
    "runs": lambda *_: True,
    "exit 0": lambda _, result: result.verdict == "equivalent",
    "exit 1": lambda _, result: result.verdict == "different",
    "exit 3": lambda _, result: result.verdict == "inconclusive",
    "errors": lambda _, result: result.verdict == "error",
}
_WRONG: Columns = {**_EXITS, "located": lambda _, result: result.located}
_CORRECT: Columns = {**_EXITS, "allclose alarms": lambda case, _: not case.allclose}
_TABLES: tuple[tuple[str, tuple[Group, ...], Columns], ...] = (
    ("Mutants that differ, and that allclose catches", ("caught",), _WRONG),
    ("Mutants that differ, and that allclose misses", ("missed",), _WRONG),
    ("Right rewrites and equal mutants", ("rewrite", "equal"), _CORRECT),
    ("Right fusions", ("fusion",), _CORRECT),
)


def label_lines(cases: list[Case]) -> Iterator[str]:
    """Counts the labels, and names each rewrite that MXNet rejects or that seems to differ."""
    counts = Counter((case.change, case.group if case.group == "missed" else case.truth) for case in cases)
    truths = ("missed", "differs", "close", "equal", "specialised", "rejected")
    rows = ([change, *(counts[change, truth] for truth in truths)] for change in sorted({c.change for c in cases}))
    yield from table([["oracle", "differs, allclose passes", "differs, allclose fails", *truths[2:]], *rows])
    for case in cases:
        if case.kind != "mutant" and case.truth in ("rejected", "differs"):
            yield _line(f"oracle: {case.truth}", case)


def result_lines(cases: list[Case], results: Mapping[str, Result], every: bool) -> Iterator[str]:
    """Names each case that went wrong, or `every` case."""
    judged = [(case, results[case.id]) for case in cases if case.id in results]
    for case, result in sorted(judged, key=lambda pair: _trouble(*pair)):
        if word := _trouble(case, result) or (result.verdict if every else ""):
            yield _line(word, case, result.said)
    for title, groups, columns in _TABLES:
        if pairs := [pair for pair in judged if pair[0].group in groups]:
            yield from ("", title, *_table(pairs, columns))


def _line(word: str, case: Case, said: str = "") -> str:
    notes = [
        case.truth,
        "renamed" * case.renamed,
        f"shown by {case.shown_by}" * bool(case.shown_by),
        shorten(said, 240),
    ]
    return f"{word}  {case.id}  {case.description}" + "".join(f"  [{note}]" for note in notes if note)


def _trouble(case: Case, result: Result) -> str:
    wrong = {"equivalent": "survivor"} if case.group in ("missed", "caught") else {"different": "false alarm"}
    return (wrong | {"inconclusive": "inconclusive", "error": "error"}).get(result.verdict, "")


def _table(judged: Judged, columns: Columns) -> Iterator[str]:
    """Counts the same runs by model, by change and by their names."""
    groups: dict[str, Judged] = {}
    for case, result in judged:
        for name in (f"model {case.model}", f"change {case.change}", f"names {'new' if case.renamed else 'kept'}"):
            groups.setdefault(name, []).append((case, result))
    rows: list[list[object]] = [["", *columns, "seconds each"]]
    for name, pairs in [*sorted(groups.items()), ("all", judged)]:
        counts = [sum(holds(*pair) for pair in pairs) for holds in columns.values()]
        rows.append([name, *counts, f"{sum(result.seconds for _, result in pairs) / len(pairs):.1f}"])
    yield from table([*rows, ["", *(f"{count / len(judged):.1%}" for count in counts), ""]])
