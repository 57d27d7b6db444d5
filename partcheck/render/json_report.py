"""The report as programs read it."""

from __future__ import annotations

import msgspec


def json_text(report: msgspec.Struct) -> str:
    """Strict JSON: an infinite error is written as null."""
    return msgspec.json.format(msgspec.json.encode(report), indent=2).decode() + "\n"
