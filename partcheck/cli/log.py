"""-v and --log: each step, and all that MXNet and the backend print."""

from __future__ import annotations

import io
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from partcheck.formats import files
from partcheck.render.text import printable


@contextmanager
def open_log(verbose: bool, path: str | None) -> Iterator[Callable[[str], None] | None]:
    """Lines are written at once, so that the log of a command that is killed is whole."""
    started = time.monotonic()
    with ExitStack() as stack:
        streams = [sys.stderr] * verbose
        if path == "-":
            streams.append(sys.stdout)
        elif path and files.is_stream(Path(path)):
            streams.append(stack.enter_context(io.TextIOWrapper(files.open_stream(Path(path)), "utf-8")))
        elif path:
            Path(path).parent.mkdir(parents=True, exist_ok=True)
            streams.append(stack.enter_context(open(path, "w", encoding="utf-8")))

        def log(line: str) -> None:
            for stream in streams:
                stream.write(f"[{time.monotonic() - started:7.2f}] {printable(line.expandtabs())}\n")
                stream.flush()

        yield log if streams else None
