"""Checks that a partitioned MXNet graph still computes what the original did."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from partcheck import testing
    from partcheck.api import Finding, PartcheckError, Report, compare, verify

__version__ = "0.3.0"
__all__ = ["Finding", "PartcheckError", "Report", "compare", "testing", "verify"]


def __getattr__(name: str) -> object:
    # Imported on first use: workers load this package too, without the host's dependencies.
    if name == "testing":
        return importlib.import_module("partcheck.testing")
    if name in __all__:
        return getattr(importlib.import_module("partcheck.api"), name)
    raise AttributeError(f"module 'partcheck' has no attribute {name!r}")
