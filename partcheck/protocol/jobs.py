"""The jobs that a worker does. Each runs in a new process, so that nothing lingers, unless it names a series."""

from __future__ import annotations

import pickle
from dataclasses import dataclass, field, fields
from functools import lru_cache
from typing import Callable, Dict, Generic, Hashable, List, Mapping, NamedTuple, Sequence, TypeVar

from partcheck.generation.taste import GeneratorWeights
from partcheck.ir.blob import Blob
from partcheck.ir.graph import Graph, Node, Tensor
from partcheck.ir.quantised import Quantisation
from partcheck.ir.schema import Schema
from partcheck.numerics.precision import Tolerance
from partcheck.numerics.quanta import Calibration
from partcheck.protocol.channel import dumps
from partcheck.protocol.facts import (
    Bound,
    Build,
    Generated,
    Loaded,
    Observed,
    Quantised,
    Quantity,
    Replayed,
    Signature,
    Trained,
    TrainingJudged,
)

Result = TypeVar("Result")
#: Backends that only regroup the listed ops, and so compute the very same bits.
REGROUPING = ("default", "default_v2")
#: The stage at which a failure is the user's, and not the quantiser's.
QUANTISER_OPTIONS = "the quantiser's options"
# Up to here a new process costs more than the work, and the memory that a used one holds does not matter.
_TINY_ELEMENTS = 8_000_000


class Job(Generic[Result]):
    #: Whether the job runs the model, and so needs MXNet's threads and more time.
    computes = False
    #: The job is the candidate, and so are all of its series. Its crash counts, though a new process might have passed.
    answers_for_series = False

    @property
    def series(self) -> Hashable:
        """Jobs of one series leave nothing behind that matters to the next, so they may share a process."""
        return None


@dataclass(frozen=True)
class Setup:
    """A way to get an executor. With no backend, the bind runs as the build ships or, if `fusion` is off, unfused."""

    route: str = "bind"
    backend: str | None = None
    ops: tuple[str, ...] | None = None
    options: Mapping[str, str] = field(default_factory=dict)
    #: Send the partitioned symbol through JSON first.
    reload: bool = False
    fusion: bool = False
    #: A crash prints its native backtrace.
    traces_crashes: bool = False
    #: Further backends or graph passes, each applied to the result of the one before.
    then: tuple[str, ...] = ()
    #: The backend quantises, with these options.
    quantise: Mapping[str, str] | None = None

    @property
    def chain(self) -> tuple[str, ...]:
        return (self.backend, *self.then) if self.backend else ()

    @property
    def only_regroups(self) -> bool:
        return self.backend in REGROUPING and not self.then


@dataclass(frozen=True, eq=False)
class BindSpec:
    """A graph, with all that is needed to bind it."""

    graph: Graph
    signature: Signature
    data: tuple[str, ...]
    off_switch: str | None
    device: str = "cpu"
    #: The storage of each input that is not dense.
    sparse: Mapping[str, str] = field(default_factory=dict)

    def __reduce__(self) -> tuple[Callable[[bytes], BindSpec], tuple[bytes]]:
        # It goes with every job. So it is pickled once, and a process that gets it again gets the same object.
        if "_pickled" not in self.__dict__:
            self.__dict__["_pickled"] = dumps([getattr(self, each.name) for each in fields(self)])
        return _unpickled_bind_spec, (self.__dict__["_pickled"],)


@lru_cache(maxsize=1)
def _unpickled_bind_spec(pickled: bytes) -> BindSpec:
    return BindSpec(*pickle.loads(pickled))


class Step(NamedTuple):
    """One pass: a value for every input."""

    feeds: dict[str, Blob]
    training: bool = False
    #: The data is extreme on purpose.
    is_edge: bool = False
    #: The data is the model's own, and no variation of it. A quantiser calibrates on that.
    is_own: bool = False
    #: Steps with the same number run on one executor.
    executor: int = 0


@dataclass(frozen=True)
class Survey(Job[Build]):
    #: Names to try besides the usual ones. MXNet cannot list its backends.
    backends: tuple[str, ...] = ()


@dataclass(frozen=True)
class TryBfloat16(Job[None]):
    """Fails where the build or the processor has no kernels for it."""

    device: str
    computes = True


@dataclass(frozen=True)
class _Inspection(Job[Result]):
    graph: Graph

    @property
    def series(self) -> Hashable:
        return _Inspection, self.graph.is_numpy_style


@dataclass(frozen=True)
class Load(_Inspection[Loaded]):
    pass


@dataclass(frozen=True)
class Infer(_Inspection[Signature]):
    data: tuple[str, ...]
    #: Sets of data shapes. The first that the graph accepts is taken.
    attempts: list[dict[str, tuple[int, ...]]]
    data_dtypes: dict[str, str]
    weight_shapes: dict[str, tuple[int, ...]]
    weight_dtypes: dict[str, str]
    #: Data whose batch of 1 is only a guess. It becomes 2 if the model allows.
    open_batches: tuple[str, ...] = ()
    #: The shapes are partcheck's own idea, so a Reshape that does not fit them rules them out.
    is_resizing: bool = False
    #: The weights and the given data, for a runtime that has to run a graph to learn its shapes.
    values: Mapping[str, Blob] = field(default_factory=dict)


