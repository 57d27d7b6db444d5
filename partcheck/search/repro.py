"""Writes a case as files that need only MXNet and numpy, and replays them."""

from __future__ import annotations

from collections.abc import Collection
from pathlib import Path

import msgspec
import numpy as np

from partcheck.engine.scenarios import DEFAULT
from partcheck.errors import PartcheckError
from partcheck.formats import files
from partcheck.formats.checkpoint import save_checkpoint
from partcheck.ir.blob import Array
from partcheck.options import Options
from partcheck.protocol.channel import Import
from partcheck.protocol.jobs import RunScript
from partcheck.results.finding import Finding
from partcheck.runtime.framework import Framework
from partcheck.search.case import MODEL_FILE, Checked
from partcheck.search.repro_script import script_text
from partcheck.search.witness import witness_of

SCRIPT, OPS_FILE, PARAMS_FILE, PASSES_FILE = "repro.py", "ops.txt", "model-0000.params", "passes.npz"
CASE_FILES = (MODEL_FILE, SCRIPT, OPS_FILE, PARAMS_FILE, PASSES_FILE)


def require_own_folder(folder: Path) -> None:
    files.require_writable(folder / SCRIPT)
    if not (folder / SCRIPT).exists():
        for name in CASE_FILES:
            if (folder / name).exists():
                raise PartcheckError(
                    f"{folder / name} would be overwritten, and is no reduced case. Choose another -o."
                )


def write_case(folder: Path, checked: Checked, finding: Finding, options: Options, tries: int) -> None:
    feeds, ops = checked.reference.feeds, checked.case.ops
    trial = checked.trial_of(finding)
    is_quantised = trial.candidate.setup.quantise is not None
    # A quantiser needs weights and data, even where it fails before any pass.
    scenario = trial.passes_of(finding.scenario or DEFAULT * is_quantised)
    passes = scenario.passes if scenario else []
    witness = witness_of(trial, scenario, finding) if scenario else None
    files.write_text(folder / SCRIPT, script_text(checked, finding, options, tries, len(passes), witness))
    saved = save_checkpoint(str(folder / "model"), checked.case.graph, feeds.weights if passes else {}, feeds.model.aux)
    written = [SCRIPT, *(path.name for path in saved)]
    if ops:
        files.write_text(folder / OPS_FILE, "\n".join(ops) + "\n")
        written.append(OPS_FILE)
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
        with files.replacing(folder / PASSES_FILE) as draft, draft.open("wb") as file:
            np.savez(file, **changes)
        written.append(PASSES_FILE)
    for name in set(CASE_FILES) - set(written):
        (folder / name).unlink(missing_ok=True)


def reproduces(framework: Framework, folder: Path) -> bool:
    imported = [each.name for each in framework.runtime.imports if Import.is_file(each.name)]
    job = RunScript([str(folder.absolute() / SCRIPT), *framework.runtime.libraries, *imported])
    return framework.runtime.attempt(job, "replaying repro.py").value == 1


def located(finding: Finding, folder: Path, options: Options, given: Collection[str] = ()) -> Finding:
    """The finding, with the command that verifies the written case. `given` names the data that it still needs."""
    inputs = {name: path for name, path in options.input.items() if name in given}
    own = msgspec.structs.replace(
        options, shape={}, dtype={}, range={}, input=inputs, params=None, ops_file=None, output_grad=None, grad_req=()
    )
    return msgspec.structs.replace(finding, command=own.narrowed(finding).command("verify", str(folder / MODEL_FILE)))
