"""Finds the guilty node where a fault names a large region, or no node at all.

Growing cuts of the original graph are checked, each as a model of its own, and bisected. Cutting changes the
partition, so a fault that no cut shows stands as it was found.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Mapping
from functools import cache

from partcheck.engine.checks.races import told_as_race
from partcheck.engine.ledger import Ledger
from partcheck.engine.probes.cutting import SMALL_REGION
from partcheck.engine.scenarios import DEFAULT, EDGES, REVIVAL, failing_pass
from partcheck.engine.scope import INTERFACE, SAMPLES, VALUES
from partcheck.engine.trial import Trial
from partcheck.errors import listing
from partcheck.formats.checkpoint import Model
from partcheck.ir import operators, surgery
from partcheck.ir.blob import Blob
from partcheck.ir.graph import Graph, Tensor
from partcheck.models.data import Inputs
from partcheck.models.feeds import Feeds
from partcheck.models.prepared import PreparedModel
from partcheck.results import causes
from partcheck.results.finding import Finding
from partcheck.runtime.runtime import JobError


def locate(ledger: Ledger, check: str) -> None:
    """Narrows down the findings of one check, so that the next ones know which nodes are still worth trying."""
    for trial in ledger.trials:
        alike = [other for other in ledger.trials if other.correspondence.outline == trial.correspondence.outline]
        others = [finding for other in alike if other is not trial for finding in other.result.findings]
        if result := trial.results.get(check):
            result.findings = [_sharpest(finding, others) for finding in result.findings]
            if ledger.scope.investigates and check != SAMPLES:
                result.findings = causes.distinct(located(trial, finding) for finding in result.findings)


def _sharpest(finding: Finding, others: list[Finding]) -> Finding:
    """A route that hides tensors names more nodes for a fault than another that shows it too."""
    alike = (other for other in others if causes.is_located(other) and other.cause == finding.cause)
    other = next((other for other in alike if set(other.places) < set(finding.places)), finding)
    return finding.but(nodes=other.nodes, places=other.places, message=other.message, worst=other.worst)


def located(trial: Trial, finding: Finding) -> Finding:
    finding = trial.candidate.explained(trial, finding, trial.reference.passes_of(finding))
    if narrowed := trial.candidate.narrowed(trial, finding):
        return narrowed
    has_no_kernel = causes.is_located(finding) and not causes.is_wrong_kernel(finding)
    if has_no_kernel and (scenario := trial.reference.passes_of(finding)):
        finding = told_as_race(trial, scenario, finding)
    if not (suspects := _suspects(trial, finding)):
        return finding
    # Another route with the same op list and the same fault has the same culprit.
    key = ("culprit", causes.occurrence(finding), finding.scenario, trial.candidate.setup.ops)
    if not (culprit := trial.reference.once(key, lambda: _first_to_fail(trial, finding, suspects))):
        return finding
    graph, (place, alone) = trial.reference.graph, culprit
    finding = finding.saying(
        f"The first node to go wrong is {_told_apart(graph, place)}: cut before it, the graph is right."
    )
    return finding.but(nodes=graph.names([place]), places=(place,), saved=alone.saved)


def _told_apart(graph: Graph, place: int) -> str:
    node = graph.nodes[place]
    namesakes = [each for each, other in graph.operators() if other.name == node.name]
    if len(namesakes) == 1:
        return node.name
    reads = f", which reads {listing(map(graph.label, node.inputs), 3)}" if node.inputs else ""
    return f"{node.name} (number {namesakes.index(place) + 1} of {len(namesakes)} of that name{reads})"


def _suspects(trial: Trial, finding: Finding) -> list[int]:
    if finding.scenario == EDGES or causes.is_race(finding) or not trial.candidate.can_be_cut:
        return []
    if causes.is_located(finding):
        is_large = len(finding.places) > SMALL_REGION and not trial.correspondence.outputs_decide
        return list(finding.places) if is_large else []
    is_nameless = finding.kind in ("error", "crash", "gradients") and not finding.places
    return (
        [place for place, _ in trial.reference.graph.operators()]
        if is_nameless and finding.cause != causes.INPUT_ORDER
        else []
    )


def _first_to_fail(trial: Trial, finding: Finding, suspects: list[int]) -> tuple[int, Finding] | None:
    """Returns the node, and the fault as the graph that ends there shows it."""
    faults_with = cache(lambda last: _faults_up_to(trial, finding, suspects[: last + 1]))
    try:
        first = bisect_left(range(len(suspects) - 1), True, key=lambda last: bool(faults_with(last)))
        if not first and finding.kind in ("error", "crash") and _fails_on_any_graph(trial, finding):
            return None
        return (suspects[first], shown[0]) if (shown := faults_with(first)) else None
    except JobError:  # Some cut cannot be made, or the reference cannot run it.
        return None


def _fails_on_any_graph(trial: Trial, finding: Finding) -> bool:
    """As on a bad option. Then the first node is no more to blame than any other."""

    def bare_copy(feeds: Feeds) -> Feeds:
        graph = feeds.model.graph
        data = graph.nodes[graph.input_places(feeds.model.data[0])[0]]
        return _feeds_of(feeds, Graph.build([data, operators.copy_of(Tensor(0))], [Tensor(1)], graph.saved_by), {})

    ours, theirs = trial.reference.feeds, trial.candidate.origin
    if not ours.model.data or not theirs.model.data:
        return False
    own = bare_copy(theirs.feeds) if theirs.correspondence.has_own_graph else None
    return bool(_faults_in(trial, finding, bare_copy(ours), own))


def _faults_up_to(trial: Trial, finding: Finding, places: list[int]) -> list[Finding]:
    """Returns those like `finding` in the graph that ends at these nodes."""
    reference, candidate = trial.reference, trial.candidate.origin
    heads = surgery.results_of(set(places), surgery.outside_readers(reference.graph))
    twins = {ours: theirs for theirs, ours in candidate.correspondence.tensors.items()}
    has_own_graph = candidate.correspondence.has_own_graph
    if not heads or (has_own_graph and not twins.keys() >= set(heads)):
        raise JobError("the graph cannot be cut there")
    # Data that had to be looked for becomes the cut's own.
    scenario = reference.passes_of(finding) if finding.scenario == REVIVAL else None
    data = failing_pass(finding, scenario.passes).step.feeds if scenario else {}

    def cut(feeds: Feeds, ends: list[Tensor]) -> Feeds:
        return _feeds_of(feeds, surgery.with_heads(feeds.model.graph, ends), data)

    own = cut(candidate.feeds, [twins[head] for head in heads]) if has_own_graph else None
    return _faults_in(trial, finding, cut(reference.feeds, heads), own)


def _faults_in(trial: Trial, finding: Finding, feeds: Feeds, own: Feeds | None) -> list[Finding]:
    """Returns those like `finding` in another graph. `own` is the candidate's, if it has one."""
    check = VALUES if finding.scenario in (DEFAULT, REVIVAL) else finding.scenario
    requests = {name: each for name, each in trial.scope.grad_requests.items() if not name or name in feeds.model.uses}
    cut = trial.derive(
        trial.reference.derived(feeds),
        [trial.candidate.origin.derived(feeds, own, "a part of the graph")],
        *filter(None, [INTERFACE, check]),
        static=not check,
        output_grad=None,
        grad_requests=requests,
        suspect=feeds.model.graph.heads[-1].node,
    )
    alike = (found for found in cut.findings if causes.defect(found) == causes.defect(finding))
    return [found for found in alike if not finding.nodes or set(finding.nodes).intersection(found.nodes)]


def _feeds_of(feeds: Feeds, graph: Graph, given: Mapping[str, Blob]) -> Feeds:
    """Gives a graph the same weights and, unless other data is given, the same first data."""
    model, names = feeds.model, set(graph.input_names())
    weights = {name: blob for name, blob in feeds.weights.items() if name in names}
    data = {name: given.get(name, blob) for name, blob in feeds.passes[0].items() if name in names}
    inputs = Inputs(dtypes={name: blob.spec.dtype for name, blob in data.items()}, seed=model.inputs.seed)
    return Feeds(PreparedModel(model.framework, Model(model.source.label, graph, weights), inputs, data))
