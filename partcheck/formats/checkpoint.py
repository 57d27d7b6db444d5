"""Finds and reads a model's files: its symbol, and the weights that lie beside it."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Container, Mapping

from partcheck.errors import PartcheckError, listing
from partcheck.formats.array_file import read_arrays, write_arrays
from partcheck.formats.onnx_file import external_files, is_onnx
from partcheck.formats.symbol_file import read_symbol, write_symbol
from partcheck.ir.blob import Blob
from partcheck.ir.graph import Graph

SYMBOL_SUFFIX = "-symbol.json"


@dataclass(frozen=True)
class Model:
    #: What the user called it.
    label: str
    graph: Graph
    weights: Mapping[str, Blob] = field(default_factory=dict)
    #: The file that the weights came from, which must hold them all. Without one, the rest are synthesised.
    params_file: str | None = None
    remarks: tuple[str, ...] = ()
    #: The weights are another model's, so they say nothing about which of this one's inputs are data.
    borrows: bool = False


def load_model(name: str, params: Path | None = None) -> Model:
    if is_onnx(name):
        raise PartcheckError(
            f"{name}: an ONNX file is only ever the candidate. Run `partcheck compare MODEL FILE.onnx`."
        )
    symbol = symbol_path(name)
    graph = read_symbol(symbol)
    remarks: tuple[str, ...] = ()
    epochs = [] if params else epochs_beside(symbol)
    if len(epochs) > 1:
        remarks = (f"{len(epochs)} epochs lie beside {symbol.name}; took the last, {epochs[-1].name}. See --params.",)
    params = epochs[-1] if epochs else params
    return with_params(Model(name, graph, remarks=remarks), params) if params else Model(name, graph)


def with_params(model: Model, params: Path) -> Model:
    weights, remarks = read_params(params), model.remarks
    if weights and not weights.keys() & set(model.graph.input_names()):
        unused = f"{params} was not used: none of its arrays ({listing(weights, 3)}) matches an input of {model.label}."
        remarks = (*remarks, f"{unused} Is it the right file?")
    return replace(model, weights={**model.weights, **weights}, params_file=str(params), remarks=remarks)


def symbol_path(name: str) -> Path:
    """The symbol file that a file name or a checkpoint prefix stands for."""
    for path in (Path(name), Path(name + SYMBOL_SUFFIX)):
        if path.is_file():
            return path
    raise PartcheckError(
        f"{name}: no such file, and no {Path(name).name}{SYMBOL_SUFFIX}. "
        "Give a symbol file, a checkpoint prefix or gluoncv:NAME."
    )


def model_files(name: str) -> list[Path]:
    """All that a file name or a checkpoint prefix may stand for, with every epoch."""
    if is_onnx(name):
        return [Path(name), *external_files(Path(name))]
    symbols = [Path(name), Path(name + SYMBOL_SUFFIX)]
    return [*symbols, *(epoch for symbol in symbols if os.path.isfile(symbol) for epoch in epochs_beside(symbol))]


def prefix_of(name: str) -> str:
    return re.sub(r"(-symbol)?\.json$", "", name)


def epochs_beside(symbol: Path) -> list[Path]:
    pattern = re.compile(re.escape(prefix_of(symbol.name)) + r"-(\d{4,})\.params")
    matches = [(pattern.fullmatch(path.name), path) for path in symbol.parent.iterdir()]
    return [path for _, path in sorted((int(match[1]), path) for match, path in matches if match)]


def read_params(path: Path) -> dict[str, Blob]:
    return {re.sub(r"^(arg|aux):", "", key): blob for key, blob in read_arrays(path).items()}


def save_checkpoint(prefix: str, graph: Graph, weights: Mapping[str, Blob], aux: Container[str]) -> list[Path]:
    """Writes the files as `HybridBlock.export` does, the symbol last, and returns their paths."""
    symbol, params = checkpoint_paths(prefix)
    if weights:
        write_arrays(params, {f"{'aux' if name in aux else 'arg'}:{name}": blob for name, blob in weights.items()})
    write_symbol(symbol, graph)
    return [symbol, params] if weights else [symbol]


def checkpoint_paths(prefix: str) -> tuple[Path, Path]:
    return Path(prefix + SYMBOL_SUFFIX), Path(prefix + "-0000.params")
