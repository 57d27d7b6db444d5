"""Does an ONNX file compute what the model does?"""

from __future__ import annotations

from partcheck.commands.converter import convert
from partcheck.commands.exporter import Exporter
from partcheck.commands.onnx_files import feeds_for, open_file, open_onnx_runtime
from partcheck.commands.reporting import onnx_report
from partcheck.commands.setups import open_framework
from partcheck.engine.onnx.candidate import OnnxCandidate
from partcheck.engine.reference import Reference
from partcheck.engine.scenarios import Scope
from partcheck.engine.schedule import TrialSet, run_trials
from partcheck.formats.checkpoint import Model
from partcheck.models.dataset import DataSet
from partcheck.models.feeds import Feeds
from partcheck.models.prepared import PreparedModel
from partcheck.models.zoo import open_model
from partcheck.options import CompareOptions, Options
from partcheck.results.report import Report
from partcheck.runtime.framework import Framework
from partcheck.runtime.onnx_runtime import OnnxFramework
from partcheck.runtime.session import Session


def compare_onnx(session: Session, name: Model | str, path: str, options: CompareOptions) -> Report:
    ours, data_set = options.of_side("reference"), DataSet.of(options.input, options.samples)
    framework, runtime = open_framework(session, ours), open_onnx_runtime(session, options)
    model = open_model(session, name, ours.params)
    if options.convert:
        session.tell("running the converter")
        convert(options.convert, path, True, options.timeout)
    tried = try_file(framework, runtime, model, path, options.on_files(data_set.samples[0]), options.scope, data_set)
    return onnx_report(tried, runtime, path, options, ("compare", model.label, path))


def try_file(
    framework: Framework,
    runtime: OnnxFramework,
    model: Model,
    path: str,
    options: Options,
    scope: Scope,
    data_set: DataSet | None = None,
) -> TrialSet:
    file = open_file(runtime, path, model)
    feeds = feeds_for(framework, model, file, options.inputs)
    return run_trials(
        Reference(feeds, options.onnx_tolerance), [OnnxCandidate.of(feeds, file)], scope, data_set=data_set
    )


def compare_export(session: Session, name: Model | str, options: CompareOptions) -> Report:
    """The candidate is what MXNet's exporter writes, with no cure."""
    ours, data_set = options.of_side("reference"), DataSet.of(options.input, options.samples)
    framework, exporter = open_framework(session, ours), Exporter(session, options)
    model = open_model(session, name, ours.params)
    feeds = Feeds(PreparedModel(framework, model, options.on_files(data_set.samples[0]).inputs))
    tried = exporter.check(
        Reference(feeds, options.onnx_tolerance), options.scope, cures=False, data_set=data_set
    ).tried
    return onnx_report(tried, exporter.onnx_runtime, "MXNet's export", options, ("compare", model.label))
