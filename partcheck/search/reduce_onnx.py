"""Cuts the guilty nodes out of a model and of its ONNX file alike. A file cannot be shrunk any further."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from partcheck.commands.assemble import check_file
from partcheck.commands.compare import check_onnx
from partcheck.commands.reporting import report_of
from partcheck.engine.reference import Reference
from partcheck.engine.scenarios import failing_pass
from partcheck.engine.trial import Trial
from partcheck.errors import PartcheckError
from partcheck.formats.onnx_file import is_onnx
from partcheck.ir import surgery
from partcheck.ir.graph import Tensor
from partcheck.options import Options, SearchOptions
from partcheck.protocol.facts import Observed
from partcheck.protocol.onnx_jobs import CutOnnx
from partcheck.results import causes
from partcheck.results.finding import Finding
from partcheck.results.report import Report
from partcheck.runtime.session import Session
from partcheck.search import repro
from partcheck.search.case import Case, Checked, reference_of
from partcheck.search.reduction import NO_FAULT, NOT_AGAIN, Reduction
from partcheck.sides.onnx_file.file import OnnxFile
from partcheck.sides.onnx_file.side import OnnxSide


def reduce_onnx(session: Session, name: str, path: str, folder: Path, options: SearchOptions) -> Report:
    if not is_onnx(path) or options.export:
        raise PartcheckError(f"{path}: reduce takes one model, with a backend, with --export or with an .onnx file.")
    check = options.of_one_check(backend=None)
    repro.require_own_folder(folder)
    whole = check_onnx(session, name, path, options.but(edges=check.edges is not False))
    report, reference = report_of(whole, check, ("compare", name, path)), whole.ledger.reference
    report.command = options.command("reduce", name, path, output=str(folder))
    if not report.findings:
        report.remarks.append(NO_FAULT)
        return report

    (trial,), finding = whole.ledger.trials, report.findings[0]
    for attempts, checked in enumerate(_smaller_first(trial, finding, check), 1):
        if shown := causes.same_defect_among(checked.report.findings, finding):
            repro.write_case(folder, checked, shown, check, tries=1)
            located = repro.located(shown, folder, check, checked.case.data)
            is_confirmed = repro.reproduces(reference.model.framework, folder, True)
            Reduction(folder, checked, located, is_confirmed, attempts).enter(report, name, reference.operator_count)
            return report
    report.remarks.append(NOT_AGAIN.format(""))
    return report


def _smaller_first(trial: Trial, finding: Finding, options: Options) -> Iterator[Checked]:
    """The guilty nodes alone, and then the whole model, on the data that showed the fault."""
    reference, candidate = _on_its_data(trial, finding, options), trial.candidate
    assert isinstance(candidate, OnnxSide)
    graph, each = reference.graph, reference.default_scenario.passes[0]
    specs, sources = each.target.signature.tensors, surgery.sources_of(graph, finding.places)
    names = {**candidate.names, **{Tensor(place): node.name for place, node in graph.variables()}}
    readers = surgery.outside_readers(graph)
    heads = surgery.results_of(finding.places, readers)
    new_names = {source: names.get(source, "") for source in sources}
    cut = surgery.extract(graph, finding.places, new_names, specs, readers)
    if cut and names.keys() >= {*sources, *heads}:
        values = {
            names[t]: blob for t, blob in reference.values_of(each, Observed(), sources).items()
        } | each.step.feeds
        weights = {name: values[name] for name in new_names.values() if name in reference.feeds.weights}
        data = {name: values[name] for name in new_names.values() if name not in weights}
        inputs, outputs = {name: blob.spec for name, blob in data.items()}, {names[t]: specs[t] for t in heads}
        job = CutOnnx(candidate.file.path, inputs, outputs, reference.feeds.new_path())
        yield from _checked(candidate, Case(cut, None, weights, data), job, options)
    case = Case(graph, None, reference.feeds.weights, reference.feeds.passes[0])
    yield from _checked(candidate, case, CutOnnx(candidate.file.path, {}, {}, reference.feeds.new_path()), options)


def _on_its_data(trial: Trial, finding: Finding, options: Options) -> Reference:
    """Returns the reference with the data that showed the fault as its own."""
    reference = trial.reference
    if shown := trial.result.counterexamples.get(finding.places):
        data = shown.data
    else:
        run = failing_pass(finding, reference.passes_behind(finding))
        data = run.data
    case = Case(surgery.with_declared(reference.graph, data), None, reference.feeds.weights, data)
    return reference_of(reference.model.framework, case, options)


def _checked(whole: OnnxSide, case: Case, cut: CutOnnx, options: Options) -> Iterator[Checked]:
    runtime = whole.file.framework
    if not whole.file.attempt(cut, "cutting the file").failure:
        reference = reference_of(whole.model.framework, case, options)
        file, scope = (
            OnnxFile(runtime, Path(cut.destination), repro.ONNX_FILE),
            replace(options.scope, edges=False, investigates=True),
        )
        checked = check_file(reference, file, scope, is_fresh=True)
        yield Checked(case, reference, report_of(checked, options, ()), checked.ledger.trials)
