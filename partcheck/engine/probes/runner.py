"""Screens the examples of probes in batches. Only one that fails alone too is a finding, and that one is shrunk."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import groupby

from partcheck.engine.effort import AT_ONCE
from partcheck.engine.probes import sizes
from partcheck.engine.probes.batch import Shown, show
from partcheck.engine.probes.cutting import Probe
from partcheck.engine.probes.examples import Example, Examples, batches
from partcheck.engine.result import Counterexample, Result
from partcheck.engine.scenarios import failing_pass
from partcheck.engine.trial import Trial
from partcheck.errors import listing
from partcheck.numerics.judgement import NEAR
from partcheck.numerics.precision import SMALL_ERROR

# Each costs about a second. Only a candidate that is wrong all over, or keeps crashing, needs more.
_MOST_RETRIES, _MOST_SHRUNK = 32, 2
_AXES = {
    "batch": "a batch of {}",
    "channels": "{} channels",
    "height": "{} rows",
    "width": "{} columns",
    "filters": "a layer {} wide",
}


class ProbeRunner:
    def __init__(self, trial: Trial) -> None:
        self._trial, self._graph, self._examples = trial, trial.reference.graph, Examples(trial)
        self._result, self._retries, self._has_hung = Result(), 0, False
        self._passed: set[Probe] = set()
        #: What each example showed that failed alone.
        self._failed: dict[Example, Shown] = {}
        #: Those that failed together with others, and were not found to fail alone.
        self._unsettled: list[Example] = []
        self._near: dict[Probe, float] = {}

    def run(self, probes: Sequence[Probe]) -> Result:
        result = self._result
        self._screen_all(self._examples.drawn(probes))
        if not self._trial.scope.fixed_shape:  # A backend may take only certain sizes.
            self._screen_all(self._examples.like_the_models([p for p in self._left_out(probes) if not p.is_rigid]))
        for number, (example, shown) in enumerate(self._failed.items()):
            self._report(example, shown, shrinks=self._trial.scope.investigates and number < _MOST_SHRUNK)
        for probe in sorted(self._near, key=lambda each: each.length):
            if all(set(probe.places).isdisjoint(places) for places in result.errors):
                result.doubts.append(f"Alone, {self._names([probe])} errs by {self._near[probe]:.2g}: {NEAR}.")
            result.errors.setdefault(probe.places, self._near[probe])
        if self._unsettled and not result.findings:
            names = self._names(example.probe for example in self._unsettled)
            result.doubts.append(f"Edge cases of {names} fail side by side with others, and none was seen to alone.")
        if not self._has_hung and (left := self._left_out(probes)):
            result.remarks.append(
                f"No edge case was tried for {self._names(left)}: on its own, it is too large or the backend skips it."
            )
        result.probes += len(self._passed - {example.probe for example in self._failed})
        doubted = {place for places in result.errors for place in places}
        result.vouched = {place for probe in self._passed for place in probe.places} - self._blamed - doubted
        return result

    @property
    def _blamed(self) -> set[int]:
        return {place for example in self._failed for place in example.probe.places}

    def _left_out(self, probes: Sequence[Probe]) -> list[Probe]:
        """Returns the single nodes that no example has tried, alone or in a chain."""
        tried = (*self._passed, *(example.probe for example in self._unsettled))
        settled = self._blamed.union(*(probe.places for probe in tried))
        return [probe for probe in probes if not probe.is_unlikely and settled.isdisjoint(probe.places)]

    def _screen_all(self, examples: Sequence[Example]) -> None:
        """Begins with single operators at one size. What is wrong there need not be tried in chains or at others."""

        def stage(example: Example) -> int:
            return 2 if not example.is_first else int(example.probe.length > 1)

        for _, staged in groupby(sorted(examples, key=stage), stage):
            grouped = list(batches(self._unblamed(staged)))
            for start in range(0, len(grouped), AT_ONCE):
                wave = [batch for batch in map(self._unblamed, grouped[start : start + AT_ONCE]) if batch]
                shown = self._trial.reference.session.map(lambda batch: show(self._trial, batch), wave)
                self._confirm([each for batch, one in zip(wave, shown) for each in self._sift(batch, one)])

    def _sift(self, batch: Sequence[Example], shown: Shown | None) -> list[Example]:
        """Returns those of a batch that have wrong values. A batch that fails as a whole is halved."""
        if self._has_hung:
            return []
        if shown and len(batch) > 1 and any(finding.kind == "hang" for finding in shown.findings):
            # Each further hang would be waited out, so this one stands for the batch, and ends the search.
            names = self._names(example.probe for example in batch)
            self._result.findings.append(shown.findings[0].saying(f"It shows on edge cases of {names}, side by side."))
            self._has_hung = True
            return []
        if shown and shown.findings and len(batch) == 1:
            self._failed[batch[0]] = shown
            return []
        if shown and (shown.wrong or not shown.findings):
            self._passed |= {example.probe for example in shown.taken if example not in shown.wrong}
            for example, judgement in shown.near.items():
                self._near[example.probe] = max(judgement.error, self._near.get(example.probe, 0))
            return sorted(shown.wrong, key=lambda each: (shown.wrong[each].error <= SMALL_ERROR, batch.index(each)))
        suspects: list[Example] = []
        ordered = sorted(batch, key=_length)
        for half in (ordered[: len(batch) // 2], ordered[len(batch) // 2 :]) if len(batch) > 1 else ():
            if half := self._unblamed(half):
                if self._may_retry():
                    suspects += self._sift(half, show(self._trial, half))
                elif shown:
                    self._unsettled += half
        return suspects

    def _confirm(self, suspects: Sequence[Example]) -> None:
        """Tries each alone, single operators first: a chain is not blamed again for one of them."""
        cleared = []
        for example in sorted(suspects, key=_length):
            if not self._unblamed([example]):
                continue
            if not self._may_retry():
                self._unsettled.append(example)
            elif (shown := show(self._trial, [example])) and shown.findings:
                self._failed[example] = shown
            else:
                cleared.append(example)
        # A kernel that writes past its result harms only its neighbours.
        if cleared[1:] and not self._failed and (shown := show(self._trial, cleared)):
            self._unsettled += shown.wrong

    def _may_retry(self) -> bool:
        self._retries += 1
        return self._retries <= _MOST_RETRIES

    def _unblamed(self, examples: Iterable[Example]) -> list[Example]:
        blamed = self._blamed
        return [example for example in examples if not self._has_hung and blamed.isdisjoint(example.probe.places)]

    def _shrunk(self, example: Example, shown: Shown) -> tuple[Example, Shown, str]:
        """Returns the least example that still fails, and a sentence on the lengths that it needs."""
        like = failing_pass(shown.findings[0], shown.passes)
        smaller = self._examples.smaller(example) if shown.wrong and example.size else []
        if not smaller or not (tried := show(self._trial, smaller, like)):
            return example, shown, ""
        failing = [each.size for each in (example, *tried.wrong) if each.size]
        passing = [each.size for each in tried.taken if each.size and each not in tried.wrong]
        least = sizes.Size(*map(min, zip(*failing)))
        # Lengths that are multiplied, as rows are, cannot all be least at once.
        smallest = min(tried.wrong, key=lambda each: sizes.elements(each.graph), default=example)
        for shrunk in (*self._examples.at([(example.probe, least)]), smallest):
            if (alone := show(self._trial, [shrunk], like)) and alone.wrong:
                needed = [
                    words.format(getattr(least, axis))
                    for axis, words in _AXES.items()
                    if shrunk is not smallest and any(getattr(size, axis) < getattr(least, axis) for size in passing)
                ]
                return shrunk, alone, f" It needs {listing(needed)}: with less, it passes." if needed else ""
        return example, shown, ""

    def _report(self, example: Example, shown: Shown, shrinks: bool) -> None:
        probe, result, needs = example.probe, self._result, ""
        result.errors[probe.places] = max((each.error for each in shown.wrong.values()), default=float("inf"))
        if shrinks:
            example, shown, needs = self._shrunk(example, shown)
        finding = shown.findings[0]
        run = failing_pass(finding, shown.passes)
        # If even the usual values fail, it may be the size that does it.
        at_own_size = show(self._trial, [Example(probe, probe.graph)], run) if run.is_usual and example.size else shown
        if finding.kind != "values" and run.is_usual and at_own_size and at_own_size.findings:
            # It fails where the model's own nodes did not, so the cutting may be what upsets the backend.
            result.doubts.append(
                f"No edge case could be tried for {self._names([probe])}, as it fails alone. {finding.message}"
            )
            return
        shapes = listing(dict.fromkeys(str(run.step.feeds[name].spec.shape) for name in run.target.data))
        if at_own_size is not None and not at_own_size.findings:
            stage, edge = f"shape {shapes}", f"with an input of shape {shapes}, and not at the model's own size"
        else:
            stage, edge = run.label, f"on {run.label}, of shape {shapes}"
        alike = f" The model has {len(probe.instances) - 1} more of the same kind." if probe.instances[1:] else ""
        alone = listing(self._graph.names(probe.instances[0]))
        finding = finding.saying(f"It shows when {alone} runs alone {edge}.{needs}{alike}")
        nodes = self._graph.names(probe.places)
        result.findings.append(finding.but(names=(), nodes=nodes, places=probe.places, stage=stage))
        result.probes += 1
        feeds = {name: blob.inline() for name, blob in run.step.feeds.items()}
        data = {name: feeds.pop(name) for name in run.target.data}
        result.counterexamples[probe.places] = Counterexample(run.target.graph, feeds, data)

    def _names(self, probes: Iterable[Probe]) -> str:
        return listing(self._graph.names(probe.instances[0][-1] for probe in probes), 3)


def _length(example: Example) -> int:
    return example.probe.length
