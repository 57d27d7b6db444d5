"""Which generated graphs break this backend?

Graphs go in rounds. What one round shows about the backend shapes the next, and nothing depends on which job
finishes first, so a seed gives the same result on any number of workers.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from random import Random
from typing import NamedTuple

import msgspec

from partcheck.commands.setups import backend_setups, listed_ops, unused_libraries
from partcheck.engine.scenarios import EDGES
from partcheck.errors import PartcheckError, counted
from partcheck.formats import files
from partcheck.options import Options, SearchOptions
from partcheck.parallel.journal import Journal
from partcheck.parallel.pool import open_pool
from partcheck.parallel.workplace import Workplace
from partcheck.protocol.jobs import REGROUPING
from partcheck.results.finding import Finding
from partcheck.results.report import BuildRecord, Cause, Report, Search
from partcheck.runtime.session import Session
from partcheck.search import repro
from partcheck.search.case import Case, Checked, check_case, exhibit_of
from partcheck.search.generator import Pair, Taste, generate
from partcheck.search.reducer import Reducer
from partcheck.search.traits import title, traits

_DEFAULT_GRAPHS, _ROUND, _REDUCED_AT_ONCE = 200, 40, 2
_LIMIT_S = 20  # These graphs take milliseconds, so a hang need not be waited out.
_MOST_UNCONFIRMED = 2
# Unless --scenario says otherwise. `reload` is left out: under `default` it always fails.
_SCENARIO_MIX = [("new-weights",), ("reshape",), ("train",), (EDGES,), *[()] * 6]


class Sample(NamedTuple):
    case: Case
    route: str
    scenarios: tuple[str, ...]


class Plan(msgspec.Struct):
    routes: tuple[str, ...]
    ops: tuple[str, ...]
    build: BuildRecord
    fingerprint: str
    doubts: list[str]


class Failing(msgspec.Struct):
    finding: Finding
    traits: frozenset[str]


class Tried(msgspec.Struct):
    outcome: str
    failures: list[Failing] = []
    offered: list[Pair] = []
    taken: list[Pair] = []


class Reduced(msgspec.Struct):
    #: None if the fault did not show again, or if repro.py did not confirm it.
    failing: Failing | None = None
    contents: dict[str, bytes] = {}


def fuzz(session: Session, folder: Path, options: SearchOptions) -> Report:
    check = options.of_one_check()
    check = msgspec.structs.replace(check, ops=listed_ops(check), ops_file=None, timeout=check.timeout or _LIMIT_S)
    files.require_writable(folder / "fault")
    with open_pool(session, Workplace(check), options.scheduler) as pool:
        ((_, plan),) = pool.run(_plan, [None])
        journal = Journal(("fuzz", check, plan.fingerprint), pool, options.time)
        campaign = _Campaign(session, journal, plan, check, folder)
        total = options.graphs or (10**9 if options.time else _DEFAULT_GRAPHS)
        for start in range(0, total, _ROUND):
            campaign.play_round(range(start, min(total, start + _ROUND)))
            if journal.is_late:
                break
    causes = list(campaign.causes.values())
    report = Report(
        model="generated graphs",
        backend=check.backend,
        builds=[plan.build],
        seed=options.seed,
        command=msgspec.structs.replace(options, scheduler=None).command("fuzz", output=str(folder)),
        findings=[cause.finding for cause in causes],
        doubts=plan.doubts + campaign.doubts(),
        remarks=journal.finish(),
        search=Search(unit="graph", tried=campaign.outcomes.total(), outcomes=dict(campaign.outcomes), causes=causes),
    )
    return report.concluded()


class _Campaign:
    def __init__(self, session: Session, journal: Journal, plan: Plan, options: Options, folder: Path) -> None:
        self._session, self._journal, self._plan, self._options, self._folder = session, journal, plan, options, folder
        self._taste = Taste()
        self.outcomes: Counter[str] = Counter()
        self.causes: dict[frozenset[str], Cause] = {}
        #: The traits of failures that were not reduced to a confirmed case, and how many reductions were tried.
        self._open: dict[frozenset[str], int] = {}

    def play_round(self, numbers: range) -> None:
        samples = {f"graph {number}": self._sample(number) for number in numbers}
        results = self._journal.run(_try, Tried, samples, self._show)
        pending: dict[str, tuple[Sample, Failing]] = {}
        for key, tried in results.items():
            self.outcomes[tried.outcome] += 1
            self._taste.learn(tried.offered, tried.taken)
            pending |= {f"{key}, fault {n}": (samples[key], failing) for n, failing in enumerate(tried.failures)}
        while wave := self._next_wave(pending):
            reduced = self._journal.run(_reduce, Reduced, wave)
            for key, (_, failing) in wave.items():
                self._enter(failing, reduced.get(key) or Reduced())

    def doubts(self) -> list[str]:
        unexplained = [each for each in self._open if not self._known(each)]
        return [f"Seen, but not reduced to a confirmed case: {', '.join(sorted(each))}." for each in unexplained]

    def _sample(self, number: int) -> Sample:
        random = Random(f"{self._options.seed} {number}")
        graph = generate(random, self._taste)
        ops = self._plan.ops or None
        if ops is None and self._options.backend in REGROUPING:
            ops = tuple(op for op in graph.op_types() if random.random() < 0.7) or tuple(graph.op_types())
        # A quantised model has no training and no new weights, and a scenario would bring in the float graph.
        drawn = () if self._options.static or self._options.quantises else random.choice(_SCENARIO_MIX)
        return Sample(Case(graph, ops), random.choice(self._plan.routes), self._options.scenario or drawn)

    def _next_wave(self, pending: dict[str, tuple[Sample, Failing]]) -> dict[str, tuple[Sample, Failing]]:
        """Counts the failures that a known fault explains, and picks a few of the others to reduce."""
        wave: dict[str, tuple[Sample, Failing]] = {}
        for key, (_, failing) in sorted(pending.items(), key=lambda pair: len(pair[1][1].traits)):
            if known := self._known(failing.traits):
                known.count += 1
                del pending[key]
            elif self._open.get(failing.traits, 0) >= _MOST_UNCONFIRMED:
                del pending[key]
            elif len(wave) < _REDUCED_AT_ONCE and not any(other.traits <= failing.traits for _, other in wave.values()):
                wave[key] = pending.pop(key)
        return wave

    def _known(self, seen: frozenset[str]) -> Cause | None:
        return next((cause for needed, cause in self.causes.items() if needed <= seen), None)

    def _enter(self, original: Failing, reduced: Reduced) -> None:
        if reduced.failing is None:
            self._open[original.traits] = self._open.get(original.traits, 0) + 1
        elif known := self._known(reduced.failing.traits):
            known.count += 1
        else:
            finding = reduced.failing.finding
            cause = title(finding, reduced.failing.traits)
            folder = self._folder / "-".join([f"{len(self.causes) + 1:02}", *re.findall(r"[a-z]+", cause.lower())[:8]])
            repro.require_own_folder(folder)
            for name, content in reduced.contents.items():
                with files.replacing(folder / name) as draft:
                    draft.write_bytes(content)
            located = repro.located(finding, folder, self._options)
            self.causes[reduced.failing.traits] = Cause(cause=cause, finding=located, folder=str(folder))
        self._show([])

    def _show(self, done: Sequence[Tried]) -> None:
        self._session.headline = f"{self.outcomes.total() + len(done)} graphs, {counted(len(self.causes), 'fault')}"


def _plan(session: Session, workplace: Workplace, _: None) -> Plan:
    framework, options = workplace.framework(session), workplace.options
    ops = framework.canonical_ops(options.ops)[0]
    doubts = unused_libraries(framework, options.backend)
    setups = backend_setups(framework, {"": None}, options)
    chosen = tuple(dict.fromkeys(setup.route for _, setup in setups))
    return Plan(chosen, ops, framework.record(), framework.build.fingerprint, doubts)


def _try(session: Session, workplace: Workplace, sample: Sample) -> Tried:
    framework = workplace.framework(session)
    try:
        checked = check_case(framework, sample.case, _options_for(sample, workplace.local_options(session)))
    except PartcheckError as error:
        session.raise_if_machine(error)
        return Tried("did not run unpartitioned")
    graph, partition = checked.reference.graph, checked.trials[0].partition
    region_of = {place: region for region in (partition.regions if partition else ()) for place in region.nodes}
    offered: list[Pair] = []
    taken: list[Pair] = []
    for place, node in graph.operators():
        pairs = {("", node.op): place in checked.trials[0].taken}
        for source in node.inputs:
            together = place in region_of and region_of[place] is region_of.get(source.node)
            pairs[graph.nodes[source.node].op, node.op] = together
        offered += pairs
        taken += [pair for pair, was_taken in pairs.items() if was_taken]
    outcome = "unchanged" if checked.report.runs[0].outcome == "unchanged" else checked.report.verdict
    return Tried(outcome, [_failing(checked, finding) for finding in checked.report.findings], offered, taken)


def _reduce(session: Session, workplace: Workplace, item: tuple[Sample, Failing]) -> Reduced:
    (sample, failing), framework = item, workplace.framework(session)
    case, finding, options = sample.case, failing.finding, workplace.local_options(session)
    if finding.scenario == EDGES:
        case, finding = exhibit_of(check_case(framework, case, _options_for(sample, options)).trials, finding) or (
            case,
            finding,
        )
    reducer = Reducer(framework, options, finding)
    first = reducer.start(case)
    if first is None:
        return Reduced()
    best = reducer.shrink(first, lambda _: None, lambda: False)
    finding, folder = reducer.fault_in(best) or finding, session.new_path()
    repro.write_case(folder, best, finding, workplace.options, reducer.tries)
    if not repro.reproduces(framework, folder):
        return Reduced()
    return Reduced(_failing(best, finding), {path.name: path.read_bytes() for path in sorted(folder.iterdir())})


def _options_for(sample: Sample, options: Options) -> Options:
    """Edges are one scenario of the mix, unless they were asked for or against."""
    scenarios = tuple(name for name in sample.scenarios if name != EDGES)
    is_drawn = None if EDGES in sample.scenarios else False
    edges = is_drawn if options.edges is None else options.edges
    return msgspec.structs.replace(options, route=(sample.route,), scenario=scenarios, edges=edges)


def _failing(checked: Checked, finding: Finding) -> Failing:
    return Failing(finding, traits(checked.reference.graph, checked.trial_of(finding).partition, finding))
