"""Does this backend keep the model's interface and values?"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from partcheck.engine.candidate import Candidate
from partcheck.engine.reference import Reference
from partcheck.engine.schedule import new_report, run_trials
from partcheck.engine.trial import Trial
from partcheck.errors import PartcheckError
from partcheck.formats.text import read_op_list
from partcheck.ir import operators
from partcheck.models.prepared import Subject
from partcheck.models.zoo import open_model
from partcheck.options import Options
from partcheck.protocol.jobs import REGROUPING, Setup
from partcheck.results.report import Report
from partcheck.runtime.framework import Framework
from partcheck.runtime.session import Session

OpLists = dict[str, tuple[str, ...] | None]


def verify(session: Session, model: str, options: Options) -> Report:
    if not options.backend:
        raise PartcheckError("Say which backend to verify, as in --backend default or --backend MKLDNN.")
    side = Framework(session, options)
    listed = listed_ops(options)
    subject = Subject(side, open_model(session, model, options.params), remember=True)
    lists, remarks = op_lists(subject, listed)
    report = verify_lists(Reference(subject), lists, options)[0]
    report.remarks[:0] = remarks
    return report


def listed_ops(options: Options) -> tuple[str, ...]:
    return (*options.ops, *(read_op_list(Path(options.ops_file)) if options.ops_file else ()))


def op_lists(subject: Subject, listed: Sequence[str]) -> tuple[OpLists, list[str]]:
    """The op lists to try, by label, and remarks on them."""
    if listed:
        ops, remarks = subject.side.canonical_ops(listed)
        return {"listed ops": ops}, remarks
    if subject.side.options.backend not in REGROUPING:
        return {"": None}, []
    every = tuple(subject.graph.op_types())
    dense = tuple(op for op in every if op in operators.DENSE)
    return {"all ops": every, **({"dense ops": dense} if dense and dense != every else {})}, []


def backend_setups(side: Framework, lists: OpLists, options: Options) -> list[tuple[str, Setup]]:
    """Each op list by each route, with the list's label."""
    routes = side.with_options(options).routes(options.backend or "")
    return [
        (label, Setup(route, options.backend, ops, options.backend_option))
        for label, ops in lists.items()
        for route in routes
    ]


def verify_lists(reference: Reference, lists: OpLists, options: Options) -> tuple[Report, list[Trial]]:
    """Searches call it many times with one reference."""
    subject = reference.subject
    trials = [Trial(Candidate(subject, setup, label)) for label, setup in backend_setups(subject.side, lists, options)]
    words = ("verify", subject.model.label)
    return run_trials(reference, trials, options, new_report(subject, options, *words), words).concluded(), trials
