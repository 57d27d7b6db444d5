"""Writes the nodes that show a provider's fault as an ONNX file, with their data and a script that repeats it."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec

from partcheck.commands.providers import check_provider
from partcheck.commands.reporting import report_of
from partcheck.engine.reference import Reference
from partcheck.engine.scenarios import EDGES, failing_pass
from partcheck.engine.trial import Trial
from partcheck.errors import PartcheckError
from partcheck.formats import files, own_folder
from partcheck.formats.checkpoint import Model
from partcheck.ir.blob import Array
from partcheck.models.data import Inputs
from partcheck.models.feeds import Feeds
from partcheck.models.prepared import PreparedModel
from partcheck.options import Options, SearchOptions
from partcheck.protocol.facts import Observed
from partcheck.protocol.jobs import RunScript
from partcheck.protocol.provider_jobs import OnnxCase, WriteOnnx
from partcheck.results import causes
from partcheck.results.finding import Finding
from partcheck.results.report import Report
from partcheck.runtime.session import Session
from partcheck.search import repro
from partcheck.search.case import Case, Checked
from partcheck.search.reduction import NO_FAULT, NOT_AGAIN, Reduction
from partcheck.search.repro import ONNX_FILE, PASSES_FILE, SCRIPT
from partcheck.search.repro_script import session_text
from partcheck.sides.provider.pieces import Cutter
from partcheck.sides.provider.side import ProviderSide


class Shown(NamedTuple):
    """A case, and the finding that it gives."""

    case: OnnxCase
    checked: Checked
    finding: Finding


def reduce_provider(session: Session, name: str, folder: Path, options: SearchOptions) -> Report:
    check = options.of_one_check(backend="CPU")
    repro.require_own_folder(folder)
    whole = check_file(session, name, check)
    report = whole.report
    report.command = options.command("reduce", name, output=str(folder))
    if not report.findings:
        report.remarks.append(NO_FAULT)
    elif not (shown := cut_out(whole, report.findings[0], check)):
        report.remarks.append(NOT_AGAIN.format(""))
    else:
        drafts = written(shown, check)
        is_confirmed = reproduces(shown, drafts)
        repro.publish(drafts, folder)
        finding = located(shown.finding, folder, check, shown.case.given)
        Reduction(folder, shown.checked, finding, is_confirmed, 1).enter(report, name, whole.case.size()[0])
        for number, record in enumerate(report.data):
            if record.name in shown.case.given:
                report.data[number] = msgspec.structs.replace(record, source=str(folder / PASSES_FILE))
    return report


def check_file(session: Session, name: str, options: Options) -> Checked:
    checked = check_provider(session, name, options)
    reference = checked.ledger.reference
    report = report_of(checked, options, ("verify", name))
    return Checked(Case(reference.graph, None), reference, report, checked.ledger.trials)


def check_case(session: Session, case: OnnxCase, options: Options) -> Checked:
    """Checks it as a user would check its files."""
    folder = own_folder.drafted(session.new_path(), {ONNX_FILE: case.model, PASSES_FILE: case.data})
    checked = check_file(session, str(folder / ONNX_FILE), _on_files(options, folder, case.given))
    findings = checked.report.findings
    findings[:] = [each.but(message=each.message.replace(f"{folder}/", "")) for each in findings]
    return checked


def shows(session: Session, case: OnnxCase, like: Finding, options: Options) -> Shown | None:
    try:
        checked = check_case(session, case, options.but(edges=False))
    except PartcheckError as error:
        session.raise_if_machine(error)
        return None
    alike = (each for each in checked.report.findings if causes.is_silent(each) == causes.is_silent(like))
    return next((Shown(case, checked, finding) for finding in alike), None)


def cut_out(whole: Checked, finding: Finding, options: Options) -> Shown | None:
    """Returns the guilty nodes alone if they show the fault, and otherwise the whole model."""
    (trial,), session = whole.trials, whole.reference.session
    side = trial.candidate
    assert isinstance(side, ProviderSide)
    for feeds in filter(None, _smaller_first(trial, finding)):
        data = session.new_path()
        job = WriteOnnx(side.derived(feeds, None, "").source(feeds.model.target))
        model = side.plain().runtime.require(job, "The case cannot be written", "Cut the model with --outputs first.")
        repro.write_arrays(data, {name: feeds.passes[0][name].load() for name in feeds.model.data})
        case = OnnxCase(model, data.read_bytes(), tuple(feeds.model.data))
        if shown := shows(session, case, finding, options):
            return shown
    return None


def _smaller_first(trial: Trial, finding: Finding) -> Iterator[Feeds | None]:
    reference = trial.reference
    if finding.scenario == EDGES and (example := trial.result.counterexamples.get(finding.places)):
        piece = Model(reference.model.source.label, example.graph, example.weights)
        yield Feeds(PreparedModel(reference.model.framework, piece, Inputs(), example.data))
        return
    cutter = Cutter(reference, failing_pass(finding, reference.passes_behind(finding)))
    every = [place for place, _ in reference.graph.operators()]
    yield from (cutter.feeds(places) for places in (finding.places, every) if places)


def written(shown: Shown, options: Options) -> Path:
    """Returns a new folder with the case's files."""
    reference, finding = shown.checked.reference, shown.finding
    folder = own_folder.drafted(reference.session.new_path(), {ONNX_FILE: shown.case.model})
    prefixes, arrays = _passes(reference, finding)
    repro.write_arrays(folder / PASSES_FILE, arrays)
    files.write_text(folder / SCRIPT, session_text(shown.checked, finding, options, prefixes))
    return folder


def _passes(reference: Reference, finding: Finding) -> tuple[list[str], dict[str, Array]]:
    """Returns what the names of each pass's arrays start with, and the arrays. The first has the inputs' own names."""
    passes, heads = reference.passes_behind(finding), reference.graph.heads
    passes = passes[: passes.index(failing_pass(finding, passes)) + 1]
    prefixes, arrays = [f"{number}:" * bool(number) for number in range(len(passes))], dict[str, Array]()
    for prefix, run in zip(prefixes, passes):
        expected = reference.values_of(run, Observed(), heads)
        arrays |= {prefix + name: run.step.feeds[name].load() for name in run.target.data}
        arrays |= {f"{prefix}output {number}": expected[head].load() for number, head in enumerate(heads)}
    return prefixes, arrays


def reproduces(shown: Shown, folder: Path) -> bool:
    side = shown.checked.trials[0].candidate
    assert isinstance(side, ProviderSide)
    job = RunScript([str(folder.absolute() / SCRIPT), *side.runtime.libraries])
    return side.runtime.attempt(job, "replaying repro.py").value == 1


def located(finding: Finding, folder: Path, options: Options, given: tuple[str, ...]) -> Finding:
    """Returns the finding with the command that verifies the written case."""
    own = _on_files(options, folder, given).narrowed(finding)
    return finding.but(command=own.command("verify", str(folder / ONNX_FILE)))


def _on_files(options: Options, folder: Path, given: tuple[str, ...]) -> Options:
    inputs = dict.fromkeys(given, str(folder / PASSES_FILE))
    return options.but(input=inputs, outputs=(), shape={}, range={}, samples=None, ops=())
