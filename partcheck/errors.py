"""The errors that users see."""

from __future__ import annotations

import difflib
from typing import Iterable


class PartcheckError(Exception):
    """Bad usage or input, or a reference that cannot run. The message gives the cause and the fix."""


class MachineError(PartcheckError):
    """The machine ran short. That says nothing about the graph or the candidate, so it ends the whole command."""


class OverloadError(MachineError):
    """The machine ran short of something that each running job takes its share of."""


def suggest(name: str, valid: Iterable[str]) -> str:
    """A sentence that offers the valid names nearest to a mistaken one."""
    by_lower = {known.lower(): known for known in sorted(set(valid), reverse=True)}
    nearest = difflib.get_close_matches(name.lower(), by_lower, n=3)
    if nearest:
        return f"Did you mean {', '.join(by_lower[match] for match in nearest)}?"
    nearest = difflib.get_close_matches(name.lower(), by_lower, n=8, cutoff=0)
    return f"The nearest valid names: {', '.join(sorted(by_lower[match] for match in nearest)) or 'none'}."


def listing(names: Iterable[str], most: int = 6) -> str:
    """Names for a sentence, cut short where there are many."""
    every = list(names)
    more = f" and {len(every) - most} more" if len(every) > most else ""
    return ", ".join(every[:most]) + more


def counted(number: int, noun: str) -> str:
    plural = "es" if noun.endswith(("s", "sh")) else "s"
    return f"{number:,} {noun}{'' if number == 1 else plural}"
