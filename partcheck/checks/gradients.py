"""Turns the judgement of a training pass into findings."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from partcheck.checks.values import describe
from partcheck.errors import listing
from partcheck.ir.graph import Graph
from partcheck.numerics.judgement import Judgement, Status
from partcheck.protocol.facts import Quantity
from partcheck.results.finding import INPUT_ORDER, Finding, Kind

_REQUESTS = {"write": "", "add": " with grad_req add", "null": " while the others have grad_req null"}


def check_training(graph: Graph, judged: Mapping[Quantity, Judgement]) -> Iterator[Finding]:
    wrong = {quantity: judgement for quantity, judgement in judged.items() if judgement.status is Status.WRONG}
    outputs = {graph.label(graph.heads[int(q.name)]): j for q, j in wrong.items() if q.kind == "output"}
    if outputs:  # All else follows from these.
        yield _finding("values", outputs, "In a training pass, these outputs are wrong", "wrong outputs in training")
        return
    if aux := {q.name: j for q, j in wrong.items() if q.kind == "aux"}:
        yield _finding("values", aux, "A training step updates these states wrongly", "wrong auxiliary-state updates")
    for request, condition in _REQUESTS.items():
        if gradients := {q.name: j for q, j in wrong.items() if (q.kind, q.request) == ("gradient", request)}:
            notes = {judgement.note.partition(" of ")[0] for judgement in gradients.values()}
            special = {"all zeros": f"gradients are all zeros{condition}", "the gradient": INPUT_ORDER}
            cause = (len(notes) == 1 and special.get(notes.pop())) or f"wrong gradients{condition}"
            yield _finding("gradients", gradients, f"The gradients of these inputs are wrong{condition}", cause)
            return


def training_doubts(judged: Mapping[Quantity, Judgement]) -> Iterator[str]:
    if names := dict.fromkeys(q.name for q, judgement in judged.items() if judgement.status is Status.UNDECIDED):
        yield (
            f"The gradients of {listing(names)} differ by about as much as kinks that cannot be traced would move "
            "them, in max pooling or a fused RNN, say. Try another --seed or a smaller batch."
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
