"""Reads and writes files of arrays: MXNet's own format in every version, `.npy` and `.npz`.

MXNet is kept out of this because its releases cannot read one another's files, and some abort on them.
"""

from __future__ import annotations

import io
import struct
import zipfile
import zlib
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any, Mapping

import numpy as np

from partcheck.errors import PartcheckError
from partcheck.formats import files
from partcheck.formats.files import require_room
from partcheck.ir import sparsity
from partcheck.ir.bfloat16 import BFLOAT16, BITS, narrowed
from partcheck.ir.blob import CSR, DENSE, DTYPES, EVERY_ROW, SOME_ROWS, Array, Blob, Spec

_LIST_MAGIC = struct.pack("<Q", 0x112)
_NPY_MAGIC, _ZIP_MAGIC = b"\x93NUMPY", b"PK\x03\x04"
_V1, _V2, _V3 = 0xF993FAC8, 0xF993FAC9, 0xF993FACA
_DENSE, _ROW_SPARSE, _CSR = 0, 1, 2
_INDEX_ARRAYS = {_DENSE: 0, _ROW_SPARSE: 1, _CSR: 2}
_MAX_RANK = 32


def is_array_file(path: Path) -> bool:
    return files.first_bytes(path).startswith((_LIST_MAGIC, _NPY_MAGIC, _ZIP_MAGIC))


