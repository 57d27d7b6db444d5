"""What the build's own registry says about an operator's inputs and attributes."""

from __future__ import annotations

import ctypes
from functools import lru_cache

from mxnet.base import _LIB, check_call

from partcheck.ir.schema import Schema, parse_schema
from partcheck.worker.mx import compat


@lru_cache(maxsize=None)
def schema(op: str) -> Schema:
    name, text, count_key, returns = (ctypes.c_char_p() for _ in range(4))
    count, (names, types, texts) = ctypes.c_uint(), (ctypes.POINTER(ctypes.c_char_p)() for _ in range(3))
    results = (name, text, count, names, types, texts, count_key, returns)
    check_call(_LIB.MXSymbolGetAtomicSymbolInfo(compat.op_handle(op), *map(ctypes.byref, results)))
    declared = [(names[number].decode(), types[number].decode()) for number in range(count.value)]
    return parse_schema(op, declared, (count_key.value or b"").decode())
