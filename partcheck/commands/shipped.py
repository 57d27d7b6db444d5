"""What the kinds of comparison share: how a side runs as its build ships, and what explains a difference."""

from __future__ import annotations

from collections.abc import Sequence

import msgspec

from partcheck.checks.coverage import check_coverage
from partcheck.commands.verify import backend_setups, listed_ops, op_lists
from partcheck.engine.reference import Reference
from partcheck.engine.scenarios import DEFAULT
from partcheck.engine.trial import Trial
from partcheck.errors import PartcheckError
from partcheck.ir.blob import Blob
from partcheck.models.prepared import Subject
from partcheck.numerics.gap import measure_gap
from partcheck.numerics.precision import coarsest
from partcheck.options import Options
from partcheck.protocol.jobs import Setup
from partcheck.releases import changes
from partcheck.results.finding import Finding
from partcheck.results.report import Report

Outputs = Sequence[Sequence[Blob]]


def setups(subject: Subject, options: Options) -> tuple[list[tuple[str, Setup]], list[str]]:
    """The setups to try, with their labels, and remarks on them.

    With a backend, as `verify` would. Otherwise a plain bind, which fuses if the build does and NONE is not said.
    """
    if options.backend in (None, "NONE"):
        if options.ops or options.ops_file or options.backend_option or set(options.route) - {"bind"}:
            raise PartcheckError("--route, --ops and --backend-option say how to apply a backend. Add --backend NAME.")
        return [("", Setup(fusion=options.backend is None))], []
    lists, remarks = op_lists(subject, listed_ops(options))
    return backend_setups(subject.side, lists, options), remarks


def commanded(findings: list[Finding], report: Report) -> list[Finding]:
    """For findings that belong to no trial, which the whole command repeats."""
    return [msgspec.structs.replace(finding, route="bind", command=report.command) for finding in findings]


def add_departures(
    report: Report, reference: Reference, departures: list[Finding], ours: Outputs, trials: list[Trial]
) -> None:
    """Adds the reference's own departures from the graph, unless the candidate's are the same and cancel them."""
    theirs = [finding for finding in report.findings if (finding.kind, finding.scenario) == ("values", DEFAULT)]
    if not (departures and theirs and all(_agree(ours, trial.outputs) for trial in trials if trial.scenarios)):
        report.findings += commanded(departures, report)
        return
    report.findings = [finding for finding in report.findings if finding not in theirs]
    report.remarks.append(f"The two sides agree, but both depart from the unfused graph: {theirs[0].message}")
    everything = {place for place, _ in reference.graph.operators()}
    doubt = check_coverage(reference.graph, reference.liveness(), everything, reference.graph.heads).doubt
    report.doubts += [doubt] if doubt else []
    for run in report.runs if not report.findings else ():
        run.outcome = "equivalent" if run.outcome == "different" else run.outcome


def explained(findings: list[Finding], subject: Subject, one: str, other: str) -> list[Finding]:
    """Adds to each finding the known changes of its nodes between two releases."""

    def with_changes(finding: Finding) -> Finding:
        specs = subject.target.signature.tensors
        known = [c for p in finding.places for c in changes.explain(subject.graph, p, specs, one, other)]
        summaries = dict.fromkeys(change.summary for change in known)
        return msgspec.structs.replace(finding, message=" ".join([finding.message, *summaries]))

    return list(map(with_changes, findings)) if one != other else findings


def _agree(ours: Outputs, theirs: Outputs) -> bool:
    pairs = [pair for one, other in zip(ours, theirs) for pair in zip(one, other)]
    return bool(pairs) and all(
        a.spec.shape == b.spec.shape and measure_gap(a.load(), b.load()).error <= coarsest([a.spec.dtype]).plain
        for a, b in pairs
    )
