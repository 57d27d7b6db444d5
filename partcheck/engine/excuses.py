"""What may excuse a tensor that the judge has called wrong, in the order in which it is asked.

1. The control gives the very same bits, so the route is to blame and not the backend.
2. It comes from the user's own operator, which remembers earlier passes, and is as wrong in the control.
3. The candidate's own formula rounds by that much, where the reference's does not.

Three more act on a whole pass, once these have left a finding: between two models the outputs decide
(`two_models.py`), at an edge the control may give the same outputs (`shares_outputs`), and a reference that departs
from its own graph may depart alike (`departures.py`). Nothing else overrules the judge.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from partcheck.diagnostics.values import having
from partcheck.engine.control import is_same_error
from partcheck.engine.correspondence import Relation
from partcheck.engine.reference import Reference
from partcheck.engine.result import Result
from partcheck.engine.scenarios import ForwardRun, Scenario
from partcheck.engine.side import Side
from partcheck.engine.trial import Trial
from partcheck.errors import listing
from partcheck.ir import operators
from partcheck.ir.blob import Blob
from partcheck.ir.graph import Tensor
from partcheck.numerics.judgement import AGREED, Judgement, Status
from partcheck.numerics.precision import coarsest
from partcheck.protocol.facts import Comparison, Observed, Replayed

# No rewrite of a formula rounds by more, so a larger error is not worth the runs that it takes to ask.
_MOST_ROUNDING = 0.05


class Hearing(NamedTuple):
    """One pass of a candidate, with the tensors of it that are judged."""

    trial: Trial
    scenario: Scenario
    run: ForwardRun
    observed: Observed


def judged(hearing: Hearing, result: Result) -> Replayed:
    """Replays a pass, and returns it with only the comparisons that stand. Remarks go to `result`."""
    trial, _, run, observed = hearing
    for is_exhaustive in (False, True):
        replayed = trial.candidate.replay(trial.reference, run, observed, is_exhaustive)
        comparisons = replayed.comparisons
        for excuse in EXCUSES:
            if wrong := having(Status.WRONG, comparisons):
                verdicts = excuse(hearing, wrong, result)
                comparisons = [verdict for each in comparisons if (verdict := verdicts.get(each, each))]
        # A replay puts off what lies far behind a wrong tensor. If that one is excused, the rest is due.
        if not replayed.deferred or having(Status.WRONG, comparisons):
            break
    return replace(replayed, comparisons=comparisons)


#: What becomes of each comparison that is excused: another judgement, or None if it says nothing any more.
Verdicts = dict[Comparison, Comparison | None]


def _same_bits_in_control(hearing: Hearing, wrong: list[Comparison], result: Result) -> Verdicts:
    trial, scenario, run, observed = hearing
    if not any(_digests(observed, comparison) for comparison in wrong):
        return {}
    key = scenario.labels, "tapped"
    passes = trial.reference.control.outcome(trial.candidate, lambda it: it.run(scenario, None, True), key, True).value
    own = passes[scenario.passes.index(run)] if passes else None
    shared = [each for each in wrong if own and _digests(observed, each) == _digests(own, each) != set()]
    if trial.correspondence.outputs_decide:
        # Behind a tensor in which two models differ, the control's bits show a node that makes up for it.
        own_doing = {each.tensor.node for each in wrong if each not in shared}
        behind = trial.reference.graph.downstream(own_doing, operators.value_inputs)
        shared = [each for each in shared if each.tensor.node not in behind]
    return _left_to_the_route(trial, shared, result)


def _same_state_in_control(hearing: Hearing, wrong: list[Comparison], result: Result) -> Verdicts:
    trial, scenario, run, _ = hearing
    reference = trial.reference
    wrong = [
        each for each in wrong if [operators.may_keep_state(reference.graph.nodes[p]) for p in each.nodes] == [True]
    ]
    if not wrong:
        return {}
    with reference.session.spool() as spool:
        passes = reference.control.outcome(trial.candidate, lambda it: it.run(scenario, spool, True), None, True).value
        own = reference.replay(run, passes[scenario.passes.index(run)]).comparisons if passes else []
    shared = [a for a in wrong if any(a.tensor == b.tensor and is_same_error(a.judgement, b.judgement) for b in own)]
    return _left_to_the_route(trial, shared, result)


def _own_rounding(hearing: Hearing, wrong: list[Comparison], _: Result) -> Verdicts:
    """Turns the roles round, and holds both sides to the candidate's graph."""
    trial, scenario, run, observed = hearing
    reference, candidate, pairs = trial.reference, trial.candidate, trial.correspondence.tensors
    target = all(map(_may_be_rounding, wrong)) and _rounds_otherwise(reference, candidate) and candidate.own_target(run)
    if not target:
        return {}
    mirror, theirs = Reference(candidate.plain(), reference.tolerance), {b: a for a, b in pairs.items()}
    mirrored = ForwardRun(run.label, target, candidate.own_step(run.step))

    def by_the_candidates_graph(seen: Observed) -> dict[Tensor | int, Judgement]:
        taps = {theirs[tensor]: seen.taps[tensor] for tensor in seen.taps.keys() & observed.taps.keys()}
        found = mirror.replay(mirrored, Observed(seen.outputs, taps)).comparisons
        return {pairs[c.tensor] if c.output is None else c.output: c.judgement for c in found}

    with reference.session.spool() as spool:
        ours = reference.side.plain().run(Scenario(scenario.name, [run]), spool, tapped=bool(observed.taps)).value
        swapped = by_the_candidates_graph(ours[0]) if ours else {}
    own, verdicts = by_the_candidates_graph(observed), Verdicts()
    for comparison in wrong:
        key = comparison.tensor if comparison.output is None else comparison.output
        is_faithful = key in own and own[key].status in AGREED
        if is_faithful and key in swapped and swapped[key].status in (*AGREED, Status.UNDECIDED):
            verdicts[comparison] = comparison._replace(judgement=swapped[key])
    return verdicts


