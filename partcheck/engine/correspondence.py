"""How a candidate relates to the reference: which tensors pair up, which must agree, and which nodes it changed."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import Enum, auto

from partcheck.ir.graph import Graph, Tensor
from partcheck.ir.operators import read_tensors
from partcheck.ir.pairing import paired_tensors
from partcheck.ir.partition import Partition
from partcheck.models.prepared import PreparedModel


class Relation(Enum):
    """What must agree."""

    #: Every paired tensor, and the outputs.
    TENSORS = auto()
    #: The outputs. Inner tensors may differ on purpose, and serve to locate a fault.
    OUTPUTS = auto()
    #: Each kernel, on the candidate's own inputs to it. The outputs differ from the reference's on purpose.
    KERNELS = auto()


@dataclass(frozen=True)
class Correspondence:
    """By default, the reference's own graph on its own build, as it stands before any backend has touched it."""

    relation: Relation = Relation.TENSORS
    #: For a candidate with a graph of its own: the reference's tensor for each of its own.
    tensors: Mapping[Tensor, Tensor] = field(default_factory=dict)
    has_own_graph: bool = False
    #: Every node is under test, as on another build or runtime. Otherwise only those that the backend changed are.
    is_foreign: bool = False
    partition: Partition | None = None

    @classmethod
    def between(cls, reference: PreparedModel, own: PreparedModel, relation: Relation) -> Correspondence:
        ours, theirs = own.signature.tensors, reference.signature.tensors
        pairs = paired_tensors(own.graph, ours, reference.graph, theirs, read_tensors(own.graph))
        return cls(relation, pairs, has_own_graph=True, is_foreign=True)

    def partitioned(self, partition: Partition | None) -> Correspondence:
        return replace(self, partition=partition)

    @property
    def outputs_decide(self) -> bool:
        return self.relation is Relation.OUTPUTS

    @property
    def differs(self) -> bool:
        """Whether the candidate is anything but the reference itself."""
        return self.is_foreign or bool(self.partition and self.partition.changed)

    @property
    def taken(self) -> frozenset[int]:
        """The nodes that a backend changed."""
        return self.partition.changed_nodes if self.partition else frozenset()

    def changed(self, reference: Graph) -> frozenset[int]:
        """Returns the reference's nodes that the candidate computes in its own way."""
        return frozenset(place for place, _ in reference.operators()) if self.is_foreign else self.taken

    @property
    def outline(self) -> frozenset[frozenset[int]]:
        """What each region took, leaving aside the nodes that a runtime merges on some routes and not on others."""
        return frozenset(region.values for region in self.partition.regions) if self.partition else frozenset()
