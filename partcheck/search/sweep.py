"""Which of many op lists break this partitioner?"""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from partcheck.commands.assemble import LIBRARY
from partcheck.commands.opening import open_adapted
from partcheck.commands.providers import NO_OP_LIST
from partcheck.commands.setups import (
    backend_setups,
    ignored_op_list,
    listed_ops,
    require_excluded_nodes,
    unused_libraries,
)
from partcheck.errors import PartcheckError, counted
from partcheck.formats.onnx_file import is_onnx
from partcheck.models.cache import inputs_identity
from partcheck.options import Options, SearchOptions
from partcheck.parallel.journal import Journal
from partcheck.parallel.pool import open_pool
from partcheck.parallel.workplace import Workplace
from partcheck.results.causes import same_defect_among
from partcheck.results.finding import Finding
from partcheck.results.report import BuildRecord, Cause, Report, Search
from partcheck.runtime.session import Session
from partcheck.search.case import check_lists
from partcheck.search.list_families import OpList, sweep_lists

_DEFAULT_LISTS, _LISTS_AGAINST_THE_CLOCK = 100, 5000
_MOST_DOUBTS = 5
REPEATED = "repeated a partition"


class Attempt(NamedTuple):
    model: int
    ops: OpList
    static: bool


class Plan(msgspec.Struct):
    lists: list[OpList]
    remarks: list[str]
    build: BuildRecord
    fingerprint: str
    doubts: list[str]


class Tried(msgspec.Struct):
    outcome: str
    #: The same for lists that give the same partition.
    partition: str
    findings: list[Finding]
    doubts: list[str]


def sweep(session: Session, names: Sequence[str], options: SearchOptions) -> Report:
    for name in filter(is_onnx, names):
        raise PartcheckError(f"{name}: sweep tries op lists. {NO_OP_LIST} Use verify, or fuzz for many graphs.")
    check = options.of_one_check()
    if not options.scheduler:
        Workplace(check).framework(session)  # MXNet's import goes on while the files are read.
    check = check.but(ops=listed_ops(check), ops_file=None)
    workplace = Workplace(check, tuple(open_adapted(session, name, check) for name in names))
    count = options.lists or (_LISTS_AGAINST_THE_CLOCK if options.time else _DEFAULT_LISTS)
    with open_pool(session, workplace, options.scheduler, options.time) as pool:
        plans = [plan for _, plan in sorted(pool.run(_plan, [(n, count) for n in range(len(names))]))]
        identity = (
            "sweep",
            [inputs_identity(model, check.inputs) for model in workplace.models],
            check,
            plans[0].fingerprint,
        )
        journal = Journal(session, identity, pool, options.time)
        attempts = [Attempt(model, ops, static=True) for model, plan in enumerate(plans) for ops in plan.lists]
        results = _try_all(session, journal, attempts, check.static, batch=40 if options.time else len(attempts))
        causes = _causes(results)
        static = {f"minimise {cause}": pair for cause, pair in causes.items() if not pair[1].scenario}
        for smaller in journal.run(_minimise, Finding, static).values():
            causes[smaller.cause] = (causes[smaller.cause][0], smaller)
    report = Report(
        model=", ".join(names),
        backend=check.backend,
        builds=[plans[0].build],
        seed=options.seed,
        command=options.but(scheduler=None).command("sweep", *names),
        remarks=[remark for plan in plans for remark in plan.remarks] + journal.finish(),
    )
    if all(plan.doubts for plan in plans):
        report.enter(LIBRARY, plans[0].doubts)
    return _concluded(report, results, causes, names, check)


def _try_all(
    session: Session, journal: Journal, attempts: list[Attempt], static: bool, batch: int
) -> dict[Attempt, Tried]:
    """Binds first, which shows the partitions. Only the first list with each then gets forward passes."""
    results: dict[Attempt, Tried] = {}
    seen = set()

    def run(some: list[Attempt], doing: str) -> dict[Attempt, Tried]:
        def show(done: Sequence[Tried]) -> None:
            causes = {finding.cause for tried in (*results.values(), *done) for finding in tried.findings}
            session.headline = f"{doing}: {len(done)} of {len(some)} op lists, {counted(len(causes), 'fault')}"
            session.tell("")

        done = journal.run(_try, Tried, {repr(attempt): attempt for attempt in some}, show)
        return {attempt._replace(static=True): done[repr(attempt)] for attempt in some if repr(attempt) in done}

    for start in range(0, len(attempts), max(1, batch)):
        sound = []
        for attempt, tried in run(attempts[start : start + batch], "binding").items():
            if tried.outcome == "equivalent" and (attempt.model, tried.partition) in seen:
                results[attempt] = msgspec.structs.replace(tried, outcome=REPEATED)
            elif tried.outcome == "equivalent" and not static:
                sound.append(attempt._replace(static=False))
            else:
                results[attempt] = tried
            seen.add((attempt.model, tried.partition))
        results |= run(sound, "running")
    return {attempt: results[attempt] for attempt in attempts if attempt in results}


