"""From trials to a report, with the command that repeats each finding."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import msgspec

from partcheck.commands.saving import with_saved_tensors
from partcheck.engine.onnx.candidate import ROUTE
from partcheck.engine.schedule import TrialSet
from partcheck.engine.summary import summarise
from partcheck.ir.blob import Blob
from partcheck.options import Options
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

    def sample(finding: Finding) -> dict[str, str]:
        # A quantiser calibrates on the whole data set, so one file alone would give another model.
        return {} if options.quantises else dict(finding.files)

    own = len(report.findings) - len(tried.shared.findings)  # The others belong to no one route or scenario.
    report.findings = [
        msgspec.structs.replace(
            finding,
            command=(options.narrowed(finding) if n < own else options).on_files(sample(finding)).command(*words),
        )
        for n, finding in enumerate(report.findings)
    ]
    if options.save:
        report.findings = with_saved_tensors(report.findings, Path(options.save))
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
