"""Turns the comparisons of a replay into findings: one for each region or node that is wrong on its own inputs."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence

from partcheck.diagnostics.interface import is_allowed
from partcheck.errors import counted, listing
from partcheck.ir.graph import Graph
from partcheck.ir.partition import Region
from partcheck.numerics import ties
from partcheck.numerics.judgement import BEHIND, NEAR, Judgement, Status
from partcheck.numerics.precision import SMALL_ERROR, Tolerance, coarsest
from partcheck.protocol.facts import Comparison
from partcheck.results import causes
from partcheck.results.finding import Finding

_MOST_NAMED = 6
_ADVICE = {NEAR: "", BEHIND: " A run with --shape or --input for that case can settle it."}


def having(status: Status, comparisons: Iterable[Comparison]) -> list[Comparison]:
    return [comparison for comparison in comparisons if comparison.judgement.status is status]


def is_slight(finding: Finding) -> bool:
    """Says whether its error is no more than an approximation might have."""
    return finding.error is not None and finding.error <= SMALL_ERROR


def check_values(graph: Graph, regions: Sequence[Region], comparisons: Iterable[Comparison]) -> Iterator[Finding]:
    region_of = {place: region for region in regions for place in region.nodes}
    groups: dict[Region | int, list[Comparison]] = {}
    for comparison in having(Status.WRONG, comparisons):
        # A node that reads a region's inner tensor is wrong because of that region.
        culprits = [region_of[place] for place in reversed(comparison.nodes) if place in region_of]
        groups.setdefault(culprits[0] if culprits else comparison.tensor.node, []).append(comparison)
    for culprit, group in groups.items():
        worst = max(group, key=lambda comparison: (comparison.judgement.error, comparison.output is not None))
        places = tuple(sorted({place for comparison in group for place in comparison.nodes}))
        outside = [place for place in places if isinstance(culprit, Region) and place not in culprit.nodes]
        blame = _blame(graph.names(place for place in places if place not in outside), culprit, graph.names(outside))
        yield Finding(
            kind="values",
            names=_output_names(graph, group),
            nodes=graph.names(places),
            places=places,
            message=f"The candidate's {_tensor(graph, worst)} is wrong: {describe(worst.judgement)}.{blame}",
            cause=causes.wrong_values_from(culprit.op) if isinstance(culprit, Region) else causes.WRONG_VALUES,
            error=worst.judgement.error,
            budget=worst.judgement.budget,
            worst=_worst_element(worst.judgement),
        )


def symptom(finding: Finding) -> str:
    """Returns a finding's message without the part that places the fault."""
    return finding.message.partition(" The fault lies")[0]


def _blame(nodes: Sequence[str], culprit: Region | int, outside: Sequence[str]) -> str:
    where = listing(nodes, _MOST_NAMED)
    if isinstance(culprit, Region):
        size = counted(len(culprit.nodes), "node")
        where = f"{where} in region {culprit.name}" if len(nodes) <= _MOST_NAMED else f"region {culprit.name} ({size})"
    where += f", or in {listing(outside, _MOST_NAMED)} beside it" * bool(outside)
    return f" The fault lies in {where}: the reference was given the same inputs there." if nodes else ""


def check_untapped(graph: Graph, comparisons: Iterable[Comparison], may_race: bool = True) -> Iterator[Finding]:
    """For outputs that were right while tensors were being read along the way, and differ when none are."""
    if wrong := having(Status.WRONG, comparisons):
        worst = max(wrong, key=lambda comparison: comparison.judgement.error)
        why = "makes MXNet wait for each operator. That points to a race" if may_race else "undoes some optimisations"
        yield Finding(
            kind="values",
            names=_output_names(graph, wrong),
            message=(
                f"As a user runs it, the candidate's {_tensor(graph, worst)} is wrong: {describe(worst.judgement)}. "
                f"It is right with inner tensors read, which {why}."
            ),
            cause=causes.RACE if may_race else causes.OPTIMISED,
            error=worst.judgement.error,
            budget=worst.judgement.budget,
            worst=_worst_element(worst.judgement),
        )


def hidden(finding: Finding) -> Finding:
    message = f"{finding.message} That counts even if a later step, such as argmax or NMS, hides it."
    return finding.but(message=message)


def with_precision_hint(
    findings: list[Finding], ours: Collection[str], theirs: Collection[str], tolerance: Tolerance
) -> list[Finding]:
    """`ours` and `theirs` are the dtypes in the reference and in the candidate."""
    dtype = next((dtype for dtype in ("bfloat16", "float16") if dtype in theirs), "")
    if tolerance.explicit or not dtype or coarsest([dtype]) <= coarsest([*ours, tolerance.precision or ""]):
        return findings
    hint = f"The candidate computes in {dtype}. If that is on purpose, use --precision {dtype}."
    return [
        each.but(message=f"{each.message} {hint}") if each.kind in ("values", "dtype") else each for each in findings
    ]


