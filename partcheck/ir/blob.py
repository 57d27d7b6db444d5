"""Tensor values as raw bytes, which cross between processes whatever their numpy versions."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple, Tuple

import numpy as np

from partcheck.ir.bfloat16 import BFLOAT16, BITS, widened

Array = Any  # numpy.typing is newer than the numpy of some builds.
Shape = Tuple[int, ...]
#: In the order of MXNet's type codes.
DTYPES = (
    *("float32", "float64", "float16", "uint8", "int32", "int8", "int64"),
    *("bool", "int16", "uint16", "uint32", "uint64", BFLOAT16),
)
#: Kinds of storage. Row-sparse storage may list only the rows that are not zero, but some operators need every row.
DENSE, CSR, SOME_ROWS, EVERY_ROW = "dense", "csr", "some rows", "every row"
_INLINE_BYTES = 1 << 10
# A mapping holds a file descriptor, so only large tensors get one.
_MAPPED_BYTES = 1 << 20


@lru_cache(maxsize=None)
def dtype_name(dtype: Any) -> str:
    """numpy works it out in Python each time."""
    return BFLOAT16 if np.dtype(dtype) == BITS else str(np.dtype(dtype).name)


class Spec(NamedTuple):
    """A tensor's shape and dtype."""

    shape: Shape
    dtype: str

    @classmethod
    def of(cls, array: Array) -> Spec:
        return cls(tuple(map(int, array.shape)), dtype_name(array.dtype))

    @property
    def held(self) -> Spec:
        """Of the numpy array that holds such a tensor."""
        return Spec(self.shape, "float32") if self.dtype == BFLOAT16 else self

    @property
    def size(self) -> int:
        size = 1
        for length in self.shape:
            size *= length
        return size

    @property
    def nbytes(self) -> int:
        return self.size * np.dtype(self.held.dtype).itemsize


@dataclass(frozen=True)
class Blob:
    """A tensor's bytes: held here, or lying at an offset in a file."""

    spec: Spec
    data: bytes = b""
    path: str = ""
    offset: int = 0
    #: How it was saved. The bytes are dense all the same.
    storage: str = DENSE

    @classmethod
    def of(cls, array: Array, storage: str = DENSE) -> Blob:
        spec = Spec.of(array)
        return cls(spec, np.asarray(widened(array), dtype=spec.held.dtype).tobytes(), storage=storage)

    def load(self) -> Array:
        """The values, which the caller must not write to."""
        shape, dtype = self.spec.held
        if not self.path:
            return np.frombuffer(self.data, dtype).reshape(shape)
        if self.spec.nbytes >= _MAPPED_BYTES:
            return np.asarray(np.memmap(self.path, dtype, "r", self.offset, shape))
        array = np.empty(shape, dtype)
        self.read_into(array.reshape(-1).view("uint8").data)
        return array

    def inline(self) -> Blob:
        """The same values, held here, for a process that cannot see the file."""
        return Blob(self.spec, self.load().tobytes(), storage=self.storage) if self.path else self

    def read_into(self, buffer: memoryview) -> None:
        if not self.path:
            buffer[:] = self.data
            return
        with open(self.path, "rb") as file:
            file.seek(self.offset)
            if file.readinto(buffer) != len(buffer):
                raise OSError(f"{self.path} was cut short while it was in use")


class TensorFile:
    """A file that tensors are appended to, so that no process has to hold them all."""

    def __init__(self, path: Path | str) -> None:
        self._path = str(path)

    def put(self, array: Array) -> Blob:
        if array.nbytes <= _INLINE_BYTES:
            return Blob.of(array)
        with open(self._path, "ab") as file:
            blob = Blob(Spec.of(array), path=self._path, offset=file.tell())
            file.write(np.ascontiguousarray(widened(array)).data)
        return blob


def digest(array: Array) -> str:
    """Equal for tensors with the same shape, dtype and bits. SHA-1, as the fastest hash that every Python has."""
    hashed = hashlib.sha1(repr(tuple(Spec.of(array))).encode())
    hashed.update(np.ascontiguousarray(array).reshape(-1).data)
    return hashed.hexdigest()
