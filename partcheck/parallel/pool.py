"""Runs a search's jobs, on this machine or on a dask.distributed cluster. Either way MXNet is in our own workers."""

from __future__ import annotations

import pkgutil
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager, suppress
from queue import Empty, SimpleQueue
from typing import Any, Protocol, TypeVar

from partcheck import __version__
from partcheck.errors import PartcheckError
from partcheck.runtime.session import Session

Item = TypeVar("Item")
Result = TypeVar("Result")
#: Takes the session of whichever machine it runs on, what all jobs share, and one item.
Task = Callable[[Session, Any, Item], Result]

_CONNECT_LIMIT_S, _WORKER_LIMIT_S, _POLL_S = 20, 600, 1
# A call that can be unpickled where there is no partcheck.
_ASK_VERSION = (pkgutil.resolve_name, "partcheck:__version__")
# On a cluster's worker: the session of each search that is using it.
_sessions: dict[str, Session] = {}
_sessions_lock = threading.Lock()


class Packable(Protocol):
    def packed(self) -> object:
        """The same, without references to this machine's files."""


class Pool(Protocol):
    def run(self, task: Task[Item, Result], items: Sequence[Item]) -> Iterator[tuple[int, Result]]:
        """Yields each item's number and result as it finishes. Closing the iterator cancels the rest."""


@contextmanager
def open_pool(session: Session, shared: Packable, scheduler: str | None, limit: float | None = None) -> Iterator[Pool]:
    """Opens a pool. `limit` is the time that the user allows the whole search, and so also the wait for a worker."""
    if scheduler is None:
        yield _LocalPool(session, shared)
        return
    try:
        import distributed
    except ImportError:
        raise PartcheckError('--scheduler needs the extra "cluster": pip install ".[cluster]"') from None
    try:
        client = distributed.Client(scheduler, timeout=_CONNECT_LIMIT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise PartcheckError(
            f"--scheduler {scheduler}: {error}. Give the address that `dask scheduler` prints."
        ) from None
    patience = min(limit or _WORKER_LIMIT_S, _WORKER_LIMIT_S)
    with client:
        try:
            _require_on_scheduler(client)
            _await_worker(client, session, patience)
            _require_on_workers(client)
            pool = _ClusterPool(client, shared, lambda: _await_worker(client, session, patience))
            try:
                yield pool
            finally:
                with suppress(Exception):  # It would hide the first error.
                    client.run(_close_session, pool.name, on_error="ignore")
        except PartcheckError:
            raise
        except Exception:  # A lost connection shows as any of dask's errors.
            if _is_reachable(client):
                raise
            raise PartcheckError(
                f"The dask scheduler at {scheduler} has stopped answering. Start it again, and repeat the command."
            ) from None


def _is_reachable(client: Any) -> bool:
    with suppress(Exception):
        return client.status == "running" and client.nthreads() is not None
    return False


def _await_worker(client: Any, session: Session, patience: float) -> None:
    deadline = time.monotonic() + patience
    while not client.nthreads():
        address = client.scheduler.address
        if time.monotonic() > deadline:
            raise PartcheckError(
                f"The dask scheduler at {address} has had no worker for {patience:g} s. "
                f"Start one with `dask worker {address}`, and repeat the command."
            )
        session.tell(f"waiting for a worker at {address}")
        time.sleep(_POLL_S)


def _require_on_scheduler(client: Any) -> None:
    """It runs no job, but unpickles each."""
    try:
        found = client.run_on_scheduler(*_ASK_VERSION)
    except (ImportError, AttributeError) as error:
        found = error
    _require_same(f"scheduler at {client.scheduler.address}", found)


def _require_on_workers(client: Any) -> None:
    for address, found in sorted(client.run(*_ASK_VERSION, on_error="return").items()):
        if isinstance(found, str | ImportError | AttributeError):  # Otherwise it has just died, which costs nothing.
            _require_same(f"worker at {address}", found)


def _require_same(who: str, found: object, wanted: str = __version__) -> None:
    if found != wanted:
        has = f"has partcheck {found}" if isinstance(found, str) else f"cannot import partcheck ({found})"
        raise PartcheckError(
            f"The dask {who} {has}. Install partcheck {wanted}, as here, in its Python, and restart it."
        )


class _LocalPool:
    def __init__(self, session: Session, shared: object) -> None:
        self._session, self._shared = session, shared

    def run(self, task: Task[Item, Result], items: Sequence[Item]) -> Iterator[tuple[int, Result]]:
        # One thread more than there are lanes, so that a lane never waits for the host's own work.
        threads = ThreadPoolExecutor(self._session.jobs + 1)
        try:
            numbers = {threads.submit(task, self._session, self._shared, item): n for n, item in enumerate(items)}
            for future in as_completed(numbers):
                yield numbers[future], future.result()
        finally:
            threads.shutdown(wait=False, cancel_futures=True)


class _ClusterPool:
    def __init__(self, client: Any, shared: Packable, await_worker: Callable[[], None]) -> None:
        self._client, self._await_worker, self.name = client, await_worker, uuid.uuid4().hex
        # A task's result, not scattered data: the scheduler can make it again if the worker that holds it dies.
        self._shared = client.submit(_unboxed, _Box(shared.packed()), pure=False)

    def run(self, task: Task[Item, Result], items: Sequence[Item]) -> Iterator[tuple[int, Result]]:
        import distributed

        common = (__version__, self.name, task, self._shared)
        futures = [
            self._client.submit(_run_remotely, *common, _Box(item), pure=False, priority=-number)
            for number, item in enumerate(items)
        ]
        finished: SimpleQueue[int] = SimpleQueue()
        for number, future in enumerate(futures):
            future.add_done_callback(lambda _, number=number: finished.put(number))
        try:
            for _ in futures:
                number = self._next(finished)
                yield number, futures[number].result()
        except Exception as error:
            with suppress(OSError, RuntimeError):
                _require_on_workers(self._client)  # One may have joined since.
            if isinstance(error, distributed.KilledWorker):
                raise PartcheckError(f"The cluster's workers keep dying ({error}). Run again to resume.") from None
            raise
        finally:
            self._client.cancel(futures)

    def _next(self, finished: SimpleQueue[int]) -> int:
        while True:
            with suppress(Empty):
                return finished.get(timeout=_POLL_S)
            self._await_worker()  # The last one may have left.


class _Box:
    """Keeps dask from searching an argument for tasks and keys."""

    def __init__(self, content: Any) -> None:
        self.content = content


def _unboxed(box: _Box) -> Any:
    return box.content


def _run_remotely(version: str, name: str, task: Task[Any, Result], shared: object, item: _Box) -> Result:
    _require_same("worker that joined last", __version__, wanted=version)
    with _sessions_lock:
        session = _sessions.get(name) or _sessions.setdefault(name, Session())
    return task(session, shared, item.content)


def _close_session(name: str) -> None:
    if session := _sessions.pop(name, None):
        session.close()
