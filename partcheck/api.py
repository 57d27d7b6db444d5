"""What Python callers use."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Protocol

import msgspec

from partcheck.commands import compare as comparing
from partcheck.commands import verify as verifying
from partcheck.errors import PartcheckError
from partcheck.models.objects import SavedObjects
from partcheck.options import CompareOptions, parse_options, parse_verify_options
from partcheck.results.finding import Finding
from partcheck.results.report import Report
from partcheck.runtime.session import Session

__all__ = ["Finding", "PartcheckError", "Report", "compare", "verify"]


class _Symbol(Protocol):
    def tojson(self) -> str: ...


class _Block(Protocol):
    def collect_params(self) -> Any: ...


AnyModel = str | os.PathLike[str] | _Symbol | _Block


def verify(model: AnyModel, backend: str = "default", **options: Any) -> Report:
    """Does `partcheck verify`. Each option is a keyword: `--ops-file F` is `ops_file=F`, and `--import` is `import_`.

    The model is a path, a Symbol or a HybridBlock. `params` and `input` may hold numpy arrays or NDArrays by name.
    Repeatable options take a list or one value, and NAME=VALUE options a dictionary. Raises PartcheckError where
    the command would exit 2.
    """

    def run(saved: SavedObjects) -> Report:
        parsed = parse_verify_options(_with_files(saved, {"backend": backend, **options}))
        name = saved.model(model, "model", {*parsed.input, *parsed.shape}, bool(parsed.params))
        with Session() as session:
            return verifying.verify(session, name, parsed)

    return _on_files(run)


def compare(reference: AnyModel, candidate: AnyModel | None = None, **options: Any) -> Report:
    """Does `partcheck compare`, with models and options as for `verify`."""

    def run(saved: SavedObjects) -> Report:
        parsed = parse_options(CompareOptions, _with_files(saved, options))
        data = {*parsed.input, *parsed.shape}
        ours, theirs = (bool(parsed.params or own) for own in (parsed.reference_params, parsed.candidate_params))
        if candidate is None:
            name, other = saved.model(reference, "reference", data, ours and theirs), None
        else:
            # Of two models, each block keeps its own weights, and `params` is for the one that has none.
            has_own = saved.has_weights(reference) and not (saved.has_weights(candidate) or parsed.candidate_params)
            if has_own and parsed.params:
                parsed, ours = parsed.but(params=None, candidate_params=parsed.params), False
            name = saved.model(reference, "reference", data, ours)
            is_bare = bool(parsed.candidate_params) or (theirs and not saved.has_weights(candidate))
            other = saved.model(candidate, "candidate", data, is_bare)
        with Session() as session:
            return comparing.compare(session, name, other or None, parsed)

    return _on_files(run)


def _with_files(saved: SavedObjects, options: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: saved.params(value, key) if key.endswith("params") else saved.inputs(value) if key == "input" else value
        for key, value in options.items()
    }


def _on_files(run: Callable[[SavedObjects], Report]) -> Report:
    """The files are gone afterwards, so neither the report nor an error names them."""
    with tempfile.TemporaryDirectory(prefix="partcheck-") as folder:
        saved = SavedObjects(Path(folder).resolve())
        try:
            report = run(saved)
        except PartcheckError as error:
            error.args = _relabelled(error.args, saved.labels)
            raise
    if saved.labels:
        report.command = ""
        report.findings = [finding.but(command="") for finding in report.findings]
        for key in report.__struct_fields__:
            setattr(report, key, _relabelled(getattr(report, key), saved.labels))
    return report


def _relabelled(value: Any, labels: Mapping[str, str]) -> Any:
    if isinstance(value, str):
        for path, label in labels.items():
            value = value.replace(path, label)
    elif type(value) in (list, tuple):
        return type(value)(_relabelled(each, labels) for each in value)
    elif isinstance(value, msgspec.Struct):
        fields = msgspec.structs.asdict(value)
        return msgspec.structs.replace(value, **{key: _relabelled(each, labels) for key, each in fields.items()})
    return value
