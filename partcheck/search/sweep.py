"""Which of many op lists break this partitioner?"""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from partcheck.checks.finding import Finding
from partcheck.engine.identity import inputs_identity
from partcheck.engine.options import Options
from partcheck.engine.result import BuildRecord, Cause, Report, Search
from partcheck.engine.trials import repeat_command
from partcheck.engine.verify import listed_ops, verify_lists
from partcheck.engine.zoo import open_model
from partcheck.errors import counted
from partcheck.runtime.session import Session
from partcheck.search.journal import Journal
from partcheck.search.list_families import OpList, sweep_lists
from partcheck.search.options import SearchOptions
from partcheck.search.pool import open_pool
from partcheck.search.workplace import Workplace

_DEFAULT_LISTS, _LISTS_AGAINST_THE_CLOCK = 100, 5000
_MOST_DOUBTS = 5
REPEATED = "repeated a partition"


class Entry(NamedTuple):
    model: int
    ops: OpList
    static: bool


class Plan(msgspec.Struct):
    lists: list[OpList]
    remarks: list[str]
    build: BuildRecord
    fingerprint: str


class Tried(msgspec.Struct):
    outcome: str
    #: The same for lists that give the same partition.
    partition: str
    findings: list[Finding]
    doubts: list[str]


def sweep(session: Session, names: Sequence[str], options: SearchOptions) -> Report:
    check = options.of_one_check()
    if not options.scheduler:
        Workplace(check).side(session)  # MXNet's import goes on while the files are read.
    check = msgspec.structs.replace(check, ops=listed_ops(check), ops_file=None)
    workplace = Workplace(check, tuple(open_model(session, name, check.params) for name in names))
    count = options.lists or (_LISTS_AGAINST_THE_CLOCK if options.time else _DEFAULT_LISTS)
    with open_pool(session, workplace, options.scheduler) as pool:
        plans = [plan for _, plan in sorted(pool.run(_plan, [(n, count) for n in range(len(names))]))]
        identity = ("sweep", [inputs_identity(model, check) for model in workplace.models], check, plans[0].fingerprint)
        journal = Journal(identity, pool, options.time)
        entries = [Entry(model, ops, static=True) for model, plan in enumerate(plans) for ops in plan.lists]
        results = _try_all(session, journal, entries, check.static, batch=40 if options.time else len(entries))
        causes = _causes(results)
        static = {f"minimise {cause}": pair for cause, pair in causes.items() if not pair[1].scenario}
        for smaller in journal.run(_minimise, Finding, static).values():
            causes[smaller.cause] = (causes[smaller.cause][0], smaller)
    report = Report(
        model=", ".join(names),
        backend=check.backend,
        builds=[plans[0].build],
        seed=options.seed,
        command=msgspec.structs.replace(options, scheduler=None).command("sweep", *names),
        remarks=[remark for plan in plans for remark in plan.remarks] + journal.finish(),
    )
    return _concluded(report, results, causes, names, check)


def _try_all(session: Session, journal: Journal, entries: list[Entry], static: bool, batch: int) -> dict[Entry, Tried]:
    """Binds first, which shows the partitions. Only the first list with each then gets forward passes."""
    results: dict[Entry, Tried] = {}
    seen = set()

    def run(some: list[Entry], doing: str) -> dict[Entry, Tried]:
        def show(done: Sequence[Tried]) -> None:
            causes = {finding.cause for tried in (*results.values(), *done) for finding in tried.findings}
            session.headline = f"{doing}: {len(done)} of {len(some)} op lists, {counted(len(causes), 'cause')}"
            session.tell("")

        done = journal.run(_try, Tried, {repr(entry): entry for entry in some}, show)
        return {entry._replace(static=True): done[repr(entry)] for entry in some if repr(entry) in done}

    for start in range(0, len(entries), max(1, batch)):
        sound = []
        for entry, tried in run(entries[start : start + batch], "binding").items():
            if tried.outcome == "equivalent" and (entry.model, tried.partition) in seen:
                results[entry] = msgspec.structs.replace(tried, outcome=REPEATED)
            elif tried.outcome == "equivalent" and not static:
                sound.append(entry._replace(static=False))
            else:
                results[entry] = tried
            seen.add((entry.model, tried.partition))
        results |= run(sound, "running")
    return {entry: results[entry] for entry in entries if entry in results}


