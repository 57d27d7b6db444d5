"""Standard output and error whose reader may leave, as `head` does, without changing the exit code."""

from __future__ import annotations

import io
import sys
from typing import Any

from partcheck.errors import MachineError


class _Outlet(io.FileIO):
    """After one failed write it drops the rest, or Python's last flush would replace the exit code."""

    _has_failed = False

    def write(self, data: Any) -> int:
        try:
            return len(data) if self._has_failed else super().write(data)
        except OSError as error:
            self._has_failed = True
            if self.fileno() == 1 and not isinstance(error, BrokenPipeError):
                raise MachineError(
                    f"Standard output cannot be written ({error.strerror}). Send it somewhere else."
                ) from None
            return len(data)


def guard_streams() -> None:
    for name in ("stdout", "stderr"):
        if isinstance(stream := getattr(sys, name), io.TextIOWrapper):
            buffer = io.BufferedWriter(_Outlet(stream.fileno(), "w", closefd=False))
            setattr(sys, name, io.TextIOWrapper(buffer, stream.encoding, "backslashreplace", line_buffering=True))
