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
from partcheck.ir.roles import variable_uses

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
    #: It is the float32 form of a model that was saved in float16.
    is_widened: bool = False


def load_model(name: str, params: Path | None = None) -> Model:
    if is_onnx(name):
        raise PartcheckError(
            f"{name}: this takes an MXNet model. An ONNX file is the candidate in `partcheck compare MODEL FILE.onnx`, "
            "or the model in `verify`, `inspect` and `reduce`."
        )
    symbol = symbol_path(name)
    graph = read_symbol(symbol)
    params, remark = (params, "") if params else _chosen_params(symbol, graph)
    model = Model(name, graph, remarks=(remark,) if remark else ())
    return with_params(model, params) if params else model


def _chosen_params(symbol: Path, graph: Graph) -> tuple[Path | None, str]:
    """Returns the weights beside a symbol, and a remark on the choice. Raises where a choice would be a guess."""
    epochs = epochs_beside(symbol)
    if epochs:
        later = [path for path in _named_after(symbol) if _epoch(path) > _epoch(epochs[-1]) and fits(path, graph)]
        if later:
            names = listing(path.name for path in (epochs[-1], *later))
            raise PartcheckError(f"{symbol}: each of these files holds its weights: {names}. Choose one with --params.")
        took = f"{len(epochs)} epochs lie beside {symbol.name}; took the last, {epochs[-1].name}. See --params."
        return epochs[-1], took if len(epochs) > 1 else ""
    candidates = params_beside(symbol)
    if not candidates or not parameters(graph):
        return None, ""
    fitting = [path for path in candidates if fits(path, graph)]
    if len(fitting) == 1:
        return fitting[0], f"Took the weights from {fitting[0].name}, which lies beside {symbol.name}. See --params."
    names = listing(path.name for path in fitting or candidates)
    problem = "each of these files holds its weights" if fitting else "none of these files holds all of its weights"
    raise PartcheckError(f"{symbol}: {problem}: {names}. Choose one with --params, or move them away.")


def fits(params: Path, graph: Graph) -> bool:
    """Says whether a file holds all of the graph's weights, by name."""
    try:
        return parameters(graph) <= read_params(params).keys()
    except PartcheckError:
        return False


def parameters(graph: Graph) -> set[str]:
    return {name for name, use in variable_uses(graph).items() if use.role.is_parameter}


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
    return [*symbols, *(path for symbol in symbols if os.path.isfile(symbol) for path in params_beside(symbol))]


def prefix_of(name: str) -> str:
    return re.sub(r"(-symbol)?\.json$", "", name)


def epochs_beside(symbol: Path) -> list[Path]:
    pattern = re.compile(re.escape(prefix_of(symbol.name)) + r"-(\d{4,})\.params")
    matches = [(pattern.fullmatch(path.name), path) for path in symbol.parent.iterdir()]
    return [path for _, path in sorted((int(match[1]), path) for match, path in matches if match)]


def params_beside(symbol: Path) -> list[Path]:
    """Returns the files that could be taken for a symbol's weights: its epochs, or else what is named after it."""
    return epochs_beside(symbol) or _named_after(symbol)


def stray_params(symbol: Path, graph: Graph) -> list[Path]:
    """Returns the params files beside a symbol that hold its weights, or that are named after no symbol there."""
    return [path for path, owner in _owners(symbol).items() if not owner or fits(path, graph)]


def _named_after(symbol: Path) -> list[Path]:
    return [path for path, owner in _owners(symbol).items() if owner == prefix_of(symbol.name)]


def _epoch(params: Path) -> int:
    number = params.stem.rpartition("-")[2]
    return int(number) if number.isdecimal() else -1


def _owners(symbol: Path) -> dict[Path, str]:
    """Maps each params file of the folder to the longest prefix of a symbol that its name starts with."""
    prefixes = {prefix_of(path.name) for path in (symbol, *symbol.parent.glob(f"*{SYMBOL_SUFFIX}"))}
    return {
        path: max((each for each in prefixes if re.match(re.escape(each) + "[-_.]", path.name)), key=len, default="")
        for path in sorted(symbol.parent.glob("*.params"))
    }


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
