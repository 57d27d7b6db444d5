"""The files that a gate's checks read, packed for machines that cannot see them."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import msgspec

from partcheck.engine.result import Report
from partcheck.engine.zoo import ZOO_PREFIX
from partcheck.gate.file import Check
from partcheck.model import files
from partcheck.model.checkpoint import epochs_beside, symbol_path
from partcheck.model.suite import SUITE_PREFIX
from partcheck.runtime.session import Session

_FILE_OPTIONS = ("params", "reference_params", "candidate_params", "ops_file", "output_grad", "expected")


def files_of(check: Check) -> Iterator[Path]:
    """Raises if one is missing. A converter's output is not there yet."""
    converted = getattr(check.options, "convert", None)
    for name in filter(_is_path, [check.model, None if converted else check.candidate]):
        symbol = symbol_path(name or "")
        yield from [symbol, *epochs_beside(symbol)[-1:]]
    named = [
        getattr(check.options, key, None) for key in _FILE_OPTIONS if not (converted and key == "candidate_params")
    ]
    for name in filter(None, [*named, *check.options.library, *check.options.input.values()]):
        files.first_bytes(Path(name))
        yield Path(name)


@dataclass(frozen=True)
class Luggage:
    checks: list[Check]
    #: Once packed: where the gate was run, and each file by its absolute path there.
    home: str = ""
    contents: Mapping[str, bytes] = field(default_factory=dict)

    def packed(self) -> Luggage:
        paths = {os.path.abspath(path) for check in self.checks for path in files_of(check)}
        return replace(self, home=os.getcwd(), contents={path: Path(path).read_bytes() for path in paths})

    def check(self, session: Session, number: int) -> Check:
        """The check, reading the unpacked files if it has travelled."""
        check = self.checks[number]
        if not self.home:
            return check
        root = self._root(session)

        def moved(name: str) -> str:
            return root + os.path.normpath(os.path.join(self.home, name)) if _is_path(name) else name

        options = check.options
        changes: dict[str, object] = {key: moved(n) for key in _FILE_OPTIONS if (n := getattr(options, key, None))}
        changes |= {
            "library": tuple(map(moved, options.library)),
            "input": {k: moved(n) for k, n in options.input.items()},
        }
        candidate = check.candidate and moved(check.candidate)
        return replace(
            check, model=moved(check.model), candidate=candidate, options=msgspec.structs.replace(options, **changes)
        )

    def at_home(self, session: Session, report: Report) -> Report:
        """The report, with paths as the gate file gives them."""
        text = msgspec.json.encode(report)
        for prefix in (f"{self._root(session)}{self.home}/", self._root(session)) if self.home else ():
            text = text.replace(msgspec.json.encode(prefix)[1:-1], b"")
        return msgspec.json.decode(text, type=Report)

    def _root(self, session: Session) -> str:
        def unpack() -> str:
            root = str(session.new_path())
            for path, content in self.contents.items():
                with files.replacing(Path(root + path)) as draft:
                    draft.write_bytes(content)
            return root

        return session.shared("luggage", unpack)


def _is_path(name: str | None) -> bool:
    return name is not None and not name.startswith((ZOO_PREFIX, SUITE_PREFIX))
