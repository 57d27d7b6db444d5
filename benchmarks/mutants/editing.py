"""What mutations and rewrites share: a graph that is being edited, and the result."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from random import Random

from partcheck.ir.blob import Array, Blob, Spec
from partcheck.ir.builder import Builder
from partcheck.ir.graph import Graph, Node, Tensor


@dataclass(frozen=True)
class Original:
    graph: Graph
    specs: Mapping[Tensor, Spec]
    weights: Mapping[str, Blob]


@dataclass(frozen=True)
class Variant:
    graph: Graph
    #: The original's nodes that were changed.
    places: tuple[int, ...]
    description: str
    #: Those that are new or have new values.
    weights: Mapping[str, Blob]
    #: What sort of change it is, such as "weight".
    change: str = "rewrite"

    def renamed(self, random: Random) -> "Variant":
        """Gives each operator a name that tells nothing, not even its order. Variables keep theirs."""
        graph = self.graph
        numbers = random.sample(range(len(graph.nodes)), len(graph.nodes))
        nodes = (node if node.is_variable else replace(node, name=f"node{n}") for node, n in zip(graph.nodes, numbers))
        return replace(self, graph=replace(graph, nodes=tuple(nodes)))


class Editor(Builder):
    """New nodes follow the original's, so its places hold until the variant is made."""

    def __init__(self, original: Original, random: Random) -> None:
        self.nodes, self.original, self.random = list(original.graph.nodes), original, random
        self._weights: dict[str, Blob] = {}

    def __call__(self, op: str, *inputs: Tensor, **attrs: object) -> Tensor:
        return self.add(Node(op, f"new{len(self.nodes)}", inputs, {key: str(value) for key, value in attrs.items()}))

    def shape(self, tensor: Tensor) -> tuple[int, ...]:
        return self.original.specs[tensor].shape

    def values(self, weight: Tensor) -> Array:
        return self.original.weights[self.nodes[weight.node].name].load().astype("float64")

    def weight(self, name: str, values: Array) -> Tensor:
        self._weights[name] = Blob.of(values.astype("float32"))
        return self.var(name)

    def variant(self, places: tuple[int, ...], description: str) -> Variant:
        graph = self.original.graph
        return Variant(Graph.build(self.nodes, graph.heads, graph.saved_by), places, description, self._weights)
