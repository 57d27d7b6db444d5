"""The host's end of a worker: one supervisor process for a build, and one socket for each job."""

from __future__ import annotations

import contextlib
import os
import signal
import socket
import subprocess
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from partcheck.errors import PartcheckError
from partcheck.protocol import channel as messages
from partcheck.runtime import failure
from partcheck.runtime.failure import Failure

if TYPE_CHECKING:
    from partcheck.protocol.jobs import Job

Result = TypeVar("Result")
_ENTRY_POINT = Path(__file__).resolve().parent.parent / "worker" / "__main__.py"
_IMPORT_LIMIT_S = 300
_LOG_TAIL_BYTES = 1 << 16


@dataclass(frozen=True)
class Outcome(Generic[Result]):
    #: After a failure, whatever the job had kept by then.
    value: Result | None
    failure: Failure | None = None


class Supervisor:
    """Starting one does not wait for MXNet's import. Jobs may be run from several threads at once."""

    def __init__(self, python: Path, env: Mapping[str, str], scratch: Path) -> None:
        self.python, self._scratch = python, scratch
        self._log = self._new_log()
        self._control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        command = [str(python), str(_ENTRY_POINT), "supervise", str(theirs.fileno()), str(scratch)]
        with theirs, self._log.open("wb") as log:
            try:
                self._process = subprocess.Popen(
                    command,
                    stdin=subprocess.PIPE,
                    stdout=log,
                    stderr=log,
                    env=env,
                    pass_fds=[theirs.fileno()],
                    start_new_session=True,
                )
            except OSError as error:
                raise PartcheckError(f"{python}: {error.strerror}. Give the path of a Python interpreter.") from None

    def run(
        self, job: Job[Result], libraries: tuple[str, ...], spawn: bool, limit: float, on_stage: Callable[[str], None]
    ) -> Outcome[Result]:
        """`limit` is for each stage, in seconds."""
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        log = self._new_log()
        with ours:
            try:
                with theirs:
                    socket.send_fds(self._control, [messages.SPAWN if spawn else messages.FORK], [theirs.fileno()])
                ours.settimeout(_IMPORT_LIMIT_S)
                channel = messages.Channel(ours)
                started = channel.receive()
                if not isinstance(started, messages.Started):
                    raise EOFError
                channel.send(messages.Request(job, libraries, str(log)))
                return self._follow(channel, started.pid, log, limit, on_stage)
            except (EOFError, OSError):
                output = _tail(self._log)
                raise PartcheckError(
                    f"{self.python} cannot run MXNet: {failure.telling_line(output)}. {failure.import_advice(output)}"
                ) from None
            finally:
                log.unlink(missing_ok=True)

    def close(self) -> None:
        if self._process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.communicate()
        self._control.close()

    def _follow(
        self, channel: messages.Channel, pid: int, log: Path, limit: float, on_stage: Callable[[str], None]
    ) -> Outcome[Any]:
        stage, kept = "import", None
        while True:
            try:
                message = channel.receive()
            except TimeoutError:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
                return Outcome(kept, Failure("hang", stage, f"no result within {limit:g} s (see --timeout)"))
            match message:
                case messages.Stage(name):
                    stage = name
                    channel.connection.settimeout(limit)
                    on_stage(stage)
                case messages.Partial(value):
                    kept = value
                case messages.Done(value):
                    return Outcome(value)
                case messages.Raised(text):
                    return Outcome(kept, failure.raised(stage, text))
                case messages.Exited(status):
                    return Outcome(kept, failure.exited(stage, status, _tail(log)))

    def _new_log(self) -> Path:
        return self._scratch / f"{uuid.uuid4().hex}.log"


def _tail(log: Path) -> str:
    return log.read_bytes()[-_LOG_TAIL_BYTES:].decode(errors="replace") if log.exists() else ""
