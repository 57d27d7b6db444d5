"""Takes one candidate as far as the bound executor, and checks it by name."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from partcheck.checks.failures import failure_finding
from partcheck.checks.interface import check_interface
from partcheck.checks.shapes import check_shapes
from partcheck.checks.structure import check_structure, explain_failure
from partcheck.engine.candidate import Candidate
from partcheck.ir.partition import Partition
from partcheck.protocol.facts import Bound
from partcheck.protocol.jobs import REGROUPING, Bind
from partcheck.results.finding import Finding
from partcheck.runtime.failure import Failure
from partcheck.runtime.process import Outcome


@dataclass(frozen=True)
class Examined:
    partition: Partition | None
    findings: list[Finding] = field(default_factory=list)
    #: How the route fails without the backend, if it does. Then it says nothing about the backend.
    control_failure: Failure | None = None


def examine(candidate: Candidate, in_series: bool = False) -> Examined:
    """`in_series` lets it follow other op lists in their process, which spares a fork and a load."""
    subject, setup = candidate.subject, candidate.setup
    outcome = _bind(candidate, in_series=in_series)
    bound, allowed = outcome.value or Bound(), subject.side.options.allow_interface_change
    findings = list(check_interface(subject.graph, subject.aux, bound, allowed))
    if not findings:  # With other inputs, inference has nothing to agree with.
        findings += check_shapes(subject.graph, subject.target.signature, bound, allowed)
    if bound.partition and setup.backend in REGROUPING:
        findings += check_structure(subject.graph, bound.partition, setup.ops or ())
    if outcome.failure is None or findings:
        return Examined(bound.partition, findings)

    flaw = explain_failure(subject.graph, bound, setup.ops or (), outcome.failure.line)
    if not flaw and setup.backend and outcome.failure.kind != "hang":
        bound = _bind(candidate, allocate=False, in_series=in_series).value or bound
        flaw = explain_failure(subject.graph, bound, setup.ops or (), outcome.failure.line)
    if flaw:
        return Examined(bound.partition, [flaw])
    if setup.backend and setup.route not in subject.plain_failures:
        subject.plain_failures[setup.route] = _bind(candidate.unpartitioned()).failure
    if setup.backend and (control := subject.plain_failures[setup.route]):
        return Examined(None, control_failure=control)
    return Examined(bound.partition, [failure_finding(subject.graph, outcome.failure)])


def _bind(candidate: Candidate, allocate: bool = True, in_series: bool = False) -> Outcome[Bound]:
    subject, setup = candidate.subject, candidate.setup
    # What one route leaves behind in MXNet can hide a fault of another, so only the op list may differ in a series.
    series = (subject, repr(replace(setup, ops=None)), allocate) if in_series else None
    return subject.side.runtime.attempt(Bind(subject.target, setup, allocate), candidate.name, series=series)
