"""Shapes and dtypes follow input names, not DFS order."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

from partcheck.diagnostics.interface import is_allowed
from partcheck.errors import counted
from partcheck.ir.blob import Spec
from partcheck.ir.graph import Graph
from partcheck.protocol.facts import Bound, Signature, Specs
from partcheck.results import causes
from partcheck.results.finding import Finding

Aspect = Literal["shape", "dtype"]
_ASPECTS: tuple[Aspect, ...] = ("shape", "dtype")


def check_shapes(graph: Graph, signature: Signature, bound: Bound, allowed: Sequence[str]) -> Iterator[Finding]:
    order = bound.partition.input_order if bound.partition else ()
    mixups = positional_mixups(graph.input_names(), order, set(bound.aux))
    needs = {name: spec for name, spec in signature.inputs.items() if not is_allowed(name, allowed)}
    for aspect in _ASPECTS:
        for source, specs in (("the bound executor", bound.allocated), ("inference", bound.inferred)):
            finding = specs and (
                _check_inputs(aspect, source, needs, specs, mixups)
                or _check_outputs(aspect, source, graph, signature, specs.outputs)
            )
            if finding:
                yield finding
                break


def check_output_forms(
    source: str, graph: Graph, signature: Signature, outputs: Sequence[Spec], any_dtype: bool
) -> list[Finding]:
    """`any_dtype` is for another model that computes in less precision on purpose."""
    aspects = _ASPECTS[:1] if any_dtype else _ASPECTS
    return [finding for aspect in aspects if (finding := _check_outputs(aspect, source, graph, signature, outputs))]


def _check_outputs(
    aspect: Aspect, source: str, graph: Graph, signature: Signature, outputs: Sequence[Spec]
) -> Finding | None:
    rows = [
        (graph.label(head), str(getattr(signature.tensors[head], aspect)), str(getattr(got, aspect)))
        for head, got in zip(graph.heads, outputs)
        if head in signature.tensors and _differ(aspect, signature.tensors[head], got)
    ]
    if not rows:
        return None
    return Finding(
        kind=aspect,
        names=tuple(row[0] for row in rows),
        message=f"{source.capitalize()} gives {counted(len(rows), 'output')} the wrong {aspect}.",
        cause=causes.wrong_output(aspect),
        table=(("output", "needs", "got"), *rows),
    )


def _check_inputs(
    aspect: Aspect, source: str, needs: Mapping[str, Spec], specs: Specs, owners: Sequence[Mapping[str, str]]
) -> Finding | None:
    wrong = {name: got for name, got in specs.inputs if name in needs and _differ(aspect, needs[name], got)}
    if not wrong:
        return None
    rows = [(name, str(getattr(needs[name], aspect)), str(getattr(got, aspect))) for name, got in wrong.items()]
    header: tuple[str, ...] = ("input", "needs", "got")
    message = f"{source.capitalize()} gives {counted(len(wrong), 'input')} the wrong {aspect}."
    for owner in owners:
        if all(
            owner.get(name) in needs and not _differ(aspect, needs[owner[name]], got) for name, got in wrong.items()
        ):
            message += " Partitioning changed the DFS order of these inputs, and results came back by position."
            table = ((*header, "which belongs to"), *((*row, owner[row[0]]) for row in rows))
            return Finding(kind=aspect, names=tuple(wrong), message=message, cause=causes.INPUT_ORDER, table=table)
    return Finding(
        kind=aspect, names=tuple(wrong), message=message, cause=causes.wrong_input(aspect), table=(header, *rows)
    )


def positional_mixups(before: Sequence[str], after: Sequence[str], aux: set[str]) -> list[dict[str, str]]:
    """Each way to confuse two input orders: for every input that moved, the one that it is taken for."""
    if sorted(before) != sorted(after):
        return []

    def moves(names: set[str]) -> dict[str, str]:
        pairs = zip((name for name in before if name in names), (name for name in after if name in names))
        return {ours: theirs for ours, theirs in pairs if ours != theirs}

    arguments, states = moves(set(before) - aux), moves(aux)
    forward = [arguments | states, arguments, states, moves(set(before))]
    mixups = forward + [{theirs: ours for ours, theirs in mixup.items()} for mixup in forward]
    return [mixup for number, mixup in enumerate(mixups) if mixup and mixup not in mixups[:number]]


def _differ(aspect: Aspect, needed: Spec, got: Spec) -> bool:
    return bool(getattr(needed, aspect) != getattr(got, aspect))
