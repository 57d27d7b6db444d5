"""Lays out text for a terminal or a log. Names from a model stay text."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Sequence

from partcheck.formats.files import legible

WIDTH = 118


def printable(text: str) -> str:
    """Spells out control characters, so that no name can move the cursor or start a line of its own."""
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in legible(text))


def paragraph(text: str, first: str = "  ", rest: str = "  ") -> list[str]:
    return textwrap.wrap(
        printable(text),
        WIDTH,
        initial_indent=first,
        subsequent_indent=rest,
        break_long_words=False,
        break_on_hyphens=False,
    )


def table(rows: Sequence[Sequence[object]], most: int | None = None) -> Iterator[str]:
    """The first row is the header. At most `most` others are shown."""
    shown = [[printable(str(cell)) for cell in row] for row in rows[: None if most is None else most + 1]]
    widths = [max(map(len, column)) for column in zip(*shown)]
    for row in shown:
        yield ("  " + "  ".join(cell.ljust(width) for cell, width in zip(row, widths))).rstrip()
    if len(shown) < len(rows):
        yield f"  … and {len(rows) - len(shown)} more"
