"""From a ledger to a report, with the command that repeats each finding."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from partcheck.commands.assemble import Checked
from partcheck.commands.guilty import described
from partcheck.commands.saving import with_saved_tensors
from partcheck.engine.summary import summarise
from partcheck.options import Options
from partcheck.results.finding import Finding
from partcheck.results.report import Report


def report_of(checked: Checked, options: Options, words: Sequence[str]) -> Report:
    """Makes the report. `words` start the command that was run."""
    ledger = checked.ledger
    source = ledger.reference.model.source
    report = Report(
        model=" against ".join(dict.fromkeys(filter(None, [checked.candidate, source.label]))),
        backend=options.backend,
        builds=checked.builds,
        data=ledger.reference.feeds.data_records(),
        weights=source.params_file or "synthesised",
        seed=options.seed,
        command=options.command(*words),
        remarks=list(source.remarks),
        assumes=options.assumptions(),
    )
    summarise(ledger, report, checked.route)
    own = sum(len(trial.result.findings) for trial in ledger.trials)  # The others belong to no one route or scenario.

    def repeatable(number: int, finding: Finding) -> Finding:
        narrowed = options.narrowed(finding) if number < own else options
        # A quantiser calibrates on the whole data set, so one file alone would give another model.
        narrowed = narrowed if options.quantises else narrowed.on_files(dict(finding.files))
        finding = described(finding, ledger.reference, options.backend, report.version_of(finding.side))
        return finding.but(command=narrowed.command(*words))

    report.findings = [repeatable(*pair) for pair in enumerate(report.findings)]
    if options.save:
        report.findings = with_saved_tensors(report.findings, Path(options.save))
    return report.concluded()
