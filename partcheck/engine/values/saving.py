"""Keeps what is needed to debug a wrong value: the inputs of its nodes, and both sides' results."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import msgspec
import numpy as np

from partcheck.engine.candidate import Candidate
from partcheck.engine.int8.passes import replay_quantised
from partcheck.engine.reference import Reference
from partcheck.engine.scenarios import Pass
from partcheck.ir import surgery
from partcheck.ir.blob import Array
from partcheck.ir.graph import Tensor
from partcheck.numerics.quanta import Scale
from partcheck.protocol.facts import Observed
from partcheck.results.finding import Finding


class Held(NamedTuple):
    """Real numbers or, with a scale, their codes."""

    array: Array
    scale: Scale | None = None

    @property
    def real(self) -> Array:
        return self.scale.real(self.array) if self.scale else self.array


class Evidence(NamedTuple):
    """By the original's tensors."""

    inputs: Mapping[Tensor, Held]
    expected: Mapping[Tensor, Held]
    got: Mapping[Tensor, Held]
    #: Where a quantised graph holds what was got.
    forms: Mapping[Tensor, Tensor] = {}


def with_tensors(
    reference: Reference, candidate: Candidate, each: Pass, observed: Observed, finding: Finding, suspect: int | None
) -> Finding:
    """They go to a scratch folder, since it is not yet known which findings will be reported."""
    graph, folder = reference.graph, reference.session.new_path()
    places = [place for place in finding.places if suspect in (None, place)]
    evidence = (
        quantised_evidence(reference, candidate, each, observed, finding)
        if candidate.quantisation
        else _float_evidence(reference, each, observed, places)
    )
    if not evidence:
        return finding
    folder.mkdir()
    for name, tensors in (("inputs", evidence.inputs), ("expected", evidence.expected), ("got", evidence.got)):
        # Numbered, since names can repeat.
        labelled = ((f"{number} {graph.label(tensor)}", held) for number, (tensor, held) in enumerate(tensors.items()))
        np.savez(folder / f"{name}.npz", **dict(pair for label, held in labelled for pair in _arrays(label, held)))
    return msgspec.structs.replace(finding, saved=str(folder))


def quantised_evidence(
    reference: Reference, candidate: Candidate, each: Pass, observed: Observed, finding: Finding
) -> Evidence | None:
    """For the first wrong tensor of the finding's nodes: an integer kernel's, a change of type's, or a float node's."""
    graph, plan, places = reference.graph, candidate.quantisation, set(finding.places)
    assert plan
    feeds = candidate.own_step(each.step).feeds
    own = {Tensor(place): feeds[node.name] for place, node in plan.graph.variables()} | observed.own_tensors
    claims = [claim for claim in plan.claims if claim.blamed and places.issuperset(claim.blamed)]
    floats = {origin: form for form, origin in plan.floats.items() if origin.node in places}
    sources = surgery.sources_of(graph, sorted(places))
    wanted = frozenset([*floats, *sources, *(claim.origin for claim in claims)])
    replayed = replay_quantised(reference, candidate, each, observed, wanted)

    def held(form: Tensor) -> Held:
        limits = [float(own[limit].load().flat[0]) for limit in plan.range_of(form)] if form in plan.coded else None
        return Held(own[form].load(), Scale(own[form].spec.dtype, *limits) if limits else None)

    def inputs(tensors: list[Tensor], forms: Mapping[Tensor, Tensor]) -> dict[Tensor, Held]:
        return {t: held(forms[t]) if t in forms else Held(each.step.feeds[graph.label(t)].load()) for t in tensors}

    for kind, claim, expected in replayed.misses:
        if kind == finding.kind and claim in claims:
            origin, read = claim.origin, list(surgery.sources_of(graph, claim.nodes)) or [claim.origin]
            got = {origin: held(claim.result)}
            return Evidence(inputs(read, claim.operands), {origin: Held(expected.load())}, got, {origin: claim.result})
    results = {origin: form for origin, form in floats.items() if origin in replayed.kept}
    if not results:
        return None
    # A float node reads the last form of each tensor, which is a float again.
    forms = {origin: form for form, origin in plan.floats.items()}
    forms |= {claim.origin: claim.result for claim in plan.claims if claim.result not in plan.coded}
    known = [source for source in sources if source in forms or graph.nodes[source.node].is_variable]
    return Evidence(
        inputs(known, forms),
        {origin: Held(replayed.kept[origin].load()) for origin in results},
        {origin: held(form) for origin, form in results.items()},
        results,
    )


def _float_evidence(reference: Reference, each: Pass, observed: Observed, places: list[int]) -> Evidence | None:
    graph = reference.graph
    seen = {tensor: taps[0] for tensor, taps in observed.taps.items()} | dict(zip(graph.heads, observed.outputs))
    theirs = {tensor: each_seen.blob for tensor, each_seen in seen.items() if each_seen.blob}
    sources = surgery.sources_of(graph, places)
    results = [tensor for tensor in theirs if tensor.node in places]
    if not results:
        return None
    ours = reference.values_of(each, observed, {*sources, *results})
    given = {source: each.step.feeds[graph.label(source)] for source in sources if graph.nodes[source.node].is_variable}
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
