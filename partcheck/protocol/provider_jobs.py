"""The jobs by which an ONNX model is verified on ONNX Runtime, besides the reference's own."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Dict, List, Mapping, NamedTuple, Sequence, Tuple

from partcheck.generation.taste import GeneratorWeights
from partcheck.ir.blob import Blob
from partcheck.ir.graph import Graph, Tensor
from partcheck.ir.partition import Partition
from partcheck.ir.schema import Schema
from partcheck.protocol.facts import Observed
from partcheck.protocol.jobs import BindSpec, Job, Step
from partcheck.protocol.onnx_jobs import PROVIDER_SETTINGS

#: The option that says how much a session optimises, in ONNX Runtime's own words.
LEVEL = "graph_optimization_level"
LEVELS = ("ORT_DISABLE_ALL", "ORT_ENABLE_BASIC", "ORT_ENABLE_EXTENDED", "ORT_ENABLE_LAYOUT", "ORT_ENABLE_ALL")


class Provider(NamedTuple):
    """How a session is made. With no name, it runs on the CPU with optimisations off."""

    name: str = ""
    options: Mapping[str, str] = {}
    #: The Python modules that hold plugins.
    modules: tuple[str, ...] = ()
    #: The optimisation passes to leave out.
    disabled: tuple[str, ...] = ()

    @property
    def level(self) -> str:
        return self.options.get(LEVEL, LEVELS[-1]) if self.name else LEVELS[0]

    @property
    def entries(self) -> dict[str, str]:
        """A dotted key is the session's own, as in optimization.enable_gelu_approximation."""
        return {key: value for key, value in self.options.items() if "." in key}

    @property
    def settings(self) -> dict[str, str]:
        own = {key: value for key, value in self.options.items() if "." not in key and key != LEVEL}
        return {**PROVIDER_SETTINGS.get(self.name, {}), **own}


class Source(NamedTuple):
    """A model, as a session gets it: the user's own file, or else one that is made from the graph."""

    target: BindSpec
    weights: Mapping[str, Blob]
    path: str = ""


class Assignment(NamedTuple):
    partition: Partition
    #: The tensors that can be read without undoing an optimisation.
    boundaries: frozenset[Tensor]


class OnnxCase(NamedTuple):
    """The contents of an .onnx file and of an .npz file, and the inputs that the latter has values for."""

    model: bytes
    data: bytes
    given: tuple[str, ...]


class Drawn(NamedTuple):
    case: OnnxCase | None
    #: For a near miss: what was changed, and the pattern before that.
    change: str = ""
    pattern: OnnxCase | None = None
    #: The operators for which no valid node was found.
    missed: tuple[str, ...] = ()


@dataclass(frozen=True)
class ReadOnnxSchemas(Job[List[Schema]]):
    pass


@dataclass(frozen=True)
class GenerateOnnx(Job[Drawn]):
    seed: str
    taste: GeneratorWeights
    share_of_near_misses: float
    #: A graph of which the model is to be a near miss.
    pattern: bytes = b""


@dataclass(frozen=True)
class ReadOnnxPatterns(Job[List[bytes]]):
    """Cuts the distinct small graphs out of a file, with letters for their lengths."""

    path: str


@dataclass(frozen=True)
class SimplifyOnnx(Job[List[OnnxCase]]):
    case: OnnxCase


@dataclass(frozen=True)
class ImportOnnx(Job[Tuple[Graph, Dict[str, Blob]]]):
    """Reads a file as a graph and its constants."""

    path: str
    spool: str


@dataclass(frozen=True)
class ListProviders(Job[Tuple[List[str], List[str]]]):
    """Names the providers that have a device here, and the libraries of plugins that were loaded."""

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
class WriteOnnx(Job[bytes]):
    """Returns the contents of an .onnx file."""

    source: Source
