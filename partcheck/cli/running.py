"""What every command does around its work: a session with progress, then reports and an exit code."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import click

from partcheck.cli.progress import Progress
from partcheck.engine.result import Report
from partcheck.errors import PartcheckError
from partcheck.model import files
from partcheck.report.json_report import json_text
from partcheck.report.junit import junit_text
from partcheck.report.markdown import markdown_text
from partcheck.runtime.session import Session

Result = TypeVar("Result")


def _html_text(report: Report) -> str:
    from partcheck.report.html_report import html_text  # Its libraries would slow every start.

    return html_text(report)


_WRITERS: dict[str, Callable[[Any], str]] = {
    "json": json_text,
    "junit": junit_text,
    "markdown": markdown_text,
    "html": _html_text,
}


def finish(
    arguments: dict[str, Any], work: Callable[[Session], Result], lines: Callable[[Result], Iterable[str]]
) -> NoReturn:
    """Takes the options for reports and --jobs out of `arguments`, then does the work."""
    paths = {kind: path for kind in _WRITERS if (path := arguments.pop(kind, None))}
    for path in set(paths.values()) - {"-"}:
        files.require_writable(Path(path))
    try:
        with Progress() as progress, Session(arguments.pop("jobs", None), progress.tell) as session:
            session.keeps_evidence = "html" in paths
            result = work(session)
    except PartcheckError as error:
        _write(paths, Report(verdict="error", error=str(error)))  # An earlier run's pass must not stay in place.
        raise
    if "-" not in paths.values():
        click.echo("\n".join(lines(result)), color=False if os.environ.get("NO_COLOR") else None)
    _write(paths, result)
    sys.exit(getattr(result, "exit_code", 0))


def _write(paths: dict[str, str], report: object) -> None:
    for kind, path in paths.items():
        if path == "-":
            click.echo(_WRITERS[kind](report).encode(), nl=False)
        else:
            files.write_text(Path(path), _WRITERS[kind](report))
