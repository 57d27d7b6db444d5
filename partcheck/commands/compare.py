"""Do two models, or one model on two builds, agree?

Both sides are held against the reference's graph, run one operator at a time. Where the reference as it ships
departs from that too, the two departures are weighed against each other.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import msgspec

from partcheck.checks.failures import failure_finding
from partcheck.commands import pairing
from partcheck.commands.converter import convert
from partcheck.commands.expected import compare_expected
from partcheck.commands.shipped import add_departures, commanded, explained, setups
from partcheck.engine.candidate import Candidate
from partcheck.engine.reference import Reference
from partcheck.engine.schedule import new_report, run_trials
from partcheck.engine.trial import Trial
from partcheck.errors import PartcheckError, listing
from partcheck.formats.checkpoint import Model
from partcheck.models.prepared import Subject
from partcheck.models.zoo import open_model
from partcheck.options import CompareOptions
from partcheck.protocol.jobs import Setup
from partcheck.results.detail import keep_detail
from partcheck.results.report import Report
from partcheck.runtime.framework import Framework
from partcheck.runtime.runtime import JobError
from partcheck.runtime.session import Session


def compare(session: Session, reference: str, candidate: str | None, options: CompareOptions) -> Report:
    if options.expected and (candidate or options.convert or options.grad):
        raise PartcheckError(
            "--expected takes the place of the reference. Give one model, without --convert or --grad."
        )
    if options.expected and any(getattr(options, key) for key in options.__struct_fields__ if "reference_" in key):
        raise PartcheckError("--expected takes the place of the reference. Drop the --reference-… options.")
    if options.convert and not candidate:
        raise PartcheckError("--convert needs CANDIDATE, the file that the converter writes.")
    report = (
        compare_expected(session, reference, options)
        if options.expected
        else _compare(session, reference, candidate, options)
    )
    report.expect_fail = options.expect_fail
    return report.concluded()


def _compare(session: Session, reference: str, candidate: str | None, options: CompareOptions) -> Report:
    ours, theirs = options.of_side("reference"), options.of_side("candidate")
    if not candidate and ours == theirs:
        raise PartcheckError(
            "Both sides are the same. Give a second model, --expected, --backend, or a build for one side, "
            "as in --reference-mxnet 1.4.1."
        )
    for each in (ours, theirs):
        session.supervisor(each.build)  # MXNet's import goes on while the files are read.
    model = open_model(session, reference, ours.params)
    if options.convert and candidate:
        session.tell("running the converter")
        convert(options.convert, candidate, bool(options.candidate_params), options.timeout)
    if candidate or options.candidate_params or options.reference_params:
        other = open_model(session, candidate or reference, options.candidate_params if candidate else theirs.params)
    else:
        other = Model(model.label, model.graph)
    sides = (
        Framework(session, pairing.options_for(ours, model, other)),
        Framework(session, pairing.options_for(theirs, other, model)),
    )
    subject = pairing.reference_subject(sides[0], model, other)
    words = ("compare", reference, *([candidate] if candidate else []))
    return compare_sides(subject, sides[1], other, options, words, outputs_decide=bool(candidate or other.params_file))


def compare_sides(
    subject: Subject, side: Framework, model: Model, options: CompareOptions, words: Sequence[str], outputs_decide: bool
) -> Report:
    reference, report = Reference(subject), new_report(subject, options, *words)
    report.model = " against ".join(dict.fromkeys([model.label, subject.model.label]))
    report.remarks += model.remarks
    report.builds = [subject.side.record("reference"), side.record("candidate")]
    keep_detail(report, reference)  # The graph, for a fault that comes before any trial.
    subject.weights  # noqa: B018  A reference that cannot run must fail as the reference.
    try:
        other = pairing.candidate_subject(side, model, subject)
    except JobError as error:
        assert error.failure
        report.findings = commanded([failure_finding(subject.graph, error.failure)], report)
        return report

    report.findings = commanded(list(pairing.check_pair(subject, other)), report)
    if not report.findings:
        labelled, remarks = setups(other, options)
        zeros = [*subject.zeros, *other.zeros]
        report.remarks += [*remarks, *[f"Only one model has {listing(zeros)}, so it got zeros there."] * bool(zeros)]
        trials = [
            Trial(replace(Candidate.standing_in_for(subject, other, setup, outputs_decide), label=label))
            for label, setup in labelled
        ]
        run_trials(reference, trials, options, report, words)
        if options.backend is None and subject.side.build.fuses_by_default and not options.static:
            _weigh_shipped_reference(reference, trials, report)
    report.findings = explained(report.findings, subject, subject.side.build.version, side.build.version)
    return report


def _weigh_shipped_reference(reference: Reference, trials: list[Trial], report: Report) -> None:
    shipped = Trial(Candidate(reference.subject, Setup(fusion=True), "reference"))
    shipped.check_statically()
    if shipped.can_run:
        shipped.check_values(reference, reference.default_scenario)
    for finding in shipped.findings:
        if finding.kind != "values":
            raise PartcheckError(f"The reference fails as its build ships. {finding.message} Try --backend NONE.")
    prefix = "Here it is the reference that departs from the graph, by fusing as its build ships. "
    departures = [msgspec.structs.replace(each, message=prefix + each.message) for each in shipped.findings]
    add_departures(report, reference, departures, shipped.outputs, trials)
