"""Finds the fewest nodes that show a fault of a session, whose fault it is, and the pass behind it.

Reading a tensor can undo a fusion, so the nodes are cut out as a model of their own, with nothing read inside.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING

from partcheck.diagnostics.values import symptom
from partcheck.engine.probes.cutting import Places
from partcheck.engine.scenarios import failing_pass
from partcheck.engine.scope import INTERFACE, VALUES
from partcheck.engine.trial import Trial
from partcheck.errors import listing
from partcheck.ir.graph import Tensor
from partcheck.models.feeds import Feeds
from partcheck.protocol.onnx_jobs import CPU_PROVIDER
from partcheck.protocol.provider_jobs import ListPasses, Provider
from partcheck.results import causes
from partcheck.results.finding import Finding
from partcheck.runtime.runtime import JobError
from partcheck.sides.provider.pieces import Cutter

if TYPE_CHECKING:
    from partcheck.sides.provider.side import ProviderSide

_MOST_TRIED_SINGLY = 24


def narrowed(side: ProviderSide, trial: Trial, finding: Finding) -> Finding:
    scenario = trial.reference.passes_of(finding) if finding.scenario else trial.reference.default_scenario
    if not scenario or finding.kind == "hang":
        return finding
    search = _Search(side, trial, finding, Cutter(trial.reference, failing_pass(finding, scenario.passes)))
    places = search.fewest()
    if not places or not (feeds := search.feeds(places)):
        return finding
    names = trial.reference.graph.names(places)
    alone = search.faults(places, side.provider)[0]
    shown = "show it when they run" if places[1:] else "shows it when it runs"
    told = f"{symptom(finding).removesuffix('.')}. The fault lies in {listing(names, 12)}, which {shown} alone."
    whose, optimisation = search.whose(places, feeds)
    finding = finding.but(nodes=names, places=places, message=f"{told} {whose}", optimisation=optimisation)
    return finding.but(saved=alone.saved or finding.saved)


class _Search:
    def __init__(self, side: ProviderSide, trial: Trial, finding: Finding, cutter: Cutter) -> None:
        self._side, self._trial, self._finding, self._cutter = side, trial, finding, cutter
        self._graph, self.feeds = cutter.graph, cache(self._feeds)
        self._faults: dict[object, list[Finding]] = {}

    def fewest(self) -> Places | None:
        graph, suspects = self._graph, self._finding.places
        if not causes.is_located(self._finding):
            suspects = tuple(place for place, _ in graph.operators())
        before, count = tuple(graph.producers(map(Tensor, suspects))), len(suspects)
        while not self._fails(suspects):  # A fusion that survives being read is blamed on its last node alone.
            if len(suspects) >= len(before):
                return None
            count *= 4
            suspects = tuple(sorted({*suspects, *before[-count:]}))
        last = bisect_left(range(len(suspects) - 1), True, key=lambda n: self._fails(suspects[: n + 1]))
        own = tuple(sorted(set(suspects).intersection(graph.producers([Tensor(suspects[last])]))))
        suspects = own if self._fails(own) else suspects[: last + 1]
        count = bisect_left(range(len(suspects) - 1), True, key=lambda n: self._fails(suspects[-n - 1 :]))
        suspects = suspects[-count - 1 :]
        for place in suspects if len(suspects) <= _MOST_TRIED_SINGLY else ():
            is_inner = any(source.node in suspects for source in graph.nodes[place].inputs) and place != suspects[-1]
            if not is_inner and self._fails(fewer := tuple(other for other in suspects if other != place)):
                suspects = fewer
        return suspects if self._fails(suspects) else None

    def whose(self, places: Places, feeds: Feeds) -> tuple[str, str]:
        """Returns a sentence on whose fault it is, and the pass behind it, if any."""
        provider = self._side.provider
        cpu = provider if provider.name == CPU_PROVIDER else Provider(CPU_PROVIDER)
        if not self.faults(places, cpu):
            return f"The CPU provider computes it correctly, so the fault is {provider.name}'s.", ""
        inherited = "" if cpu is provider else f"It is no fault of {provider.name}: the CPU provider shows it too. "
        with self._side.runtime.session.scratch_folder() as scratch:
            job = ListPasses(self._side.derived(feeds, None, "").source(feeds.model.target), scratch)
            fired = self._side.attempt(job, "listing ONNX Runtime's passes").value or []

        def cures(passes: Sequence[str]) -> bool:
            return not self.faults(places, cpu._replace(disabled=tuple(passes)))

        if not fired or not cures(fired):
            return f"{inherited}It is ONNX Runtime's own, and no pass that can be turned off is behind it.", ""
        name = fired[bisect_left(range(len(fired) - 1), True, key=lambda n: cures(fired[: n + 1]))]
        return (
            f"{inherited}It comes from ONNX Runtime's pass {name}, and "
            f"InferenceSession(…, disabled_optimizers={[name]}) turns that off."
        ), name

    def faults(self, places: Places, provider: Provider) -> list[Finding]:
        """Returns those of the finding's own kind that these nodes show alone."""
        key, feeds = (places, repr(provider)), self.feeds(places)
        if feeds and key not in self._faults:
            side = self._side.using(provider).derived(feeds, None, "a part of the graph")
            try:
                found = self._trial.derive(
                    self._trial.reference.derived(feeds), [side], INTERFACE, VALUES, repeat=1
                ).findings
            except JobError:
                found = []
            self._faults[key] = [each for each in found if causes.is_silent(each) == causes.is_silent(self._finding)]
        return self._faults.get(key, [])

    def _fails(self, places: Places) -> bool:
        return bool(places and self.faults(places, self._side.provider))

    def _feeds(self, places: Places) -> Feeds | None:
        try:
            return self._cutter.feeds(places)
        except JobError:
            return None
