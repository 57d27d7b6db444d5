"""What is the smallest graph and op list that still fails?"""

from __future__ import annotations

import time
from pathlib import Path

from partcheck.commands.assemble import LIBRARY, reference_for
from partcheck.commands.opening import open_adapted
from partcheck.commands.setups import (
    listed_ops,
    op_lists,
    open_framework,
    require_excluded_nodes,
    require_export_for_its_options,
    unused_libraries,
)
from partcheck.engine.scenarios import EDGES
from partcheck.engine.trial import Trial
from partcheck.errors import counted, listing
from partcheck.ir import surgery
from partcheck.ir.builder import declared
from partcheck.models.feeds import Feeds
from partcheck.models.prepared import PreparedModel
from partcheck.options import Options, SearchOptions
from partcheck.results.finding import Finding
from partcheck.results.report import Report
from partcheck.runtime.session import Session
from partcheck.search import repro
from partcheck.search.case import Case, Checked, check_lists, counterexample_of
from partcheck.search.reducer import Reducer
from partcheck.search.reduction import NO_FAULT, NOT_AGAIN, Reduction

# A fault that shows only in some runs may hide from the first.
_FIRST_LOOKS = 3


def reduce(session: Session, name: str, folder: Path, options: SearchOptions) -> Report:
    check = options.of_one_check()
    require_export_for_its_options(check)
    framework, listed = open_framework(session, check), listed_ops(check)
    model = open_adapted(session, name, check)
    repro.require_own_folder(folder)
    feeds = Feeds(PreparedModel(framework, model, check.inputs))
    require_excluded_nodes(feeds.model.graph, check)
    report, trials = _first_report(feeds, listed, check)
    report.command = options.command("reduce", name, output=str(folder))
    if not report.findings:
        report.remarks.append(NO_FAULT)
        if framework.runtime.libraries:
            report.enter(LIBRARY, unused_libraries(framework, check.backend, feeds.model.graph))
        return report.concluded()

    case, finding = counterexample_of(trials, report.findings[0]) or (
        _case(feeds, report.findings[0]),
        report.findings[0],
    )
    reducer = Reducer(framework, check, finding, width=session.jobs)
    first = reducer.start(case)
    if first is None:
        anew = " once its edge case was quantised anew" * (check.quantises and report.findings[0].scenario == EDGES)
        report.remarks.append(NOT_AGAIN.format(anew))
        return report
    best = _shrink(session, reducer, first, folder, check, options.time)
    smallest = repro.located(
        reducer.fault_in(best) or finding, folder, check, best.case.data, best.case.graph.input_names()
    )
    is_confirmed = repro.reproduces(framework, folder, bool(check.export))
    reduction = Reduction(folder, best, smallest, is_confirmed, reducer.attempts)
    reduction.enter(report, name, first.case.size()[0], _ending(best, reducer))
    report.remarks[:0] = model.remarks
    return report


def _first_report(feeds: Feeds, listed: tuple[str, ...], options: Options) -> tuple[Report, list[Trial]]:
    reference, lists = (
        reference_for(feeds, options, bool(options.export)),
        op_lists(feeds.model, options.backend, listed)[0],
    )
    # A static fault needs no forward pass, either to find or to reduce.
    static = [] if options.quantises or options.export else [options.but(static=True)]
    looks = [options] if options.static else [*static, *[options] * _FIRST_LOOKS]
    for look in looks:
        report, trials = check_lists(reference, lists, look)
        if report.findings:
            break
    return report, trials


def _case(feeds: Feeds, finding: Finding) -> Case:
    model, signature = feeds.model, feeds.model.signature
    stated = {*model.data, *signature.given_shapes, *signature.given_dtypes}
    changed = {
        p: declared(node, signature.inputs[node.name]) for p, node in model.graph.variables() if node.name in stated
    }
    data = {name: blob for name, blob in feeds.passes[0].items() if name in model.inputs.files}
    case = Case(model.graph, finding.ops, model.source.weights, data)
    return case.with_graph(surgery.with_nodes(model.graph, changed))


def _shrink(
    session: Session, reducer: Reducer, best: Checked, folder: Path, options: Options, limit: float | None
) -> Checked:
    deadline = time.monotonic() + (limit or float("inf"))

    def keep(better: Checked) -> None:
        nonlocal best
        best = better
        session.headline = f"{counted(best.case.size()[0], 'operator')} left after {reducer.attempts} attempts"
        repro.write_case(folder, best, reducer.fault_in(best) or reducer.finding, options, reducer.tries)

    try:
        keep(best)
        reducer.shrink(best, keep, lambda: time.monotonic() > deadline)
    except (KeyboardInterrupt, SystemExit):
        keep(best)  # It may have come between two files of one case.
        raise
    return best


def _ending(best: Checked, reducer: Reducer) -> str:
    ops = f", with the op list {listing(best.case.ops, 12)}" if best.case.ops else ""
    flaky = " The fault shows only in some runs, so each attempt was repeated." if reducer.tries > 1 else ""
    return f"{ops}.{flaky}"
