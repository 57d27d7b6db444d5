"""What workers find out. Facts only: the checks decide what they mean."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Mapping, NamedTuple

from partcheck.ir.blob import Blob, Spec
from partcheck.ir.graph import Graph, Tensor
from partcheck.ir.partition import Partition
from partcheck.ir.quantised import Claim
from partcheck.numerics.judgement import Judgement

ROUTES = ("bind", "bind-arrays", "symbol", "optimize_for", "gluon", "gluon-static")
#: The shortcuts of integer kernels on a processor without VNNI.
SATURATED, HALVED = "saturated", "halved"


@dataclass(frozen=True)
class Build:
    """What an MXNet build does, found by trying it: forks do not behave as their version says."""

    version: str
    library: str
    #: Changes whenever anything that could change a result does: native code, settings or the processor.
    fingerprint: str
    #: Each op name, alias or not, with its canonical name.
    ops: dict[str, str]
    backends: tuple[str, ...]
    #: Backends and passes that loaded libraries added. Only `optimize_for` applies them.
    extensions: tuple[str, ...]
    #: Operators that loaded libraries added or replaced.
    extension_ops: tuple[str, ...]
    routes: tuple[str, ...]
    #: The value of MXNET_SUBGRAPH_BACKEND under which a bind partitions nothing; None means unset.
    off_switch: str | None
    fuses_by_default: bool
    gpus: int


@dataclass(frozen=True)
class Loaded:
    #: With aliases resolved and legacy forms upgraded.
    graph: Graph
    aux: tuple[str, ...]
    #: As `list_outputs` gives them.
    outputs: tuple[str, ...]


@dataclass(frozen=True)
class Signature:
    """The shapes and dtypes of the unpartitioned graph."""

    inputs: dict[str, Spec]
    #: Tensors whose shape depends on values are left out.
    tensors: dict[Tensor, Spec]
    #: The inputs whose shape or dtype a bind must be told. It infers the others, as it does for users.
    given_shapes: dict[str, tuple[int, ...]]
    given_dtypes: dict[str, str]


class Specs(NamedTuple):
    inputs: list[tuple[str, Spec]]
    outputs: list[Spec]


@dataclass
class Bound:
    """What a route made of the graph. Filled in stage by stage, so that a later failure loses none of it."""

    partition: Partition | None = None
    #: Names along a cycle. MXNet cannot save such a graph, so there is no partition to read.
    cycle: tuple[str, ...] = ()
    arguments: list[str] | None = None
    aux: list[str] = field(default_factory=list)
    output_count: int = 0
    inferred: Specs | None = None
    allocated: Specs | None = None


class Seen(NamedTuple):
    digest: str
    #: None where the digest is the reference's own, so that the values need not be kept.
    blob: Blob | None


@dataclass
class Observed:
    """The candidate's tensors in one pass, by their place in the original graph."""

    outputs: list[Seen] = field(default_factory=list)
    taps: dict[Tensor, list[Seen]] = field(default_factory=dict)
    #: The inputs that no longer hold what they were given.
    overwritten: dict[str, Seen] = field(default_factory=dict)
    #: Of a quantised candidate: its tensors by their place in its own graph.
    own_tensors: dict[Tensor, Blob] = field(default_factory=dict)

    @property
    def output_blobs(self) -> list[Blob]:
        return [seen.blob for seen in self.outputs if seen.blob]


class Comparison(NamedTuple):
    tensor: Tensor
    #: The position among the graph's outputs, if the tensor was read as one.
    output: int | None
    judgement: Judgement
    #: The nodes that were recomputed since the last agreed tensors; left empty for plain rounding.
    nodes: tuple[int, ...] = ()
    #: Those of them that differ from themselves on the same inputs.
    unstable: tuple[int, ...] = ()
    #: For a wrong tensor: it is the right one on another scale.
    is_rescaled: bool = False
    #: For one that is wrong or undecided: the shorter float that all of its values fit, if there is one.
    stored: str = ""


class Loss(NamedTuple):
    """The precision of a quantised layer's result, as the energies of the signal and of the error."""

    tensor: Tensor
    nodes: tuple[int, ...]
    #: Against the float layer on the same inputs, and against the float model.
    own: tuple[float, float]
    total: tuple[float, float]
    #: It becomes a float again.
    is_exit: bool


class Miss(NamedTuple):
    """A wrong tensor of a quantised graph, and the real numbers that it should hold."""

    #: "values" or "range".
    kind: str
    claim: Claim
    expected: Blob


class Generated(NamedTuple):
    graph: Graph | None
    #: The operators for which no valid node was found.
    missed: list[str]


class Quantised(NamedTuple):
    graph: Graph
    #: Those that the quantiser made.
    weights: dict[str, Blob]


@dataclass
class Replayed:
    comparisons: list[Comparison] = field(default_factory=list)
    #: For each input that the candidate overwrote, one comparison after each node that reads it.
    inputs: list[Comparison] = field(default_factory=list)
    #: The tensors that differ and were not judged, since an earlier one of the same nodes is wrong.
    deferred: list[Tensor] = field(default_factory=list)
    sketches: dict[Tensor, bytes] = field(default_factory=dict)
    kept: dict[Tensor, Blob] = field(default_factory=dict)
    #: The reference's own digests, up to where a value of the candidate's differed and was carried on.
    digests: dict[Tensor, str] = field(default_factory=dict)
    #: For a quantised candidate: whether each range holds the float tensor, and which shortcut each kernel took.
    ranges: list[Comparison] = field(default_factory=list)
    losses: list[Loss] = field(default_factory=list)
    shortcuts: dict[Tensor, str] = field(default_factory=dict)
    #: The original's nodes behind the quantised operators whose rounding is not known.
    unstudied: list[int] = field(default_factory=list)
    #: Only for the tensors that were to be kept.
    misses: list[Miss] = field(default_factory=list)


@dataclass
class Trained:
    outputs: list[Blob]
    aux: dict[str, Blob]
    #: By the label of the run, and "again" for the second step of the first.
    gradients: dict[str, dict[str, Blob]]
    #: Some routes skip the backend when gradients are asked for.
    partitioned: bool


class Quantity(NamedTuple):
    #: "output", whose name is its position, "aux" or "gradient".
    kind: str
    name: str
    request: str = ""


class TrainingJudged(NamedTuple):
    judgements: dict[Quantity, Judgement]
    #: Whether any gradient of this side is other than zero.
    alive: bool
    #: The ReLU elements that had to be taken on the other side of their kink.
    flips: tuple[str, ...] = ()
    #: Of the wrong quantities: those that are all zeros, and those that hold the value of another.
    zeros: frozenset[Quantity] = frozenset()
    owners: Mapping[Quantity, Quantity] = {}
