"""Keys that change whenever a model, its weights or its data do."""

from __future__ import annotations

import hashlib
import os
from pathlib import Path

from partcheck.engine.options import Options
from partcheck.model.blob import Blob
from partcheck.model.checkpoint import Model
from partcheck.model.symbol_file import symbol_json


def inputs_identity(model: Model, options: Options) -> str:
    """Files are known by their change time, which any write moves and no tool can set back."""
    facts = (
        symbol_json(model.graph),
        [(name, blob_identity(blob)) for name, blob in model.weights.items()],
        {name: _stamp(Path(path)) for name, path in options.input.items()},
        (options.shape, options.dtype, options.seed, options.device),
    )
    return hashlib.sha256(ascii(facts).encode()).hexdigest()


def blob_identity(blob: Blob) -> object:
    content = (_stamp(Path(blob.path)), blob.offset) if blob.path else hashlib.sha1(blob.data).hexdigest()
    return tuple(blob.spec), content


def _stamp(path: Path) -> tuple[object, ...]:
    status = path.stat()
    return os.path.realpath(path), status.st_ino, status.st_size, status.st_ctime_ns
