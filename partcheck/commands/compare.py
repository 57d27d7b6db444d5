"""Do two models, or one model on two builds, agree?

Both sides are held against the reference's graph, run one operator at a time. Where the reference as it ships
departs from that too, the two departures are weighed against each other.
"""

from __future__ import annotations

from partcheck.commands import pairing
from partcheck.commands.assemble import Checked, check_file, check_model, reference_for
from partcheck.commands.converter import convert, require_other_files
from partcheck.commands.expected import check_expected, recorded_model
from partcheck.commands.exporter import Exporter
from partcheck.commands.onnx_files import feeds_for, open_file, open_onnx_runtime
from partcheck.commands.opening import open_adapted, open_second
from partcheck.commands.reporting import report_of
from partcheck.commands.saving import require_savable
from partcheck.commands.setups import open_framework
from partcheck.engine.correspondence import Relation
from partcheck.errors import PartcheckError
from partcheck.formats.checkpoint import Model
from partcheck.formats.onnx_file import is_onnx
from partcheck.ir.quantised import is_quantised
from partcheck.models.feeds import Feeds
from partcheck.models.prepared import PreparedModel
from partcheck.options import CompareOptions
from partcheck.results.report import Report
from partcheck.runtime.session import Session


def compare(session: Session, reference: Model | str, candidate: Model | str | None, options: CompareOptions) -> Report:
    require_savable(options)
    if options.expected and not candidate and is_onnx(reference):
        reference, candidate = recorded_model(options.expected), reference
    onnx = str(candidate) if is_onnx(candidate) else None
    if options.export and (candidate or options.expected):
        raise PartcheckError("--export makes the candidate. Give one model, without --expected.")
    if (options.provider and not (onnx or options.export)) or (options.opset and not options.export):
        raise PartcheckError("--provider needs an .onnx file or --export onnx, and --opset needs the latter.")
    if options.expected and ((candidate and not onnx) or options.convert or options.grad):
        raise PartcheckError(
            "--expected takes the place of the reference. Give one model, without --convert or --grad."
        )
    if options.expected and any(getattr(options, key) for key in options.__struct_fields__ if "reference_" in key):
        raise PartcheckError("--expected takes the place of the reference. Drop the --reference-… options.")
    if options.convert and not candidate:
        raise PartcheckError("--convert needs CANDIDATE, the file that the converter writes.")
    if options.convert and isinstance(reference, str) and isinstance(candidate, str):
        require_other_files(reference, candidate)
    if options.expected:
        checked = check_expected(session, reference, onnx, options)
    elif onnx or options.export:
        checked = check_onnx(session, reference, onnx, options)
    else:
        checked = _check_models(session, reference, candidate, options)
    label = checked.ledger.reference.model.source.label
    words = ["compare", "" if label == options.expected else label, checked.candidate if candidate else ""]
    report = report_of(checked, options, list(filter(None, words)))
    report.expect_fail = options.expect_fail
    return report


def check_onnx(session: Session, name: Model | str, path: str | None, options: CompareOptions) -> Checked:
    """Checks an ONNX file or, without a `path`, what MXNet's exporter writes with no cure."""
    ours, scope, inputs = options.of_side("reference"), options.full_scope(), options.on_first_sample().inputs
    framework = open_framework(session, ours)
    if not path:
        exporter, model = Exporter(session, options), open_adapted(session, name, ours)
        reference = reference_for(Feeds(PreparedModel(framework, model, inputs)), options)
        return exporter.check(reference, scope, cures=False).checked
    runtime, model = open_onnx_runtime(session, options), open_adapted(session, name, ours)
    if options.convert:
        session.tell("running the converter")
        convert(options.convert, path, True, options.timeout)
    file = open_file(runtime, path, model)
    return check_file(reference_for(feeds_for(framework, model, file, inputs), options), file, scope)


def _check_models(
    session: Session, reference: Model | str, candidate: Model | str | None, options: CompareOptions
) -> Checked:
    ours, theirs = options.of_side("reference"), options.of_side("candidate")
    if not candidate and ours == theirs:
        raise PartcheckError(
            "Both sides are the same. Give a second model, --expected, --backend, or a build for one side, "
            "as in --reference-mxnet 1.4.1."
        )
    scope, inputs = options.full_scope(), options.on_first_sample().inputs
    frameworks = [open_framework(session, each) for each in (ours, theirs)]
    model = open_adapted(session, reference, ours)
    if options.convert and isinstance(candidate, str):
        session.tell("running the converter")
        convert(options.convert, candidate, bool(options.candidate_params), options.timeout)
    if candidate or options.candidate_params or options.reference_params:
        other = open_second(
            session, candidate or reference, theirs.but(params=options.candidate_params) if candidate else theirs, model
        )
    else:
        other = Model(model.label, model.graph)
    relation = Relation.OUTPUTS if candidate or other.params_file else Relation.TENSORS
    # A stated tolerance is for the outputs, against float.
    if is_quantised(other.graph) and not is_quantised(model.graph) and not options.tolerance.explicit:
        relation, inputs = Relation.KERNELS, pairing.for_quantised(model, other, inputs)
    feeds = pairing.reference_feeds(frameworks[0], model, other, inputs)
    return check_model(feeds, frameworks[1], other, relation, options, scope)
