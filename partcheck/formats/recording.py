"""A recording: a model, its inputs and every tensor of one pass, kept for when the build is gone.

The file is an ordinary NDArray file. One entry holds a JSON manifest, which names the others and gives their digests.
"""

from __future__ import annotations

import json
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Mapping

import numpy as np

from partcheck.errors import PartcheckError
from partcheck.formats.array_file import read_arrays, write_arrays
from partcheck.formats.symbol_file import parse_symbol, symbol_json
from partcheck.ir.bfloat16 import BFLOAT16
from partcheck.ir.blob import DENSE, Blob, digest
from partcheck.ir.graph import Graph, Tensor

FORMAT = 1
_MANIFEST = "partcheck recording"


@dataclass(frozen=True)
class Recording:
    mxnet: str
    graph: Graph
    data: Mapping[str, Blob]
    weights: Mapping[str, Blob]
    outputs: list[Blob]
    tensors: Mapping[Tensor, Blob]
    #: The digests that reading the file has verified.
    digests: Mapping[Blob, str] = field(default_factory=dict)

    def digest(self, blob: Blob) -> str:
        return self.digests.get(blob) or digest(blob.load())


def write_recording(path: Path, recording: Recording) -> None:
    entries: dict[str, Blob] = {}

    def entry(blob: Blob) -> str:
        key = digest(blob.load()) + f" {BFLOAT16}" * (blob.spec.dtype == BFLOAT16)  # Its float32 cast has that digest.
        entries[key] = replace(blob, storage=DENSE)
        return key

    manifest = {
        "format": FORMAT,
        "mxnet": recording.mxnet,
        "symbol": symbol_json(recording.graph),
        "data": {name: entry(blob) for name, blob in recording.data.items()},
        "weights": {name: entry(blob) for name, blob in recording.weights.items()},
        "outputs": [entry(blob) for blob in recording.outputs],
        "tensors": [[*tensor, entry(blob)] for tensor, blob in recording.tensors.items()],
    }
    inputs = {**recording.data, **recording.weights}
    manifest["storage"] = {name: blob.storage for name, blob in inputs.items() if blob.storage != DENSE}
    write_arrays(path, {_MANIFEST: Blob.of(np.frombuffer(json.dumps(manifest).encode(), "uint8")), **entries})


def read_expected(path: Path) -> Recording | dict[str, Blob]:
    """A recording, or else outputs as a user saved them."""
    entries = read_arrays(path)
    if _MANIFEST not in entries:
        return entries

    digests: dict[Blob, str] = {}

    def entry(key: str) -> Blob:
        blob, stated = entries[key], key.partition(" ")[0]
        scalar = replace(blob, spec=blob.spec._replace(shape=()))
        if blob.spec.shape == (1,) and digest(scalar.load()) == stated:  # The file's format has no rank 0.
            blob = scalar
        if blob not in digests:
            digests[blob] = digest(blob.load())
        if digests[blob] != stated:
            raise ValueError("a tensor does not match its digest")
        return blob

    def inputs(keys: Mapping[str, str]) -> dict[str, Blob]:
        storage = manifest.get("storage", {})
        return {name: replace(entry(key), storage=storage.get(name, DENSE)) for name, key in keys.items()}

    try:
        manifest = json.loads(entries[_MANIFEST].load().tobytes())
        if manifest["format"] > FORMAT:
            raise PartcheckError(f"{path}: a recording in format {manifest['format']}. Upgrade partcheck to read it.")
        return Recording(
            str(manifest["mxnet"]),
            parse_symbol(manifest["symbol"]),
            inputs(manifest["data"]),
            inputs(manifest["weights"]),
            [entry(key) for key in manifest["outputs"]],
            {Tensor(node, output): entry(key) for node, output, key in manifest["tensors"]},
            digests,
        )
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise PartcheckError(f"{path}: the recording is damaged ({error}). Copy or record it again.") from None
