"""Imports MXNet or ONNX Runtime once, then starts a new process at each request and reports how it ended.

The supervisor leads a process group. When its standard input closes, the host is gone, and it ends the group.
"""

from __future__ import annotations

import array
import contextlib
import gc
import importlib
import os
import resource
import shutil
import signal
import socket
import sys
import threading
import traceback

from partcheck.protocol.channel import SPAWN, TRACEBACK, Channel, Done, Exited, Raised, Request, Started

# What the stacks and malloc arenas of a job's threads reserve.
_UNTOUCHED_BYTES = 1 << 30
_DISPATCHERS = {
    "mx": "partcheck.worker.dispatch",
    "export": "partcheck.worker.export.dispatch",
    "ort": "partcheck.worker.ort.dispatch",
}


def main(arguments: list[str]) -> None:
    role, descriptor, worker = arguments[:3]
    if role == "job":
        _do_jobs(Channel(socket.socket(fileno=int(descriptor))), worker)
    control, scratch = socket.socket(fileno=int(descriptor)), arguments[3]
    threading.Thread(target=_follow_host, args=(scratch,), daemon=True).start()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    gc.disable()  # The import makes many objects and little garbage.
    importlib.import_module(_DISPATCHERS[worker])
    gc.freeze()  # Or each job's collector would copy every page of the imported modules.
    gc.enable()
    while True:
        how, ancillary, _, _ = control.recvmsg(1, socket.CMSG_LEN(4))
        if not how:
            _follow_host(scratch)
        channel = Channel(socket.socket(fileno=array.array("i", ancillary[0][2])[0]))
        pid = os.fork()
        if not pid:
            control.close()
            _start_job(channel, how, worker)
        threading.Thread(target=_report_exit, args=(pid, channel), daemon=True).start()


def _follow_host(scratch: str) -> None:
    os.read(0, 1)
    shutil.rmtree(scratch, ignore_errors=True)
    os.killpg(0, signal.SIGKILL)


def _report_exit(pid: int, channel: Channel) -> None:
    _, status, usage = os.wait4(pid, 0)
    code = -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
    with channel.connection, contextlib.suppress(OSError):
        channel.send(Exited(code, _is_cramped(usage.ru_maxrss << 10)))


def _is_cramped(job_bytes: int) -> bool:
    """An estimate: the size of a process that has ended is not kept, only the memory that it touched."""
    limit = resource.getrlimit(resource.RLIMIT_AS)[0]
    if limit == resource.RLIM_INFINITY:
        return False
    with open("/proc/self/statm") as sizes:
        return int(sizes.read().split()[0]) * resource.getpagesize() + job_bytes + _UNTOUCHED_BYTES > limit


def _start_job(channel: Channel, how: bytes, worker: str) -> None:
    if how == SPAWN:
        channel.connection.set_inheritable(True)
        os.execv(sys.executable, [sys.executable, sys.argv[0], "job", str(channel.connection.fileno()), worker])
    _do_jobs(channel, worker)


def _do_jobs(channel: Channel, worker: str) -> None:
    try:
        channel.send(Started(os.getpid()))
        while True:
            _do_job(channel, worker)
    finally:
        os._exit(0)  # MXNet's own shutdown can hang or crash, and there is nothing left to save.


def _do_job(channel: Channel, worker: str) -> None:
    """Raises once the host has closed the channel, since not even the error can be sent."""
    try:
        request: Request = channel.receive()
        with open(request.log, "ab") as log:
            os.dup2(log.fileno(), 1)
            os.dup2(log.fileno(), 2)
        channel.send(Done(importlib.import_module(_DISPATCHERS[worker]).run(request, channel)))
    except Exception as error:
        print(TRACEBACK, traceback.format_exc(), sep="\n", file=sys.stderr, flush=True)
        channel.send(Raised(f"{type(error).__name__}: {error}"))
