"""What Python callers use."""

from __future__ import annotations

import os
from typing import Any

from partcheck.commands import compare as comparing
from partcheck.commands import verify as verifying
from partcheck.errors import PartcheckError
from partcheck.options import CompareOptions, parse_options, parse_verify_options
from partcheck.results.finding import Finding
from partcheck.results.report import Report
from partcheck.runtime.session import Session

__all__ = ["Finding", "PartcheckError", "Report", "compare", "verify"]


def verify(model: str | os.PathLike[str], backend: str = "default", **options: Any) -> Report:
    """Does `partcheck verify`. Each option is a keyword: `--ops-file F` is `ops_file=F`.

    Repeatable options take a list or one value, and NAME=VALUE options a dictionary. Raises PartcheckError where
    the command would exit 2.
    """
    parsed = parse_verify_options({"backend": backend, **options})
    with Session() as session:
        return verifying.verify(session, os.fspath(model), parsed)


def compare(
    reference: str | os.PathLike[str], candidate: str | os.PathLike[str] | None = None, **options: Any
) -> Report:
    """Does `partcheck compare`, with options as for `verify`."""
    parsed = parse_options(CompareOptions, options)
    with Session() as session:
        return comparing.compare(session, os.fspath(reference), os.fspath(candidate) if candidate else None, parsed)
