"""The commands that show and make models."""

from __future__ import annotations

from typing import Any

import click

from partcheck.cli import flags
from partcheck.cli.repeats import NotingCommand
from partcheck.cli.running import Command
from partcheck.formats.onnx_file import is_onnx


@click.command(cls=NotingCommand)
@click.argument("model")
@flags.group(flags.backend, flags.op_list, flags.data, flags.build, flags.onnxruntime, flags.json)
def inspect(model: str, **arguments: Any) -> None:
    """What is in this model, and what does the backend take of it?"""
    command = Command(arguments)
    with command.session(head_start=not is_onnx(model)) as session:
        from partcheck.commands.inspection import inspect
        from partcheck.options import Options, parse_options
        from partcheck.render.inspection import inspection_lines

        found = inspect(session, model, parse_options(Options, arguments))
    command.finish(found, inspection_lines(found))


@click.group()
def zoo() -> None:
    """Real GluonCV models."""


@zoo.command("list")
def list_models() -> None:
    """The names that gluoncv:NAME and `zoo export` take."""
    command = Command({})
    with command.session() as session:
        from partcheck.models.zoo import zoo_names

        names = zoo_names(session)
    command.finish(names, names)


@zoo.command(cls=NotingCommand)
@click.argument("name")
@click.option("-o", "--output", metavar="PREFIX", required=True, help="Writes PREFIX-symbol.json and its weights.")
@flags.group(flags.shape, flags.input_file, flags.seed)
def export(name: str, output: str, **arguments: Any) -> None:
    """Writes a model, with synthetic weights under which its outputs depend on the data."""
    command = Command(arguments)
    with command.session(head_start=True) as session:
        from partcheck.commands.zoo_export import export_model
        from partcheck.options import Options, parse_options

        paths = export_model(session, name, output, parse_options(Options, arguments))
    command.finish(paths, [f"wrote {path}" for path in paths])