@dataclass(frozen=True)
class Choose(Job[List[int]]):
    """From each list, the first graph whose declared shapes give all others, and none too large. -1 for none."""

    choices: list[list[Graph]]
    most_elements: int


@dataclass(frozen=True)
class ReadSchemas(Job[List[Schema]]):
    ops: Sequence[str]


@dataclass(frozen=True)
class Generate(Job[Generated]):
    seed: str
    taste: GeneratorWeights
    schemas: Sequence[Schema]
    #: A chain of a model's nodes, of which the graph is to be a near miss.
    pattern: Sequence[Node] = ()
    series = "generation"


@dataclass(frozen=True)
class _Walk(Job[Result]):
    """Runs the original graph node by node, with no backend."""

    computes = True
    target: BindSpec

    @property
    def series(self) -> Hashable:
        return (_Walk, self.target.graph.is_numpy_style) if self._shares_a_process() else None

    def _shares_a_process(self) -> bool:
        return sum(spec.size for spec in self.target.signature.tensors.values()) <= _TINY_ELEMENTS


@dataclass(frozen=True)
class Synthesise(_Walk[Dict[str, Blob]]):
    """Makes the weights that `feeds` lacks, calibrated on its data."""

    feeds: dict[str, Blob]
    seed: int
    spool: str


@dataclass(frozen=True)
class Bind(Job[Bound]):
    target: BindSpec
    setup: Setup
    #: False stops after partitioning, by the route's nearest equivalent that shows its symbol.
    allocate: bool = True
    #: For a backend that may read them. Other inputs hold zeros.
    weights: Mapping[str, Blob] = field(default_factory=dict)


@dataclass(frozen=True)
class Forward(Job[List[Observed]]):
    computes = True
    target: BindSpec
    setup: Setup
    steps: list[Step]
    seed: int
    #: None keeps digests only.
    spool: str | None
    tapped: bool
    #: For each step, the reference's digests where known. Tensors that match them are not kept.
    expected: list[dict[Tensor, str] | None] | None = None


@dataclass(frozen=True)
class Replay(_Walk[Replayed]):
    """Compares wherever the candidate has a tensor, and carries on from that."""

    step: Step
    observed: Observed
    tolerance: Tolerance
    seed: int
    #: Sketch the tensors of all nodes but these. None asks for no sketches.
    sketch_all_but: frozenset[int] | None = None
    #: Take the digests of all tensors, and not only of those that the candidate has.
    all_digests: bool = False
    #: Where only outputs were observed: a folder in which replays of this step share their reruns.
    memo: str | None = None
    #: Another run's outputs, which the observed ones are judged against in place of the graph's own.
    stand_ins: Sequence[Blob] = ()
    #: The tensors whose values, as the reference computes them, are wanted back.
    keep: frozenset[Tensor] = frozenset()
    #: Tensors that have been judged already. The walk starts from them.
    granted: Mapping[Tensor, Blob] = field(default_factory=dict)
    #: Many more of this graph will follow, and can use the kernels that it compiles.
    is_one_of_many: bool = False
    #: Judge even the tensors that lie far behind a wrong one.
    is_exhaustive: bool = False

    def _shares_a_process(self) -> bool:
        return self.is_one_of_many or super()._shares_a_process()


@dataclass(frozen=True)
class Quantise(Job[Quantised]):
    computes = True
    target: BindSpec
    backend: str
    options: Mapping[str, str]
    weights: Mapping[str, Blob]
    #: The data to calibrate on.
    batches: Sequence[Mapping[str, Blob]]
    spool: str


def typed_options(options: Mapping[str, str]) -> dict[str, object]:
    """A quantiser's options, as MXNet's functions take them."""
    return {
        key: text.split(",") if key.startswith("excluded_") else int(text) if key.startswith("num_") else text
        for key, text in options.items()
    }


@dataclass(frozen=True)
class ReplayQuantised(Job[Replayed]):
    computes = True
    #: For the float nodes.
    replay: Replay
    quantisation: Quantisation
    #: The candidate's inputs and inner tensors, by their place in its own graph.
    tensors: Mapping[Tensor, Blob]
    calibration: Calibration
    measures_loss: bool

    @property
    def series(self) -> Hashable:
        return self.replay.series


@dataclass(frozen=True)
class Backward(Job[Trained]):
    computes = True
    target: BindSpec
    setup: Setup
    feeds: dict[str, Blob]
    output_gradients: list[Blob]
    #: The grad_req of each input that has one, for each run by its label. The first run, "write", has them all.
    runs: Mapping[str, Mapping[str, str]]
    seed: int
    spool: str


@dataclass(frozen=True)
class JudgeTraining(Job[TrainingJudged]):
    computes = True
    target: BindSpec
    feeds: dict[str, Blob]
    output_gradients: list[Blob]
    differentiate: list[str]
    theirs: dict[Quantity, Blob]
    #: The other side's forward tensors, where known.
    their_tensors: Mapping[Tensor, Blob]
    tolerance: Tolerance
    spool: str


@dataclass(frozen=True)
class ExportZooModel(Job[List[str]]):
    """Writes a GluonCV model's symbol and constants under `prefix`. With no name, lists the models."""

    computes = True
    name: str | None = None
    prefix: str = ""


@dataclass(frozen=True)
class RunScript(Job[int]):
    """Runs a Python script in a fresh process of the build's Python, for its exit code."""

    computes = True
    arguments: list[str]
