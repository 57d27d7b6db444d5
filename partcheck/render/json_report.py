"""The report as programs read it."""

from __future__ import annotations

import msgspec

from partcheck.results.encoding import json_bytes


def json_text(report: msgspec.Struct) -> str:
    """Strict JSON: an infinite error is written as null."""
    return msgspec.json.format(json_bytes(report), indent=2).decode() + "\n"
