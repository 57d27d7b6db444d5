"""Runs a candidate whole: on edge values, on the indices of weights that differ, and at other sizes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import chain, islice

import numpy as np

from partcheck.engine.effort import AT_ONCE, affordable
from partcheck.engine.result import Counterexample, Result, Skip
from partcheck.engine.scenarios import EDGES, ForwardRun, Scenario, edge_pass, failing_pass, resized_pass
from partcheck.engine.scope import VALUES
from partcheck.engine.trial import Trial
from partcheck.errors import listing
from partcheck.ir import operators, surgery
from partcheck.ir.roles import Kind
from partcheck.ir.tracing import reaching
from partcheck.models import dimensions
from partcheck.numerics.edge_values import USUAL
from partcheck.protocol.jobs import BindSpec
from partcheck.results.finding import Finding
from partcheck.runtime.runtime import JobError

# Reading every tensor undoes fusions, which is worth avoiding even at several times the usual cost.
_WORTH_OF_FUSIONS = 4
_FEWEST_SIZES, _MOST_SIZES = 2, 10


def runs_whole(trial: Trial) -> bool:
    """Says whether it has no pieces in common with the reference, or may not be tried on a probe's values."""
    return trial.correspondence.outputs_decide or not trial.candidate.can_be_cut or not trial.scope.has_edge_values


def judge_whole(trial: Trial) -> Result:
    """One that does not have to run whole gets only the sizes that it is known to be wrong at."""
    return _WholeRuns(trial).judge()