def _plan(session: Session, workplace: Workplace, item: tuple[int, int]) -> Plan:
    model, count = item
    subject, options = workplace.reference(session, model).subject, workplace.options
    subject.side.routes(options.backend or "")
    allowed, remarks = subject.side.canonical_ops(options.ops)
    build = subject.side.build
    lists = sweep_lists(subject.graph, allowed, count, options.seed)
    record = BuildRecord("both", build.version, build.library)
    return Plan(lists, [*subject.model.remarks, *remarks], record, build.fingerprint)


def _try(session: Session, workplace: Workplace, entry: Entry) -> Tried:
    options = workplace.options
    options = msgspec.structs.replace(options, static=True) if entry.static else options
    report, trials = verify_lists(workplace.reference(session, entry.model), {"": entry.ops}, options)
    outlines = [(sorted(map(sorted, trial.outline)), trial.partition and trial.partition.lost) for trial in trials]
    unchanged = all(run.outcome in ("unchanged", "skipped") for run in report.runs)
    partition = hashlib.sha1(repr(outlines).encode()).hexdigest()
    return Tried(
        "unchanged" if unchanged else report.verdict, partition, report.findings, [] if unchanged else report.doubts
    )


def _causes(results: dict[Entry, Tried]) -> dict[str, tuple[int, Finding]]:
    """For each cause, the model and the finding with the shortest op list."""
    causes: dict[str, tuple[int, Finding]] = {}
    for entry, tried in sorted(results.items(), key=lambda pair: len(pair[0].ops)):
        for finding in tried.findings:
            causes.setdefault(finding.cause, (entry.model, finding))
    return causes


def _minimise(session: Session, workplace: Workplace, item: tuple[int, Finding]) -> Finding:
    """Drops each op that a static fault does not need. That takes one bind an op; `reduce` does the rest."""
    model, finding = item
    options = msgspec.structs.replace(workplace.options, static=True, scenario=(), grad=False, route=(finding.route,))
    for op in finding.ops or ():
        if fewer := tuple(other for other in finding.ops or () if other != op):
            report = verify_lists(workplace.reference(session, model), {"": fewer}, options)[0]
            finding = next((found for found in report.findings if found.cause == finding.cause), finding)
    return finding


def _concluded(
    report: Report,
    results: dict[Entry, Tried],
    smallest: dict[str, tuple[int, Finding]],
    names: Sequence[str],
    options: Options,
) -> Report:
    counts = Counter(cause for tried in results.values() for cause in {finding.cause for finding in tried.findings})
    causes = []
    for cause, (model, finding) in smallest.items():
        repeatable = msgspec.structs.replace(
            finding, command=repeat_command(finding, options, ("verify", names[model]))
        )
        causes.append(Cause(cause=cause, count=counts[cause], finding=repeatable, model=names[model]))
    outcomes = Counter(tried.outcome for tried in results.values())
    ranked = sorted(causes, key=lambda cause: -cause.count)
    report.search = Search(unit="op list", tried=len(results), outcomes=dict(outcomes), causes=ranked)
    report.findings = [cause.finding for cause in ranked]
    doubts = [
        f"With --ops {','.join(entry.ops)}: {tried.doubts[0]}" for entry, tried in results.items() if tried.doubts
    ]
    report.doubts = doubts[:_MOST_DOUBTS]
    if not outcomes.keys() - {"unchanged"}:
        report.doubts.append("No op list that was tried changed the graph, so nothing was put to the test.")
    return report.concluded()
