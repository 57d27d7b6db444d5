"""Turns the judgement of a training pass into findings."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from partcheck.diagnostics.values import describe
from partcheck.errors import listing
from partcheck.ir.graph import Graph
from partcheck.numerics.judgement import Judgement, Status
from partcheck.protocol.facts import Quantity, TrainingJudged
from partcheck.results import causes
from partcheck.results.finding import Finding, Kind


def check_training(graph: Graph, judged: TrainingJudged) -> Iterator[Finding]:
    notes = {q: f"the {owner.kind} of {owner.name}" for q, owner in judged.owners.items()}
    notes |= dict.fromkeys(judged.zeros, "all zeros")
    wrong = {q: j._replace(note=notes.get(q, j.note)) for q, j in judged.judgements.items() if j.status is Status.WRONG}
    outputs = {graph.label(graph.heads[int(q.name)]): j for q, j in wrong.items() if q.kind == "output"}
    if outputs:  # All else follows from these.
        yield _finding("values", outputs, "In a training pass, these outputs are wrong", causes.TRAINING_OUTPUTS)
        return
    if aux := {q.name: j for q, j in wrong.items() if q.kind == "aux"}:
        yield _finding("values", aux, "A training step updates these states wrongly", causes.TRAINING_STATES)
    for request, condition in causes.GRADIENT_CONDITIONS.items():
        if gradients := {q for q in wrong if (q.kind, q.request) == ("gradient", request)}:
            named = {q.name: judgement for q, judgement in wrong.items() if q in gradients}
            cause = _cause(judged, gradients, request)
            yield _finding("gradients", named, f"The gradients of these inputs are wrong{condition}", cause)
            return


def missing_gradients(names: tuple[str, ...]) -> Finding:
    message = f"The candidate gives no gradient for {listing(names)}."
    return Finding(kind="gradients", names=names, message=message, cause=causes.MISSING_GRADIENTS)


def _cause(judged: TrainingJudged, wrong: set[Quantity], request: str) -> str:
    if wrong <= judged.zeros:
        return causes.zero_gradients(request)
    if all(quantity in judged.owners and judged.owners[quantity].kind == "gradient" for quantity in wrong):
        return causes.INPUT_ORDER
    return causes.wrong_gradients(request)


def training_doubts(judged: Mapping[Quantity, Judgement]) -> Iterator[str]:
    if names := dict.fromkeys(q.name for q, judgement in judged.items() if judgement.status is Status.UNDECIDED):
        yield (
            f"The gradients of {listing(names)} differ by about as much as a near tie in max pooling or a fused RNN "
            "would move them. Try another --seed or a smaller batch."
        )


def _finding(kind: Kind, wrong: Mapping[str, Judgement], what: str, cause: str) -> Finding:
    name, worst = max(wrong.items(), key=lambda pair: pair[1].error)
    rows = [(name, f"{each.error:.2g}", f"{each.budget:.2g}", each.note) for name, each in wrong.items()]
    return Finding(
        kind=kind,
        names=tuple(wrong),
        message=f"{what}: {listing(wrong)}. For {name}: {describe(worst)}.",
        cause=cause,
        table=(("name", "error", "rounding explains", "it is" * any(row[3] for row in rows)), *rows),
        error=worst.error,
        budget=worst.budget,
        stage="a training step",
    )
