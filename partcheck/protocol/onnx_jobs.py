"""The jobs of the workers that have ONNX's packages: ONNX Runtime's, and the exporter's."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from typing import FrozenSet, Hashable, List, Mapping, NamedTuple, Sequence

from partcheck.ir.blob import Blob, Spec
from partcheck.ir.graph import Graph, Tensor
from partcheck.ir.onnx_graph import OnnxGraph
from partcheck.protocol.facts import Observed
from partcheck.protocol.jobs import Job, Result

#: The newest for which MXNet has converters.
NATIVE_OPSET = 13
CPU_PROVIDER = "CPUExecutionProvider"
#: Otherwise float32 products keep only 10 bits on newer GPUs.
PROVIDER_SETTINGS = {"CUDAExecutionProvider": {"use_tf32": "0"}}
#: The stages at which a failure is the user's, and not the candidate's.
PROVIDER, OPSET = "starting the provider", "changing the opset"
_TINY_BYTES = 1 << 18


class OnnxRuntime(NamedTuple):
    version: str
    library: str
    providers: tuple[str, ...]


class OnnxRead(NamedTuple):
    graph: OnnxGraph
    weights: dict[str, Blob]


class Exported(NamedTuple):
    #: By place: why each node was not left to MXNet's converter as it stood, and why one could not be converted.
    cured: dict[int, list[str]]
    refused: dict[int, str]
    #: For each dimension that could not stay free, the node that fixes it.
    pinned: dict[str, int]


class Resizing(NamedTuple):
    """A model at another size."""

    #: The names of those that have another length.
    dimensions: tuple[str, ...]
    shapes: Mapping[Tensor, tuple[int, ...]]


@dataclass(frozen=True)
class SurveyOnnxRuntime(Job[OnnxRuntime]):
    pass


@dataclass(frozen=True)
class _OnFile(Job[Result]):
    answers_for_series = True
    path: str

    @property
    def series(self) -> Hashable:
        return _OnFile if os.path.getsize(self.path) <= _TINY_BYTES else None


@dataclass(frozen=True)
class ReadOnnx(_OnFile[OnnxRead]):
    #: The constants whose values are wanted.
    wanted: frozenset[str]
    spool: str


@dataclass(frozen=True)
class LoadOnnx(_OnFile[FrozenSet[str]]):
    """For the names of the tensors that ONNX Runtime's optimisations leave."""

    provider: str
    scratch: str


@dataclass(frozen=True)
class CountKernels(_OnFile[int]):
    """Counts the kernels that the provider itself runs in one pass."""

    computes = True
    provider: str
    feeds: Mapping[str, Blob]
    scratch: str


@dataclass(frozen=True)
class RunOnnx(_OnFile[List[Observed]]):
    computes = True
    provider: str
    steps: Sequence[Mapping[str, Blob]]
    taps: Mapping[Tensor, str]
    spool: str
    #: Run only what the taps need, and give no outputs.
    taps_only: bool = False


@dataclass(frozen=True)
class CutOnnx(Job[None]):
    """Writes the part of a file between named tensors as one file. With no outputs, that is all of it."""

    path: str
    inputs: Mapping[str, Spec]
    outputs: Mapping[str, Spec]
    destination: str


@dataclass(frozen=True)
class ListConverters(Job[List[str]]):
    """The operators that MXNet's exporter knows and, with `cures`, those that `export` adds."""

    cures: bool = False


@dataclass(frozen=True)
class ExportOnnx(Job[Exported]):
    computes = True
    graph: Graph
    specs: Mapping[Tensor, Spec]
    weights: Mapping[str, Blob]
    opset: int
    path: str
    #: False gives what MXNet's exporter writes by itself.
    cures: bool = True
    #: The dimensions to leave free, each with its inputs and their axes, and the shapes that other lengths give.
    dimensions: Mapping[str, Sequence[tuple[str, int]]] = field(default_factory=dict)
    resizings: Sequence[Resizing] = ()

    @property
    def series(self) -> Hashable:
        return ExportOnnx if sum(blob.spec.nbytes for blob in self.weights.values()) <= _TINY_BYTES else None
