"""Writes a model as an ONNX file, and only once that is proved."""

from __future__ import annotations

import shutil
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from partcheck.commands.assemble import reference_for
from partcheck.commands.exporter import CheckedExport, Exporter, Growth
from partcheck.commands.reporting import report_of
from partcheck.commands.saving import require_savable
from partcheck.commands.setups import open_framework
from partcheck.engine.scenarios import EDGES
from partcheck.errors import PartcheckError, listing
from partcheck.formats import files
from partcheck.formats.checkpoint import Model, parameters, stray_params, symbol_path
from partcheck.formats.onnx_file import is_onnx
from partcheck.ir.blob import Shape
from partcheck.ir.graph import Graph, Tensor
from partcheck.models.feeds import Feeds
from partcheck.models.prepared import PreparedModel
from partcheck.models.zoo import is_path, open_model
from partcheck.options import Options
from partcheck.results.report import Report
from partcheck.runtime.session import Session

_FAR = 66


def export(session: Session, name: str, output: Path, keep: bool, options: Options) -> Report:
    if not is_onnx(str(output)):
        raise PartcheckError(f"-o {output}: the name must end in .onnx, by which compare knows such a file.")
    require_savable(options)
    framework, exporter = open_framework(session, options), Exporter(session, options)
    scope, model = options.full_scope(), open_model(session, name, options.params)
    _require_no_stray_weights(model)
    feeds = Feeds(PreparedModel(framework, model, options.on_first_sample().inputs, remember=True))
    reference, growth = reference_for(feeds, options), _growth(feeds)
    checked = exporter.check(reference, replace(scope, proves_sizes=bool(growth)), True, growth)
    if growth and _fails_only_at_an_edge(checked):
        fixed = exporter.check(reference, scope, True)
        checked, growth = (checked, growth) if _fails_only_at_an_edge(fixed) else (fixed, None)
    report = report_of(checked.checked._replace(candidate=str(output)), options, ("export", name))
    report.command = options.command("export", name, output=str(output)) + " --keep" * keep
    report.findings = [finding.but(command=report.command) for finding in report.findings]
    report.remarks += _cures(reference.graph, checked.cured)
    if checked.path and (keep or report.verdict == "equivalent"):
        with files.replacing(output) as draft:
            shutil.copyfile(checked.path, draft)
        report.remarks += _written(feeds, output, bool(growth), report.verdict == "equivalent")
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


def _growth(feeds: Feeds) -> Growth | None:
    """How each tensor grows with the batch, if the model takes a larger one. An RNN's is its second axis."""
    model, before = feeds.model, feeds.model.signature.tensors
    shapes = {name: model.signature.inputs[name].shape for name in model.data}
    steps = [node.inputs[0] for _, node in model.graph.operators() if node.op == "RNN" and node.inputs[0] in before]

    def inferred(larger: Mapping[str, Shape], samples: int) -> dict[Tensor, Shape]:
        grown = {name: _grown(shape, _steps(shape, larger[name]), samples) for name, shape in shapes.items()}
        target = model.with_shapes(feeds.weights, [grown])
        return {tensor: spec.shape for tensor, spec in target.signature.tensors.items()} if target else {}

    for larger in _larger_batches(model, shapes, axes=(0, 1) if steps else (0,)):
        after = inferred(larger, 1)
        if after.keys() == before.keys() and all(len(after[t]) == len(before[t].shape) for t in before):
            growth = {t: _steps(before[t].shape, after[t]) for t in before}
            # The file works out its shapes from the growth, and is run only near the model's own batch.
            is_steady = inferred(larger, _FAR) == {t: _grown(before[t].shape, growth[t], _FAR) for t in before}
            if is_steady and all(growth[tensor][1] for tensor in steps):
                return growth
    return None


def _steps(shape: Shape, larger: Shape) -> Shape:
    return tuple(new - old for old, new in zip(shape, larger))


def _grown(shape: Shape, steps: Shape, samples: int) -> Shape:
    return tuple(length + step * samples for length, step in zip(shape, steps))


def _larger_batches(
    model: PreparedModel, shapes: Mapping[str, tuple[int, ...]], axes: tuple[int, ...]
) -> Iterator[dict[str, tuple[int, ...]]]:
    """All data whose axis is as long as the first input's grows with it; then the first input alone."""
    main = [name for name in shapes if model.uses[name].role.is_main_data] or list(shapes)
    states = {model.graph.label(s) for _, node in model.graph.operators() if node.op == "RNN" for s in node.inputs[2:]}
    for axis in axes if main else ():
        at = {name: 1 if name in states else min(axis, len(shape) - 1) for name, shape in shapes.items()}
        alike = [name for name in shapes if shapes[name][at[name]] == shapes[main[0]][at[main[0]]]]
        for names in dict.fromkeys([tuple(alike), (main[0],)]):
            yield {
                name: tuple(length + (name in names and n == at[name]) for n, length in enumerate(shape))
                for name, shape in shapes.items()
            }


def _fails_only_at_an_edge(checked: CheckedExport) -> bool:
    """Or could not be tried at one."""
    results = [each for trial in checked.checked.ledger.trials for each in trial.results.items()]
    return {name for name, result in results if result.findings or (name == EDGES and result.doubts)} == {EDGES}


def _cures(graph: Graph, cured: Mapping[int, list[str]]) -> Iterator[str]:
    for reason in dict.fromkeys(reason for reasons in cured.values() for reason in reasons):
        names = graph.names(place for place, reasons in cured.items() if reason in reasons)
        yield f"Rewrote {listing(names, 3)}. In MXNet's exporter: {reason}"


def _written(feeds: Feeds, output: Path, has_free_batch: bool, is_verified: bool) -> Iterator[str]:
    if made := [name for name in feeds.weights if name not in feeds.model.given_weights]:
        yield f"The file holds synthesised weights for {listing(made, 3)}. Give trained ones with --params."
    batch = "a free batch axis" if has_free_batch else "fixed shapes, as no other batch size could be proved"
    yield f"Wrote {output}, with {batch}." + " It is NOT verified." * (not is_verified)
