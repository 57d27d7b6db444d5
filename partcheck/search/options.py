"""The options that searches add."""

from __future__ import annotations

import os
from typing import Annotated

import msgspec

from partcheck.engine.options import Options

Positive = Annotated[int, msgspec.Meta(ge=1)]


class SearchOptions(Options, frozen=True, kw_only=True):
    lists: Positive | None = None
    graphs: Positive | None = None
    time: Annotated[float, msgspec.Meta(gt=0)] | None = None
    scheduler: str | None = None

    def of_one_check(self) -> Options:
        shared = {key: getattr(self, key) for key in Options.__struct_fields__}
        return msgspec.structs.replace(Options(**shared), backend=self.backend or "default")


def single_threaded(options: Options) -> Options:
    """Many small jobs keep the cores busy better than threads do, and such jobs can be forked from a warm worker."""
    threads = {} if "OMP_NUM_THREADS" in os.environ else {"OMP_NUM_THREADS": "1"}
    return msgspec.structs.replace(options, env=threads | options.env)
