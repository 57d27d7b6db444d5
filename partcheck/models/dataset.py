"""A folder or a glob as a data set: which files it holds, and how those of several inputs pair up."""

from __future__ import annotations

import glob
import os
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from partcheck.errors import PartcheckError, counted, listing
from partcheck.formats.array_file import is_array_file
from partcheck.formats.files import first_bytes
from partcheck.models.pictures import picture_suffixes

_ARRAYS = (".npy", ".npz", ".nd", ".ndarray")


@dataclass(frozen=True)
class DataSet:
    #: For each sample to try, the file of each input. The first is the model's data.
    samples: list[dict[str, str]]
    #: The inputs whose file changes from sample to sample.
    varied: tuple[str, ...]
    #: How many samples there are without a limit.
    size: int
    strays: tuple[str, ...]

    @classmethod
    def of(cls, given: Mapping[str, str], most: int | None = None) -> DataSet:
        """Sets pair up in sorted order, and a single file serves every sample."""
        sets = {name: files_in(path) for name, path in given.items() if is_set(path)}
        sizes = {len(files) for files in sets.values()} or {1}
        if len(sizes) > 1:
            held = listing(f"{given[name]} has {counted(len(files), 'file')}" for name, files in sets.items())
            raise PartcheckError(f"--input: the data sets cannot be paired, as {held}. Give each as many files.")
        size = sizes.pop()
        samples = [{**given, **{name: files[n] for name, files in sets.items()}} for n in range(size)[:most]]
        for path in dict.fromkeys(sample[name] for sample in samples for name in sets):
            first_bytes(Path(path))
        strays = {path for name in sets for path in entries(given[name])}.difference(*sets.values())
        return cls(samples, tuple(sets), size, tuple(sorted(strays)))

    def name_of(self, number: int) -> str:
        return " with ".join(self.samples[number][name] for name in self.varied)

    def remarks(self, tried: int) -> list[str]:
        unit = "file" if len(self.varied) == 1 else "sample"
        cut = f"; --samples {tried} left out the rest" * (len(self.samples) == tried < self.size)
        left_out = [f"Not data files, so left out of the data set: {listing(self.strays, 3)}."] * bool(self.strays)
        return [f"Tried {tried} of the data set's {counted(self.size, unit)}{cut}.", *left_out]


def is_set(path: str) -> bool:
    """A file that exists is a file, whatever its name holds."""
    return os.path.isdir(path) or (not os.path.lexists(path) and glob.escape(path) != path)


def entries(path: str) -> list[str]:
    """All that a set holds, data or not, but for what is hidden."""
    return sorted(glob.glob(os.path.join(glob.escape(path), "*") if os.path.isdir(path) else path, recursive=True))


def files_in(path: str) -> list[str]:
    """The data files that a value of --input stands for. Raises if there are none."""
    if not is_set(path):
        return [path]
    files = [entry for entry in entries(path) if not os.path.isdir(entry)]
    known = {file for file in files if _is_data(Path(file))}
    # A damaged file among its like must be an error, and not pass for a stray one.
    suffixes = {Path(file).suffix for file in known} - {""}
    if not known:
        raise PartcheckError(
            f"{path}: no .npy, .npz or NDArray file or picture is there. "
            "Check the path; to reach into subfolders, write 'FOLDER/**'."
        )
    return [file for file in files if file in known or Path(file).suffix in suffixes]


def _is_data(path: Path) -> bool:
    if path.suffix.lower() in _ARRAYS or path.suffix.lower() in picture_suffixes():
        return True
    return path.is_file() and is_array_file(path) and not zipfile.is_zipfile(path)