def _plan(session: Session, workplace: Workplace, item: tuple[int, int]) -> Plan:
    number, count = item
    model, options = workplace.reference(session, number).model, workplace.options
    framework = workplace.framework(session)
    backend_setups(framework, {"": None}, options)
    if ignored := ignored_op_list(framework, options.backend):
        raise PartcheckError(f"{ignored} So sweep has nothing to vary. Use verify, or fuzz for many graphs.")
    require_excluded_nodes(model.graph, options)
    allowed, remarks = framework.canonical_ops(options.ops)
    if options.quantises:
        remarks.append("The op lists are for the float graph, as the backend fuses it. The quantiser takes none.")
    lists = sweep_lists(model.graph, allowed, count, options.seed)
    doubts = unused_libraries(framework, options.backend, model.graph)
    return Plan(lists, [*model.source.remarks, *remarks], framework.record(), framework.build.fingerprint, doubts)


def _try(session: Session, workplace: Workplace, attempt: Attempt) -> Tried:
    options = workplace.local_options(session)
    options = options.but(static=True) if attempt.static else options
    report, trials = check_lists(workplace.reference(session, attempt.model), {"": attempt.ops}, options)
    outlines = [(sorted(map(sorted, each.outline)), sorted(each.taken)) for each in (t.correspondence for t in trials)]
    unchanged = report.is_unchanged
    partition = hashlib.sha1(repr(outlines).encode()).hexdigest()
    return Tried(
        "unchanged" if unchanged else report.verdict, partition, report.findings, [] if unchanged else report.doubts
    )


def _causes(results: dict[Attempt, Tried]) -> dict[str, tuple[int, Finding]]:
    """For each cause, the model and the finding with the shortest op list."""
    causes: dict[str, tuple[int, Finding]] = {}
    for attempt, tried in sorted(results.items(), key=lambda pair: len(pair[0].ops)):
        for finding in tried.findings:
            causes.setdefault(finding.cause, (attempt.model, finding))
    return causes


def _minimise(session: Session, workplace: Workplace, item: tuple[int, Finding]) -> Finding:
    """Drops each op that a static fault does not need. That takes one bind an op; `reduce` does the rest."""
    model, finding = item
    options = workplace.options.narrowed(finding)
    for op in finding.ops or ():
        if fewer := tuple(other for other in finding.ops or () if other != op):
            report = check_lists(workplace.reference(session, model), {"": fewer}, options)[0]
            finding = same_defect_among(report.findings, finding) or finding
    return finding


def _concluded(
    report: Report,
    results: dict[Attempt, Tried],
    smallest: dict[str, tuple[int, Finding]],
    names: Sequence[str],
    options: Options,
) -> Report:
    counts = Counter(cause for tried in results.values() for cause in {finding.cause for finding in tried.findings})
    causes = []
    for cause, (model, finding) in smallest.items():
        repeatable = finding.but(command=options.narrowed(finding).command("verify", names[model]))
        causes.append(Cause(cause=cause, count=counts[cause], finding=repeatable, model=names[model]))
    outcomes = Counter(tried.outcome for tried in results.values())
    ranked = sorted(causes, key=lambda cause: -cause.count)
    report.search = Search(unit="op list", tried=len(results), outcomes=dict(outcomes), causes=ranked)
    report.findings = [cause.finding for cause in ranked]
    doubts = [
        f"With --ops {','.join(attempt.ops)}: {tried.doubts[0]}" for attempt, tried in results.items() if tried.doubts
    ]
    if not outcomes.keys() - {"unchanged"}:
        doubts.append("No op list that was tried changed the graph, so nothing was put to the test.")
    elif not (outcomes["equivalent"] or doubts or ranked):
        doubts.append("No op list got as far as its passes. Allow more --time.")
    report.enter("op lists", doubts[:_MOST_DOUBTS], failed=ranked)
    return report.concluded()
