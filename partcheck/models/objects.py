"""Symbols, Gluon blocks and arrays of the caller's own MXNet, saved as files. Each is known by its methods."""

from __future__ import annotations

import copy
import inspect
import os
import re
import sys
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from partcheck.errors import PartcheckError, listing
from partcheck.formats import files
from partcheck.formats.array_file import write_arrays
from partcheck.formats.checkpoint import checkpoint_paths
from partcheck.ir.blob import CSR, DENSE, DTYPES, EVERY_ROW, SOME_ROWS, Blob, dtype_name


class SavedObjects:
    """Each method returns what the command line would be given. A path stays as it is."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        #: What to call each file that was written.
        self.labels: dict[str, str] = {}

    def model(self, model: Any, role: str, data: Collection[str], has_params: bool) -> str:
        """`data` has the inputs that the caller named. With `has_params`, a block's own weights are not needed."""
        if _is_path(model):
            return os.path.expanduser(str(os.fspath(model)))
        symbol_file, params_file = checkpoint_paths(str(self._folder / role))
        label = f"<{role} {type(model).__name__}>"
        self.labels |= {str(symbol_file): label, str(params_file): f"<{role}'s parameters>"}
        if hasattr(model, "tojson"):
            symbol = model
        elif hasattr(model, "_cached_graph"):
            symbol = _symbol_of(model, label, data)
            if not has_params and (weights := _weights_of(model, label, set(symbol.list_inputs()))):
                write_arrays(params_file, weights)
        else:
            raise PartcheckError(f"{label} has no graph. Give a Symbol, a HybridBlock, or the path of a symbol file.")
        # By default MXNet drops the casts of a mixed-precision model, which makes it another model.
        has_casts = "remove_amp_cast" in inspect.signature(symbol.tojson).parameters
        files.write_text(symbol_file, symbol.tojson(remove_amp_cast=False) if has_casts else symbol.tojson())
        return str(symbol_file)

    @staticmethod
    def has_weights(model: Any) -> bool:
        """Says whether a model is a block that holds a value for each of its parameters."""
        parameters = model.collect_params().values() if hasattr(model, "_cached_graph") else ()
        return {each._data is not None for each in parameters} == {True}

    def params(self, params: Any, key: str) -> Any:
        """Takes a dictionary, or several, as in `(arg_params, aux_params)`."""
        if params is None or _is_path(params):
            return params
        parts = params if isinstance(params, tuple | list) else [params]
        if not all(hasattr(part, "items") for part in parts):
            raise PartcheckError(f"{key} is a {type(params).__name__}. Give a path, or a dictionary of arrays by name.")
        blobs = {str(name): _blob(array, f"{key}[{name!r}]") for part in parts for name, array in part.items()}
        if not blobs:
            return None
        path = self._new_file(f"<{key}>", ".params")
        write_arrays(path, blobs)
        return str(path)

    def inputs(self, inputs: Any) -> Any:
        if isinstance(inputs, Mapping):
            return {name: each if _is_path(each) else self._input(name, each) for name, each in inputs.items()}
        if any(hasattr(each, "shape") for each in (inputs if isinstance(inputs, tuple | list) else [inputs])):
            raise PartcheckError('input needs the name of each array, as in input={"data": array}.')
        return inputs

    def _input(self, name: str, array: Any) -> str:
        blob = _blob(array, f"input[{name!r}]")
        path = self._new_file(f"<input {name}>", ".npy" if blob.storage == DENSE else ".nd")
        if blob.storage == DENSE:  # MXNet's format would give a scalar an axis.
            with files.replacing(path) as draft, draft.open("wb") as file:
                np.save(file, blob.load())
        else:
            write_arrays(path, {name: blob})
        return str(path)

    def _new_file(self, label: str, suffix: str) -> Path:
        path = self._folder / f"{len(self.labels)}{suffix}"
        self.labels[str(path)] = label
        return path


def _is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def _symbol_of(block: Any, label: str, data: Collection[str]) -> Any:
    """The graph that `export` would write. A block that has none yet is traced as a copy."""
    if block._cached_graph:
        return block._cached_graph[1]
    try:
        arguments = list(inspect.signature(block.hybrid_forward).parameters.values())[1:]
        required = [
            each
            for each in arguments
            if each.default is each.empty and each.kind is each.POSITIONAL_OR_KEYWORD
            if each.name not in block._reg_params
        ]
        count = max(1, len(required), sum(bool(re.fullmatch(r"data\d+", str(name))) for name in data))
        mx = sys.modules["mxnet"]
        arrays = mx.np if hasattr(mx, "npx") and mx.npx.is_np_array() else mx.nd
        return copy.copy(block)._get_graph(*[arrays.zeros((1,))] * count)[1]
    except Exception as error:
        raise PartcheckError(
            f"{label} gives no graph: {_first_line(error)}. Call its hybridize(), and run it once on data."
        ) from error


def _weights_of(block: Any, label: str, inputs: Collection[str]) -> dict[str, Blob]:
    """Empty for a block that was never initialised."""
    # optimize_for can add parameters, which only the cached operator knows.
    added = [entry[-1] for entry in getattr(block, "_cached_op_args", None) or () if not entry[0]]
    named = {each.var().name: each for each in (*block.collect_params().values(), *added)}
    used = {name: each for name, each in named.items() if name in inputs}
    empty = [name for name, each in used.items() if each._data is None]
    if len(empty) == len(used) and not any(each._deferred_init for each in used.values()):
        return {}
    if empty:
        raise PartcheckError(f"{label} has no values for {listing(empty)} yet. Initialise it, and run it once on data.")
    return {name: _blob(each, f"{label}: {name}") for name, each in used.items()}


def _blob(value: Any, label: str) -> Blob:
    """Of a numpy array, an NDArray or a Gluon parameter."""
    if hasattr(value, "_reduce"):
        if value._data is None:
            raise PartcheckError(f"{label} has no values yet. Initialise its block, and run it once on data.")
        value = value._reduce() if value._stype == "default" else value._data[0]
    try:
        array = value.asnumpy() if hasattr(value, "asnumpy") else np.asarray(value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise PartcheckError(f"{label} cannot be read: {_first_line(error)}. Give an array of numbers.") from error
    if dtype_name(array.dtype) not in DTYPES:
        raise PartcheckError(f"{label} holds {array.dtype.name} values. Give a numpy array or an NDArray of numbers.")
    stype = getattr(value, "stype", "default")
    if stype == "row_sparse":
        return Blob.of(array, EVERY_ROW if value.indices.size == len(array) else SOME_ROWS)
    return Blob.of(array, CSR if stype == "csr" else DENSE)


def _first_line(error: Exception) -> str:
    return f"{type(error).__name__}: {error}".splitlines()[0].rstrip(". ")
