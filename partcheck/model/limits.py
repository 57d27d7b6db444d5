"""Refuses what cannot fit in memory before anything tries to allocate it."""

from __future__ import annotations

import os

from partcheck.errors import PartcheckError


def require_room(nbytes: int, what: str) -> None:
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    if nbytes > memory:
        raise PartcheckError(
            f"{what} needs {nbytes >> 30:,} GiB, which cannot fit in this machine's {memory >> 30:,} GiB of memory. "
            "Check the shape, or use a smaller one."
        )
