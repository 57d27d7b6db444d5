"""From trials to a report, with the command that repeats each finding."""

from __future__ import annotations

from collections.abc import Sequence

import msgspec

from partcheck.engine.schedule import TrialSet
from partcheck.engine.summary import summarise
from partcheck.ir.blob import Blob
from partcheck.options import Options
from partcheck.results.report import Report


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
        msgspec.structs.replace(finding, command=(options.narrowed(finding) if n < own else options).command(*words))
        for n, finding in enumerate(report.findings)
    ]
    return report.concluded()
