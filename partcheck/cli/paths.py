"""Which files a command reads and writes, worked out before it runs, so that no output replaces another file."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from partcheck.errors import PartcheckError
from partcheck.formats import files
from partcheck.formats.checkpoint import checkpoint_paths, model_files, prefix_of
from partcheck.gate.file import DEFAULT_BASELINE
from partcheck.models import dataset

_MODEL_KEYS = ("model", "models", "reference", "candidate")
# How JSON, inspect's JSON, JUnit, Markdown and HTML begin.
_REPORT = re.compile(rb'"(verdict|partitions)"\s*:|<testsuite|## partcheck|<!doctype html', re.IGNORECASE)


def inputs(arguments: Mapping[str, Any]) -> Iterator[Path]:
    """Of a command's arguments, or of a check in a gate file. Some need not exist yet, as a converter's CANDIDATE."""
    for key, value in arguments.items():
        for word in map(os.path.expanduser, _words(value)):
            if key in _MODEL_KEYS:
                yield from model_files(word)
            elif key in ("import", "import_"):
                module = word.replace(".", "/")
                yield from map(Path, filter(os.path.isfile, [word, f"{module}.py", f"{module}/__init__.py"]))
            elif key == "file":
                yield from _gate_inputs(Path(word))
            else:
                # A name may hold a "=", and so may a path.
                named = [
                    *(word[at:] for at in (0, *(found.end() for found in re.finditer("=", word)))),
                    *(_shell_words(word) if key == "convert" else ()),
                ]
                named = [os.path.expanduser(name) for name in named]
                yield from map(Path, filter(os.path.isfile, named))
                for data_set in filter(dataset.is_set, named if key == "input" else ()):
                    yield from map(Path, _data_files(data_set))
    if arguments.get("convert"):
        for candidate in _words(arguments.get("candidate")):
            yield from checkpoint_paths(prefix_of(candidate))


def outputs(command: str, output: str | Path) -> list[Path]:
    """The files that -o stands for."""
    if command in ("record", "export"):
        return [Path(output)]
    if command in ("migrate", "zoo export"):
        return list(checkpoint_paths(str(output)))
    from partcheck.search.repro import CASE_FILES

    folders = [Path(output)] if command == "reduce" else [Path(output, "01"), *Path(output).glob("[0-9][0-9]*-*/")]
    return [folder / name for folder in folders for name in CASE_FILES]


def require_apart(written: Iterable[tuple[str, Path]], read: Iterable[Path]) -> None:
    """`written` has each output with the option that asks for it."""
    read, seen = list(read), dict[Path, str]()
    for flag, path in written:
        files.require_writable(path, keep=read)
        for other, other_flag in seen.items():
            if flag != other_flag and overlap(path, other) and not files.is_stream(path):
                raise PartcheckError(f"{other_flag} and {flag} would both write {path}. Give each a path of its own.")
        seen[path] = flag


def overlap(one: Path, other: Path) -> bool:
    """They are one file, or one would have to be the other's folder."""
    one, other = (Path(os.path.realpath(path)) for path in (one, other))
    return files.is_same(one, other) or one in other.parents or other in one.parents


def is_spare(path: Path, taken: Iterable[Path]) -> bool:
    """Whether a report may go there though the command line is wrong, as when --json has swallowed MODEL."""
    if any(overlap(path, other) and not os.path.isdir(other) for other in taken):
        return False
    if files.is_stream(path):  # It is only added to.
        return True
    if not os.path.exists(path):
        return not any(map(os.path.exists, model_files(str(path))))
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                start = file.read(1 << 20)
            return not start or bool(_REPORT.search(start))
    return False


def _data_files(data_set: str) -> list[str]:
    try:
        return dataset.files_in(data_set)
    except PartcheckError:  # The command will say why.
        return dataset.entries(data_set)


def _baseline_of(gate: Path) -> Path:
    return gate.parent / os.path.expanduser(next(_words(_toml(gate).get("baseline")), DEFAULT_BASELINE))


def is_readable_gate(gate: Path) -> bool:
    return bool(_toml(gate))


def _gate_inputs(gate: Path) -> Iterator[Path]:
    """Read leniently: a gate file with a mistake in it still names files that must stay."""
    yield from (gate, _baseline_of(gate))
    document = _toml(gate)
    defaults, checks = document.get("defaults"), document.get("check")
    tables = [each for each in (defaults, *(checks if isinstance(checks, list) else [checks])) if type(each) is dict]
    if tables:
        with files.inside(gate.parent):
            found = [path for table in tables for path in inputs({**tables[0], **table, "file": None})]
        yield from (gate.parent / path for path in found)


def _toml(path: Path) -> dict[str, Any]:
    with suppress(PartcheckError, OSError, msgspec.DecodeError, RecursionError):
        return msgspec.toml.decode(files.read_text(path))
    return {}


def _words(value: object) -> Iterator[str]:
    if isinstance(value, str | Path):
        yield from [str(value)] if value and "\0" not in str(value) else []
    elif isinstance(value, tuple | list | dict):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _words(each)


def _shell_words(command: str) -> list[str]:
    try:
        words = shlex.split(command)
    except ValueError:
        words = command.split()
    return [part for word in words for part in (word, word.partition("=")[2], word.strip(";&|<>()"))]
