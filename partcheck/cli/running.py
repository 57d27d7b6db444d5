"""What every command does around its work: a session with progress, then reports and an exit code."""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import click

from partcheck.cli.job_summary import add_to_job_summary, is_job_summary
from partcheck.errors import PartcheckError
from partcheck.formats import files

if TYPE_CHECKING:
    from partcheck.runtime.session import Session

# The module and function for each report option, imported only when it is asked for.
_WRITERS = {
    "json": ("json_report", "json_text"),
    "junit": ("junit", "junit_text"),
    "markdown": ("markdown", "markdown_text"),
    "html": ("html_report", "html_text"),
}


class Command:
    """Takes the options for reports and --jobs out of `arguments`."""

    def __init__(self, arguments: dict[str, Any], draws_graph: bool = False) -> None:
        """With `draws_graph`, --html shows one model's graph, which the engine must then keep."""
        self._paths = {kind: path for kind in _WRITERS if (path := arguments.pop(kind, None))}
        self._keeps_detail = draws_graph and "html" in self._paths
        self._jobs = arguments.pop("jobs", None)
        self._uses_default_build = not any(arguments.get(key) for key in ("mxnet", "python", "env", "scheduler"))
        for path in set(self._paths.values()) - {"-"}:
            files.require_writable(Path(path), keep=_files_named())

    @contextmanager
    def session(self, head_start: bool = False, single_threaded: bool = False) -> Iterator[Session]:
        """With `head_start`, MXNet's import begins now, and goes on beside the import of the engine."""
        from partcheck.cli.progress import Progress
        from partcheck.runtime.builds import BuildSpec, is_installed, one_thread
        from partcheck.runtime.session import Session

        try:
            with Progress() as progress, Session(self._jobs, progress.tell) as session:
                session.keeps_detail = self._keeps_detail
                if head_start and self._uses_default_build and is_installed("mxnet"):
                    session.supervisor(BuildSpec(env=tuple(one_thread().items()) if single_threaded else ()))
                yield session
        except BaseException as error:
            from partcheck.results.report import Report

            message = str(error) if isinstance(error, Exception) else "interrupted"
            with suppress(PartcheckError):  # It would hide the first error.
                self._write(Report(verdict="error", error=message))
            raise

    def finish(self, report: object, lines: Iterable[str]) -> NoReturn:
        try:
            if "-" not in self._paths.values():
                click.echo("\n".join(lines), color=False if os.environ.get("NO_COLOR") else None)
        finally:
            self._write(report)
        sys.exit(getattr(report, "exit_code", 0))

    def _write(self, report: object) -> None:
        for path in set(self._paths.values()) - {"-"}:
            with suppress(OSError):  # An earlier run's pass must not stay in place, even on a full disk.
                if not is_job_summary(path):
                    os.unlink(os.path.realpath(path))
        for kind, path in self._paths.items():
            module, function = _WRITERS[kind]
            text = getattr(importlib.import_module(f"partcheck.render.{module}"), function)(report)
            if path == "-":
                click.echo(text.encode(), nl=False)
            elif is_job_summary(path):
                add_to_job_summary(path, text)
            else:
                files.write_text(Path(path), text)


def _files_named() -> Iterator[Path]:
    """The files that the command's other arguments name: as they are, or after NAME=."""
    given = [value for key, value in click.get_current_context().params.items() if value and key not in _WRITERS]
    for word in (str(each) for value in given for each in (value if isinstance(value, tuple) else [value])):
        yield from map(Path, filter(os.path.isfile, (word, word.partition("=")[2])))
