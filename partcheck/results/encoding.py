"""Results as JSON, which must be UTF-8 though a path need not be."""

from __future__ import annotations

from typing import Any

import msgspec

from partcheck.formats.files import legible


def json_bytes(value: object) -> bytes:
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:
        return msgspec.json.encode(all_legible(msgspec.to_builtins(value)))


def all_legible(value: Any) -> Any:
    if isinstance(value, dict):
        return {all_legible(key): all_legible(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [all_legible(each) for each in value]
    return legible(value) if isinstance(value, str) else value
