"""What every command does around its work: a session with progress, then reports and an exit code."""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import click

from partcheck.cli.repeats import NOTES
from partcheck.errors import OverloadError, PartcheckError
from partcheck.formats import files
from partcheck.render.text import printable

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
        self._paths = {kind: _dashed(path) for kind in _WRITERS if (path := arguments.pop(kind, None))}
        self._takes_jobs, self._has_one_model = "jobs" in arguments, draws_graph
        self._keeps_detail = draws_graph and "html" in self._paths
        self._jobs, self._log = (
            arguments.pop("jobs", None),
            (arguments.pop("verbose", False), arguments.pop("log", None)),
        )
        self._uses_default_build = not any(arguments.get(key) for key in ("mxnet", "python", "env", "scheduler"))
        context = click.get_current_context()
        self._notes: list[str] = context.meta.get(NOTES, [])
        for note in self._notes:
            click.echo(f"note: {printable(note)}", err=True)
        self._error_paths = _guarded(context.command_path.partition(" ")[2], context.params, self._paths)
        # SIGKILL leaves no time to replace an earlier run's pass, so that is done now.
        earlier = {kind: path for kind, path in self._error_paths.items() if _is_earlier_file(path)}
        if earlier:
            _write_error(earlier, "The command has not finished. It is still running, or it was killed.")

    @contextmanager
    def session(self, head_start: bool = False, single_threaded: bool = False) -> Iterator[Session]:
        """With `head_start`, MXNet's import begins now, and goes on beside the import of the engine."""
        from partcheck.cli.log import open_log
        from partcheck.cli.progress import Progress
        from partcheck.runtime.builds import BuildSpec, is_installed, one_thread
        from partcheck.runtime.session import Session

        try:
            with (
                open_log(*self._log) as log,
                Progress(self._log[0]) as progress,
                Session(self._jobs, progress.tell) as session,
            ):
                session.keeps_detail, session.log = self._keeps_detail, log
                if self._has_one_model:
                    session.settled = progress.settle
                if head_start and self._uses_default_build and is_installed("mxnet"):
                    session.supervisor(BuildSpec(env=tuple(one_thread().items()) if single_threaded else ()))
                yield session
        except BaseException as error:
            if isinstance(error, OverloadError) and self._takes_jobs:
                error.args = (f"{error} A lower --jobs may be enough too.",)
            _write_error(self._error_paths, str(error) if isinstance(error, Exception) else "interrupted")
            raise

    def finish(self, report: object, lines: Iterable[str]) -> NoReturn:
        try:
            if "-" not in self._paths.values():
                click.echo(files.legible("\n".join(lines)), color=False if os.environ.get("NO_COLOR") else None)
        finally:
            getattr(report, "remarks", []).extend(self._notes)  # The terminal has had them already.
            _write(self._paths, report)
        sys.exit(getattr(report, "exit_code", 0))


def report_misuse(words: Sequence[str], message: str) -> None:
    """Replaces earlier reports after a command line that cannot be parsed. Any of its other words may be an input."""
    from partcheck.cli import paths

    reports, others, rest = {}, [], iter(words)
    for word in rest:
        flag, equals, value = word.partition("=")
        if flag.startswith("--") and flag[2:] in _WRITERS:
            reports[flag[2:]] = os.path.expanduser(value if equals else next(rest, ""))
        else:
            others += [word, value]
    gates = ["partcheck.toml", *(word for word in others if word.endswith(".toml"))]
    wanted = {kind: path for kind, path in reports.items() if path == "-" or path[:1] not in ("", "-")}
    with suppress(OSError):
        _write_error(_spare(wanted, list(paths.inputs({"models": others, "file": gates}))), message)


def _guarded(command: str, arguments: Mapping[str, Any], reports: Mapping[str, str]) -> Mapping[str, str]:
    """Refuses outputs that would replace an input or each other. Returns the reports that an error may replace."""
    if not reports and not arguments.get("output") and not arguments.get("log"):
        return reports
    from partcheck.cli import paths

    read = list(
        paths.inputs({key: value for key, value in arguments.items() if key not in (*_WRITERS, "output", "log")})
    )
    made = paths.outputs(command, arguments["output"]) if arguments.get("output") else []
    to_files = [(f"--{kind}", Path(path)) for kind, path in reports.items() if path != "-"]
    logged = _dashed(arguments["log"]) if arguments.get("log") else None
    log = [("--log", Path(logged))] if logged and logged != "-" else []
    try:
        if [*reports.values(), logged].count("-") > 1:
            raise PartcheckError("Only one report or log can go to standard output. Give the others a file.")
        paths.require_apart([*(("-o", path) for path in made), *to_files, *log], read)
    except PartcheckError as error:
        earlier = {kind: path for kind, path in reports.items() if path == "-" or os.path.exists(path)}
        _write_error(_spare(earlier, [*read, *made]), str(error))
        raise
    inputs_are_known = command != "gate" or paths.is_readable_gate(arguments["file"])
    return reports if inputs_are_known else _spare(reports, read)


def _spare(reports: Mapping[str, str], taken: Sequence[Path]) -> dict[str, str]:
    """The reports that can be written with no loss, one to a path."""
    from partcheck.cli.paths import is_spare

    kinds = {path: kind for kind, path in reversed(list(reports.items()))}
    return {kind: path for path, kind in kinds.items() if path == "-" or is_spare(Path(path), taken)}


def _write_error(reports: Mapping[str, str], message: str) -> None:
    from partcheck.results.report import Report

    for kind, path in reports.items():
        with suppress(PartcheckError):  # It would hide the first error.
            _write({kind: path}, Report(verdict="error", error=message))


def _write(reports: Mapping[str, str], report: object) -> None:
    for kind, path in reports.items():
        module, function = _WRITERS[kind]
        text = getattr(importlib.import_module(f"partcheck.render.{module}"), function)(report)
        if path == "-":
            click.echo(files.legible(text).encode(), nl=False)
            continue
        # Markdown that follows another command's, as in a job's summary, needs an empty line before it.
        follows = kind == "markdown" and files.is_stream(Path(path)) and os.path.isfile(path) and os.path.getsize(path)
        try:
            files.write_text(Path(path), "\n\n" + text if follows else text)
        except PartcheckError:
            if _is_earlier_file(path):  # An earlier run's pass must not stay in place, even on a full disk.
                with suppress(OSError):
                    os.unlink(os.path.realpath(path))
            raise


def _dashed(path: str) -> str:
    """Spells standard output as "-", under whatever name it was given."""
    return "-" if files.descriptor_of(Path(path)) == 1 else path


def _is_earlier_file(path: str) -> bool:
    return path != "-" and os.path.isfile(path) and not files.is_stream(Path(path))
