"""Says on standard error what is going on: one live line on a terminal, and a line now and then in a log.

Each check that is settled gets a row that stays, unless the whole command is over in a moment.
"""

from __future__ import annotations

import shutil
import sys
import threading
import time
from collections import deque

from partcheck.render.text import printable

_REDRAW_S, _LOG_EVERY_S, _QUIET_S = 0.2, 10, 2
_CLEAR_LINE = "\r\033[K"


class Progress:
    def __init__(self, shares_the_stream: bool = False) -> None:
        self._live = sys.stderr.isatty() and not shares_the_stream
        self._text, self._started = "", time.monotonic()
        self._rows: deque[str] = deque()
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

    def settle(self, text: str) -> None:
        self._rows.append(self._stamped(text))

    def _stamped(self, text: str) -> str:
        return f"[{time.monotonic() - self._started:3.0f} s] {printable(text)}"

    def _show(self) -> None:
        logged = self._started
        while not self._done.wait(_REDRAW_S):
            now, line = time.monotonic(), self._stamped(self._text)
            while self._rows and now - self._started >= _QUIET_S:
                sys.stderr.write(_CLEAR_LINE * self._live + self._rows.popleft() + "\n")
                logged = now
            if self._live:
                sys.stderr.write(_CLEAR_LINE + line[: shutil.get_terminal_size().columns - 1])
            elif now - logged >= _LOG_EVERY_S:
                sys.stderr.write(line + "\n")
                logged = now
            sys.stderr.flush()
