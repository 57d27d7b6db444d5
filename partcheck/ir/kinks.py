"""Rewrites a graph so that the side of each ReLU's kink is an input, to be chosen from outside."""

from __future__ import annotations

from typing import NamedTuple

from partcheck.ir import operators, surgery
from partcheck.ir.graph import VARIABLE, Graph, Node, Tensor

# Their derivatives jump too, at places that the graph does not show.
_HIDDEN_KINKS = frozenset(
    """abs clip max min _maximum _minimum _maximum_scalar _minimum_scalar broadcast_maximum broadcast_minimum
    hard_sigmoid smooth_l1 ROIPooling LeakyReLU _npi_absolute _npi_clip _npi_maximum _npi_minimum _npi_maximum_scalar
    _npi_minimum_scalar _np_max _np_min _npi_max _npi_min""".split()
)


class Gate(NamedTuple):
    #: The variable that holds the slope at each element, and the slope below zero.
    variable: str
    low: float
    #: The ReLU's output and input, in the original graph.
    output: Tensor
    source: Tensor


def find_gates(graph: Graph) -> list[Gate]:
    return [
        Gate(f"partcheck_gate{place}", low, Tensor(place), node.inputs[0])
        for place, node in graph.operators()
        for low in [_low_slope(node)]
        if low is not None
    ]


def gated(graph: Graph, gates: list[Gate]) -> Graph:
    """Each ReLU becomes a product with its gate. With every gate as the ReLU would have it, nothing changes."""
    products = {
        gate.output.node: Node("elemwise_mul", graph.nodes[gate.output.node].name, (gate.source, Tensor(place)))
        for place, gate in enumerate(gates, len(graph.nodes))
    }
    return surgery.with_nodes(graph, products, [Node(VARIABLE, gate.variable) for gate in gates])


def has_hidden_kinks(graph: Graph) -> bool:
    return any(
        node.attrs.get("mode") == "rnn_relu"
        or (node.op.startswith("Pooling") and operators.is_exact(node))
        or (node.op in _HIDDEN_KINKS and _low_slope(node) is None)
        or any(find_gates(body) or has_hidden_kinks(body) for body in node.subgraphs)
        for _, node in graph.operators()
    )


def _low_slope(node: Node) -> float | None:
    if node.op in ("LeakyReLU", "_npx_leaky_relu") and node.attrs.get("act_type", "leaky") == "leaky":
        return float(node.attrs.get("slope", 0.25))
    return 0.0 if operators.is_relu(node) else None