def unused_precision(dtypes: Collection[str], tolerance: Tolerance) -> Iterator[str]:
    """`dtypes` are those of two models that no backend runs."""
    if tolerance.precision and tolerance.precision not in dtypes:
        yield (
            f"Neither model computes in {tolerance.precision}, so --precision only widened the budget. "
            "MXNet drops AMP's casts from a model unless it is saved with remove_amp_cast=False."
        )


def check_inputs_kept(graph: Graph, comparisons: Iterable[Comparison], allowed: Sequence[str]) -> Iterator[Finding]:
    by_input: dict[str, list[Comparison]] = {}
    for comparison in comparisons:
        by_input.setdefault(graph.label(comparison.tensor), []).append(comparison)
    wrong = {
        name: group
        for name, group in by_input.items()
        if having(Status.WRONG, group) == group and not is_allowed(name, allowed)
    }
    if wrong:
        places = tuple(sorted({place for group in wrong.values() for each in group for place in each.nodes}))
        yield Finding(
            kind="values",
            names=tuple(wrong),
            nodes=graph.names(places),
            places=places,
            message=f"The candidate overwrote its input {listing(wrong)}, read by {listing(graph.names(places))}.",
            cause=causes.OVERWRITTEN_INPUT,
        )


def mixup_finding(mixup: dict[str, str], symptoms: Sequence[Finding]) -> Finding:
    return Finding(
        kind="values",
        names=tuple(sorted(mixup)),
        nodes=tuple(dict.fromkeys(node for finding in symptoms for node in finding.nodes)),
        places=tuple(sorted({place for finding in symptoms for place in finding.places})),
        message=(
            "The results are wrong: they are exactly what the original gives with these inputs exchanged. "
            "Partitioning changed their depth-first (DFS) order, and values were handed over by position."
        ),
        cause=causes.INPUT_ORDER,
        table=(("input", "got the values of"), *mixup.items()),
    )


def doubts(graph: Graph, comparisons: Iterable[Comparison]) -> Iterator[str]:
    for comparison in having(Status.UNDECIDED, comparisons):
        advice = _ADVICE.get(comparison.judgement.note, " Try smaller regions, or another --seed.")
        told = describe(comparison.judgement)
        yield f"Whether {graph.label(comparison.tensor)} is right could not be decided: {told}.{advice}"


def remarks(graph: Graph, comparisons: Sequence[Comparison]) -> Iterator[str]:
    if unstable := {place for comparison in comparisons for place in comparison.unstable}:
        ops = listing(sorted({graph.nodes[place].op for place in unstable}))
        yield (
            f"{ops} is unstable: unpartitioned, and on the same inputs, {listing(graph.names(unstable))} gives other "
            "results from run to run. What depends on it was not compared."
        )
    if tied := {each.tensor.node for each in comparisons if each.judgement.note == ties.NOTE}:
        yield f"At {listing(graph.names(tied))}, {ties.NOTE}, which MXNet leaves open."
    for status, how in (
        (Status.RANDOM, "These nodes are random, so they were compared by distribution"),
        (Status.SENSITIVE, "Off by more than usual, but accepted, as rounding alone moves the reference as far"),
    ):
        if nodes := {comparison.tensor.node for comparison in having(status, comparisons)} - tied:
            yield f"{how}: {listing(graph.names(nodes))}."


def describe(judgement: Judgement) -> str:
    if judgement.worst is None:
        return judgement.note
    note = f" ({judgement.note})" if judgement.note else ""
    error = f"error {judgement.error:.2g}, where rounding explains {judgement.budget:.2g}{note}"
    return f"{error}. {_worst_element(judgement)}"


def _worst_element(judgement: Judgement) -> str:
    if judgement.worst is None:
        return ""
    position, got, expected, off, size = judgement.worst
    worst = f"the worst, at {list(position)}, is {got:.7g}; expected {expected:.7g}"
    return f"{off:,} of {size:,} elements are off, and {worst}"


def _tensor(graph: Graph, comparison: Comparison) -> str:
    label = graph.label(comparison.tensor)
    return f"tensor {label}" if comparison.output is None else f"output {comparison.output} ({label})"


def _output_names(graph: Graph, comparisons: Iterable[Comparison]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(graph.label(each.tensor) for each in comparisons if each.output is not None))
