"""Opens a MODEL argument, building GluonCV models on first use and keeping them in the cache."""

from __future__ import annotations

import shutil
from pathlib import Path

from partcheck.errors import PartcheckError, suggest
from partcheck.formats import files
from partcheck.formats.checkpoint import SYMBOL_SUFFIX, Model, load_model, read_params, with_params
from partcheck.formats.symbol_file import read_symbol
from partcheck.ir.blob import Blob
from partcheck.models.suite import SUITE_PREFIX, sample
from partcheck.protocol.jobs import ExportZooModel
from partcheck.runtime.builds import BuildSpec
from partcheck.runtime.cache import cache_folder
from partcheck.runtime.failure import import_advice
from partcheck.runtime.runtime import Runtime
from partcheck.runtime.session import Session

ZOO_PREFIX = "gluoncv:"
_CONSTANTS_SUFFIX = ".constants"


def open_model(session: Session, name: Model | str, params: str | None = None) -> Model:
    """A model that is open already stays as it is."""
    if isinstance(name, Model):
        return name
    if is_path(name):
        return load_model(name, Path(params) if params else None)
    constants: dict[str, Blob] = {}
    if name.startswith(SUITE_PREFIX):
        graph = sample(name).graph
    else:
        prefix = _exported(session, name.removeprefix(ZOO_PREFIX).lower())
        graph, constants = read_symbol(Path(prefix + SYMBOL_SUFFIX)), read_params(Path(prefix + _CONSTANTS_SUFFIX))
    model = Model(name, graph, constants)
    return with_params(model, Path(params)) if params else model


def is_path(name: str) -> bool:
    """Whether a MODEL argument names the user's files."""
    return not name.startswith((ZOO_PREFIX, SUITE_PREFIX))


def zoo_names(session: Session) -> list[str]:
    listed = cache_folder("gluoncv") / "names.txt"
    if not listed.exists():
        files.write_text(listed, "\n".join(_run(session, ExportZooModel())))
    return listed.read_text().split()


def _exported(session: Session, name: str) -> str:
    if name not in (names := zoo_names(session)):
        raise PartcheckError(f"GluonCV has no model {name!r}. {suggest(name, names)} See `partcheck zoo list`.")
    prefix = str(cache_folder("gluoncv") / name)
    if not Path(prefix + SYMBOL_SUFFIX).exists():
        draft = str(session.new_path())
        _run(session, ExportZooModel(name, draft))
        for suffix in (_CONSTANTS_SUFFIX, SYMBOL_SUFFIX):
            with files.replacing(Path(prefix + suffix)) as path:
                shutil.copyfile(draft + suffix, path)
    return prefix


def _run(session: Session, job: ExportZooModel) -> list[str]:
    outcome = Runtime(session, BuildSpec(zoo=True)).attempt(job, "GluonCV")
    if outcome.failure and outcome.failure.stage == "import":
        raise PartcheckError(
            f"GluonCV cannot be imported: {outcome.failure.line}. {import_advice(outcome.failure.line)}"
        )
    if outcome.failure:
        raise PartcheckError(
            f"GluonCV cannot make a symbol of {job.name}: {outcome.failure.line}. Choose another model."
        )
    return outcome.value or []
