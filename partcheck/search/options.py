"""The options that searches add."""

from __future__ import annotations

from typing import Annotated

import msgspec

from partcheck.engine.options import Options
from partcheck.runtime.builds import one_thread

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
    return msgspec.structs.replace(options, env=one_thread() | options.env)
