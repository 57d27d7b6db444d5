"""Finds the guilty node where a fault names a large region, or no node at all.

Growing cuts of the original graph are checked, each as a model of its own, and bisected. Cutting changes the
partition, so a fault that no cut shows stands as it was found.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import msgspec

from partcheck.engine.candidate import Candidate
from partcheck.engine.gradients import Training
from partcheck.engine.onnx.candidate import OnnxCandidate
from partcheck.engine.onnx.locating import located
from partcheck.engine.reference import Reference
from partcheck.engine.scenarios import DEFAULT, EDGES, GRADIENTS, REVIVAL, failing_pass
from partcheck.engine.trial import Trial
from partcheck.errors import listing
from partcheck.formats.checkpoint import Model
from partcheck.ir import surgery
from partcheck.ir.blob import Blob
from partcheck.ir.graph import Graph, Node, Tensor
from partcheck.models.data import Inputs
from partcheck.models.feeds import Feeds
from partcheck.models.prepared import PreparedModel
from partcheck.results import causes
from partcheck.results.finding import Finding
from partcheck.runtime.runtime import JobError

# The nodes of a smaller region are few enough to read, and its fault often lies in their fusion.
_SMALL_REGION = 8


def narrow_findings(trial: Trial) -> None:
    for result in trial.results.values():
        result.findings = causes.distinct(investigated(trial, finding) for finding in result.findings)


def borrow_places(trials: Sequence[Trial]) -> None:
    """Route gluon-static hides tensors, and so names more nodes for a fault than another route that shows it too."""

    def sharpest(finding: Finding, others: list[Finding]) -> Finding:
        alike = (other for other in others if causes.is_located(other) and other.cause == finding.cause)
        other = next((other for other in alike if set(other.places) < set(finding.places)), finding)
        return msgspec.structs.replace(finding, nodes=other.nodes, places=other.places, message=other.message)

    for trial in (trial for trial in trials if trial.candidate.setup.route == "gluon-static"):
        others = [found for other in trials if other.outline == trial.outline for found in other.result.findings]
        for result in trial.results.values():
            result.findings = [sharpest(finding, others) for finding in result.findings]


def investigated(trial: Trial, finding: Finding) -> Finding:
    if isinstance(trial.candidate, OnnxCandidate):
        scenario = None if finding.scenario == EDGES else trial.passes_of(finding.scenario or DEFAULT)
        return located(trial.candidate, finding, scenario.passes if scenario and not trial.scope.static else [])
    return _narrowed(trial, _with_backtrace(trial, finding))


def _narrowed(trial: Trial, finding: Finding) -> Finding:
    suspects = _suspects(trial, finding)
    # Another route with the same op list and the same fault has the same culprit.
    key = ("culprit", causes.occurrence(finding), finding.scenario, trial.candidate.setup.ops)
    try:
        culprit = trial.reference.once(key, lambda: _first_to_fail(trial, finding, suspects)) if suspects else None
    except JobError:  # The reference cannot run some cut.
        culprit = None
    if culprit is None:
        return finding
    place, alone = culprit
    graph = trial.reference.graph
    message = (
        f"{finding.message.removesuffix('.')}. "
        f"The first node to go wrong is {_told_apart(graph, place)}: cut before it, the graph is right."
    )
    names = graph.names([place])
    return msgspec.structs.replace(finding, message=message, nodes=names, places=(place,), saved=alone.saved)


def _told_apart(graph: Graph, place: int) -> str:
    node = graph.nodes[place]
    namesakes = [each for each, other in graph.operators() if other.name == node.name]
    if len(namesakes) == 1:
        return node.name
    reads = f", which reads {listing(map(graph.label, node.inputs), 3)}" * bool(node.inputs)
    return f"{node.name} (number {namesakes.index(place) + 1} of {len(namesakes)} of that name{reads})"


def _with_backtrace(trial: Trial, finding: Finding) -> Finding:
    """It takes another run, in which the crash may not come again."""

    def printed() -> tuple[str, ...]:
        candidate = replace(trial.candidate, setup=replace(trial.candidate.setup, traces_crashes=True))
        scenario = trial.passes_of(finding.scenario)
        if finding.scenario == GRADIENTS:
            with trial.reference.session.spool() as spool:
                failure = Training(trial.reference, candidate, trial.scope, spool).backward(candidate).failure
        else:
            failure = (candidate.run(scenario, None, tapped=False) if scenario else candidate.bind()).failure
        return failure.words if failure and failure.kind == "crash" else finding.printed

    if finding.kind != "crash" or finding.scenario == EDGES:
        return finding
    key = ("backtrace", causes.occurrence(finding), finding.scenario)
    return msgspec.structs.replace(finding, printed=trial.reference.once(key, printed))


def _suspects(trial: Trial, finding: Finding) -> list[int]:
    if finding.scenario == EDGES or causes.is_race(finding) or finding.cause == causes.INPUT_ORDER:
        return []
    if causes.is_located(finding):
        return (
            list(finding.places) if len(finding.places) > _SMALL_REGION and not trial.candidate.outputs_decide else []
        )
    is_nameless = finding.kind in ("error", "crash", "gradients") and not finding.places
    return [place for place, _ in trial.reference.graph.operators()] if is_nameless else []


def _first_to_fail(trial: Trial, finding: Finding, suspects: list[int]) -> tuple[int, Finding] | None:
    """The node, and the fault as the graph that ends there shows it."""
    passing, failing, shown = 0, len(suspects), None
    while failing - passing > 1:
        middle = (passing + failing) // 2
        found = _faults_up_to(trial, finding, suspects[:middle])
        if found is None:
            return None
        passing, failing, shown = (passing, middle, found) if found else (middle, failing, shown)
    if not passing and finding.kind in ("error", "crash") and _fails_on_any_graph(trial, finding):
        return None
    shown = shown or _faults_up_to(trial, finding, suspects)
    return (suspects[failing - 1], shown[0]) if shown else None


def _fails_on_any_graph(trial: Trial, finding: Finding) -> bool:
    """As on a bad option. Then the first node is no more to blame than any other."""

    def bare_copy(feeds: Feeds) -> Feeds:
        graph = feeds.model.graph
        data = graph.nodes[graph.input_places(next(iter(feeds.model.data)))[0]]
        return _feeds_of(
            feeds, Graph.build([data, Node("_copy", "copy", (Tensor(0),))], [Tensor(1)], graph.saved_by), {}
        )

    ours, theirs = trial.reference.feeds, trial.candidate.feeds
    if not ours.model.data or not theirs.model.data:
        return False
    own = bare_copy(theirs) if trial.candidate.has_own_graph else None
    return bool(_faults_in(trial, finding, bare_copy(ours), own))


def _faults_up_to(trial: Trial, finding: Finding, places: list[int]) -> list[Finding] | None:
    """Those like `finding` in the graph that ends at these nodes. None if it cannot be cut so."""
    reference, candidate, members = trial.reference, trial.candidate.source or trial.candidate, set(places)
    heads = surgery.results_of(members, surgery.outside_readers(reference.graph))
    twins = {ours: theirs for theirs, ours in candidate.counterparts.items()}
    if not heads or (candidate.has_own_graph and not twins.keys() >= set(heads)):
        return None
    # Data that had to be looked for becomes the cut's own.
    data = failing_pass(finding, trial.revival.scenario.passes).step.feeds if finding.scenario == REVIVAL else {}
    own = _cut(candidate.feeds, [twins[head] for head in heads], data) if candidate.has_own_graph else None
    return _faults_in(trial, finding, _cut(reference.feeds, heads, data), own)


def _faults_in(trial: Trial, finding: Finding, feeds: Feeds, own: Feeds | None) -> list[Finding]:
    """Those like `finding` in another graph. `own` is the candidate's, if it has one."""
    reference, candidate = trial.reference, trial.candidate
    part = Candidate(feeds, candidate.setup, "a part of the graph")
    if own:
        part = Candidate.standing_in_for(feeds, own, candidate.kinship, candidate.setup, part.label)
    cut = Trial(
        Reference(feeds, reference.tolerance),
        part,
        replace(
            trial.scope,
            output_grad=None,
            grad_requests=_requests(trial, feeds),
            suspect=feeds.model.graph.heads[-1].node,
        ),
    )
    cut.check_statically()
    scenario = cut.passes_of(DEFAULT if finding.scenario == REVIVAL else finding.scenario) if cut.can_run else None
    if scenario and finding.scenario == GRADIENTS:
        cut.check_gradients()
    elif scenario:
        cut.check_values(scenario, free_runs=0)
    names = set(finding.nodes)
    alike = (found for found in cut.result.findings if causes.defect(found) == causes.defect(finding))
    return [found for found in alike if not names or names.intersection(found.nodes)]


def _requests(trial: Trial, feeds: Feeds) -> dict[str, str]:
    return {
        name: request for name, request in trial.scope.grad_requests.items() if not name or name in feeds.model.uses
    }


def _cut(feeds: Feeds, heads: list[Tensor], given: Mapping[str, Blob]) -> Feeds:
    return _feeds_of(feeds, surgery.with_heads(feeds.model.graph, heads), given)


def _feeds_of(feeds: Feeds, graph: Graph, given: Mapping[str, Blob]) -> Feeds:
    """With the same weights and, unless other data is given, the same first data."""
    model, names = feeds.model, set(graph.input_names())
    weights, data = (
        {n: blob for n, blob in values.items() if n in names} for values in (feeds.weights, feeds.passes[0])
    )
    data = {name: given.get(name, blob) for name, blob in data.items()}
    inputs = Inputs(dtypes={name: blob.spec.dtype for name, blob in data.items()}, seed=model.inputs.seed)
    return Feeds(PreparedModel(model.framework, Model(model.source.label, graph, weights), inputs, data))
