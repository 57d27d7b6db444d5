"""Judges passes at the edges by the usual rule, and excuses what both sides show alike there."""

from __future__ import annotations

from partcheck.checks.values import having
from partcheck.engine.candidate import Candidate
from partcheck.engine.reference import Reference
from partcheck.engine.result import ScenarioResult
from partcheck.engine.scenarios import EDGES, Pass, Scenario, Scope
from partcheck.engine.values.passes import judge_values
from partcheck.ir.partition import Partition
from partcheck.numerics.judgement import Status
from partcheck.results import causes


def judge_edges(
    reference: Reference, candidate: Candidate, passes: list[Pass], partition: Partition | None, scope: Scope
) -> ScenarioResult:
    """Raises JobError if the reference cannot run them. What rounding leaves undecided at an edge is no doubt."""
    scenario = Scenario(EDGES, passes)
    judged = judge_values(reference, candidate, scenario, partition, scope, free_runs=0)
    findings = [finding for finding in judged.findings if finding.cause != causes.INPUT_ORDER]
    outputs, compare = judged.outputs, reference.compare_outputs
    if findings and outputs and reference.control.shares_outputs(candidate, scenario, outputs, compare):
        findings = []
    wrong = having(Status.WRONG, judged.comparisons) if findings else []
    return ScenarioResult(findings, comparisons=wrong, control_failure=judged.control_failure)
