"""The commands that show and make models."""

from __future__ import annotations

from typing import Any

import click

from partcheck.cli import flags


@click.command()
@click.argument("model")
@flags.group(flags.backend, flags.op_list, flags.data, flags.build, flags.json)
def inspect(model: str, **arguments: Any) -> None:
    """What is in this model, and what does the backend take of it?"""
    from partcheck.cli import running
    from partcheck.engine.inspection import inspect
    from partcheck.engine.options import Options, parse_options
    from partcheck.report.inspection import inspection_lines

    running.finish(
        arguments, lambda session: inspect(session, model, parse_options(Options, arguments)), inspection_lines
    )


@click.group()
def zoo() -> None:
    """Real GluonCV models."""


@zoo.command("list")
def list_models() -> None:
    """The names that gluoncv:NAME and `zoo export` take."""
    from partcheck.cli import running
    from partcheck.engine.zoo import zoo_names

    running.finish({}, zoo_names, lambda names: names)


@zoo.command()
@click.argument("name")
@click.option("-o", "--output", metavar="PREFIX", required=True, help="Writes PREFIX-symbol.json and its weights.")
@flags.group(flags.shape, flags.input_file, flags.seed)
def export(name: str, output: str, **arguments: Any) -> None:
    """Writes a model, with calibrated weights that keep it alive."""
    from partcheck.cli import running
    from partcheck.engine.export import export_model
    from partcheck.engine.options import Options, parse_options

    running.finish(
        {},
        lambda session: export_model(session, name, output, parse_options(Options, arguments)),
        lambda paths: [f"wrote {path}" for path in paths],
    )
