"""The host's end of a process that does jobs."""

from __future__ import annotations

import contextlib
import os
import signal
import socket
import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Generic, TypeVar

from partcheck.protocol import channel as messages
from partcheck.runtime import failure
from partcheck.runtime.failure import Failure

Result = TypeVar("Result")
_IMPORT_LIMIT_S = 300
_LOG_TAIL_BYTES = 1 << 16
# MXNet does not give back all the memory of a job.
_MOST_JOBS = 100
# One for each route.
_IDLE_PER_CORE = 5


@dataclass(frozen=True)
class Outcome(Generic[Result]):
    #: After a failure, whatever the job had kept by then.
    value: Result | None
    failure: Failure | None = None
    #: The end of what the job printed.
    log: str = ""


class JobProcess:
    """It ends when it is closed, unless a job ends it first."""

    def __init__(self, connection: socket.socket, hide: Callable[[str], str]) -> None:
        """`hide` takes the secrets out of whatever a job says."""
        self._channel, self._hide = messages.Channel(connection), hide
        self._pid = 0
        self._jobs_run, self._has_answered = 0, False

    @property
    def can_go_on(self) -> bool:
        return self._has_answered and self._jobs_run < _MOST_JOBS

    def run(self, request: messages.Request, limit: float, on_stage: Callable[[str], None]) -> Outcome[Any]:
        """Raises EOFError or OSError if the process is not there."""
        self._channel.connection.settimeout(_IMPORT_LIMIT_S)
        if not self._jobs_run:
            started = self._channel.receive()
            if not isinstance(started, messages.Started):
                raise EOFError
            self._pid = started.pid
        self._jobs_run, self._has_answered = self._jobs_run + 1, False
        self._channel.send(request)
        stages = ["import"]
        outcome = self._follow(request, limit, on_stage, stages)
        preparing = ("import", "library", *(each.stage for each in request.imports))
        progress = sum(stage not in preparing for stage in stages[:-1])
        log = self._printed(request)
        ended = outcome.failure and replace(outcome.failure, progress=progress, words=failure.own_words(log))
        return Outcome(outcome.value, ended, log)

    def _follow(
        self, request: messages.Request, limit: float, on_stage: Callable[[str], None], stages: list[str]
    ) -> Outcome[Any]:
        stage, kept = stages[0], None
        while True:
            try:
                message = self._channel.receive()
            except TimeoutError:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(self._pid, signal.SIGKILL)
                return Outcome(kept, Failure("hang", stage, f"no result within {limit:g} s (see --timeout)"))
            self._has_answered = isinstance(message, (messages.Done, messages.Raised))
            match message:
                case messages.Stage(name):
                    stages.append(stage := name)
                    self._channel.connection.settimeout(limit)
                    on_stage(stage)
                case messages.Partial(value):
                    kept = value
                case messages.Done(value):
                    return Outcome(value)
                case messages.Raised(text):
                    return Outcome(kept, failure.raised(stage, self._hide(text), self._printed(request)))
                case messages.Exited(status, was_cramped):
                    return Outcome(kept, failure.exited(stage, status, self._printed(request), was_cramped))

    def _printed(self, request: messages.Request) -> str:
        return self._hide(log_tail(Path(request.log)))

    def close(self) -> None:
        self._channel.connection.close()


class IdleProcesses:
    """Those that wait for the next job of their series."""

    def __init__(self) -> None:
        self._waiting: dict[JobProcess, Hashable] = {}
        self._lock = threading.Lock()

    def put(self, series: Hashable, process: JobProcess) -> None:
        with self._lock:
            self._waiting[process] = series
            if len(self._waiting) > _IDLE_PER_CORE * len(os.sched_getaffinity(0)):
                oldest = next(iter(self._waiting))
                del self._waiting[oldest]
                oldest.close()

    def take(self, series: Hashable) -> JobProcess | None:
        with self._lock:
            found = next((process for process, its in self._waiting.items() if its == series), None)
            if found:
                del self._waiting[found]
            return found

    def close(self) -> None:
        with self._lock:
            while self._waiting:
                self._waiting.popitem()[0].close()


def log_tail(log: Path) -> str:
    return log.read_bytes()[-_LOG_TAIL_BYTES:].decode(errors="replace") if log.exists() else ""
