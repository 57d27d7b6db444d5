"""Cuts the guilty nodes out of a model and of its ONNX file alike. A file cannot be shrunk any further."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from partcheck.commands.compare_onnx import try_file
from partcheck.commands.onnx_files import open_onnx_runtime
from partcheck.commands.reporting import onnx_report
from partcheck.commands.setups import open_framework
from partcheck.engine.edges.whole import whole_passes
from partcheck.engine.onnx.candidate import OnnxCandidate
from partcheck.engine.onnx.file import OnnxFile
from partcheck.engine.scenarios import EDGES, Pass
from partcheck.engine.schedule import run_trials
from partcheck.engine.trial import Trial
from partcheck.errors import PartcheckError, counted
from partcheck.formats.onnx_file import is_onnx
from partcheck.ir import surgery
from partcheck.ir.graph import Tensor
from partcheck.models.zoo import open_model
from partcheck.options import Options, SearchOptions
from partcheck.protocol.facts import Observed
from partcheck.protocol.onnx_jobs import CutOnnx
from partcheck.results import causes
from partcheck.results.finding import Finding
from partcheck.results.report import Cause, Report, Search
from partcheck.runtime.session import Session
from partcheck.search import repro
from partcheck.search.case import Case, Checked, reference_of


def reduce_onnx(session: Session, name: str, path: str, folder: Path, options: SearchOptions) -> Report:
    if not is_onnx(path) or options.export:
        raise PartcheckError(f"{path}: reduce takes one model, with a backend, with --export or with an .onnx file.")
    check = options.of_one_check(backend=None)
    framework, runtime = open_framework(session, check), open_onnx_runtime(session, check)
    model = open_model(session, name, check.params)
    repro.require_own_folder(folder)
    tried = try_file(framework, runtime, model, path, check, replace(check.scope, investigates=True))
    report = onnx_report(tried, runtime, path, check, ("compare", name, path))
    report.command = options.command("reduce", name, path, output=str(folder))
    if not report.findings:
        report.remarks.append("There is no fault to reduce, so nothing was written.")
        return report

    (trial,), finding = tried.trials, report.findings[0]
    for attempts, checked in enumerate(_smaller_first(trial, finding, check), 1):
        if shown := causes.same_defect_among(checked.report.findings, finding):
            repro.write_case(folder, checked, shown, check, tries=1)
            report.findings = [repro.located(shown, folder, check, checked.case.data)]
            report.runs, report.data = checked.report.runs, checked.report.data
            cause = Cause(cause=finding.cause, finding=report.findings[0], model=name, folder=str(folder))
            report.search = Search(unit="attempt", tried=attempts, causes=[cause])
            sizes = len(list(tried.reference.graph.operators())), counted(checked.case.size()[0], "operator")
            report.remarks = ["Reduced from {} to {}.".format(*sizes), repro.confirmation(framework, folder, True)]
            return report
    report.remarks.append("The fault did not show again, so nothing was written.")
    return report


def _smaller_first(trial: Trial, finding: Finding, options: Options) -> Iterator[Checked]:
    """The guilty nodes alone, and then the whole model, on the data that showed the fault."""
    reference, candidate = trial.reference, trial.candidate
    assert isinstance(candidate, OnnxCandidate)
    graph, each = reference.graph, _pass_of(trial, candidate, finding)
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
    data = {name: each.step.feeds[name] for name in each.target.data}
    case = Case(surgery.with_declared(graph, data), None, reference.feeds.weights, data)
    yield from _checked(candidate, case, CutOnnx(candidate.file.path, {}, {}, reference.feeds.new_path()), options)


def _pass_of(trial: Trial, candidate: OnnxCandidate, finding: Finding) -> Pass:
    scenario = trial.passes_of(finding.scenario) if finding.scenario not in ("", EDGES) else None
    passes = scenario.passes if scenario else whole_passes(trial.reference, candidate) if finding.scenario else []
    first = trial.reference.default_scenario.passes[0]
    return next((each for each in passes if each.label == finding.stage), first)


def _checked(whole: OnnxCandidate, case: Case, cut: CutOnnx, options: Options) -> Iterator[Checked]:
    runtime = whole.file.framework
    if not whole.file.attempt(cut, "cutting the file").failure:
        reference = reference_of(whole.model.framework, case, options)
        candidate = OnnxCandidate.of(reference.feeds, OnnxFile(runtime, Path(cut.destination), repro.ONNX_FILE), True)
        tried = run_trials(reference, [candidate], replace(options.scope, edges=False, investigates=True))
        yield Checked(case, reference, onnx_report(tried, runtime, repro.ONNX_FILE, options, ()), tried.trials)
