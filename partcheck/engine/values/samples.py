"""The files of a data set after the first, as further passes.

Each batch has one shape, one executor and a reference of its own, whose scratch files go when the batch is done.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import msgspec

from partcheck.checks.failures import failure_finding
from partcheck.engine.candidate import Kinship
from partcheck.engine.departures import shipped_departures, weigh_departures
from partcheck.engine.narrowing import investigated
from partcheck.engine.reference import Reference
from partcheck.engine.result import ScenarioResult
from partcheck.engine.scenarios import DEFAULT, Pass, Scenario, failing_pass
from partcheck.engine.trial import Trial
from partcheck.errors import PartcheckError
from partcheck.ir.graph import Tensor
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


def try_samples(trials: Sequence[Trial], data_set: DataSet, reference_fuses: bool) -> tuple[int, ScenarioResult]:
    """Adds to each trial's default scenario. Returns how many samples were tried, and what holds for all trials."""
    shared, tried = ScenarioResult(), 1
    session = trials[0].reference.session
    counts = not session.headline  # A gate counts its entries there.
    try:
        for batch in _batches(trials[0].reference.feeds, data_set, _spooled(trials)):
            if counts:
                session.headline = f"file {batch[0].number + 1} of {len(data_set.samples)}"
            _merge(shared, _try_or_blame(trials, batch, data_set, reference_fuses))
            tried += len(batch)
            trials = [trial for trial in trials if trial.can_run]
            if shared.findings or not trials:
                break
    finally:
        if counts:
            session.headline = ""
    return tried, shared


def with_sample(finding: Finding, data_set: DataSet, number: int = 0) -> Finding:
    """Says which file showed it, unless it says so already."""
    if finding.files:
        return finding
    shown = f"{finding.message.removesuffix('.')}. It shows on {data_set.name_of(number)}."
    files = tuple((name, data_set.samples[number][name]) for name in data_set.varied)
    return msgspec.structs.replace(
        finding, files=files, message=shown if finding.scenario == DEFAULT else finding.message
    )


def _spooled(trials: Sequence[Trial]) -> set[Tensor] | None:
    """The tensors that the first file's passes read. None where a candidate has others than the reference's."""
    if any(trial.candidate.kinship is not Kinship.PARTITIONED for trial in trials):
        return None
    return {comparison.tensor for trial in trials for comparison in trial.result.comparisons}


def _batches(feeds: Feeds, data_set: DataSet, spooled: set[Tensor] | None) -> Iterator[list[_Sample]]:
    # An input that only the candidate has is fed once for a whole batch.
    most = _BATCH_FILES if set(data_set.varied) <= set(feeds.model.data) else 1
    batch: list[_Sample] = []
    for number in range(1, len(data_set.samples)):
        try:
            feeds = feeds.on_files(data_set.samples[number])
        except JobError as error:
            raise _refusal(data_set, number, error) from None
        signature = feeds.model.signature
        specs = [spec for tensor, spec in signature.tensors.items() if spooled is None or tensor in spooled]
        specs += [signature.inputs[name] for name in feeds.model.data]
        room = min(most, _BATCH_BYTES // max(1, sum(spec.nbytes for spec in specs)))
        if batch and (len(batch) >= room or signature.inputs != batch[0].feeds.model.signature.inputs):
            yield batch
            batch = []
        batch.append(_Sample(number, feeds))
    if batch:
        yield batch


def _try_or_blame(trials: Sequence[Trial], batch: list[_Sample], data_set: DataSet, fuses: bool) -> ScenarioResult:
    """If the reference cannot run a batch, its files run alone, so that the error names one."""
    try:
        return _try_batch(trials, batch, data_set, fuses)
    except JobError as error:
        if len(batch) == 1:
            raise _refusal(data_set, batch[0].number, error) from None
    shared = ScenarioResult()
    for sample in batch:
        _merge(shared, _try_or_blame(trials, [sample], data_set, fuses))
    return shared


def _try_batch(trials: Sequence[Trial], batch: list[_Sample], data_set: DataSet, fuses: bool) -> ScenarioResult:
    first, feeds = batch[0]
    reference, target = Reference(feeds, trials[0].reference.tolerance, serves_a_data_set=True), feeds.model.target
    passes = [
        Pass(f"sample {number + 1}", target, Step(feeds.weights | each.draw_data(target.signature, 0), is_own=True))
        for number, each in batch
    ]
    scenario, own = Scenario(DEFAULT, passes), feeds
    among = data_set.name_of(first) + f" to {data_set.name_of(batch[-1].number)}" * (len(batch) > 1)

    def placed(result: ScenarioResult) -> ScenarioResult:
        findings = [
            with_sample(
                msgspec.structs.replace(finding, scenario=DEFAULT),
                data_set,
                first + passes.index(failing_pass(finding, passes)),
            )
            for finding in result.findings
        ]
        return replace(result, findings=findings, doubts=[f"On {among}: {doubt}" for doubt in result.doubts])

    if trials[0].candidate.has_own_graph:
        data = {name: passes[0].step.feeds[name] for name in target.data}
        try:
            own = trials[0].candidate.feeds.on_files(data_set.samples[first], data)
        except JobError as error:
            assert error.failure
            return placed(ScenarioResult([failure_finding(reference.graph, error.failure)]))
    twins = [Trial(reference, replace(each.candidate, feeds=own), each.scope, each.partition) for each in trials]
    for twin in twins:
        twin.check_values(scenario, twin.scope.repeat)
    if all(twin.result.control_failure and not twin.result.findings for twin in twins):
        problem, fix = feeds.model.cannot_run
        raise JobError(f"{problem}: {twins[0].result.control_failure}. {fix}")
    shared = ScenarioResult()
    if fuses:
        shared = weigh_departures(twins, scenario, shipped_departures(reference, trials[0].scope)(scenario))
    references = [Reference(each.feeds, reference.tolerance) for each in batch if any(t.result.findings for t in twins)]

    def traced(twin: Trial, finding: Finding) -> Finding:
        """With its file as the model's own data, which is what the cuts get."""
        alone = references[passes.index(failing_pass(finding, passes))]
        candidate = twin.candidate if twin.candidate.has_own_graph else replace(twin.candidate, feeds=alone.feeds)
        return investigated(Trial(alone, candidate, twin.scope, twin.partition), finding)

    for trial, twin in zip(trials, twins):
        if twin.scope.investigates:
            twin.results[DEFAULT].findings = [traced(twin, each) for each in twin.results[DEFAULT].findings]
        result = placed(twin.result)
        if failure := result.control_failure:
            route = trial.candidate.setup.route
            result.remarks.append(f"Route {route} cannot run {among} even without the backend: {failure}")
        _merge(trial.results[DEFAULT], result)
    return placed(shared)


def _merge(total: ScenarioResult, batch: ScenarioResult) -> None:
    """Keeps no outputs, and only each tensor's worst comparisons, so that nothing grows with the set."""
    total.add(replace(batch, outputs=[], control_failure=None))
    ranked = sorted(total.comparisons, key=lambda each: each.judgement.error)
    total.comparisons = list({(each.tensor, each.output, each.judgement.status): each for each in ranked}.values())
    total.remarks = list(dict.fromkeys(total.remarks))


def _refusal(data_set: DataSet, number: int, error: JobError) -> PartcheckError:
    cause = f"the reference cannot run on it ({error.failure})." if error.failure else error
    return PartcheckError(f"{data_set.name_of(number)}: {cause} Leave it out of the data set, or mend it.")
