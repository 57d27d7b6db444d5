"""The candidate takes the same inputs, in the same roles, and gives as many outputs."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase

from partcheck.errors import counted, listing
from partcheck.ir.graph import Graph
from partcheck.protocol.facts import Bound
from partcheck.results import causes
from partcheck.results.finding import Finding


def check_interface(graph: Graph, aux: Collection[str], bound: Bound, allowed: Sequence[str]) -> Iterator[Finding]:
    if bound.arguments is None:
        return
    before, after = set(graph.input_names()), {*bound.arguments, *bound.aux}
    changes = {
        causes.LOST_INPUTS: before - after,
        causes.GAINED_INPUTS: after - before,
        causes.STATES_BECAME_ARGUMENTS: set(aux) & set(bound.arguments),
        causes.ARGUMENTS_BECAME_STATES: before & set(bound.aux) - set(aux),
    }
    yield from unallowed_changes(changes, allowed)
    if bound.output_count != len(graph.heads):
        yield changed_output_count(graph, bound.output_count)


def unallowed_changes(changes: Mapping[str, Collection[str]], allowed: Sequence[str]) -> Iterator[Finding]:
    """`changes` has the names of inputs, by cause."""
    for change, changed in changes.items():
        if names := tuple(sorted(name for name in changed if not is_allowed(name, allowed))):
            yield changed_inputs(change, names)


def changed_inputs(change: str, names: tuple[str, ...]) -> Finding:
    message = f"The candidate {change}: {listing(names)}. If that is on purpose, use --allow-interface-change."
    return Finding(kind="interface", names=names, message=message, cause=change)


def unfilled_inputs(names: tuple[str, ...]) -> Finding:
    message = f"The quantised model has new inputs, and no values for them: {listing(names)}."
    return Finding(kind="interface", names=names, message=message, cause=causes.GAINED_INPUTS)


def changed_output_count(graph: Graph, count: int) -> Finding:
    return Finding(
        kind="interface",
        names=tuple(map(graph.label, graph.heads)),
        message=f"The candidate has {counted(count, 'output')}, and the reference {len(graph.heads)}.",
        cause=causes.OUTPUT_COUNT,
    )


def is_allowed(name: str, patterns: Sequence[str]) -> bool:
    return any(name == pattern or fnmatchcase(name, pattern) for pattern in patterns)


def moved_inputs(graph: Graph, order: Sequence[str]) -> list[str]:
    """The inputs whose place in DFS order the partitioning changed. That alone is no fault."""
    before = graph.input_names()
    if sorted(before) != sorted(order):
        return []
    return [ours for ours, theirs in zip(before, order) if ours != theirs]
