"""The changed nodes are right on values and sizes that the model does not reach."""

from __future__ import annotations

from partcheck.engine.checks.base import Check
from partcheck.engine.probes.cutting import kernel_probes, pair_probes
from partcheck.engine.probes.runner import ProbeRunner
from partcheck.engine.probes.whole import judge_whole
from partcheck.engine.result import STOPPED, Result, Skip
from partcheck.engine.scenarios import EDGES
from partcheck.engine.scope import VALUES
from partcheck.engine.trial import Trial
from partcheck.results import causes


class Edges(Check):
    name = scenario = EDGES

    def obstacle(self, trial: Trial) -> Skip | None:
        findings = trial.result.findings
        if not all(map(causes.is_located, findings)) or (findings and _runs_whole(trial)):
            return STOPPED
        return trial.skip_of(VALUES)

    def discharge(self, trial: Trial) -> Result:
        """Leaves out what is wrong already, so that one fault stays one finding."""
        reference, candidate = trial.reference, trial.candidate
        wrong = {place for finding in trial.result.findings for place in finding.places}
        probes = candidate.probes(trial)
        if probes is None:
            probes = pair_probes(trial) if trial.correspondence.outputs_decide else kernel_probes(trial)
        done = reference.once((EDGES, candidate.setup.route if trial.scope.every_route else None), set[object])
        fresh = {key: probe for key, probe in probes.items() if key not in done and wrong.isdisjoint(probe.places)}
        done.update(fresh)
        result = ProbeRunner(trial).run(list(fresh.values()))
        if _runs_whole(trial) and not result.findings:
            whole = judge_whole(trial)
            result.add(whole)
            result.skip = None if result.probes else whole.skip
        elif not result.probes:
            shared = Skip("its pieces were tried by another route", is_moot=True)
            result.skip = STOPPED if wrong else shared if probes and not fresh else Skip("no piece can run on its own")
        return result


def _runs_whole(trial: Trial) -> bool:
    return trial.correspondence.outputs_decide or not trial.candidate.can_be_cut
