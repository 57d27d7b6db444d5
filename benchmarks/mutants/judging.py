"""The second phase: partcheck's verdict on each case, as a user would get it who states only the shapes."""

import time
from pathlib import Path
from random import Random

from json_lines import append_line

from mutants.folder import Case, Folder, Result
from mutants.subjects import SUBJECTS
from partcheck.commands.compare import compare
from partcheck.commands.verify import verify
from partcheck.formats.checkpoint import Model, save_checkpoint
from partcheck.options import CompareOptions, Options
from partcheck.runtime.session import Session

_SHAPES = {subject.name: subject.shapes for subject in SUBJECTS}


def judge(folder: Folder, cases: list[Case], jobs: int) -> None:
    """In mixed order, so that an interrupted run is a fair sample."""

    def record(numbered: tuple[int, Case]) -> None:
        number, case = numbered
        append_line(folder.results, _result(session, folder, case))
        if number % 100 == 0:
            print(f"judged: {number} of {len(cases)}", flush=True)

    with Session(jobs) as session:
        session.map(record, enumerate(Random(0).sample(cases, len(cases)), 1))


def save(folder: Folder, case: Case, into: Path) -> str:
    """Writes the case's models, and returns the command that judges them."""
    into.mkdir(parents=True, exist_ok=True)
    models = _models(folder, case)
    prefixes = [str(into / f"{case.model}-original"), str(into / case.id)][-len(models) :]
    for prefix, model in zip(prefixes, models):
        save_checkpoint(prefix, model.graph, model.weights, ())
    return _options(folder, case).command("verify" if case.kind == "fusion" else "compare", *prefixes)


def _models(folder: Folder, case: Case) -> list[Model]:
    own = folder.open(case.model, case.id)
    return [own] if case.kind == "fusion" else [folder.open(case.model), own]


def _options(folder: Folder, case: Case) -> Options:
    if case.kind == "fusion":
        return Options(backend="MKLDNN", shape=_SHAPES[case.model], seed=case.seed, effort=folder.effort)
    return CompareOptions(shape=_SHAPES[case.model], effort=folder.effort)


def _result(session: Session, folder: Folder, case: Case) -> Result:
    models, options, start = _models(folder, case), _options(folder, case), time.monotonic()
    try:
        if isinstance(options, CompareOptions):
            report = compare(session, models[0], models[1], options)
        else:
            report = verify(session, models[0], options)
    except Exception as error:  # A bug in partcheck is a result too.
        return Result(case.id, "error", False, f"{type(error).__name__}: {error}", time.monotonic() - start)
    located = any(set(case.places) & set(finding.places) for finding in report.findings)
    said = [*(finding.message for finding in report.findings), *report.doubts, report.error or ""][0]
    return Result(case.id, report.verdict, located, said, time.monotonic() - start)
