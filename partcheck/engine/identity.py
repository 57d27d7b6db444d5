"""Keys that change whenever a model, its weights or its data do."""

from __future__ import annotations

import hashlib

from partcheck.engine.options import Options
from partcheck.model.blob import Blob
from partcheck.model.checkpoint import Model
from partcheck.model.files import stamp
from partcheck.model.symbol_file import symbol_json


def inputs_identity(model: Model, options: Options) -> str:
    facts = (
        symbol_json(model.graph),
        [(name, blob_identity(blob)) for name, blob in model.weights.items()],
        {name: stamp(path) for name, path in options.input.items()},
        (options.shape, options.dtype, options.seed, options.device),
    )
    return hashlib.sha256(ascii(facts).encode()).hexdigest()


def blob_identity(blob: Blob) -> object:
    content = (stamp(blob.path), blob.offset) if blob.path else hashlib.sha1(blob.data).hexdigest()
    return tuple(blob.spec), content
