"""Writes a case as files that need only MXNet and numpy, and replays them."""

from __future__ import annotations

import shutil
import zipfile
from collections.abc import Collection
from pathlib import Path

import numpy as np

from partcheck.engine.scenarios import failing_pass
from partcheck.formats import files, own_folder
from partcheck.formats.checkpoint import save_checkpoint
from partcheck.ir.blob import Array
from partcheck.options import CompareOptions, Options
from partcheck.protocol.channel import Import
from partcheck.protocol.facts import Observed
from partcheck.protocol.jobs import RunScript
from partcheck.results.finding import Finding
from partcheck.runtime.builds import BuildSpec
from partcheck.runtime.framework import Framework
from partcheck.runtime.runtime import Runtime
from partcheck.search.case import MODEL_FILE, Checked
from partcheck.search.repro_script import comparison_text, script_text
from partcheck.search.witness import witness_of
from partcheck.sides.onnx_file.side import ROUTE, OnnxSide

SCRIPT, OPS_FILE, PARAMS_FILE, PASSES_FILE = "repro.py", "ops.txt", "model-0000.params", "passes.npz"
ONNX_FILE = "model.onnx"
CASE_FILES = (MODEL_FILE, SCRIPT, OPS_FILE, PARAMS_FILE, PASSES_FILE, ONNX_FILE)


def require_own_folder(folder: Path) -> None:
    own_folder.require_own(folder, CASE_FILES, "-o")


def publish(drafts: Path, folder: Path) -> None:
    """Puts a case in place of the one that the folder holds."""
    own_folder.publish(drafts, folder, "-o", CASE_FILES)


def write_case(folder: Path, checked: Checked, finding: Finding, options: Options, tries: int) -> None:
    drafts = checked.reference.session.new_path()
    if _is_comparison(finding, options):
        _write_plain(drafts, checked, finding, options)
    else:
        _write(drafts, checked, finding, options, tries)
    publish(drafts, folder)
    shutil.rmtree(drafts)


def _is_comparison(finding: Finding, options: Options) -> bool:
    return finding.route == ROUTE or isinstance(options, CompareOptions)


def _write_plain(folder: Path, checked: Checked, finding: Finding, options: Options) -> None:
    """For a candidate that is no backend: one pass, whose outputs show the fault."""
    reference, trial = checked.reference, next(iter(checked.trials), None)
    each = failing_pass(finding, reference.passes_behind(finding))
    arrays, heads = {name: each.step.feeds[name].load() for name in each.target.data}, reference.graph.heads
    if isinstance(options, CompareOptions) and finding.route != ROUTE:
        expected = reference.values_of(each, Observed(), heads)
        arrays |= {f"output {position}": expected[head].load() for position, head in enumerate(heads)}
    files.write_text(folder / SCRIPT, comparison_text(checked, finding, options))
    write_arrays(folder / PASSES_FILE, arrays)
    save_checkpoint(str(folder / "model"), checked.case.graph, reference.feeds.weights, reference.model.aux)
    if trial and isinstance(trial.candidate, OnnxSide):
        with files.replacing(folder / ONNX_FILE) as draft:
            shutil.copyfile(trial.candidate.file.path, draft)


def _write(folder: Path, checked: Checked, finding: Finding, options: Options, tries: int) -> None:
    feeds, ops = checked.reference.feeds, checked.case.ops
    trial = checked.trial_of(finding)
    is_quantised = trial.candidate.setup.quantise is not None
    # A quantiser needs weights and data, even where it fails before any pass.
    scenario = checked.reference.passes_of(finding) or (checked.reference.default_scenario if is_quantised else None)
    passes = scenario.passes if scenario else []
    witness = witness_of(trial, scenario, finding) if scenario else None
    files.write_text(folder / SCRIPT, script_text(checked, finding, options, tries, len(passes), witness))
    save_checkpoint(str(folder / "model"), checked.case.graph, feeds.weights if passes else {}, feeds.model.aux)
    if ops:
        files.write_text(folder / OPS_FILE, "\n".join(ops) + "\n")
    if passes:
        changes: dict[str, Array] = {}
        previous = feeds.weights
        for number, each in enumerate(passes):
            changes |= {f"{number}:{name}": b.load() for name, b in each.step.feeds.items() if b != previous.get(name)}
            previous = each.step.feeds
        if is_quantised:
            changes |= {f"calibration:{name}": blob.load() for name, blob in feeds.passes[0].items()}
        if witness:
            changes |= {"seen": witness.seen, "sound": witness.sound}
        write_arrays(folder / PASSES_FILE, changes)


def write_arrays(path: Path, arrays: dict[str, Array]) -> None:
    """As `np.savez` does, which cannot take an array called `file`."""
    with files.replacing(path) as draft, zipfile.ZipFile(draft, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                np.save(entry, array)


def reproduces(framework: Framework, folder: Path, needs_onnx: bool) -> bool:
    imported = [each.name for each in framework.runtime.imports if Import.is_file(each.name)]
    job = RunScript([str(folder.absolute() / SCRIPT), *framework.runtime.libraries, *imported])
    runtime = Runtime(framework.session, BuildSpec(worker="export")) if needs_onnx else framework.runtime
    return runtime.attempt(job, "replaying repro.py").value == 1


def located(
    finding: Finding, folder: Path, options: Options, given: Collection[str] = (), kept: Collection[str] = ()
) -> Finding:
    """Returns the finding with the command that verifies the written case, which has `kept` inputs and `given` data."""
    inputs = {name: path for name, path in options.input.items() if name in given}
    own = options.but(
        outputs=(),
        shape={},
        dtype={},
        range={name: bounds for name, bounds in options.range.items() if name in kept},
        input=inputs,
        params=None,
        ops_file=None,
        output_grad=None,
        grad_req=(),
    )
    words = ["compare" if _is_comparison(finding, options) else "verify", str(folder / MODEL_FILE)]
    if finding.route == ROUTE and not options.export:
        words.append(str(folder / ONNX_FILE))
        own = own.but(input=dict.fromkeys(given, str(folder / PASSES_FILE)))
    return finding.but(command=own.narrowed(finding).command(*words))
