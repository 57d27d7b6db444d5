"""Does this backend keep the model's interface and values?"""

from __future__ import annotations

from dataclasses import replace

from partcheck.commands.compare import compare
from partcheck.commands.reporting import report_of
from partcheck.commands.saving import require_savable
from partcheck.commands.setups import (
    OpLists,
    backend_setups,
    listed_ops,
    op_lists,
    open_framework,
    require_excluded_nodes,
    unused_libraries,
)
from partcheck.engine.candidate import Candidate
from partcheck.engine.reference import Reference
from partcheck.engine.schedule import run_trials
from partcheck.engine.trial import Trial
from partcheck.errors import PartcheckError
from partcheck.formats.checkpoint import Model
from partcheck.models.dataset import DataSet
from partcheck.models.feeds import Feeds
from partcheck.models.prepared import PreparedModel
from partcheck.models.zoo import open_model
from partcheck.options import CompareOptions, Options
from partcheck.results.report import Report
from partcheck.runtime.session import Session


def verify(session: Session, model: Model | str, options: Options) -> Report:
    if not options.backend:
        raise PartcheckError("Say which backend to verify, as in --backend default or --backend MKLDNN.")
    if options.export or options.provider or options.opset:
        raise PartcheckError("verify checks a backend. For ONNX, use compare or export.")
    if isinstance(options, CompareOptions):
        return compare(session, model, None, options)
    require_savable(options)
    data_set = DataSet.of(options.input, options.samples)
    inputs = options.on_files(data_set.samples[0]).inputs
    framework, listed = open_framework(session, options), listed_ops(options)
    prepared = PreparedModel(framework, open_model(session, model, options.params), inputs, remember=True)
    require_excluded_nodes(prepared.graph, options)
    lists, remarks = op_lists(prepared, options.backend, listed)
    report = verify_lists(
        Reference(Feeds(prepared), options.tolerance), lists, options, investigates=True, data_set=data_set
    )[0]
    report.remarks[:0] = remarks
    report.doubts += unused_libraries(framework, options.backend, prepared.graph)
    return report.concluded()


def verify_lists(
    reference: Reference, lists: OpLists, options: Options, investigates: bool = False, data_set: DataSet | None = None
) -> tuple[Report, list[Trial]]:
    """Searches call it many times with one reference."""
    setups = backend_setups(reference.model.framework, lists, options)
    scope = replace(options.scope, investigates=investigates)
    tried = run_trials(
        reference, (Candidate(reference.feeds, setup, label) for label, setup in setups), scope, data_set=data_set
    )
    return report_of(tried, options, ("verify", reference.model.source.label)), tried.trials
