"""The outline of an ONNX graph, and which of its tensors stand for those of an MXNet graph."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import Collection, Container, Iterable, Mapping, NamedTuple

from partcheck.ir import operators
from partcheck.ir.blob import Shape
from partcheck.ir.graph import Graph, Tensor


class Port(NamedTuple):
    """An input or an output, as the file declares it."""

    name: str
    #: A free axis has a name, which may be empty. None if not even the rank is declared.
    shape: tuple[int | str, ...] | None
    dtype: str

    def takes(self, shape: tuple[int, ...]) -> bool:
        if self.shape is None:
            return True
        fits = (isinstance(declared, str) or declared == length for declared, length in zip(self.shape, shape))
        return len(shape) == len(self.shape) and all(fits)

    @property
    def is_numeric(self) -> bool:
        return self.dtype not in ("string", "sequence", "map", "optional", "sparse_tensor")

    @property
    def free_axes(self) -> list[int]:
        return [axis for axis, length in enumerate(self.shape or ()) if isinstance(length, str)]

    @property
    def shape_text(self) -> str:
        lengths = [str(length) or "?" for length in self.shape or ()]
        return f"({', '.join(lengths)}{',' * (len(lengths) == 1)})"


class OnnxNode(NamedTuple):
    op: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    #: The short ones, as text.
    attrs: str


@dataclass(frozen=True)
class OnnxGraph:
    #: Those that must be fed.
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    nodes: tuple[OnnxNode, ...]
    constants: frozenset[str]

    @property
    def tensors(self) -> set[str]:
        return {name for node in self.nodes for name in node.outputs} | self.constants

    def producers(self, names: Iterable[str], known: Container[str] = ()) -> list[OnnxNode]:
        """The nodes that compute these tensors from inputs and `known` tensors, in order."""
        wanted, found = set(names), []
        for node in reversed(self.nodes):
            if wanted.intersection(node.outputs):
                found.append(node)
                wanted.update(name for name in node.inputs if name not in known)
        return found[::-1]


def spellings(graph: Graph, tensors: Iterable[Tensor]) -> dict[Tensor, list[str]]:
    """The names that an export may have for each operator's tensor, the usual one first. No two tensors share one."""
    stems: list[str] = []
    taken = {""}  # In ONNX, it stands for an input that is left out.
    for place, node in enumerate(graph.nodes):
        stems.append(f"idx_{place}_{node.name}" if node.name in taken else node.name)
        taken.add(node.name)
    tensors = [tensor for tensor in tensors if not graph.nodes[tensor.node].is_variable]
    numbered = Counter(f"{stems[place]}{output}" for place, output in tensors)

    def of(tensor: Tensor) -> list[str]:
        stem, output = stems[tensor.node], tensor.output
        is_unique = f"{stem}{output}" not in taken and numbered[f"{stem}{output}"] == 1
        return [*[stem] * (not output), *[f"{stem}{output}"] * is_unique, f"{stem}:{output}"]

    return {tensor: of(tensor) for tensor in tensors}


def onnx_names(graph: Graph, available: Collection[str]) -> dict[Tensor, str]:
    """For each tensor whose values matter, its name among the `available` ones."""
    known = spellings(graph, sorted(operators.read_tensors(graph)))
    found = {tensor: [name for name in names if name in available] for tensor, names in known.items()}
    return {tensor: names[0] for tensor, names in found.items() if names}


def other_lengths(declared: Iterable[Port], shapes: Mapping[str, Shape]) -> list[dict[str, Shape]]:
    """Returns shapes within what a file declares: each free axis longer and of length 1, and a picture's sides."""
    ports = [port for port in declared if port.name in shapes]
    # Each free axis, with the name that it shares with those that must be as long.
    free = {
        (port.name, axis): length or (port.name, axis)
        for port in ports
        for axis, length in enumerate(("",) * len(shapes[port.name]) if port.shape is None else port.shape)
        if isinstance(length, str)
    }

    def at(*axes: int) -> set[object]:
        return {name for (_, axis), name in free.items() if axis in axes}

    def resized(names: set[object], step: int | None) -> dict[str, Shape]:
        return {
            name: tuple(
                (length + step if step else 1) if free.get((name, axis)) in names else length
                for axis, length in enumerate(shape)
            )
            for name, shape in shapes.items()
        }

    groups = [at(axis) for axis in sorted({axis for _, axis in free})] + [{name} for name in free.values()]
    changes = [(names, step) for names in groups for step in (1, None)]
    changes += [(at(2, 3), 32), (at(1, 2), 32)]
    distinct = {repr(each): each for each in (resized(*change) for change in changes) if each != shapes}
    return list(distinct.values())
