"""What is said of a quantised model besides its kernels: ranges that are too small, and the precision that it loses."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence

from partcheck.diagnostics.values import having
from partcheck.errors import counted, listing
from partcheck.ir.graph import Graph, Tensor
from partcheck.numerics.judgement import Status
from partcheck.numerics.quanta import decibels
from partcheck.protocol.facts import HALVED, SATURATED, Comparison, Loss
from partcheck.results import causes
from partcheck.results.finding import Finding
from partcheck.results.report import LayerPrecision, PrecisionRecord

_COSTLIEST = 3
_SHORTCUTS = {
    SATURATED: "16-bit sums saturate in {}, as on any processor without VNNI.",
    HALVED: "Weights keep only 7 bits in {}, as for signed data on any processor without VNNI.",
}


def check_ranges(graph: Graph, comparisons: Iterable[Comparison]) -> Iterator[Finding]:
    for tensor, _, judgement, places, *_ in having(Status.WRONG, comparisons):
        worst = judgement.worst
        assert worst
        yield Finding(
            kind="range",
            nodes=graph.names(places),
            places=places,
            message=(
                f"The integers for {graph.label(tensor)} cannot hold the float result: {judgement.note}. "
                f"{worst.off:,} of {worst.size:,} elements are lost, and the worst, at {list(worst.position)}, "
                f"becomes {worst.got:.7g} from {worst.expected:.7g}. That concerns {listing(graph.names(places))}."
            ),
            cause=causes.RANGE,
            error=judgement.error,
            budget=judgement.budget,
        )


def range_doubts(graph: Graph, comparisons: Iterable[Comparison]) -> Iterator[str]:
    for first in having(Status.UNDECIDED, comparisons)[:1]:
        yield (
            f"The data does not suit {graph.label(first.tensor)}: {first.judgement.note}. "
            "Give the calibration data with --input. If this is that data, the range is wrong."
        )


def renamed_doubt(kernels: Sequence[str]) -> Iterator[str]:
    if kernels:
        yield (
            f"No values were compared: the float model has no node of the name that {listing(kernels, 3)} stands for. "
            "Compare with the very model that was quantised, or hold the outputs to float with --rtol and --atol."
        )


def unstudied_doubt(graph: Graph, places: Sequence[int]) -> Iterator[str]:
    if ops := sorted({graph.nodes[place].op for place in places}):
        yield (
            f"The integer form of {listing(graph.names(places))} was not judged: partcheck does not know how "
            f"quantised {listing(ops)} rounds. Keep that in float with --quantize excluded_sym_names=…, "
            "or hold the outputs to float with --rtol and --atol."
        )


def shortcut_remarks(graph: Graph, shortcuts: Mapping[Tensor, str]) -> Iterator[str]:
    for shortcut, text in _SHORTCUTS.items():
        if places := [tensor.node for tensor, taken in shortcuts.items() if taken == shortcut]:
            yield text.format(listing(graph.names(places), 3)) + " That costs precision, and is no fault."


def precision_record(graph: Graph, losses: Sequence[Loss]) -> PrecisionRecord:
    def rounded(signal: float, error: float) -> float | None:
        return round(level, 1) if math.isfinite(level := decibels(signal, error)) else None

    exits = [loss.total for loss in losses if loss.is_exit]
    layers = [
        LayerPrecision(graph.names(loss.nodes), loss.nodes, rounded(*loss.own), rounded(*loss.total)) for loss in losses
    ]
    return PrecisionRecord(rounded(sum(each[0] for each in exits), sum(each[1] for each in exits)), layers)


def precision_remark(record: PrecisionRecord) -> Iterator[str]:
    ranked = sorted((layer.own_db, layer.nodes[0]) for layer in record.layers if layer.own_db is not None)[:_COSTLIEST]
    if record.db is not None and ranked:
        costs = listing(f"{name} ({level} dB)" for level, name in ranked)
        yield (
            f"Against float, what leaves the {counted(len(record.layers), 'quantised layer')} keeps {record.db} dB. "
            f"On their own inputs, these lose most: {costs}. "
            f"--quantize excluded_sym_names={','.join(name for _, name in ranked)} would spare them."
        )
