"""Do two models, or one model on two builds, agree?

Both sides are held against the reference's graph, run one operator at a time. Where the reference as it ships
departs from that too, the two departures are weighed against each other.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from partcheck.checks import values
from partcheck.checks.failures import failure_finding
from partcheck.commands import pairing
from partcheck.commands.compare_onnx import compare_export, compare_onnx
from partcheck.commands.converter import convert, require_other_files
from partcheck.commands.expected import compare_expected, recorded_model
from partcheck.commands.explanation import explained
from partcheck.commands.reporting import report_of
from partcheck.commands.saving import require_savable
from partcheck.commands.setups import open_framework, shipped_setups, unused_libraries
from partcheck.engine.candidate import Candidate, Kinship
from partcheck.engine.departures import shipped_departures
from partcheck.engine.reference import Reference
from partcheck.engine.result import ScenarioResult
from partcheck.engine.schedule import TrialSet, run_trials
from partcheck.errors import PartcheckError, listing
from partcheck.formats.checkpoint import Model
from partcheck.formats.onnx_file import is_onnx
from partcheck.ir.quantised import is_quantised
from partcheck.models.dataset import DataSet
from partcheck.models.feeds import Feeds
from partcheck.models.zoo import open_model
from partcheck.numerics.quanta import Calibration
from partcheck.options import CompareOptions
from partcheck.protocol.jobs import Setup
from partcheck.results.report import Report
from partcheck.runtime.framework import Framework
from partcheck.runtime.runtime import JobError
from partcheck.runtime.session import Session


def compare(session: Session, reference: Model | str, candidate: Model | str | None, options: CompareOptions) -> Report:
    require_savable(options)
    if options.expected and not candidate and is_onnx(reference):
        reference, candidate = recorded_model(options.expected), reference
    onnx = str(candidate) if is_onnx(candidate) else None
    if options.export and (candidate or options.expected):
        raise PartcheckError("--export makes the candidate. Give one model, without --expected.")
    if (options.provider and not (onnx or options.export)) or (options.opset and not options.export):
        raise PartcheckError("--provider needs an .onnx file or --export onnx, and --opset needs the latter.")
    if options.expected and ((candidate and not onnx) or options.convert or options.grad):
        raise PartcheckError(
            "--expected takes the place of the reference. Give one model, without --convert or --grad."
        )
    if options.expected and any(getattr(options, key) for key in options.__struct_fields__ if "reference_" in key):
        raise PartcheckError("--expected takes the place of the reference. Drop the --reference-… options.")
    if options.convert and not candidate:
        raise PartcheckError("--convert needs CANDIDATE, the file that the converter writes.")
    if options.convert and isinstance(reference, str) and isinstance(candidate, str):
        require_other_files(reference, candidate)
    if options.expected:
        report = compare_expected(session, reference, onnx, options)
    elif onnx:
        report = compare_onnx(session, reference, onnx, options)
    elif options.export:
        report = compare_export(session, reference, options)
    else:
        report = _compare(session, reference, candidate, options)
    report.expect_fail = options.expect_fail
    return report


def _compare(
    session: Session, reference: Model | str, candidate: Model | str | None, options: CompareOptions
) -> Report:
    ours, theirs = options.of_side("reference"), options.of_side("candidate")
    if not candidate and ours == theirs:
        raise PartcheckError(
            "Both sides are the same. Give a second model, --expected, --backend, or a build for one side, "
            "as in --reference-mxnet 1.4.1."
        )
    data_set = DataSet.of(options.input, options.samples)
    first = options.on_files(data_set.samples[0])
    frameworks = [open_framework(session, each) for each in (ours, theirs)]
    model = open_model(session, reference, ours.params)
    if options.convert and isinstance(candidate, str):
        session.tell("running the converter")
        convert(options.convert, candidate, bool(options.candidate_params), options.timeout)
    if candidate or options.candidate_params or options.reference_params:
        other = open_model(session, candidate or reference, options.candidate_params if candidate else theirs.params)
    else:
        other = Model(model.label, model.graph)
    kinship, inputs = Kinship.OTHER_MODEL if candidate or other.params_file else Kinship.SAME_MODEL, first.inputs
    # A stated tolerance is for the outputs, against float.
    if is_quantised(other.graph) and not is_quantised(model.graph) and not options.tolerance.explicit:
        kinship, inputs = Kinship.QUANTISED, pairing.for_quantised(model, other, inputs)
    feeds = pairing.reference_feeds(frameworks[0], model, other, inputs)
    tried = compare_sides(feeds, frameworks[1], other, kinship, first, data_set)
    words = ("compare", model.label, *([other.label] if candidate else []))
    return comparison_report(tried, frameworks[1], other, options, words)


def compare_sides(
    feeds: Feeds,
    framework: Framework,
    model: Model,
    kinship: Kinship,
    options: CompareOptions,
    data_set: DataSet | None = None,
) -> TrialSet:
    """`feeds` are the reference's. The candidate is `model` on `framework`."""
    reference = Reference(feeds, options.tolerance)
    feeds.weights  # noqa: B018  A reference that cannot run must fail as the reference.
    try:
        other = pairing.candidate_feeds(framework, model, feeds, options.inputs)
        other.weights  # noqa: B018  And weights that do not fit the candidate must fail as the candidate.
    except JobError as error:
        assert error.failure
        return TrialSet(reference, shared=ScenarioResult([failure_finding(reference.graph, error.failure)]))
    if findings := list(pairing.check_pair(feeds.model, other.model, options.scope, options.tolerance)):
        findings = values.with_precision_hint(findings, feeds.model.dtypes, other.model.dtypes, options.tolerance)
        return TrialSet(reference, shared=ScenarioResult(findings))

    setups, remarks = shipped_setups(other.model, options)
    candidates = [Candidate.standing_in_for(feeds, other, kinship, setup, label) for label, setup in setups]
    fuses = options.backend is None and feeds.model.framework.build.fuses_by_default
    if kinship is Kinship.QUANTISED:  # Each node of its file is judged, so nothing may fuse them further.
        calibration = Calibration.CLIPPED if options.input else Calibration.UNRELATED
        candidates, fuses = (
            [replace(candidates[0], setup=Setup(other.model.plain_route), calibration=calibration)],
            False,
        )
        remarks = [f"{options.backend} was not applied: the model is quantised already."] * bool(setups[0][1].backend)
    departures = shipped_departures(reference, options.scope) if fuses else None
    tried = run_trials(reference, candidates, options.scope, departures, data_set)
    tried.shared.doubts += unused_libraries(framework, options.backend, feeds.model.graph, other.model.graph)
    zeros = [*feeds.zeros, *other.zeros]
    tried.shared.remarks += [*remarks, *[f"Only one model has {listing(zeros)}, so it got zeros there."] * bool(zeros)]
    return tried


def comparison_report(
    tried: TrialSet, framework: Framework, model: Model, options: CompareOptions, words: Sequence[str]
) -> Report:
    report, ours = report_of(tried, options, words), tried.reference.model
    report.model = " against ".join(dict.fromkeys([model.label, ours.source.label]))
    report.remarks = list(dict.fromkeys([*model.remarks, *report.remarks]))
    report.builds = [ours.framework.record("reference"), framework.record("candidate")]
    report.findings = explained(report.findings, ours, ours.framework.build.version, framework.build.version)
    return report
