"""What is worth keeping about a model from one command to the next: its shapes, weights and the reference's results.

Nothing about a candidate is ever kept. The key covers the model, its weights and data, the seed and the exact build.
"""

from __future__ import annotations

import contextlib
import hashlib
import time
from collections.abc import Mapping
from pathlib import Path
from typing import TypeVar

import msgspec

from partcheck.diagnostics.coverage import Liveness
from partcheck.errors import PartcheckError
from partcheck.formats import files
from partcheck.formats.array_file import read_arrays, write_arrays
from partcheck.formats.checkpoint import Model
from partcheck.formats.files import stamp
from partcheck.formats.symbol_file import symbol_json
from partcheck.ir.blob import Blob
from partcheck.ir.graph import Tensor
from partcheck.models.data import Inputs
from partcheck.protocol.facts import Loaded, Signature
from partcheck.runtime.cache import optional_cache_folder

Kept = TypeVar("Kept")
_MOST_BYTES = 2 << 30
# A running command reads its weights from here, so what was used this recently stays, whatever its size.
_GRACE_S = 6 * 3600


class Trace(msgspec.Struct):
    #: By the label of a pass.
    digests: dict[str, list[tuple[Tensor, str]]] = {}
    liveness: Liveness | None = None


class Prepared(msgspec.Struct):
    loaded: Loaded
    signature: Signature


class ReferenceCache:
    @classmethod
    def of(cls, *identity: object) -> ReferenceCache | None:
        folder = optional_cache_folder("results")
        return cls(folder / hashlib.sha256(ascii(identity).encode()).hexdigest()) if folder else None

    def __init__(self, stem: Path) -> None:
        self._weights, self._trace, self._prepared = map(stem.with_suffix, (".params", ".trace", ".prepared"))

    def prepared(self) -> Prepared | None:
        return _read(self._prepared, Prepared)

    def weights(self) -> dict[str, Blob] | None:
        with contextlib.suppress(PartcheckError, OSError):
            found = read_arrays(self._weights)
            self._weights.touch()
            return found
        return None

    def trace(self) -> Trace:
        return _read(self._trace, Trace) or Trace()

    def keep_prepared(self, prepared: Prepared) -> None:
        _write(self._prepared, prepared)

    def keep_weights(self, weights: Mapping[str, Blob]) -> None:
        with contextlib.suppress(PartcheckError):  # A full disk costs time later, and nothing now.
            write_arrays(self._weights, weights)
        _evict(self._weights.parent)

    def keep_trace(self, trace: Trace) -> None:
        _write(self._trace, trace)


def _read(path: Path, kind: type[Kept]) -> Kept | None:
    with contextlib.suppress(OSError, msgspec.DecodeError):
        return msgspec.msgpack.decode(path.read_bytes(), type=kind)
    return None


def _write(path: Path, value: msgspec.Struct) -> None:
    with contextlib.suppress(PartcheckError), files.replacing(path) as draft:
        draft.write_bytes(msgspec.msgpack.encode(value))
    _evict(path.parent)


def _evict(folder: Path) -> None:
    with contextlib.suppress(FileNotFoundError):  # Another command is at it too.
        total = 0
        for path, status in sorted(
            ((path, path.stat()) for path in folder.iterdir()), key=lambda pair: -pair[1].st_mtime
        ):
            total += status.st_size
            if total > _MOST_BYTES and status.st_mtime < time.time() - _GRACE_S:
                path.unlink()


def inputs_identity(model: Model, inputs: Inputs) -> str:
    facts = (
        symbol_json(model.graph),
        [(name, blob_identity(blob)) for name, blob in model.weights.items()],
        {name: stamp(path) for name, path in inputs.files.items()},
        (inputs.shapes, inputs.dtypes, inputs.seed, inputs.ranges),
    )
    return hashlib.sha256(ascii(facts).encode()).hexdigest()


def blob_identity(blob: Blob) -> object:
    content = (stamp(blob.path), blob.offset) if blob.path else hashlib.sha1(blob.data).hexdigest()
    return tuple(blob.spec), blob.storage, content
