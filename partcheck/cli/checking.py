"""The commands that give a verdict on one model."""

from __future__ import annotations

from typing import Any

import click

from partcheck.cli import flags


@click.command()
@click.argument("model")
@flags.group(flags.backend, flags.op_list, flags.scope, flags.tolerance, flags.data, flags.build, flags.reports)
def verify(model: str, **arguments: Any) -> None:
    """Does this backend keep the model's interface and values?

    MODEL is a symbol file, a checkpoint prefix, or gluoncv:NAME.
    """
    from partcheck.cli import running
    from partcheck.engine.options import Options, parse_options
    from partcheck.engine.verify import verify
    from partcheck.report.terminal import report_lines

    running.finish(arguments, lambda session: verify(session, model, parse_options(Options, arguments)), report_lines)
