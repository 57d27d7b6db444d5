"""The changed nodes are right on values and sizes that the model does not reach."""

from __future__ import annotations

from partcheck.diagnostics import values
from partcheck.engine.checks.base import Check
from partcheck.engine.correspondence import Relation
from partcheck.engine.ledger import Ledger
from partcheck.engine.probes.cutting import SMALL_REGION, kernel_probes, pair_probes
from partcheck.engine.probes.runner import ProbeRunner
from partcheck.engine.probes.whole import judge_whole, runs_whole
from partcheck.engine.result import STOPPED, Result, Skip
from partcheck.engine.scenarios import EDGES
from partcheck.engine.scope import VALUES
from partcheck.engine.trial import Trial
from partcheck.ir import operators
from partcheck.numerics.judgement import COARSE, SHAKY, Status
from partcheck.protocol.facts import Comparison
from partcheck.results import causes

# A wrong wire errs by about as much as the tensor is large.
_MISWIRED = 0.2


class Edges(Check):
    name = scenario = EDGES

    def obstacle(self, trial: Trial) -> Skip | None:
        findings = trial.result.findings
        if not all(map(causes.is_located, findings)) or (findings and runs_whole(trial)):
            return STOPPED
        if trial.correspondence.relation is Relation.KERNELS and not trial.scope.has_edge_values:
            return Skip("a quantised model is made for its own data", "--edges")
        if reason := trial.candidate.refusal(self.name):
            return Skip(reason)
        return trial.skip_of(VALUES)

    def discharge_all(self, trials: list[Trial], ledger: Ledger) -> list[Result]:
        """Tries each piece once, or once for each route that was named. The op lists of a sweep share theirs too."""
        reference, tried = ledger.reference, dict[object, set[object]]()
        if reference.serves_many_lists:
            tried = reference.once(EDGES, dict)
        routes = (trial.candidate.setup.route if trial.scope.every_route else None for trial in trials)
        return [self._probe(trial, tried.setdefault(route, set())) for trial, route in zip(trials, routes)]

    def _probe(self, trial: Trial, done: set[object]) -> Result:
        """Leaves out what is far off already. What is slightly off may be an approximation, and hide a worse fault."""
        candidate, known = trial.candidate, trial.result.findings
        wrong = {place for finding in known if not values.is_slight(finding) for place in finding.places}
        slight = {place for finding in known for place in finding.places} - wrong
        probes = candidate.probes(trial) if trial.scope.has_edge_values else {}
        if probes is None:
            probes = pair_probes(trial) if trial.correspondence.outputs_decide else kernel_probes(trial)
        fresh = {key: probe for key, probe in probes.items() if key not in done and wrong.isdisjoint(probe.places)}
        done.update(fresh)
        result = ProbeRunner(trial).run(list(fresh.values()))
        result.findings = [f for f in result.findings if not values.is_slight(f) or slight.isdisjoint(f.places)]
        whole = Result() if result.findings or known else judge_whole(trial)
        result.add(whole)
        if runs_whole(trial) and not result.probes:
            result.skip = whole.skip
        elif not (result.probes or result.findings):
            shared = Skip("its pieces were tried by another route", is_moot=True)
            result.skip = STOPPED if wrong else shared if probes and not fresh else Skip("no piece can run on its own")
        return result

    def conclude(self, ledger: Ledger) -> None:
        """Lets the pieces answer for a stretch that rounds too much to judge. It need only show that they are wired."""
        graph, vouched = ledger.reference.graph, {place for result in ledger.results for place in result.vouched}

        def is_answered(trial: Trial, comparison: Comparison) -> bool:
            judgement, own = comparison.judgement, trial.correspondence.changed(graph).intersection(comparison.nodes)
            is_wired = judgement.note in (COARSE, SHAKY) and judgement.error <= _MISWIRED
            is_vouched = all(place in vouched or operators.is_exact(graph.nodes[place]) for place in own)
            return is_wired and is_vouched and len(own) > SMALL_REGION and not trial.correspondence.has_own_graph

        for trial in ledger.trials:
            for result in trial.results.values():
                if answered := [each for each in result.comparisons if is_answered(trial, each)]:
                    lifted = set(values.doubts(graph, answered))
                    result.doubts = [doubt for doubt in result.doubts if doubt not in lifted]
                    result.comparisons = [
                        each._replace(judgement=each.judgement._replace(status=Status.SENSITIVE))
                        if each in answered
                        else each
                        for each in result.comparisons
                    ]
                    result.remarks.append(
                        "Over so many nodes, rounding could hide a fault. So each short chain was judged alone, and "
                        "the whole shows only that they are wired right."
                    )
