"""The jobs by which an ONNX model is verified on ONNX Runtime, besides the reference's own."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Dict, Hashable, List, Mapping, NamedTuple, Sequence, Tuple

from partcheck.ir.blob import Blob
from partcheck.ir.graph import Graph, Tensor
from partcheck.ir.partition import Partition
from partcheck.protocol.facts import Observed
from partcheck.protocol.jobs import BindSpec, Job, Step


class Provider(NamedTuple):
    """How a session is made. With no name, it runs on the CPU with optimisations off."""

    name: str = ""
    options: Mapping[str, str] = {}
    #: The Python modules that hold plugins.
    modules: tuple[str, ...] = ()
    #: The optimisation passes to leave out.
    disabled: tuple[str, ...] = ()


class Source(NamedTuple):
    """A model, as a session gets it: the user's own file, or else one that is made from the graph."""

    target: BindSpec
    weights: Mapping[str, Blob]
    path: str = ""


class Assignment(NamedTuple):
    partition: Partition
    #: The tensors that can be read without undoing an optimisation.
    boundaries: frozenset[Tensor]


@dataclass(frozen=True)
class ImportOnnx(Job[Tuple[Graph, Dict[str, Blob]]]):
    """Reads a file as a graph and its constants."""

    path: str
    spool: str


@dataclass(frozen=True)
class ListProviders(Job[List[str]]):
    modules: tuple[str, ...]


@dataclass(frozen=True)
class Assign(Job[Assignment]):
    """Makes a session, and says what became of each node."""

    computes = True
    source: Source
    provider: Provider
    scratch: str


@dataclass(frozen=True)
class RunSession(Job[List[Observed]]):
    computes = True
    source: Source
    provider: Provider
    steps: Sequence[Step]
    seed: int
    spool: str
    taps: frozenset[Tensor]
    reads_draws: bool


@dataclass(frozen=True)
class ListPasses(Job[List[str]]):
    """Names the optimisation passes that change a model on the CPU."""

    source: Source
    scratch: str


@dataclass(frozen=True)
class WriteOnnx(Job[None]):
    source: Source
    destination: str

    @property
    def series(self) -> Hashable:
        return WriteOnnx
