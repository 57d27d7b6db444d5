"""Two different models have no regions in common, so they run whole: on edge values, and on a larger batch."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace

import msgspec

from partcheck.engine.candidate import Candidate
from partcheck.engine.edges.judging import judge_edges
from partcheck.engine.onnx.candidate import OnnxCandidate
from partcheck.engine.onnx.locating import traced
from partcheck.engine.reference import Reference
from partcheck.engine.result import ScenarioResult
from partcheck.engine.scenarios import Pass, Scope, edge_pass, failing_pass
from partcheck.errors import listing
from partcheck.numerics.edge_values import USUAL
from partcheck.protocol.jobs import Target
from partcheck.results.finding import Finding
from partcheck.runtime.runtime import JobError


def judge_whole(reference: Reference, candidate: Candidate, scope: Scope) -> ScenarioResult:
    if reference.model.is_costly:  # Measuring the rounding of a long fused stretch would take many more passes.
        candidate = candidate.closer or candidate
    result = _judged(reference, candidate, [] if scope.edges is False else _value_passes(reference), scope)
    if not result.findings and not (reference.feeds.zeros or candidate.feeds.zeros):
        result.add(_at_another_size(reference, candidate, scope))
    return result


def whole_passes(reference: Reference, candidate: OnnxCandidate) -> list[Pass]:
    return [*_value_passes(reference), *_size_passes(reference, candidate)]


def _value_passes(reference: Reference) -> list[Pass]:
    return [edge_pass(reference.feeds, kind) for kind in reference.edge_kinds]


def _at_another_size(reference: Reference, candidate: Candidate, scope: Scope) -> ScenarioResult:
    if isinstance(candidate, OnnxCandidate):
        return _at_declared_sizes(reference, candidate, scope)
    ours, theirs = (side.model.reshaped(side.feeds.weights) for side in (reference, candidate))
    if ours is None:
        return ScenarioResult()
    if theirs is None or _form(ours) != _form(theirs):
        return ScenarioResult(remarks=["The reference takes a larger batch or picture, and the candidate does not."])
    return _judged(
        reference, replace(candidate, resized=theirs), [edge_pass(reference.feeds, USUAL, target=ours)], scope
    )


def _at_declared_sizes(reference: Reference, candidate: OnnxCandidate, scope: Scope) -> ScenarioResult:
    result = _one_by_one(reference, candidate, _size_passes(reference, candidate), scope)
    if scope.proves_sizes and result.remarks:
        result.doubts.append("The file's free axes could not be tried. See the notes.")
    return result


def _one_by_one(reference: Reference, candidate: Candidate, passes: Iterable[Pass], scope: Scope) -> ScenarioResult:
    result = ScenarioResult()
    for each in passes:
        result.add(_judged(reference, candidate, [each], scope))
        if result.findings:
            break
    return result


def _size_passes(reference: Reference, candidate: OnnxCandidate) -> Iterator[Pass]:
    for number, shapes in enumerate(candidate.other_shapes()):
        if target := reference.model.with_shapes(reference.feeds.weights, [shapes]):
            yield edge_pass(reference.feeds, USUAL, number, target)


def _form(target: Target) -> object:
    inputs, tensors = target.signature.inputs, target.signature.tensors
    return {name: inputs[name].shape for name in target.data}, [
        tensors[h].shape for h in target.graph.heads if h in tensors
    ]


def _judged(reference: Reference, candidate: Candidate, passes: list[Pass], scope: Scope) -> ScenarioResult:
    """A pass that the reference cannot run does not cost the others their turn."""
    try:
        result = judge_edges(reference, candidate, passes, None, scope) if passes else ScenarioResult()
        why: object = None if result.findings else result.control_failure
    except JobError as error:
        why = error.failure or error
    if why and len(passes) > 1:
        return _one_by_one(reference, candidate, passes, scope)
    if why:
        return ScenarioResult(remarks=[f"The reference itself cannot run on {passes[0].label} ({why})."])
    findings = result.findings
    if isinstance(candidate, OnnxCandidate):  # Later, these passes are gone.
        findings = [traced(candidate, finding, passes) for finding in findings]
    findings = [_placed(finding, failing_pass(finding, passes)) for finding in findings]
    return replace(result, findings=findings, control_failure=None)


def _placed(finding: Finding, each: Pass) -> Finding:
    shapes = listing(f"{name} of shape {each.step.feeds[name].spec.shape}" for name in each.target.data)
    message = f"{finding.message.removesuffix('.')}. It shows on {each.label}, with {shapes}."
    return msgspec.structs.replace(finding, message=message, stage=each.label)
