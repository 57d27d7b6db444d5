"""Draws the examples of each probe: the sizes at which it is tried, the likeliest to fail first."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count, islice

from partcheck.engine.effort import AT_ONCE, affordable
from partcheck.engine.probes import sizes
from partcheck.engine.probes.cutting import Probe
from partcheck.engine.probes.sizes import Size
from partcheck.engine.trial import Trial
from partcheck.ir import surgery
from partcheck.ir.graph import Graph
from partcheck.numerics.edge_values import Bounds
from partcheck.protocol.jobs import Choose

_FEWEST_SIZES, _MOST_SIZES = 2, {"quick": 2, "normal": 12, "thorough": 32}
# All of one example's passes take as long as this many multiplications.
_COST_OF_AN_EXAMPLE = 6e7
# A probe with fewer elements than this is tried at the model's own size too.
_CHEAP = 50_000
# In one batch. A smaller one spends its time on starting processes.
_FEWEST_NODES, _MOST_NODES = 80, 600


@dataclass(frozen=True, eq=False)
class Example:
    """A probe at one size."""

    probe: Probe
    graph: Graph
    #: None is for the model's own.
    size: Size | None = None
    #: Ends the names of its inputs, so that the examples of one probe can share a graph.
    suffix: str = ""

    @property
    def is_first(self) -> bool:
        """Whether it is the one of its probe that also gets new weights. A cache is as stale at one size as at any."""
        return self.size in (sizes.ODD, None)

    @property
    def bounds(self) -> Mapping[str, Bounds]:
        return {name + self.suffix: limits for name, limits in self.probe.bounds.items()}


class Examples:
    def __init__(self, trial: Trial) -> None:
        self._trial, self._numbers = trial, count()

    def drawn(self, probes: Sequence[Probe]) -> list[Example]:
        """Returns as many as the effort pays for, size by size."""
        scope, free = self._trial.scope, [probe for probe in probes if not probe.is_rigid]
        given = [Example(probe, probe.graph) for probe in probes if probe.is_rigid]
        if scope.fixed_shape:
            return given + self.like_the_models(free)
        likely = [probe for probe in free if not probe.is_unlikely]
        cost = _COST_OF_AN_EXAMPLE * len(likely)
        rounds = affordable(scope.effort, cost, _FEWEST_SIZES, _MOST_SIZES[scope.effort])
        # The reference's own kernels are no worse at one size than at another.
        is_regrouped = self._trial.candidate.only_regroups
        drawn = list(islice(sizes.drawn(self._trial.reference.model.inputs.seed), 1 if is_regrouped else rounds))
        wanted = [
            (probe, size)
            for number, size in enumerate(drawn)
            for probe in free
            # A chain gets fewer sizes than its operators do, and one that nobody would fuse gets the first alone.
            if number < (1 if probe.is_unlikely else max(_FEWEST_SIZES, rounds // min(3, probe.length)))
        ]
        if len(drawn) > _FEWEST_SIZES:
            wanted += [(p, size) for p in free if p.length == 1 for size in sizes.every_remainder(p.graph)]
        cheap = [] if is_regrouped else [probe for probe in likely if sizes.elements(probe.graph) <= _CHEAP]
        return given + self.at([*wanted, *((probe, None) for probe in cheap)])

    def like_the_models(self, probes: Sequence[Probe]) -> list[Example]:
        return self.at([(probe, None) for probe in probes])

    def at(self, wanted: Sequence[tuple[Probe, Size | None]]) -> list[Example]:
        """Returns each probe as near to its size as inference accepts. Sizes that come to the same are tried once."""
        choices = [self._variants(probe.graph, size) for probe, size in wanted]
        found: dict[object, Example] = {}
        for (probe, size), graphs, number in zip(wanted, choices, self._accepted(choices)):
            if number >= 0:
                graph, suffix = graphs[number], f"_{next(self._numbers)}"
                renamed = {place: replace(node, name=node.name + suffix) for place, node in graph.variables()}
                key = probe, tuple(tuple(sorted(node.attrs.items())) for node in graph.nodes)
                found.setdefault(key, Example(probe, surgery.with_nodes(graph, renamed), size, suffix))
        return list(found.values())

    def smaller(self, example: Example) -> list[Example]:
        """Returns it with one of its lengths at a time made less, the least first."""
        size = example.size
        lesser = (
            size._replace(**{axis: length})
            for axis, own in (size._asdict().items() if size else ())
            for length in sizes.LENGTHS
            if size and length < own
        )
        return self.at([(example.probe, each) for each in (size, *lesser)])[1:]

    def _variants(self, graph: Graph, size: Size | None) -> list[Graph]:
        if size:
            # Another kernel for NMS may fail only on a full list.
            is_regrouped = self._trial.candidate.only_regroups
            return list(sizes.variants(sizes.with_fewer_boxes(graph) if is_regrouped else graph, size))
        return [graph] if self._trial.scope.fixed_shape else sizes.like_the_models(graph)

    def _accepted(self, choices: list[list[Graph]]) -> list[int]:
        chosen: list[int] = []
        while len(chosen) < len(choices):
            job = Choose(choices[len(chosen) :], sizes.MOST_ELEMENTS)
            outcome = self._trial.reference.model.attempt(job, "choosing sizes for edge cases")
            chosen += [*(outcome.value or []), *([-1] if outcome.failure else [])]
        return chosen


def batches(examples: Sequence[Example]) -> Iterator[list[Example]]:
    """Groups examples into graphs that bind quickly and fit in memory. Those that run at once are alike in size."""
    total = sum(len(example.graph.nodes) for example in examples)
    waves = total // (AT_ONCE * _MOST_NODES) + 1
    most_nodes = max(_FEWEST_NODES, total / (AT_ONCE * waves))
    batch: list[Example] = []
    nodes = elements = 0
    for example in examples:
        if batch and (nodes > most_nodes or elements > sizes.MOST_ELEMENTS):
            yield batch
            batch, nodes, elements = [], 0, 0
        batch.append(example)
        nodes, elements = nodes + len(example.graph.nodes), elements + sizes.elements(example.graph)
    if batch:
        yield batch
