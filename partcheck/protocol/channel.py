"""Messages between the host and one job. Both ends are partcheck's own processes, joined by a private socket."""

from __future__ import annotations

import os
import pickle
import socket
from typing import Any, NamedTuple

# The newest that Python 3.7 reads.
_PICKLE_PROTOCOL = 4
#: MXNet limits a forked process to one thread and no GPU, so some jobs need a process that imports it anew.
FORK, SPAWN = b"f", b"s"
#: In a job's log, what follows this line is partcheck's own.
TRACEBACK = "The job ended here:"


class Import(NamedTuple):
    """Python that runs before any job."""

    #: A module, or a file's absolute path.
    name: str
    #: Searched first for modules.
    folder: str

    @classmethod
    def of(cls, name: str) -> Import:
        path = os.path.abspath(name)
        return cls(path, os.path.dirname(path)) if cls.is_file(name) else cls(name, os.getcwd())

    @staticmethod
    def is_file(name: str) -> bool:
        return name.endswith(".py")

    @property
    def stage(self) -> str:
        return f"--import {self.name}"


class Request(NamedTuple):
    job: Any
    libraries: tuple[str, ...]
    log: str
    imports: tuple[Import, ...] = ()


class Started(NamedTuple):
    pid: int


class Stage(NamedTuple):
    name: str


class Partial(NamedTuple):
    value: Any


class Done(NamedTuple):
    value: Any


class Raised(NamedTuple):
    text: str


class Exited(NamedTuple):
    """Sent by the supervisor once the job's process is gone. A negative status is a signal."""

    status: int
    #: It ended close to `ulimit -v`, where native code crashes on allocations that it does not check.
    was_cramped: bool


def dumps(value: object) -> bytes:
    return pickle.dumps(value, _PICKLE_PROTOCOL)


class Channel:
    """Pickles, cut into packets. A process that dies in mid-message cannot garble its supervisor's last word."""

    _PACKET = 1 << 16
    _ONLY, _FIRST, _MIDDLE, _LAST = b"o", b"f", b"m", b"l"

    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection

    def send(self, message: object) -> None:
        data = dumps(message)
        parts = [data[start : start + self._PACKET] for start in range(0, len(data), self._PACKET)]
        marks = [self._FIRST, *[self._MIDDLE] * (len(parts) - 2), self._LAST] if len(parts) > 1 else [self._ONLY]
        for mark, part in zip(marks, parts):
            self.connection.send(mark + part)

    def receive(self) -> Any:
        parts: list[bytes] = []
        while True:
            packet = self.connection.recv(self._PACKET + 1)
            if not packet:
                raise EOFError
            if packet[:1] in (self._ONLY, self._FIRST):
                parts.clear()
            parts.append(packet[1:])
            if packet[:1] in (self._ONLY, self._LAST):
                return pickle.loads(b"".join(parts))
