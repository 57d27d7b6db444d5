"""Builds graphs in code, without MXNet."""

from __future__ import annotations

from dataclasses import replace

from partcheck.ir import operators
from partcheck.ir.blob import DTYPES, Spec
from partcheck.ir.graph import VARIABLE, Graph, Node, Tensor

# What built graphs claim to be saved by. Any release from 1.0 on means the same by its JSON.
_SAVED_BY = 10000


class Builder:
    def __init__(self) -> None:
        self.nodes: list[Node] = []

    def add(self, node: Node) -> Tensor:
        self.nodes.append(node)
        return Tensor(len(self.nodes) - 1)

    def var(self, name: str, **attrs: object) -> Tensor:
        return self.op(VARIABLE, name, **attrs)

    def data(self, name: str, shape: tuple[int, ...], dtype: str = "float32") -> Tensor:
        return self.add(declared(Node(VARIABLE, name), Spec(shape, dtype)))

    def op(self, op: str, name: str, *inputs: Tensor, **attrs: object) -> Tensor:
        """Weights that are not among `inputs` are added, under the names that MXNet would give them."""
        node = Node(op, name, attrs={key: str(value) for key, value in attrs.items()})
        weights = [self.var(f"{name}_{slot}") for slot in _weight_slots(node)[max(0, len(inputs) - 1) :]]
        return self.add(Node(op, name, (*inputs, *weights), node.attrs))

    def graph(self, *heads: Tensor) -> Graph:
        return Graph.build(self.nodes, heads, _SAVED_BY)


def declared(variable: Node, spec: Spec) -> Node:
    return replace(
        variable, attrs={**variable.attrs, "__shape__": str(spec.shape), "__dtype__": str(DTYPES.index(spec.dtype))}
    )


def _weight_slots(node: Node) -> tuple[str, ...]:
    if node.op in operators.LINEAR:
        no_bias = node.flag("no_bias") if "no_bias" in node.attrs else node.op == "Deconvolution"
        return ("weight",) if no_bias else ("weight", "bias")
    if node.op in operators.BATCH_NORMS:
        return ("gamma", "beta", "moving_mean", "moving_var")
    return ()
