"""The partitioned graph holds the original's nodes, each once, and its regions took only what was listed."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

from partcheck.errors import listing
from partcheck.ir.graph import Graph
from partcheck.ir.partition import Partition
from partcheck.protocol.facts import Bound
from partcheck.results import causes
from partcheck.results.finding import Finding


def check_structure(graph: Graph, partition: Partition, ops: Collection[str]) -> Iterator[Finding]:
    """For backends that only regroup nodes. Others may rewrite them, and are judged by their values."""
    unlisted = sorted(place for place in partition.taken if graph.nodes[place].op not in ops)
    for cause, places in (
        (causes.LOST_NODES, partition.lost),
        (causes.DOUBLED_NODES, partition.doubled),
        (causes.UNLISTED_OPS, unlisted),
    ):
        if places:
            yield _finding(graph, places, cause, f"{cause.capitalize()}: {listing(graph.names(places))}.")


def explain_failure(graph: Graph, bound: Bound, ops: Collection[str], line: str) -> Finding | None:
    """The flaw in the partition that accounts for MXNet's error, if there is one."""
    if bound.cycle or "loop in the graph" in line:
        places = [place for place, node in graph.operators() if node.name in bound.cycle]
        through = f", through {listing(bound.cycle, 12)}" if bound.cycle else ""
        return _finding(graph, places, causes.CYCLE, f"Regions feed each other in a cycle{through}. MXNet: {line}")
    # MXNet raises these as it makes the region, so there is no partition to find the region in.
    if "no inputs in computation graph" in line or "requires at least 1 input" in line:
        places = [place for place, node in graph.operators() if not node.inputs and node.op in ops]
        message = f"A region that starts at {listing(graph.names(places))} has no inputs. MXNet: {line}"
        return _finding(graph, places, causes.REGION_WITHOUT_INPUTS, message)
    return None


def _finding(graph: Graph, places: Sequence[int], cause: str, message: str) -> Finding:
    return Finding(kind="structure", nodes=graph.names(places), places=tuple(places), message=message, cause=cause)
