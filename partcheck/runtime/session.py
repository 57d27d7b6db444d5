"""Owns the workers and scratch files of one command, and ends them all when it ends."""

from __future__ import annotations

import os
import shutil
import tempfile
import threading
import uuid
from collections.abc import Callable, Hashable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from partcheck.errors import MachineError, PartcheckError
from partcheck.privacy import NO_TELEMETRY
from partcheck.runtime.builds import BuildSpec, find_python
from partcheck.runtime.machine import host_shortage, new_scratch
from partcheck.runtime.supervisor import Supervisor

Item = TypeVar("Item")
Result = TypeVar("Result")
# Each job is a new process, and would spend much of its time faulting in small pages.
_HUGE_PAGES = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}


def usable_cores() -> int:
    return len(os.sched_getaffinity(0))


class Session:
    def __init__(self, jobs: int | None = None, tell: Callable[[str], None] = lambda _: None) -> None:
        self.jobs = jobs or usable_cores()
        self._tell = tell
        #: How far a long search has come. It stands before whatever is told.
        self.headline = ""
        #: Reports carry what the HTML report draws, which for a detector costs one more pass.
        self.keeps_detail = False
        #: Gets each step, and all that its job printed.
        self.log: Callable[[str], None] | None = None
        #: Gets a sentence on each check of the model, as soon as that is settled.
        self.settled: Callable[[str], None] = lambda _: None
        self.scratch = new_scratch()
        #: Each running job holds one lane. A job that needs much memory holds `alone` too.
        self.lanes = threading.Semaphore(self.jobs)
        self.alone = threading.Lock()
        self._supervisors: dict[BuildSpec, Supervisor] = {}
        self._starting = threading.Lock()
        self._made: dict[Hashable, Any] = {}
        self._making: dict[Hashable, threading.Lock] = {}
        self._closed = False

    def __enter__(self) -> Session:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        try:
            self.raise_if_machine(error)
        finally:
            self.close()

    def raise_if_machine(self, error: BaseException | None) -> None:
        """Whoever catches an error in order to go on calls this first."""
        if isinstance(error, MachineError):
            raise error
        if found := host_shortage(error, self.scratch):
            raise found from None

    def close(self) -> None:
        self._closed = True
        for supervisor in list(self._supervisors.values()):
            supervisor.close()
        shutil.rmtree(self.scratch, ignore_errors=True)

    def tell(self, text: str) -> None:
        """Says what is going on now."""
        self._tell(" · ".join(filter(None, [self.headline, text])))

    def shared(self, key: Hashable, make: Callable[[], Result]) -> Result:
        """What `make` returns, made once for each key however many threads ask."""
        with self._making.setdefault(key, threading.Lock()):
            if key not in self._made:
                self._made[key] = make()
            return self._made[key]

    def supervisor(self, spec: BuildSpec) -> Supervisor:
        with self._starting:
            if self._closed:
                raise PartcheckError("interrupted")
            if spec not in self._supervisors:
                python = find_python(spec, self.tell)
                self._supervisors[spec] = Supervisor(python, environment(spec), self.scratch, spec.worker)
            return self._supervisors[spec]

    def new_path(self) -> Path:
        return self.scratch / uuid.uuid4().hex

    @contextmanager
    def spool(self) -> Iterator[str]:
        """A path for tensors that are needed only inside the block."""
        path = self.new_path()
        try:
            yield str(path)
        finally:
            path.unlink(missing_ok=True)

    def scratch_folder(self) -> tempfile.TemporaryDirectory[str]:
        """Makes a folder for files that are needed only inside the block."""
        return tempfile.TemporaryDirectory(dir=self.scratch, ignore_cleanup_errors=True)

    def map(self, function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
        """Calls `function` on several items at once. The threads only wait: the work is in the workers."""
        pool = ThreadPoolExecutor(self.jobs)
        try:
            return list(pool.map(function, items))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)


def environment(spec: BuildSpec) -> dict[str, str]:
    # A stray backend variable would change what "as the build ships" means, and a managed build has its own paths.
    is_managed = spec.mxnet or spec.onnxruntime or spec.packages
    unwanted = {"MXNET_SUBGRAPH_BACKEND", *(("PYTHONPATH", "PYTHONHOME", "MXNET_LIBRARY_PATH") if is_managed else ())}
    inherited = {key: value for key, value in os.environ.items() if key not in unwanted}
    return _HUGE_PAGES | inherited | dict(spec.env) | NO_TELEMETRY
