"""Says on standard error what is going on: one live line on a terminal, and a line now and then in a log."""

from __future__ import annotations

import shutil
import sys
import threading
import time

from partcheck.render.text import printable

_REDRAW_S, _LOG_EVERY_S = 0.2, 10
_CLEAR_LINE = "\r\033[K"


class Progress:
    def __init__(self, shares_the_stream: bool = False) -> None:
        self._live = sys.stderr.isatty() and not shares_the_stream
        self._text, self._started = "", time.monotonic()
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._show, daemon=True)

    def __enter__(self) -> Progress:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()
        sys.stderr.write(_CLEAR_LINE if self._live else "")

    def tell(self, text: str) -> None:
        self._text = text or self._text

    def _show(self) -> None:
        while not self._done.wait(_REDRAW_S if self._live else _LOG_EVERY_S):
            line = f"[{time.monotonic() - self._started:3.0f} s] {printable(self._text)}"
            sys.stderr.write(
                _CLEAR_LINE + line[: shutil.get_terminal_size().columns - 1] if self._live else line + "\n"
            )
            sys.stderr.flush()
