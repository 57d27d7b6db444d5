"""The files of a data set after the first, as further passes.

Each batch has one shape, one executor and a reference of its own, whose scratch files go when the batch is done.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from partcheck.diagnostics.failures import failure_finding
from partcheck.engine.checks.base import Check, after_sound_values
from partcheck.engine.ledger import REFERENCE, Ledger
from partcheck.engine.locate import located
from partcheck.engine.reference import Reference
from partcheck.engine.result import STOPPED, Result, Skip
from partcheck.engine.scenarios import DEFAULT, ForwardRun, Scenario, failing_pass
from partcheck.engine.scope import SAMPLES, VALUES
from partcheck.engine.side import Side
from partcheck.engine.trial import Trial
from partcheck.errors import PartcheckError
from partcheck.models.dataset import DataSet
from partcheck.models.feeds import Feeds
from partcheck.protocol.jobs import Step
from partcheck.results.finding import Finding
from partcheck.runtime.runtime import JobError

# Every tensor of a batch lies in a scratch file at once.
_BATCH_FILES, _BATCH_BYTES = 16, 256 << 20


class _Sample(NamedTuple):
    number: int
    feeds: Feeds


class Samples(Check):
    name, scenario = SAMPLES, DEFAULT

    def obstacle(self, trial: Trial) -> Skip | None:
        return after_sound_values(trial)

    def discharge_all(self, trials: list[Trial], ledger: Ledger) -> list[Result]:
        if any(result.findings for result in ledger.shared.values()):
            return [Result(skip=STOPPED) for _ in trials]
        return _Sampling(trials, ledger).run()

    def conclude(self, ledger: Ledger) -> None:
        data_set = ledger.scope.data_set
        assert data_set
        if not any(trial.ran(SAMPLES) for trial in ledger.trials):
            ledger.remarks += data_set.remarks(int(any(trial.ran(VALUES) for trial in ledger.trials)))
        for result in ledger.results:
            result.findings = [each if each.files else _on_sample(each, data_set, 0) for each in result.findings]


class _Sampling:
    def __init__(self, trials: list[Trial], ledger: Ledger) -> None:
        assert ledger.scope.data_set
        self._ledger, self._reference, self._data_set = ledger, ledger.reference, ledger.scope.data_set
        self._results = {trial: Result() for trial in trials}

    def run(self) -> list[Result]:
        session, tried = self._reference.session, 1
        headline = session.headline  # A gate counts its entries there.
        try:
            for batch in self._batches():
                session.headline = headline or f"file {batch[0].number + 1} of {len(self._data_set.samples)}"
                self._try_or_blame(batch)
                tried += len(batch)
                if not self._sound() or any(result.findings for result in self._ledger.shared.values()):
                    break
        finally:
            session.headline = headline and session.headline
        self._ledger.remarks += self._data_set.remarks(tried)
        return list(self._results.values())

    def _sound(self) -> list[Trial]:
        return [trial for trial, result in self._results.items() if not result.findings]

    def _batches(self) -> Iterator[list[_Sample]]:
        feeds, data_set = self._reference.feeds, self._data_set
        reads_all = any(trial.correspondence.is_foreign for trial in self._results)
        read = {comparison.tensor for trial in self._results for comparison in trial.result.comparisons}
        # An input that only the candidate has is fed once for a whole batch.
        most = _BATCH_FILES if set(data_set.varied) <= set(feeds.model.data) else 1
        batch: list[_Sample] = []
        for number in range(1, len(data_set.samples)):
            try:
                feeds = feeds.on_files(data_set.samples[number])
            except JobError as error:
                raise self._refusal(number, error) from None
            signature = feeds.model.signature
            specs = [spec for tensor, spec in signature.tensors.items() if reads_all or tensor in read]
            specs += [signature.inputs[name] for name in feeds.model.data]
            room = min(most, _BATCH_BYTES // max(1, sum(spec.nbytes for spec in specs)))
            if batch and (len(batch) >= room or signature.inputs != batch[0].feeds.model.signature.inputs):
                yield batch
                batch = []
            batch.append(_Sample(number, feeds))
        if batch:
            yield batch

    def _try_or_blame(self, batch: list[_Sample]) -> None:
        """If the reference cannot run a batch, its files run alone, so that the error names one."""
        try:
            self._try(batch)
        except JobError as error:
            if len(batch) == 1:
                raise self._refusal(batch[0].number, error) from None
            for sample in batch:
                self._try_or_blame([sample])

    def _try(self, batch: list[_Sample]) -> None:
        feeds = batch[0].feeds
        reference, target = self._reference_on(feeds), feeds.model.target
        steps = (Step(feeds.weights | each.feeds.draw_data(target.signature, 0), is_own=True) for each in batch)
        passes = [ForwardRun(f"sample {each.number + 1}", target, step) for each, step in zip(batch, steps)]
        sides: dict[Trial, Side] = {}
        for trial in self._sound():
            try:
                sides[trial] = self._candidate_on(trial.candidate, batch[0], passes[0])
            except JobError as error:
                assert error.failure
                _merge(
                    self._results[trial],
                    self._placed(Result([failure_finding(reference.graph, error.failure)]), batch, passes),
                )
        if not sides:
            return
        scenario, repeat = Scenario(DEFAULT, passes), self._ledger.scope.repeat
        tried = next(iter(sides)).derive(reference, sides.values(), VALUES, passes=scenario, repeat=repeat)
        for trial, twin in zip(sides, tried.trials):
            result = twin.result
            if trial.scope.investigates:
                result.findings = [self._located(twin, finding, batch, passes) for finding in result.findings]
            if result.control_failure:
                result.doubts.append(
                    f"route {trial.candidate.setup.route} fails even without the backend: {result.control_failure}"
                )
            _merge(self._results[trial], self._placed(result, batch, passes))
        if REFERENCE in tried.shared:
            _merge(
                self._ledger.shared.setdefault(REFERENCE, Result()),
                self._placed(tried.shared[REFERENCE], batch, passes),
            )

    def _reference_on(self, feeds: Feeds) -> Reference:
        return Reference(replace(self._reference.side, feeds=feeds), self._reference.tolerance, serves_a_data_set=True)

    def _candidate_on(self, side: Side, sample: _Sample, run: ForwardRun) -> Side:
        if not side.correspondence.has_own_graph:
            return replace(side, feeds=sample.feeds)
        data = run.data
        return replace(side, feeds=side.feeds.on_files(self._data_set.samples[sample.number], data))

    def _located(self, twin: Trial, finding: Finding, batch: list[_Sample], passes: Sequence[ForwardRun]) -> Finding:
        """Locates a fault with its file as the model's own data, which is what the cuts get."""
        run = failing_pass(finding, passes)
        sample = batch[passes.index(run)]
        candidate = self._candidate_on(twin.candidate, sample, run)
        return located(replace(twin, reference=self._reference_on(sample.feeds), candidate=candidate), finding)

    def _placed(self, result: Result, batch: list[_Sample], passes: Sequence[ForwardRun]) -> Result:
        numbers = (batch[passes.index(failing_pass(finding, passes))].number for finding in result.findings)
        findings = [_on_sample(each, self._data_set, number) for each, number in zip(result.findings, numbers)]
        among = " to ".join(dict.fromkeys(self._data_set.name_of(each.number) for each in (batch[0], batch[-1])))
        return replace(result, findings=findings, doubts=[f"{doubt} It shows on {among}." for doubt in result.doubts])

    def _refusal(self, number: int, error: JobError) -> PartcheckError:
        cause = f"the reference cannot run on it ({error.failure})." if error.failure else error
        return PartcheckError(f"{self._data_set.name_of(number)}: {cause} Leave it out of the data set, or mend it.")


def _on_sample(finding: Finding, data_set: DataSet, number: int) -> Finding:
    shown = finding.saying(f"It shows on {data_set.name_of(number)}.") if finding.scenario == DEFAULT else finding
    return shown.but(files=tuple((name, data_set.samples[number][name]) for name in data_set.varied))


def _merge(total: Result, batch: Result) -> None:
    """Keeps only each tensor's worst comparisons, and no outputs, so that nothing grows with the set."""
    total.add(replace(batch, outputs=[], control_failure=None))
    ranked = sorted(total.comparisons, key=lambda each: each.judgement.error)
    total.comparisons = list({(each.tensor, each.output, each.judgement.status): each for each in ranked}.values())
    total.remarks = list(dict.fromkeys(total.remarks))
