"""Keeps what is needed to debug a wrong value: the inputs of its nodes, and both sides' results."""

from __future__ import annotations

import msgspec
import numpy as np

from partcheck.engine.reference import Reference
from partcheck.engine.scenarios import Pass
from partcheck.ir import surgery
from partcheck.protocol.facts import Observed
from partcheck.results.finding import Finding


def with_tensors(
    reference: Reference, each: Pass, observed: Observed, finding: Finding, suspect: int | None
) -> Finding:
    """They go to a scratch folder, since it is not yet known which findings will be reported."""
    graph, folder = reference.graph, reference.session.new_path()
    seen = {tensor: taps[0] for tensor, taps in observed.taps.items()} | dict(zip(graph.heads, observed.outputs))
    theirs = {tensor: each_seen.blob for tensor, each_seen in seen.items() if each_seen.blob}
    places = [place for place in finding.places if suspect in (None, place)]
    sources = surgery.sources_of(graph, places)
    results = [tensor for tensor in theirs if tensor.node in places]
    if not results:
        return finding
    ours = reference.values_of(each, observed, {*sources, *results})
    given = {source: each.step.feeds[graph.label(source)] for source in sources if graph.nodes[source.node].is_variable}
    carried = {tensor: blob for tensor, blob in theirs.items() if tensor in observed.taps}
    folder.mkdir()
    for name, tensors, blobs in (
        ("inputs", sources, ours | carried | given),
        ("expected", results, ours),
        ("got", results, theirs),
    ):
        # Numbered, since names can repeat.
        arrays = {f"{number} {graph.label(tensor)}": blobs[tensor].load() for number, tensor in enumerate(tensors)}
        np.savez(folder / f"{name}.npz", **arrays)
    return msgspec.structs.replace(finding, saved=str(folder))
