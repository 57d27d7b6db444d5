"""Whether the values were alive. Agreement on tensors that ignore the data proves nothing."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from partcheck.errors import listing
from partcheck.ir import operators
from partcheck.ir.blob import Spec
from partcheck.ir.graph import Graph, Tensor
from partcheck.numerics.sketch import has_changed

#: Healthy detectors reach 95% or more: only a few masks and filler values stay the same from picture to picture.
LEAST_COVERAGE = 0.9
_COSTLY_TO_READ = 1 << 16


@dataclass(frozen=True)
class Liveness:
    #: The operators whose values the data can reach, and those of them that did change with it.
    downstream: frozenset[int]
    live: frozenset[int]
    #: The outputs that the data can reach, and that did not change with it.
    dead_outputs: tuple[Tensor, ...] = ()


@dataclass(frozen=True)
class Coverage:
    taken: int
    live: int
    #: Why this is no proof, if it is none.
    doubt: str | None


def implied_liveness(graph: Graph, specs: Mapping[Tensor, Spec], data: Collection[str]) -> dict[int, int]:
    """Large tensors that need not be read, each with its one reader: if a layer changed, so did its only input."""
    heads = {head.node for head in graph.heads}
    weights = {place for place, node in graph.variables() if node.name not in data}
    return {
        place: readers[0][0]
        for place, readers in enumerate(graph.readers())
        if len(readers) == 1 and place not in heads and not graph.nodes[place].is_variable
        if Tensor(place) in specs and specs[Tensor(place)].nbytes >= _COSTLY_TO_READ
        if (reader := graph.nodes[readers[0][0]]).op in (*operators.DENSE, "LeakyReLU", "clip")
        if all(source.node == place or source.node in weights for source in reader.inputs)
    }


def find_liveness(
    graph: Graph, data: Collection[str], sketches: Sequence[Mapping[Tensor, bytes]], implied: Mapping[int, int]
) -> Liveness:
    first, second = sketches
    sources = {place for place, node in graph.variables() if node.name in data}
    read = {tensor.node for tensor in operators.read_tensors(graph)}
    downstream = (graph.downstream(sources, operators.value_inputs) - sources) & read
    changed = {tensor for tensor in first.keys() & second.keys() if has_changed(first[tensor], second[tensor])}
    live = {tensor.node for tensor in changed}
    for place in sorted(implied, reverse=True):
        live.update([place] if implied[place] in live else [])
    dead_outputs = tuple(head for head in graph.heads if head.node in downstream and head not in changed)
    return Liveness(frozenset(downstream), frozenset(downstream & live), dead_outputs)


def check_coverage(graph: Graph, liveness: Liveness, taken: Collection[int], compared: Collection[Tensor]) -> Coverage:
    relevant = liveness.downstream & set(taken)
    seen = relevant & _seen(graph, liveness, compared)
    doubt = None
    if len(seen) < LEAST_COVERAGE * len(relevant):
        deaths = listing(graph.names(_deaths(graph, liveness, relevant - seen)), 3)
        doubt = (
            f"Values stop depending on the data at {deaths}. "
            f"Only {len(seen)} of the {len(relevant)} operators under test respond to it, so a fault could hide."
        )
    return Coverage(len(relevant), len(relevant & liveness.live), doubt)


def unproved_outputs(
    graph: Graph, liveness: Liveness, taken: Collection[int], dead: Collection[Tensor], compared: Collection[Tensor]
) -> Iterator[str]:
    """A doubt for each output that the candidate has a part in, and that is `dead` or was never `compared`."""
    for head in dict.fromkeys(graph.heads):
        if (head in dead or head not in compared) and not set(taken).isdisjoint(graph.producers([head])):
            if head in dead:
                deaths = listing(graph.names(_deaths(graph, liveness, [head.node])), 3) or graph.label(head)
                yield (
                    f"Output {graph.label(head)} is the same whatever the data, so its agreement proves nothing. "
                    f"Values stop depending on the data at {deaths}."
                )
            else:
                yield f"Output {graph.label(head)} was not compared: an operator before it varies from run to run."


def _seen(graph: Graph, liveness: Liveness, compared: Collection[Tensor]) -> set[int]:
    """The live operators from which live ones lead to a tensor that was compared."""
    seen = {tensor.node for tensor in compared} & liveness.live
    for place in sorted(liveness.live, reverse=True):
        if place in seen:
            seen.update(s.node for s in operators.value_inputs(graph.nodes[place]) if s.node in liveness.live)
    return seen


def _deaths(graph: Graph, liveness: Liveness, unseen: Collection[int]) -> list[int]:
    """The first operators that stay the same, on the paths through the unseen ones."""
    dead = liveness.downstream - liveness.live
    related = {*graph.producers(map(Tensor, unseen)), *graph.downstream(unseen, operators.value_inputs)}
    return [
        place
        for place in sorted(dead & related)
        if not any(source.node in dead for source in operators.value_inputs(graph.nodes[place]))
    ]
