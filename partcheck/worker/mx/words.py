"""Gets what a backend has to say into the job's log."""

from __future__ import annotations

import ctypes
import os
import re
import signal
import sys
from typing import Iterable, Match

_UNBUFFERED, _FRAMES = 2, 10
_libc = ctypes.CDLL(None)


def unbuffer_native_output() -> None:
    """Or what a backend printed just before it crashed would be lost."""
    _libc.setvbuf(ctypes.c_void_p.in_dll(_libc, "stdout"), None, _UNBUFFERED, 0)


def print_error_messages(libraries: Iterable[str]) -> None:
    """An extension's MX_ERROR_MSG stays in the library. MXNet passes it on only in part, and only for some calls."""
    for library in map(ctypes.CDLL, libraries):
        for number in range(library._msgSize() if hasattr(library, "_msgSize") else 0):
            message = ctypes.c_char_p()
            library._msgGet(number, ctypes.byref(message))
            print((message.value or b"").decode(errors="replace").rstrip(), file=sys.stderr, flush=True)


def die_at_once() -> None:
    """MXNet's own handler of a segfault calls exit(), which can wait forever for the thread that crashed."""
    _libc.signal(signal.SIGSEGV, None)


def trace_crashes() -> None:
    """Release builds print no backtrace. Python in a signal handler can deadlock, so this is for a second run only."""
    _libc.backtrace((ctypes.c_void_p * 1)(), 1)  # The first call loads a library.
    for number in (signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL, signal.SIGABRT):
        _libc.signal(number, _HANDLER)


def _print_backtrace(number: int) -> None:
    frames = (ctypes.c_void_p * 64)()
    count = _libc.backtrace(frames, len(frames))
    _libc.backtrace_symbols.restype = ctypes.POINTER(ctypes.c_char_p)
    lines = [os.path.basename(line.decode(errors="replace")) for line in _libc.backtrace_symbols(frames, count)[:count]]
    # This handler's own frames end at libc's return from the signal.
    first = next((at + 1 for at, line in enumerate(lines) if line.startswith("libc.")), 0)
    shown = [re.sub(r"_Z\w+", _demangled, line.rpartition("[")[0]) for line in lines[first : first + _FRAMES]]
    print(f"{signal.Signals(number).name}, at:", *shown, sep="\n  ", file=sys.stderr, flush=True)
    _libc.signal(number, None)
    os.kill(os.getpid(), number)


def _demangled(name: Match[str]) -> str:
    demangle = getattr(ctypes.CDLL("libstdc++.so.6"), "__cxa_demangle")
    demangle.restype = ctypes.c_char_p
    return (demangle(name[0].encode(), None, None, None) or name[0].encode()).decode()


_HANDLER = ctypes.CFUNCTYPE(None, ctypes.c_int)(_print_backtrace)
