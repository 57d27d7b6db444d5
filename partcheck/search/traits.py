"""Tells one fault from another, when they share a cause such as "wrong values from a fused convolution"."""

from __future__ import annotations

from collections import Counter

from partcheck.checks.finding import Finding
from partcheck.model import operators
from partcheck.model.graph import Graph, Node
from partcheck.model.partition import Partition
from partcheck.search.shrinking import ESSENTIAL

# These change a layer's size or cost, and hardly ever what a backend does with it.
_INCIDENTAL = ESSENTIAL | {"pad"}


def traits(graph: Graph, partition: Partition | None, finding: Finding) -> frozenset[str]:
    """What the faulty region looks like. A failure that has all the traits of a reduced case is taken for its fault."""
    found = {finding.cause}
    if partition and finding.cause.startswith("wrong values") and finding.places and "_CachedOp" not in finding.cause:
        blamed = set(finding.places)
        members = {place for region in partition.regions if blamed & set(region.nodes) for place in region.nodes}
        members |= blamed & set(partition.lost)
        uses = Counter(source.node for source in (*graph.heads, *(s for node in graph.nodes for s in node.inputs)))
        inner = {source.node for place in members for source in graph.nodes[place].inputs} & members
        if shared := [place for place in inner if uses[place] > 1]:
            # Which operator was fused on top of a tensor that is needed elsewhere makes no difference.
            return frozenset({*found, *(f"{_kind(graph.nodes[place])} used twice" for place in shared)})
        for place in members:
            node = graph.nodes[place]
            found |= {_kind(node), *(f"{node.op} {key}" for key in node.op_attrs if key not in _INCIDENTAL)}
    return frozenset(found)


def _kind(node: Node) -> str:
    is_activation = len(node.inputs) == 1 and node.op not in ("Dropout", "Pooling", "_copy", *operators.LINEAR)
    return "activation" if is_activation else node.op