EXCUSES: tuple[Callable[[Hearing, list[Comparison], Result], Verdicts], ...] = (
    _same_bits_in_control,
    _same_state_in_control,
    _own_rounding,
)


def shares_outputs(trial: Trial, scenario: Scenario, outputs: Sequence[Sequence[Blob]]) -> bool:
    """Says whether the control gives these outputs too, in each pass, but for rounding."""
    reference = trial.reference
    with reference.session.spool() as spool:
        passes = reference.control.outcome(trial.candidate, lambda it: it.run(scenario, spool, True)).value or []
        own = [observed.output_blobs for observed in passes]
        return len(own) == len(outputs) and reference.outputs_agree(scenario.passes, outputs, own)


def _left_to_the_route(trial: Trial, shared: list[Comparison], result: Result) -> Verdicts:
    if shared:
        names = listing(trial.reference.graph.names(comparison.tensor.node for comparison in shared))
        result.remarks.append(
            f"By route {trial.candidate.setup.route}, {trial.reference.model.framework.name} gives other results at "
            f"{names} than when it runs one operator at a time, with or without the backend."
        )
    return dict.fromkeys(shared)


def _digests(observed: Observed, comparison: Comparison) -> set[str]:
    if comparison.output is not None:
        return {observed.outputs[comparison.output].digest}
    return {seen.digest for seen in observed.taps.get(comparison.tensor, [])}


def _may_be_rounding(comparison: Comparison) -> bool:
    """An error with a note was measured on some finer scale than the tensor's."""
    error, note = comparison.judgement.error, comparison.judgement.note
    return error <= _MOST_ROUNDING or (bool(note) and math.isfinite(error))


def _rounds_otherwise(reference: Reference, candidate: Side) -> bool:
    """Says whether it has other operators. Less precision is a fault unless --precision declares it."""
    if candidate.correspondence.relation is Relation.KERNELS or reference.tolerance.explicit:
        return False
    models = (reference.model, candidate.model)
    ours, theirs = (coarsest(model.dtypes) for model in models)
    our_ops, their_ops = ([(node.op, node.inputs) for node in model.graph.nodes] for model in models)
    return theirs <= ours and our_ops != their_ops
