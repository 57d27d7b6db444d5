"""Finished jobs, written down as they finish, so that an interrupted search resumes where it stopped."""

from __future__ import annotations

import contextlib
import hashlib
import time
from collections.abc import Callable, Sequence
from typing import TypeVar

import msgspec

from partcheck.formats.files import legible
from partcheck.parallel.pool import Pool, Task
from partcheck.results.encoding import json_bytes
from partcheck.runtime.cache import optional_cache_folder
from partcheck.runtime.session import Session

Item = TypeVar("Item")
Result = TypeVar("Result")


class Journal:
    """`identity` must cover everything that the results depend on, the exact build included."""

    def __init__(self, session: Session, identity: object, pool: Pool, limit: float | None) -> None:
        folder = optional_cache_folder("journals") or session.scratch
        self._path = folder / hashlib.sha256(ascii(identity).encode()).hexdigest()
        self._pool, self._deadline = pool, limit and time.monotonic() + limit
        self._done: dict[str, msgspec.Raw] = {}
        for line in self._path.read_bytes().splitlines() if self._path.exists() else ():
            with contextlib.suppress(msgspec.DecodeError):  # The last line may have been cut short.
                self._done.update(msgspec.json.decode(line, type=dict[str, msgspec.Raw]))
        self.resumed = len(self._done)

    @property
    def is_late(self) -> bool:
        return bool(self._deadline and time.monotonic() > self._deadline)

    def run(
        self,
        task: Task[Item, Result],
        kind: type[Result],
        items: dict[str, Item],
        on_result: Callable[[Sequence[Result]], None] = lambda _: None,
    ) -> dict[str, Result]:
        """The result for each key, in the order of `items`. Past the time limit, some are missing."""
        results = {key: msgspec.json.decode(done, type=kind) for key in items if (done := self._done.get(legible(key)))}
        keys = [] if self.is_late else [key for key in items if key not in results]
        for number, result in self._pool.run(task, [items[key] for key in keys]):
            encoded = json_bytes(result)
            with self._path.open("ab") as file:
                file.write(b"\n" + msgspec.json.encode({legible(keys[number]): msgspec.Raw(encoded)}))
            results[keys[number]] = msgspec.json.decode(encoded, type=kind)  # As a resumed run would see it.
            on_result(list(results.values()))
            if self.is_late:
                break
        return {key: results[key] for key in items if key in results}

    def finish(self) -> list[str]:
        """Forgets the search, so that the same command checks afresh. Returns a remark if one is due."""
        self._path.unlink(missing_ok=True)
        return [f"Resumed an interrupted run, which had finished {self.resumed} jobs."] if self.resumed else []