class _WholeRuns:
    def __init__(self, trial: Trial) -> None:
        self._trial, self._reference, self._candidate = trial, trial.reference, trial.candidate
        # Measuring the rounding of a long fused stretch takes many more passes.
        if not affordable(trial.scope.effort, trial.reference.model.cost, 0, 1, _WORTH_OF_FUSIONS):
            self._candidate = trial.candidate.with_all_taps() or trial.candidate
        self._result = Result(skip=Skip("the reference runs on no other values or sizes"))
        #: The passes at sizes that the candidate refuses, which it never claimed to take.
        self._refused: list[ForwardRun] = []

    def judge(self) -> Result:
        reference, result, scope = self._reference, self._result, self._trial.scope
        if scope.has_edge_values and runs_whole(self._trial):
            passes = [edge_pass(reference.feeds, kind) for kind in reference.edge_kinds]
            self._enter(passes, self._run(passes))
        self._try_each(self._on_changed_rows())
        if not (result.findings or scope.fixed_shape or reference.feeds.zeros or self._candidate.feeds.zeros):
            self._try_each(self._other_sizes())
        if self._refused and not result.findings:
            result.remarks.append(
                f"The candidate is specialised: the reference also takes {_shapes(self._refused[0])}, and it does not."
            )
        return result

    def _on_changed_rows(self) -> Iterator[ForwardRun]:
        """Yields a pass for each table that differs, whose indices are those of the rows that differ most."""
        feeds, graph = self._reference.feeds, self._reference.graph
        contents = ((name, content) for name in feeds.model.data if (content := feeds.model.uses[name].content))
        for name, path in ((name, each.path) for name, c in contents if c.kind is Kind.INDEX for each in c.each()):
            table = operators.table_of(graph.nodes[path[-1][0]])
            if table and (rows := self._changed_rows(graph.label(table), name)):
                run = resized_pass(feeds, feeds.model.target)
                indices = np.array(run.data[name].load())
                mask = reaching(graph, run.target.signature.tensors, path, indices.shape)
                indices[mask] = np.resize(rows, mask.sum())
                step = run.step._replace(feeds=run.step.feeds | {name: feeds.keep(indices)})
                yield run._replace(
                    label=f"the indices in {name} of the rows of {graph.label(table)} that differ", step=step
                )

    def _changed_rows(self, table: str, index: str) -> list[int]:
        feeds = self._reference.feeds
        ours, theirs = feeds.weights.get(table), self._candidate.weights.get(table)
        if not (ours and theirs and ours.spec.shape == theirs.spec.shape):
            return []
        gaps = np.abs(ours.load() - theirs.load()).reshape(ours.spec.shape[0], -1).max(axis=1)
        low, high = feeds.model.inputs.ranges.get(index, (0, len(gaps)))
        return [row for row in np.argsort(-gaps)[: np.count_nonzero(gaps)] if low <= row <= high]

    def _other_sizes(self) -> Iterator[ForwardRun]:
        trial, feeds, declared = self._trial, self._reference.feeds, self._candidate.declared_sizes()
        targets: Iterable[BindSpec] = dimensions.at_each(
            feeds, declared or self._candidate.suspect_sizes(self._reference)
        )
        if declared is None and runs_whole(trial):
            free = self._reference.dimensions
            count = affordable(trial.scope.effort, feeds.model.cost, _FEWEST_SIZES, _MOST_SIZES)
            targets = chain(targets, islice(dimensions.other_sizes(feeds, free), count))
        elif not trial.scope.proves_sizes and not runs_whole(trial):
            targets = islice(targets, affordable(trial.scope.effort, feeds.model.cost, _FEWEST_SIZES, _MOST_SIZES))
        for number, target in enumerate(targets):
            run = (
                edge_pass(feeds, USUAL, number, target)
                if trial.scope.has_edge_values
                else resized_pass(feeds, target, number)
            )
            if self._candidate.own_target(run):
                yield run
            else:
                self._refused.append(run)

    def _try_each(self, passes: Iterable[ForwardRun]) -> None:
        """Runs a few at once, and stops at the first that shows a fault."""
        left, session = iter(passes), self._reference.session
        while not self._result.findings and (wave := [[run] for run in islice(left, AT_ONCE)]):
            for alone, tried in zip(wave, session.map(self._run, wave)):
                if not self._result.findings:
                    self._enter(alone, tried)

    def _run(self, passes: list[ForwardRun]) -> Trial | JobError:
        reference = self._reference.one_node_at_a_time()
        try:
            return self._trial.derive(reference, [self._candidate], VALUES, passes=Scenario(EDGES, passes)).trials[0]
        except JobError as error:
            return error

    def _enter(self, passes: list[ForwardRun], tried: Trial | JobError) -> None:
        """A pass that the reference cannot run does not cost the others their turn."""
        if isinstance(tried, JobError):
            if len(passes) > 1:
                self._try_each(passes)
            else:
                self._cannot_run(passes[0], tried)
            return
        found, scenario = tried.result, Scenario(EDGES, passes)
        is_unclaimed = self._trial.correspondence.has_own_graph and self._trial.correspondence.outputs_decide
        is_resized = passes[0].target is not self._reference.model.target
        if is_unclaimed and is_resized and [finding.kind for finding in found.findings] == ["error"]:
            self._refused += passes
            return
        findings = [self._placed(self._candidate.explained(tried, each, scenario), passes) for each in found.findings]
        doubts = [f"{doubt} {_showing(passes[0])}" if len(passes) == 1 else doubt for doubt in found.doubts]
        self._result.add(Result(findings, doubts, comparisons=found.comparisons))
        self._result.skip = None
        if found.doubts and is_resized:
            self._keep_example((), passes[0])

    def _cannot_run(self, run: ForwardRun, error: JobError) -> None:
        """A model may refuse what is too short. An axis that it refuses to lengthen was wrongly declared free."""
        told = f"The reference itself cannot run on {run.label} ({error.failure or error})."
        own = self._reference.model.signature.inputs
        is_longer = any(run.step.feeds[name].spec.size > own[name].size for name in run.target.data)
        if self._trial.scope.proves_sizes and is_longer:
            self._result.doubts.append(told)
            self._keep_example((), run)
        else:
            self._result.remarks.append(told)

    def _keep_example(self, places: tuple[int, ...], run: ForwardRun) -> None:
        data = run.data
        graph, weights = surgery.with_declared(self._reference.graph, data), self._reference.feeds.weights
        self._result.counterexamples.setdefault(places, Counterexample(graph, weights, data))

    def _placed(self, finding: Finding, passes: list[ForwardRun]) -> Finding:
        run = failing_pass(finding, passes)
        self._keep_example(finding.places, run)
        return finding.saying(_showing(run)).but(stage=run.label)


def _showing(run: ForwardRun) -> str:
    return f"It shows on {run.label}, with {_shapes(run)}."


def _shapes(run: ForwardRun) -> str:
    return listing(f"{name} of shape {run.step.feeds[name].spec.shape}" for name in run.target.data)
