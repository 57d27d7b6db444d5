"""Takes one candidate as far as the bound executor, and checks it by name."""

from __future__ import annotations

from partcheck.checks.interface import changed_output_count, check_interface
from partcheck.checks.quantised import renamed_doubt
from partcheck.checks.shapes import check_shapes
from partcheck.checks.structure import check_structure, explain_failure
from partcheck.checks.values import with_precision_hint
from partcheck.engine.candidate import Candidate
from partcheck.engine.control import known_failure
from partcheck.engine.onnx.candidate import OnnxCandidate
from partcheck.engine.reference import Reference
from partcheck.engine.result import ScenarioResult
from partcheck.engine.scenarios import Scope
from partcheck.ir.partition import Partition
from partcheck.protocol.facts import Bound


def examine(reference: Reference, candidate: Candidate, scope: Scope) -> tuple[Partition | None, ScenarioResult]:
    if failure := known_failure(candidate):
        return None, ScenarioResult(control_failure=failure)
    if candidate.quantisation:
        return candidate.quantisation.partition, _examine_quantised(reference, candidate)
    if isinstance(candidate, OnnxCandidate):
        return None, _examine_onnx(reference, candidate, scope)
    model, setup, in_series = candidate.model, candidate.setup, reference.serves_many_lists
    may_rewrite = not scope.static and not set(setup.chain).isdisjoint(model.framework.build.extensions)
    outcome = candidate.bind(in_series=in_series, with_weights=may_rewrite)
    bound = outcome.value or Bound()
    scope = scope.allowing(bound.partition)
    findings = list(check_interface(model.graph, model.aux, bound, scope.allowed_changes))
    if not findings:  # With other inputs, inference has nothing to agree with.
        findings += check_shapes(model.graph, model.signature, bound, scope.allowed_changes)
    if bound.partition and setup.only_regroups:
        findings += check_structure(model.graph, bound.partition, setup.ops or ())
    if outcome.failure is None or findings:
        return bound.partition, ScenarioResult(findings)

    flaw = explain_failure(model.graph, bound, setup.ops or (), outcome.failure.line)
    if not flaw and setup.backend and outcome.failure.kind != "hang":
        bound = candidate.bind(allocate=False, in_series=in_series).value or bound
        flaw = explain_failure(model.graph, bound, setup.ops or (), outcome.failure.line)
    if flaw:
        return bound.partition, ScenarioResult([flaw])
    result = reference.control.account_for(candidate, outcome.failure, Candidate.bind, "bind")
    return bound.partition if result.findings else None, result


def _examine_quantised(reference: Reference, candidate: Candidate) -> ScenarioResult:
    """Its inputs differ on purpose, and its first pass shows the form of its outputs."""
    assert candidate.quantisation
    count = len(candidate.model.graph.heads)
    findings = [changed_output_count(reference.graph, count)] * (count != len(reference.graph.heads))
    return ScenarioResult(findings, list(renamed_doubt(candidate.quantisation.renamed)))


def _examine_onnx(reference: Reference, candidate: OnnxCandidate, scope: Scope) -> ScenarioResult:
    if findings := candidate.check_interface(scope, any_float=bool(reference.tolerance.precision)):
        dtypes = [port.dtype for port in candidate.file.graph.inputs]
        return ScenarioResult(with_precision_hint(findings, reference.model.dtypes, dtypes, reference.tolerance))
    failure = candidate.bind().failure
    if failure:
        return reference.control.account_for(candidate, failure, Candidate.bind, "bind")
    reference.draw_data()
    return ScenarioResult(doubts=candidate.idle_provider())
