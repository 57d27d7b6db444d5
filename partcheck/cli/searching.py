"""The commands that ask the question many times."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from partcheck.cli import flags
from partcheck.cli.repeats import NotingCommand
from partcheck.cli.running import Command
from partcheck.formats.onnx_file import is_onnx

_folder = click.option(
    "-o", "--output", metavar="DIR", required=True, type=click.Path(path_type=Path), help="The folder to write into."
)
_checks = flags.group(flags.backend, flags.op_list, flags.scope, flags.tolerance, flags.build, flags.reports)


@click.command(cls=NotingCommand)
@click.argument("model")
@click.argument("candidate", metavar="[F.onnx]", required=False)
@flags.group(_folder, flags.time, flags.jobs, flags.data, _checks, flags.onnx, flags.onnxruntime)
def reduce(model: str, candidate: str | None, output: Path, **arguments: Any) -> None:
    """What is the smallest graph and op list that still fails?

    Writes it into DIR, with a repro.py that needs only MXNet and numpy. Exits 1, as there is a fault.
    An .onnx MODEL gets one that needs only onnxruntime and numpy.
    With F.onnx, the guilty nodes are cut out of both files.
    """
    command = Command(arguments)
    with command.session(head_start=not is_onnx(model)) as session:
        from partcheck.options import SearchOptions, parse_options
        from partcheck.render.terminal import report_lines
        from partcheck.search.provider_case import reduce_provider
        from partcheck.search.reduce import reduce
        from partcheck.search.reduce_onnx import reduce_onnx

        options = parse_options(SearchOptions, arguments)
        if candidate:
            report = reduce_onnx(session, model, candidate, output, options)
        else:
            report = (reduce_provider if is_onnx(model) else reduce)(session, model, output, options)
    command.finish(report, report_lines(report))


@click.command(cls=NotingCommand)
@click.argument("models", metavar="MODEL...", nargs=-1, required=True)
@click.option("--lists", type=int, metavar="N", help="How many op lists to try on each model.  [default: 100]")
@flags.group(flags.time, flags.jobs, flags.scheduler, flags.data, _checks)
def sweep(models: tuple[str, ...], **arguments: Any) -> None:
    """Which of many op lists break this partitioner?

    The lists are drawn from the graph's ops, or from --ops. An interrupted sweep resumes when it is run again.
    """
    command = Command(arguments)
    with command.session(head_start=not any(map(is_onnx, models)), single_threaded=True) as session:
        from partcheck.options import SearchOptions, parse_options
        from partcheck.render.search import search_lines
        from partcheck.search.sweep import sweep

        report = sweep(session, models, parse_options(SearchOptions, arguments))
    command.finish(report, search_lines(report))


@click.command(cls=NotingCommand)
@click.argument("models", metavar="[MODEL...]", nargs=-1)
@click.option("--graphs", type=int, metavar="N", help="How many graphs to generate.  [default: 200]")
@flags.group(_folder, flags.time, flags.jobs, flags.scheduler, _checks, flags.onnx, flags.builds_by_side)
@flags.onnxruntime
def fuzz(models: tuple[str, ...], output: Path, **arguments: Any) -> None:
    """Which generated graphs break this backend, quantiser, exporter or build?

    Writes one reduced case into DIR for each distinct fault. An interrupted run resumes when it is run again.
    --ops says which operators to aim at. With --backend CPU or a provider, the graphs are ONNX models.
    With a MODEL, half of the graphs are parts of it with one thing changed.
    """
    command = Command(arguments)
    with command.session(single_threaded=True) as session:
        from partcheck.options import SearchOptions, parse_options
        from partcheck.render.search import search_lines
        from partcheck.search.fuzz import fuzz

        report = fuzz(session, output, parse_options(SearchOptions, arguments), models)
    command.finish(report, search_lines(report))


@click.command(cls=NotingCommand)
@click.argument("file", default="partcheck.toml", type=click.Path(path_type=Path))
@click.option("--init", is_flag=True, help="Write a starter FILE.")
@click.option("--update-baseline", is_flag=True, help="Accept today's faults as known.")
@click.option(
    "--strict/--no-strict",
    default=None,
    help="Also fail if a known fault is gone, or the backend takes fewer nodes.  [default: as FILE says]",
)
@click.option("--shard", metavar="I/N", help="Check only the I-th of N shares of the entries, counting from 1.")
@flags.group(flags.jobs, flags.scheduler, flags.reports)
def gate(
    file: Path,
    init: bool,
    update_baseline: bool,
    strict: bool | None,
    shard: str | None,
    scheduler: str | None,
    **arguments: Any,
) -> None:
    """Does everything in partcheck.toml still hold?"""
    command = Command(arguments)
    with command.session() as session:
        from partcheck.gate.file import write_starter
        from partcheck.gate.run import run_gate
        from partcheck.render.terminal import gate_lines

        if init:
            write_starter(file)
            click.echo(f"wrote {file}; now run `partcheck gate`")
            return
        report = run_gate(session, file, shard, scheduler, update_baseline, strict)
    command.finish(report, gate_lines(report))
