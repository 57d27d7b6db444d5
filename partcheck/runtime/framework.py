"""A runtime that is ready for jobs. One that serves a reference loads, infers and replays graphs."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection

from partcheck.ir.graph import Graph
from partcheck.ir.schema import Schema
from partcheck.results.report import BuildRecord
from partcheck.runtime.runtime import Runtime


class Framework(ABC):
    infers_by_running = False

    def __init__(self, runtime: Runtime) -> None:
        self.runtime, self.session = runtime, runtime.session

    @abstractmethod
    def record(self, side: str = "both") -> BuildRecord:
        """Describes the build for a report."""

    @property
    def name(self) -> str:
        return self.record().name

    def schemas(self, ops: Collection[str]) -> dict[str, Schema]:
        """Returns what the build declares of these operators, as far as it knows them."""
        return {}

    def fingerprint(self, graph: Graph | None = None) -> str | None:
        """Returns what changes whenever this build could give other results for the graph. None if nobody can tell."""
        return None

    @property
    def off_switch(self) -> str | None:
        """The setting under which this build partitions nothing by itself, if it needs one."""
        return None
