"""From trials to a report, with the command that repeats each finding."""

from __future__ import annotations

import re
import shutil
from collections.abc import Hashable, Sequence
from pathlib import Path

import msgspec

from partcheck.engine.onnx.candidate import ROUTE
from partcheck.engine.schedule import TrialSet
from partcheck.engine.summary import summarise
from partcheck.formats import files
from partcheck.ir.blob import Blob
from partcheck.options import Options
from partcheck.results import causes
from partcheck.results.finding import Finding
from partcheck.results.report import Report
from partcheck.runtime.onnx_runtime import OnnxFramework


def report_of(tried: TrialSet, options: Options, words: Sequence[str], saved_outputs: Sequence[Blob] = ()) -> Report:
    """`words` start the command that was run."""
    model = tried.reference.model
    report = Report(
        model=model.source.label,
        backend=options.backend,
        builds=[model.framework.record()],
        data=tried.reference.feeds.data_records(),
        weights=model.source.params_file or "synthesised",
        seed=options.seed,
        command=options.command(*words),
        remarks=list(model.source.remarks),
    )
    summarise(tried, report, saved_outputs)
    own = len(report.findings) - len(tried.shared.findings)  # The others belong to no one route or scenario.
    report.findings = [
        msgspec.structs.replace(
            finding,
            command=(options.narrowed(finding) if n < own else options).on_files(dict(finding.files)).command(*words),
        )
        for n, finding in enumerate(report.findings)
    ]
    if options.save:
        report.findings = _with_saved_tensors(report.findings, Path(options.save))
    return report.concluded()


def onnx_report(
    tried: TrialSet,
    runtime: OnnxFramework,
    label: str,
    options: Options,
    words: Sequence[str],
    saved_outputs: Sequence[Blob] = (),
) -> Report:
    report = report_of(tried, options, words, saved_outputs)
    report.model = f"{label} against {report.model}"
    report.builds = [tried.reference.model.framework.record("reference"), runtime.record()]
    report.findings = [msgspec.structs.replace(finding, route=ROUTE) for finding in report.findings]
    return report


def _with_saved_tensors(findings: list[Finding], folder: Path) -> list[Finding]:
    """One folder for each fault, whatever the routes that show it."""
    homes: dict[Hashable, str] = {}
    for number, (first, *_) in enumerate(causes.grouped(findings), 1):
        home = folder / "-".join([f"{number:02}", *re.findall(r"[A-Za-z0-9_]{1,60}", "".join(first.nodes[-1:]))[:1]])
        for source in Path(first.saved).iterdir() if first.saved else ():
            with files.replacing(home / source.name) as draft:
                shutil.copyfile(source, draft)
            homes[causes.occurrence(first)] = str(home)
    return [msgspec.structs.replace(each, saved=homes.get(causes.occurrence(each), "")) for each in findings]
