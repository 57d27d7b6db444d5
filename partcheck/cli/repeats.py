"""Notices an option that takes one value and was given several."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator

import click

from partcheck.formats.text import split_pair
from partcheck.privacy import HIDDEN, MAY_HOLD_SECRETS, is_secret, without_secret_assignments

NOTES = "partcheck.notes"


class NotingCommand(click.Command):
    """Leaves a note on each such option in the context's `meta`, under NOTES."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        args = list(map(os.path.expanduser, args))  # The shell leaves a ~ that is in quotes.
        values, _, occurrences = self.make_parser(ctx).parse_args(list(args))
        ctx.meta[NOTES] = [
            note
            for option, count in Counter(occurrences).items()
            if count > 1 and isinstance(option, click.Option)
            for note in _notes(option, count, values[option.name or ""])
        ]
        return super().parse_args(ctx, args)


def _notes(option: click.Option, count: int, value: object) -> Iterator[str]:
    flag = max(option.opts, key=len)
    if option.secondary_opts:
        last = flag if value else option.secondary_opts[0]
        yield f"{flag} or {option.secondary_opts[0]} was given {count} times. The last wins: {last}."
    elif not isinstance(value, list):
        if not option.is_flag:
            yield f"{flag} was given {count} times, and takes one value. The last wins: {_shown(option, value)}."
    elif "=" in (option.metavar or ""):
        names = [split_pair(option.name or "", pair)[0] for pair in value]
        for name, last in dict(zip(names, value)).items():
            if names.count(name) > 1:
                times = f"{names.count(name)} times for {name or 'all inputs'}"
                yield f"{flag} was given {times}. The last wins: {_shown(option, last)}."


def _shown(option: click.Option, value: object) -> object:
    name = str(value).partition("=")[0]
    if (option.name or "").endswith(MAY_HOLD_SECRETS) and is_secret(name):
        return f"{name}={HIDDEN}"
    return without_secret_assignments(str(value)) if option.name == "convert" else value
