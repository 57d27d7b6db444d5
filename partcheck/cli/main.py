"""The entry point, which turns every way of ending into an exit code."""

from __future__ import annotations

import atexit
import gc
import io
import signal
import sys
from typing import NoReturn

import click

from partcheck import __version__
from partcheck.cli import checking, models, searching
from partcheck.cli.running import report_misuse
from partcheck.cli.streams import guard_streams
from partcheck.errors import PartcheckError
from partcheck.privacy import without_secret_assignments
from partcheck.render.text import printable

_ERROR, _INTERRUPTED = 2, 130


@click.group(
    commands=[
        checking.verify,
        checking.compare,
        checking.record,
        checking.migrate,
        checking.export,
        searching.reduce,
        searching.sweep,
        searching.fuzz,
        searching.gate,
        models.inspect,
        models.zoo,
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__)
def partcheck() -> None:
    """Checks that a partitioned MXNet graph still computes what the original did.

    Exit codes: 0 equivalent, 1 different, 2 error, 3 inconclusive.
    """


def main() -> NoReturn:
    atexit.register(gc.freeze)  # Python would spend a tenth of a second collecting what the exit frees anyway.
    for ending in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(ending) is not signal.SIG_IGN:  # As under nohup.
            signal.signal(ending, lambda number, _: sys.exit(128 + number))
    guard_streams()
    try:
        sys.exit(partcheck.main(prog_name="partcheck", standalone_mode=False))
    except click.Abort:
        click.echo("interrupted", err=True)
        sys.exit(_INTERRUPTED)
    except click.ClickException as error:
        error.show(shown := io.StringIO())
        click.echo(without_secret_assignments(shown.getvalue()), err=True, nl=False)  # It may quote a stray word.
        report_misuse(sys.argv[1:], without_secret_assignments(error.format_message()))
    except (PartcheckError, OSError) as error:
        click.echo(f"error: {printable(str(error))}", err=True)
    except MemoryError:  # Outside a session, as while a report is drawn.
        click.echo("error: The machine ran out of memory. Free some, or raise `ulimit -v`.", err=True)
    except Exception:  # Python's own exit code, 1, would read as a fault in the candidate.
        sys.excepthook(*sys.exc_info())
        click.echo("error: this is a bug in partcheck. Please report it, with the command.", err=True)
    sys.exit(_ERROR)
