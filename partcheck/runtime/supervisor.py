"""The host's end of a worker: one supervisor process for a build, which starts the processes that do jobs."""

from __future__ import annotations

import contextlib
import os
import shlex
import signal
import socket
import subprocess
import uuid
from collections.abc import Callable, Hashable, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from partcheck.errors import OverloadError, PartcheckError
from partcheck.privacy import is_secret, without_secrets
from partcheck.protocol import channel as messages
from partcheck.runtime import failure
from partcheck.runtime.failure import Failure
from partcheck.runtime.machine import host_shortage, shortage
from partcheck.runtime.process import IdleProcesses, JobProcess, Outcome, log_tail

if TYPE_CHECKING:
    from partcheck.protocol.jobs import Job

Result = TypeVar("Result")
_ENTRY_POINT = Path(__file__).resolve().parent.parent / "worker" / "__main__.py"


class Supervisor:
    """Starting one does not wait for MXNet's import. Jobs may be run from several threads at once."""

    def __init__(self, python: Path, env: Mapping[str, str], scratch: Path, worker: str) -> None:
        self.python, self._scratch, self._worker = python, scratch, worker
        self._hide = partial(without_secrets, env={name: value for name, value in env.items() if is_secret(name)})
        self._log, self._idle = self._new_log(), IdleProcesses()
        #: The errors that new processes have raised, each with its series.
        self._errors: set[tuple[Hashable, Failure]] = set()
        self._has_served = False
        self._control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        command = [str(python), str(_ENTRY_POINT), "supervise", str(theirs.fileno()), worker, str(scratch)]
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

    @property
    def pid(self) -> int:
        return self._process.pid

    def run(
        self,
        job: Job[Result],
        libraries: tuple[str, ...],
        spawn: bool,
        limit: float,
        on_stage: Callable[[str], None],
        on_output: Callable[[str], None] | None = None,
        series: Hashable = None,
        imports: tuple[messages.Import, ...] = (),
    ) -> Outcome[Result]:
        """`limit` is for each stage, in seconds. Jobs of one `series` may follow each other in one process."""

        def serve(process: JobProcess) -> Outcome[Result]:
            log = self._new_log()
            try:
                return process.run(messages.Request(job, libraries, str(log), imports), limit, on_stage)
            finally:
                if on_output and log.exists():
                    with log.open(errors="replace") as lines:
                        for line in lines:
                            on_output(self._hide(line.rstrip("\n")))
                log.unlink(missing_ok=True)
                if series is not None and process.can_go_on:
                    self._idle.put(series, process)
                else:
                    process.close()

        try:
            if used := self._idle.take(series):
                # An earlier job may be to blame for a failure, unless a new process has failed just so.
                with contextlib.suppress(EOFError, OSError):
                    outcome = serve(used)
                    if not outcome.failure or job.answers_for_series or (series, outcome.failure) in self._errors:
                        return outcome
            outcome = serve(self._start(spawn))
            self._has_served = True
            if series is not None and outcome.failure and outcome.failure.kind == "error":
                self._errors.add((series, outcome.failure))
            return outcome
        except (EOFError, OSError) as error:
            raise host_shortage(error, self._scratch) or self._why_gone() from None

    def close(self) -> None:
        if self._process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.communicate()
        self._control.close()
        self._idle.close()

    def _why_gone(self) -> PartcheckError:
        output = self._hide(log_tail(self._log))
        if error := shortage(output, self._scratch):
            return error
        if self._has_served:
            return OverloadError("A worker was ended, perhaps for lack of memory. Free some.")
        if self._worker == "ort" or (self._worker == "export" and "onnx" in failure.telling_line(output)):
            return PartcheckError(
                f"{self.python} cannot import ONNX's packages: {failure.telling_line(output)}. "
                f"Run `{shlex.quote(str(self.python))} -m pip install onnx onnxruntime`."
            )
        return PartcheckError(
            f"{self.python} cannot run MXNet: {failure.telling_line(output)}. {failure.import_advice(output)}"
        )

    def _start(self, spawn: bool) -> JobProcess:
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            socket.send_fds(self._control, [messages.SPAWN if spawn else messages.FORK], [theirs.fileno()])
        return JobProcess(ours, self._hide)

    def _new_log(self) -> Path:
        return self._scratch / f"{uuid.uuid4().hex}.log"
