"""The commands that check one model."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from partcheck.cli import flags
from partcheck.cli.repeats import NotingCommand
from partcheck.cli.running import Command
from partcheck.formats.onnx_file import is_onnx


@click.command(cls=NotingCommand)
@click.argument("model")
@flags.repeatable("--reference-env", "K=V", "--env, for the reference alone. Try MXNET_MKLDNN_ENABLED=0.")
@flags.save
@flags.group(flags.backend, flags.op_list, flags.scope, flags.tolerance, flags.data, flags.build, flags.reports)
@flags.group(flags.samples, flags.onnxruntime)
def verify(model: str, **arguments: Any) -> None:
    """Does this backend keep the model's interface and values?

    MODEL is a symbol file, a checkpoint prefix, gluoncv:NAME or suite:NAME. For an .onnx file, the backend is CPU or
    an execution provider such as OpenVINO.
    """
    command = Command(arguments, draws_graph=True)
    with command.session(head_start=not is_onnx(model)) as session:
        from partcheck.commands.verify import verify
        from partcheck.options import parse_verify_options
        from partcheck.render.terminal import report_lines

        report = verify(session, model, parse_verify_options(arguments))
    command.finish(report, report_lines(report))


@click.command(cls=NotingCommand)
@click.argument("reference")
@click.argument("candidate", required=False)
@click.option("--expected", metavar="F", help="The reference is this recording, or these saved outputs.")
@click.option("--convert", metavar="CMD", help="Run this converter first. It must write CANDIDATE.")
@click.option("--expect-fail", is_flag=True, help="Swap exit codes 0 and 1.")
@flags.save
@flags.group(
    flags.sides, flags.backend, flags.op_list, flags.scope, flags.tolerance, flags.data, flags.build, flags.reports
)
@flags.group(flags.samples, flags.onnx)
def compare(reference: str, candidate: str | None, **arguments: Any) -> None:
    """Do two models, or one model on two MXNet builds, agree?

    Each side runs with its own default fusion. --backend NONE turns that off for both; any other backend applies to
    the candidate. CANDIDATE may be quantised, or an .onnx file.
    """
    command = Command(arguments, draws_graph=True)
    with command.session() as session:
        from partcheck.commands.compare import compare
        from partcheck.options import CompareOptions, parse_options
        from partcheck.render.terminal import report_lines

        report = compare(session, reference, candidate, parse_options(CompareOptions, arguments))
    command.finish(report, report_lines(report))


@click.command(cls=NotingCommand)
@click.argument("model")
@click.option(
    "-o", "--output", metavar="FILE", required=True, type=click.Path(path_type=Path), help="The file to write."
)
@flags.group(flags.backend, flags.op_list, flags.data, flags.build)
def record(model: str, output: Path, **arguments: Any) -> None:
    """Saves inputs and results, to compare against when the old build is gone."""
    command = Command(arguments)
    with command.session(head_start=True) as session:
        from partcheck.commands.record import record
        from partcheck.options import Options, parse_options
        from partcheck.render.terminal import note_lines

        made, remarks = record(session, model, output, parse_options(Options, arguments))
    wrote = f"wrote {output}: MXNet {made.mxnet}, {len(made.tensors)} tensors, with the data and weights"
    command.finish(made, [wrote, *note_lines(remarks)])


@click.command(cls=NotingCommand)
@click.argument("model")
@click.option(
    "--from", "reference_mxnet", metavar="SPEC", required=True, help="The release that the model was made on."
)
@click.option("-o", "--output", metavar="PREFIX", required=True, help="Writes PREFIX-symbol.json and its weights.")
@click.option("--backend", type=click.Choice(["NONE"]), help="Check the result with fusion off.")
@flags.group(flags.tolerance, flags.data, flags.build, flags.reports)
def migrate(model: str, output: str, **arguments: Any) -> None:
    """Rewrites an old model so that a newer release computes what it did.

    The newer release is the default build, or the one that --mxnet or --python names.
    """
    command = Command(arguments, draws_graph=True)
    with command.session(head_start=True) as session:
        from partcheck.commands.migrate import migrate
        from partcheck.options import CompareOptions, parse_options
        from partcheck.render.terminal import report_lines

        report = migrate(session, model, output, parse_options(CompareOptions, arguments))
    command.finish(report, report_lines(report))


@click.command(cls=NotingCommand)
@click.argument("model")
@click.option(
    "-o", "--output", metavar="F.onnx", required=True, type=click.Path(path_type=Path), help="The file to write."
)
@click.option("--keep", is_flag=True, help="Write the file even if it is not verified.")
@flags.group(
    flags.free,
    flags.fixed_shape,
    flags.opset,
    flags.provider,
    flags.edges,
    flags.effort,
    flags.tolerance,
    flags.data,
    flags.samples,
    flags.save,
)
@flags.group(flags.build, flags.reports)
def export(model: str, output: Path, keep: bool, **arguments: Any) -> None:
    """Writes an ONNX file, and only one that it has verified.

    It runs MXNet's exporter, cures what that gets wrong, and compares the result with MODEL on ONNX Runtime.
    """
    command = Command(arguments, draws_graph=True)
    with command.session(head_start=True) as session:
        from partcheck.commands.export import export
        from partcheck.options import Options, parse_options
        from partcheck.render.terminal import report_lines

        report = export(session, model, output, keep, parse_options(Options, arguments))
    command.finish(report, report_lines(report))
