"""A gate's checks and the files that they read, in a form that can travel to another machine."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from partcheck.formats.checkpoint import epochs_beside, params_beside, symbol_path
from partcheck.formats.onnx_file import external_files, is_onnx
from partcheck.gate.file import Check
from partcheck.models.zoo import is_path
from partcheck.options import CompareOptions
from partcheck.parallel.workplace import PackedFiles, option_files
from partcheck.runtime.session import Session


def files_of(check: Check) -> Iterator[Path]:
    """Raises if one is missing."""
    options, candidate = check.options, check.candidate
    if isinstance(options, CompareOptions) and options.convert:  # The converter has yet to write these.
        options, candidate = options.but(candidate_params=None), None
    for name in filter(is_path, filter(None, [check.model, candidate])):
        symbol = symbol_path(name)
        yield symbol
        yield from external_files(symbol) if is_onnx(name) else epochs_beside(symbol)[-1:] or params_beside(symbol)
    yield from option_files(options)


@dataclass(frozen=True)
class Checklist:
    checks: list[Check]
    packed_files: PackedFiles = field(default_factory=PackedFiles)

    def packed(self) -> Checklist:
        return replace(self, packed_files=PackedFiles.of(path for check in self.checks for path in files_of(check)))

    def check(self, session: Session, number: int) -> Check:
        """The check, reading the unpacked files if it has travelled."""

        def moved(name: str) -> str:
            return self.packed_files.path(session, name) if is_path(name) else name

        check = self.checks[number]
        options = self.packed_files.options(session, check.options)
        return replace(
            check, model=moved(check.model), candidate=check.candidate and moved(check.candidate), options=options
        )