def read_arrays(path: Path, wanted: str | None = None) -> dict[str, Blob]:
    """The arrays by key, in the file's order. Arrays without names get the keys 0, 1, …

    Of an archive that has the key `wanted`, the rest is left out: it may be class names or other objects.
    """
    start = files.first_bytes(path)
    if not is_array_file(path):
        looks = "it looks like JSON" if start.lstrip().startswith(b"{") else "its first bytes match none"
        raise PartcheckError(f"{path}: not an NDArray, .npy or .npz file ({looks}). Save it with mx.nd.save or numpy.")
    try:
        if start.startswith(_ZIP_MAGIC):
            return _read_npz(path, wanted)
        with path.open("rb") as file:
            if start.startswith(_NPY_MAGIC):
                return {"0": Blob.of(_read_npy(file, path.stat().st_size, path))}
            return _ListReader(path, file).arrays()
    except (ValueError, IndexError, EOFError, TokenError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise PartcheckError(f"{path}: cannot be read: {error}. Copy or save the file again.") from None


def write_arrays(path: Path, arrays: Mapping[str, Blob]) -> None:
    """Writes version 2 records, which every release loads."""
    with files.replacing(path) as draft, draft.open("wb") as file:
        file.write(_LIST_MAGIC + struct.pack("<QQ", 0, len(arrays)))
        for blob in arrays.values():
            _write_array(file, blob)
        file.write(struct.pack("<Q", len(arrays)))
        for key in arrays:
            file.write(struct.pack("<Q", len(key.encode())) + key.encode())


def _write_array(file: IO[bytes], blob: Blob) -> None:
    def packed(shape: tuple[int, ...]) -> bytes:
        return struct.pack(f"<I{len(shape)}q", len(shape), *shape)

    values, indices = (blob.load(), []) if blob.storage == DENSE else sparsity.parts(blob.load(), blob.storage)
    values = narrowed(values) if blob.spec.dtype == BFLOAT16 else values
    storage = {DENSE: _DENSE, CSR: _CSR}.get(blob.storage, _ROW_SPARSE)
    file.write(struct.pack("<Ii", _V2, storage) + (packed(values.shape) if indices else b""))
    file.write(packed(blob.spec.shape or (1,)) + struct.pack("<iii", 1, 0, DTYPES.index(blob.spec.dtype)))
    file.writelines(struct.pack("<i", DTYPES.index("int64")) + packed(index.shape) for index in indices)
    file.writelines(array.tobytes() for array in (values, *(index.astype("int64") for index in indices)))


class _ListReader:
    """MXNet's format. Dense data stays in the file, and each claim of a header is checked against its size."""

    def __init__(self, path: Path, file: IO[bytes]) -> None:
        self._path, self._file, self._size = path, file, path.stat().st_size

    def arrays(self) -> dict[str, Blob]:
        self._numbers("QQ")
        blobs = [self._array() for _ in range(self._count())]
        names = [self._bytes(self._count()).decode() for _ in range(self._count())]
        if names and len(names) != len(blobs):
            raise ValueError(f"it has {len(blobs)} arrays and {len(names)} names")
        keys = names or [str(number) for number in range(len(blobs))]
        return {key: blob for key, blob in zip(keys, blobs) if blob is not None}

    def _array(self) -> Blob | None:
        (magic,) = self._numbers("I")
        storage = self._numbers("i")[0] if magic in (_V2, _V3) else _DENSE
        if storage not in _INDEX_ARRAYS:
            raise ValueError(f"an array has the unknown storage type {storage}")
        stored_shape = self._shape() if storage != _DENSE else ()
        shape = self._shape() if magic in (_V1, _V2, _V3) else self._dimensions(magic, "I")
        if not shape and magic != _V3:
            return None
        code = self._numbers("iii")[2]
        if storage == _DENSE:
            return self._values(shape, code)
        layouts = [(self._numbers("i")[0], self._shape()) for _ in range(_INDEX_ARRAYS[storage])]
        values = self._values(stored_shape, code).load()
        indices = [self._values(index_shape, index_code).load() for index_code, index_shape in layouts]
        return _densified(shape, values, indices, self._path)

    def _values(self, shape: tuple[int, ...], code: int) -> Blob:
        if code == DTYPES.index(BFLOAT16):
            return Blob.of(self._values(shape, DTYPES.index("uint16")).load().view(BITS))
        if not 0 <= code < len(DTYPES):
            raise ValueError(f"an array has the unknown dtype code {code}")
        blob = Blob(Spec(shape, DTYPES[code]), path=str(self._path.resolve()), offset=self._file.tell())
        self._file.seek(self._available(blob.spec.nbytes), io.SEEK_CUR)
        return blob

    def _shape(self) -> tuple[int, ...]:
        return self._dimensions(self._numbers("I")[0], "q")

    def _dimensions(self, rank: int, kind: str) -> tuple[int, ...]:
        if rank > _MAX_RANK:
            raise ValueError(f"an array claims {rank:,} dimensions")
        shape = self._numbers(f"{rank}{kind}")
        if any(length < 0 for length in shape):
            raise ValueError(f"an array claims the shape {shape}")
        return shape

    def _count(self) -> int:
        return self._available(self._numbers("Q")[0])

    def _numbers(self, layout: str) -> tuple[Any, ...]:
        return struct.unpack("<" + layout, self._bytes(struct.calcsize("<" + layout)))

    def _bytes(self, count: int) -> bytes:
        return self._file.read(self._available(count))

    def _available(self, count: int) -> int:
        _require_bytes(count, self._size - self._file.tell())
        return count


def _require_bytes(claimed: int, left: int) -> None:
    if claimed > left:
        raise ValueError(f"it is cut short: a header claims {claimed:,} more bytes, and {left:,} are left")


def _densified(shape: tuple[int, ...], values: Array, indices: list[Array], path: Path) -> Blob:
    """`indices` is [rows] for row-sparse storage, and [row starts, columns] for CSR."""
    require_room(Spec(shape, values.dtype.name).nbytes, f"{path}: a sparse array of shape {shape}")
    dense = np.zeros(shape, values.dtype)
    if values.size and len(indices) == 1:
        dense[indices[0]] = values
    elif values.size:
        rows = np.searchsorted(indices[0], np.arange(len(values)), side="right") - 1
        dense[rows, indices[1]] = values
    return Blob.of(dense, CSR if len(indices) == 2 else EVERY_ROW if indices[0].size == shape[0] else SOME_ROWS)


def _read_npy(file: IO[bytes], size: int, path: Path) -> Array:
    version = np.lib.format.read_magic(file)
    read_header = np.lib.format.read_array_header_1_0 if version == (1, 0) else np.lib.format.read_array_header_2_0
    shape, column_major, dtype = read_header(file)
    if dtype.kind not in "biuf" and dtype != BITS:
        raise ValueError(f"it holds {dtype} values, not numbers")
    claimed = Spec(shape, dtype.str).nbytes
    _require_bytes(claimed, size - file.tell())
    require_room(claimed, f"{path}: an array of shape {shape}")
    return np.frombuffer(file.read(claimed), dtype).reshape(shape, order="F" if column_major else "C")


def _read_npz(path: Path, wanted: str | None) -> dict[str, Blob]:
    with zipfile.ZipFile(path) as archive:
        entries = {
            entry.filename[:-4]: entry
            for entry in archive.infolist()
            if entry.filename.endswith(".npy") and not entry.filename.startswith("__MACOSX/")
        }
        if {"format", "shape", "data"} <= entries.keys():
            raise PartcheckError(f"{path}: this is a SciPy sparse matrix. Save it with mx.nd.save, or dense as .npy.")
        if wanted in entries:
            entries = {key: entry for key, entry in entries.items() if key == wanted}
        # MXNet 2 stores a sparse array as a folder of parts. The one called `format` is not valid .npy.
        sparse = [key[: -len("format")] for key in entries if key.endswith("/format")]
        arrays = {
            key: Blob.of(_read_npy(archive.open(entry), entry.file_size, path))
            for key, entry in entries.items()
            if not key.endswith("/format")
        }
    for folder in sparse:
        parts = {key[len(folder) :]: arrays.pop(key).load() for key in list(arrays) if key.startswith(folder)}
        if not {"shape", "data", "indices"} <= parts.keys():
            raise ValueError(f"the sparse array {folder[:-1]} lacks some of its parts")
        indices = [parts[key] for key in ("indptr", "indices") if key in parts]
        arrays[folder[:-1]] = _densified(tuple(map(int, parts["shape"])), parts["data"], indices, path)
    if not arrays:
        raise ValueError("it is a zip archive with no .npy file in it")
    return arrays
