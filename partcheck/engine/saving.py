"""Keeps what is needed to debug a wrong value: the inputs of its nodes, and both sides' results."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from partcheck.engine.scenarios import ForwardRun
from partcheck.ir import surgery
from partcheck.ir.blob import Array
from partcheck.ir.graph import Tensor
from partcheck.numerics.quanta import Held
from partcheck.protocol.facts import Observed
from partcheck.results.finding import Finding

if TYPE_CHECKING:
    from partcheck.engine.reference import Reference
    from partcheck.engine.trial import Trial


class Evidence(NamedTuple):
    """By the original's tensors."""

    inputs: Mapping[Tensor, Held]
    expected: Mapping[Tensor, Held]
    got: Mapping[Tensor, Held]
    #: Where a quantised graph holds what was got.
    forms: Mapping[Tensor, Tensor] = {}


def with_tensors(trial: Trial, run: ForwardRun, observed: Observed, finding: Finding) -> Finding:
    """Writes them to a scratch folder, since it is not yet known which findings will be reported."""
    graph, folder = trial.reference.graph, trial.reference.session.new_path()
    places = [place for place in finding.places if trial.scope.suspect in (None, place)]
    evidence = trial.candidate.evidence(trial.reference, run, observed, finding, places)
    if not evidence:
        return finding
    folder.mkdir()
    for name, tensors in (("inputs", evidence.inputs), ("expected", evidence.expected), ("got", evidence.got)):
        # Numbered, since names can repeat.
        labelled = ((f"{number} {graph.label(tensor)}", held) for number, (tensor, held) in enumerate(tensors.items()))
        np.savez(folder / f"{name}.npz", **dict(pair for label, held in labelled for pair in _arrays(label, held)))
    return finding.but(saved=str(folder))


def float_evidence(reference: Reference, run: ForwardRun, observed: Observed, places: list[int]) -> Evidence | None:
    graph = reference.graph
    seen = {tensor: taps[0] for tensor, taps in observed.taps.items()} | dict(zip(graph.heads, observed.outputs))
    theirs = {tensor: each_seen.blob for tensor, each_seen in seen.items() if each_seen.blob}
    sources = surgery.sources_of(graph, places)
    results = [tensor for tensor in theirs if tensor.node in places]
    if not results:
        return None
    ours = reference.values_of(run, observed, {*sources, *results})
    given = {source: run.step.feeds[graph.label(source)] for source in sources if graph.nodes[source.node].is_variable}
    carried = {tensor: blob for tensor, blob in theirs.items() if tensor in observed.taps}
    inputs, expected, got = (
        {tensor: Held(blobs[tensor].load()) for tensor in tensors}
        for tensors, blobs in ((sources, ours | carried | given), (results, ours), (results, theirs))
    )
    return Evidence(inputs, expected, got)


def _arrays(label: str, held: Held) -> Iterator[tuple[str, Array]]:
    yield label, held.real
    if held.scale:
        yield f"{label} codes", held.array
        yield f"{label} range", np.array([held.scale.low, held.scale.high], "float32")
