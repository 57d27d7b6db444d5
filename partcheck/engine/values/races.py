"""The candidate as its user runs it, with nothing read on the way, and more than once: a race shows only so."""

from __future__ import annotations

from collections.abc import Mapping

import msgspec

from partcheck.checks import values
from partcheck.engine.candidate import Candidate, Kinship
from partcheck.engine.reference import Reference
from partcheck.engine.result import ScenarioResult
from partcheck.engine.scenarios import Pass, Scenario
from partcheck.errors import counted
from partcheck.protocol.facts import Comparison, Observed
from partcheck.runtime.process import Outcome

_NAIVE_ENGINE = {"MXNET_ENGINE_TYPE": "NaiveEngine"}
# Once a race has shown, this many runs say whether it is rare or the rule.
_RUNS_TO_COUNT = 3


class FreeRuns:
    def __init__(self, reference: Reference, candidate: Candidate, scenario: Scenario, tapped: list[Observed]) -> None:
        """`tapped` are the passes that have been judged already."""
        self._reference, self._candidate, self._scenario, self._tapped = reference, candidate, scenario, tapped

    def judge(self, first: Outcome[list[Observed]], runs: int, explains: bool) -> ScenarioResult:
        """With `explains`, it costs a few more runs to say how often a fault shows, and whether NaiveEngine has it."""
        results = [self._judge_run(first)]
        if self._candidate.kinship is Kinship.ONNX:
            results += [self._run() for _ in range(runs - 1)]
            return next((result for result in results if result.findings), results[0])
        if results[0].control_failure or (first.failure and first.failure.kind == "hang"):
            return results[0]
        results += self._reference.session.map(lambda _: self._run(), range(runs - 1))
        if explains and any(result.findings for result in results):
            results += self._reference.session.map(lambda _: self._run(), range(_RUNS_TO_COUNT - runs))
        total = ScenarioResult()
        for result in results:
            total.add(result)
        if not total.findings:
            return total
        failed = sum(bool(result.findings) for result in results)
        tally = (
            f" It failed in {failed} of {counted(len(results), 'run')}{self._under_naive_engine() if explains else ''}."
        )
        # Wrong values in one run and a crash in the next are one race.
        finding = total.findings[0]
        message = finding.message.removesuffix(".") + "." + tally
        total.findings = [msgspec.structs.replace(finding, message=message, failed_runs=failed, runs=len(results))]
        return total

    def _run(self, env: Mapping[str, str] | None = None) -> ScenarioResult:
        with self._reference.session.spool() as spool:
            return self._judge_run(self._candidate.run(self._scenario, spool, tapped=False, env=env))

    def _judge_run(self, outcome: Outcome[list[Observed]]) -> ScenarioResult:
        reference, scenario, result = self._reference, self._scenario, ScenarioResult()
        if outcome.failure:
            return reference.control.account_for(
                self._candidate,
                outcome.failure,
                lambda it: it.run(scenario, None, tapped=False),
                (scenario.labels, "free"),
            )
        for each, tapped, free in zip(scenario.passes, self._tapped, outcome.value or ()):
            if [seen.digest for seen in free.outputs] != [seen.digest for seen in tapped.outputs]:
                comparisons = self._compare(each, free, tapped)
                found = values.check_untapped(reference.graph, comparisons, self._candidate.kinship is not Kinship.ONNX)
                result.findings += [msgspec.structs.replace(finding, stage=each.label) for finding in found]
                result.doubts += values.doubts(reference.graph, comparisons)
                result.remarks += values.remarks(reference.graph, comparisons)
        return result

    def _compare(self, each: Pass, free: Observed, tapped: Observed) -> list[Comparison]:
        if not self._candidate.quantisation:
            return self._reference.replay(each, Observed(free.outputs)).comparisons
        # The float graph's outputs are no measure for these, but those of the run that was judged are.
        ours, theirs = ([seen.blob for seen in run.outputs if seen.blob] for run in (free, tapped))
        return self._reference.compare_outputs(each, ours, theirs)

    def _under_naive_engine(self) -> str:
        if (
            self._candidate.model.framework.runtime.with_env(_NAIVE_ENGINE).spec
            == self._candidate.model.framework.runtime.spec
        ):
            return ", under NaiveEngine"
        result = self._run(_NAIVE_ENGINE)
        if result.findings or result.control_failure:
            return "; MXNET_ENGINE_TYPE=NaiveEngine does not cure it"
        return "; MXNET_ENGINE_TYPE=NaiveEngine cures it"
