"""Writes a model as an ONNX file, and only once that is proved."""

from __future__ import annotations

import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

from partcheck.commands.assemble import reference_for
from partcheck.commands.exporter import CheckedExport, Exporter
from partcheck.commands.free_axes import FreeAxes, fixed_by_the_model, free_axes
from partcheck.commands.opening import open_adapted
from partcheck.commands.reporting import report_of
from partcheck.commands.saving import require_savable
from partcheck.commands.setups import open_framework
from partcheck.engine.reference import Reference
from partcheck.engine.result import Result
from partcheck.engine.scenarios import EDGES
from partcheck.engine.scope import Scope
from partcheck.errors import PartcheckError, listing
from partcheck.formats import files
from partcheck.formats.checkpoint import Model, parameters, stray_params, symbol_path
from partcheck.formats.onnx_file import is_onnx
from partcheck.ir.graph import Graph
from partcheck.ir.operators import CONTROL_FLOW
from partcheck.ir.quantised import is_quantised
from partcheck.models.feeds import Feeds
from partcheck.models.prepared import PreparedModel
from partcheck.models.zoo import is_path
from partcheck.options import Options
from partcheck.results.report import Report
from partcheck.runtime.session import Session


def export(session: Session, name: str, output: Path, keep: bool, options: Options) -> Report:
    if not is_onnx(str(output)):
        raise PartcheckError(f"-o {output}: the name must end in .onnx, by which compare knows such a file.")
    require_savable(options)
    framework, exporter = open_framework(session, options), Exporter(session, options)
    scope, model = options.full_scope(), open_adapted(session, name, options)
    _require_no_stray_weights(model)
    _require_plain_operators(model)
    feeds = Feeds(PreparedModel(framework, model, options.on_first_sample().inputs, remember=True))
    reference = reference_for(feeds, options)
    checked, free, fixers = _with_free_axes(exporter, reference, scope, free_axes(reference, options))
    if options.free and fixers:
        doubt = "What --free asks for cannot be had. See the notes."
        checked.checked.ledger.enter(EDGES, Result(doubts=[doubt]))
    report = report_of(checked.checked._replace(candidate=str(output)), options, ("export", name))
    report.command = options.command("export", name, output=str(output)) + " --keep" * keep
    report.findings = [finding.but(command=report.command) for finding in report.findings]
    report.remarks += _cures(reference.graph, checked.cured)
    report.remarks += [f"The axis {name!r} stays fixed, because of {fixer}." for name, fixer in fixers.items()]
    report.remarks += [] if options.fixed_shape or options.free else fixed_by_the_model(reference)
    if checked.path and (keep or report.verdict == "equivalent"):
        with files.replacing(output) as draft:
            shutil.copyfile(checked.path, draft)
        report.remarks += _written(feeds, output, free, report.verdict == "equivalent")
    else:
        stale = f" {output} is from an earlier run." * output.exists()
        report.remarks.append(f"Nothing was written.{stale}{' --keep writes it all the same.' * bool(checked.path)}")
    return report


def _require_no_stray_weights(model: Model) -> None:
    """Raises if the file would get synthesised weights while trained ones may lie beside the model."""
    if model.params_file or not is_path(model.label) or not parameters(model.graph):
        return
    if strays := [path.name for path in stray_params(symbol_path(model.label), model.graph)]:
        raise PartcheckError(
            f"{model.label} has no weights under its own name, and {listing(strays)} beside it may hold them. "
            "Choose one with --params, or move it away."
        )


def _require_plain_operators(model: Model) -> None:
    fused = {node.op for _, node in model.graph.operators() if node.subgraphs and node.op not in CONTROL_FLOW}
    if fused or is_quantised(model.graph):
        kind = "quantised" if is_quantised(model.graph) else "fused"
        raise PartcheckError(
            f"{model.label} is {kind}, and its operators are MXNet's alone. Export the float model that it was made "
            "from, and leave fusing and quantising to ONNX's tools."
        )


def _with_free_axes(
    exporter: Exporter, reference: Reference, scope: Scope, free: FreeAxes
) -> tuple[CheckedExport, FreeAxes, dict[str, str]]:
    """Fixes one dimension after another until the file holds at every size. Returns what fixed each, too."""
    fixers: dict[str, str] = {}
    while True:
        checked = exporter.check(reference, scope, True, free)
        fixers |= {name: f"node {reference.graph.nodes[place].name}" for name, place in checked.pinned.items()}
        free = free.without(fixers)
        edges = [trial.results[EDGES] for trial in checked.checked.ledger.trials if EDGES in trial.results]
        failed = [(places, example) for each in edges for places, example in each.counterexamples.items()]
        guilty = {name: places for places, example in failed for name in free.changed_in(example.data)[-1:]}
        if not guilty:
            return checked, free, fixers
        for name, places in guilty.items():
            nodes = listing(reference.graph.names(places), 3)
            fixers[name] = f"node {nodes}, which is wrong at another length" if nodes else "a failure at another length"
        free = free.without(fixers)


def _cures(graph: Graph, cured: Mapping[int, list[str]]) -> Iterator[str]:
    for reason in dict.fromkeys(reason for reasons in cured.values() for reason in reasons):
        names = graph.names(place for place, reasons in cured.items() if reason in reasons)
        yield f"Rewrote {listing(names, 3)}. In MXNet's exporter: {reason}"


def _written(feeds: Feeds, output: Path, free: FreeAxes, is_verified: bool) -> Iterator[str]:
    if made := [name for name in feeds.weights if name not in feeds.model.given_weights]:
        yield f"The file holds synthesised weights for {listing(made, 3)}. Give trained ones with --params."
    shapes = listing((f"{name} as {shape}" for name, shape in free.spelled(feeds).items()), 8)
    told = f"which takes {shapes}" if free.named else "with fixed shapes"
    yield f"Wrote {output}, {told}." + " It is NOT verified." * (not is_verified)
