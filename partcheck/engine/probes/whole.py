"""A candidate that has no pieces in common with the reference runs whole: on edge values, and at other sizes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from partcheck.engine.effort import affordable
from partcheck.engine.result import Counterexample, Result, Skip
from partcheck.engine.scenarios import EDGES, ForwardRun, Scenario, edge_pass, failing_pass
from partcheck.engine.scope import VALUES
from partcheck.engine.trial import Trial
from partcheck.errors import listing
from partcheck.ir import surgery
from partcheck.numerics.edge_values import USUAL
from partcheck.protocol.jobs import BindSpec
from partcheck.results.finding import Finding
from partcheck.runtime.runtime import JobError

# Reading every tensor undoes fusions, which is worth avoiding even at several times the usual cost.
_WORTH_OF_FUSIONS = 4


def judge_whole(trial: Trial) -> Result:
    return _WholeRuns(trial).judge()


class _WholeRuns:
    def __init__(self, trial: Trial) -> None:
        self._trial, self._reference, self._candidate = trial, trial.reference, trial.candidate
        # Measuring the rounding of a long fused stretch takes many more passes.
        if not affordable(trial.scope.effort, trial.reference.model.cost, 0, 1, _WORTH_OF_FUSIONS):
            self._candidate = trial.candidate.with_all_taps() or trial.candidate
        self._result = Result(skip=Skip("the reference runs on no other values or sizes"))

    def judge(self) -> Result:
        reference, result, scope = self._reference, self._result, self._trial.scope
        if scope.edges is not False:
            self._try([edge_pass(reference.feeds, kind) for kind in reference.edge_kinds])
        if not result.findings and not (reference.feeds.zeros or self._candidate.feeds.zeros):
            remarks = len(result.remarks)
            self._try_each(self._other_sizes())
            if scope.proves_sizes and result.remarks[remarks:]:
                result.doubts.append("The file's free axes could not be tried. See the notes.")
        return result

    def _other_sizes(self) -> Iterator[ForwardRun]:
        model, feeds, declared = self._reference.model, self._reference.feeds, self._candidate.declared_sizes()
        for number, shapes in enumerate(declared or ()):
            if target := model.at(shapes, feeds.weights):
                yield edge_pass(feeds, USUAL, number, target)
        if declared is None and (target := model.reshaped(feeds.weights)):
            run = edge_pass(feeds, USUAL, target=target)
            own = self._candidate.own_target(run)
            if own and _output_shapes(own) == _output_shapes(target):
                yield run
            else:
                self._result.remarks.append(
                    "The reference takes a larger batch or picture, and the candidate does not."
                )

    def _try_each(self, passes: Iterable[ForwardRun]) -> None:
        for run in passes:
            self._try([run])
            if self._result.findings:
                break

    def _try(self, passes: list[ForwardRun]) -> None:
        """A pass that the reference cannot run does not cost the others their turn."""
        scenario = Scenario(EDGES, passes)
        try:
            (tried,) = self._trial.derive(
                self._reference.one_node_at_a_time(), [self._candidate], VALUES, passes=scenario
            ).trials
        except JobError as error:
            if len(passes) > 1:
                self._try_each(passes)
            else:
                self._result.remarks.append(
                    f"The reference itself cannot run on {passes[0].label} ({error.failure or error})."
                )
            return
        findings = [self._candidate.explained(tried, finding, scenario) for finding in tried.result.findings]
        self._result.add(
            Result(
                [self._placed(finding, passes) for finding in findings],
                tried.result.doubts,
                [],
                tried.result.comparisons,
            )
        )
        self._result.skip = None

    def _placed(self, finding: Finding, passes: list[ForwardRun]) -> Finding:
        run = failing_pass(finding, passes)
        data = {name: run.step.feeds[name] for name in run.target.data}
        graph, weights = surgery.with_declared(self._reference.graph, data), self._reference.feeds.weights
        self._result.counterexamples[finding.places] = Counterexample(graph, weights, data)
        shapes = listing(f"{name} of shape {blob.spec.shape}" for name, blob in data.items())
        return finding.saying(f"It shows on {run.label}, with {shapes}.").but(stage=run.label)


def _output_shapes(target: BindSpec) -> list[object]:
    return [spec.shape for head in target.graph.heads if (spec := target.signature.tensors.get(head))]
