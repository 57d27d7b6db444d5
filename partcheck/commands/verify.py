"""Does this backend keep the model's interface and values?"""

from __future__ import annotations

from partcheck.commands.assemble import check_backend, reference_for, require_used_libraries
from partcheck.commands.compare import compare
from partcheck.commands.opening import open_adapted
from partcheck.commands.providers import check_provider
from partcheck.commands.reporting import report_of
from partcheck.commands.saving import require_savable
from partcheck.commands.setups import listed_ops, op_lists, open_framework, require_excluded_nodes
from partcheck.errors import PartcheckError
from partcheck.formats.checkpoint import Model
from partcheck.formats.onnx_file import is_onnx
from partcheck.models.feeds import Feeds
from partcheck.models.prepared import PreparedModel
from partcheck.options import CompareOptions, Options
from partcheck.results.report import Report
from partcheck.runtime.session import Session


def verify(session: Session, model: Model | str, options: Options) -> Report:
    if not options.backend:
        raise PartcheckError("Say which backend to verify, as in --backend default or --backend MKLDNN.")
    if isinstance(model, str) and is_onnx(model):
        require_savable(options)
        return report_of(check_provider(session, model, options), options, ("verify", model))
    if options.export or options.provider or options.opset:
        raise PartcheckError("verify checks a backend. For ONNX, use compare or export.")
    if isinstance(options, CompareOptions):
        return compare(session, model, None, options)
    require_savable(options)
    scope, framework, listed = options.full_scope(), open_framework(session, options), listed_ops(options)
    source = open_adapted(session, model, options)
    prepared = PreparedModel(framework, source, options.on_first_sample().inputs, remember=True)
    require_excluded_nodes(prepared.graph, options)
    lists, remarks = op_lists(prepared, options.backend, listed)
    checked = check_backend(reference_for(Feeds(prepared), options), lists, options, scope)
    checked.ledger.remarks[:0] = remarks
    require_used_libraries(checked.ledger, framework, options, prepared.graph)
    return report_of(checked, options, ("verify", source.label))
