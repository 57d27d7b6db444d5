"""Adapts a checkpoint as it was published to what can be checked: without its tail, its labels' layout, or float16."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace

from partcheck.errors import PartcheckError, listing, suggest
from partcheck.formats.checkpoint import Model
from partcheck.ir import operators, surgery
from partcheck.ir.blob import DTYPES, Blob
from partcheck.ir.graph import VARIABLE, Graph, Node, Tensor

_HALF, _FULL = (str(DTYPES.index(dtype)) for dtype in ("float16", "float32"))
#: On a CPU, MXNet has no float16 kernel for them.
_PRODUCTS = operators.LINEAR | {"RNN", "dot", "batch_dot", "_linalg_gemm2"}


def tensors_by_name(graph: Graph) -> dict[str, list[Tensor]]:
    """Returns the tensors that `--outputs` can name: as partcheck spells them, and as `get_internals` does."""
    named = defaultdict(list)
    read = {*graph.heads, *(source for node in graph.nodes for source in node.inputs)}
    for tensor in sorted(read | {Tensor(place) for place, _ in graph.operators()}):
        node = graph.nodes[tensor.node]
        internal = [f"{node.name}_output{tensor.output}", *[f"{node.name}_output"] * (not tensor.output)]
        for name in () if node.is_variable else (graph.label(tensor), *internal):
            named[name].append(tensor)
    return named


def cut_at(model: Model, outputs: Sequence[str]) -> Model:
    named = tensors_by_name(model.graph)
    for name in outputs:
        if name not in named:
            raise PartcheckError(f"--outputs: {model.label} has no tensor {name!r}. {suggest(name, named)}")
        if named[name][1:]:
            raise PartcheckError(f"--outputs: {model.label} has several nodes called {name!r}. Name a neighbour.")
    graph = surgery.with_heads(model.graph, [named[name][0] for name in outputs]) if outputs else model.graph
    return replace(model, graph=graph)


def with_plain_labels(model: Model, given: Collection[str]) -> Model:
    """Has each loss read its label directly. MXNet cannot infer a label's shape back through a Reshape."""
    graph = model.graph
    read = {
        source
        for place in graph.producers(graph.heads, (), operators.forward_inputs)
        for source in operators.forward_inputs(graph.nodes[place])
    }
    known = {*given, *model.weights, *map(graph.label, (*read, *graph.heads))}
    changed: dict[int, Node] = {}
    labels: list[Node] = []
    for place, node in graph.operators():
        if node.op in operators.LOSS_OUTPUTS and node.inputs[1:] and not graph.nodes[node.inputs[1].node].is_variable:
            sources = (graph.nodes[s.node] for p in graph.producers(node.inputs[1:]) for s in graph.nodes[p].inputs)
            open_ended = [
                s.name for s in sources if s.is_variable and s.name not in known and "__shape__" not in s.attrs
            ]
            if open_ended:
                is_taken = any(label.name.startswith(open_ended[0]) for label in labels)
                changed[place] = replace(node, inputs=(node.inputs[0], Tensor(len(graph.nodes) + len(labels))))
                labels.append(Node(VARIABLE, open_ended[0] + str(len(labels)) * is_taken))
    if not labels:
        return model
    remark = (
        f"No output depends on {listing(label.name for label in labels)}, so it takes the shape that its loss needs."
    )
    return replace(model, graph=surgery.with_nodes(graph, changed, labels), remarks=(*model.remarks, remark))


def needs_a_gpu(model: Model) -> bool:
    """Says whether it multiplies matrices in float16."""
    half: set[int] = set()
    for place, node in enumerate(model.graph.nodes):
        blob = model.weights.get(node.name) if node.is_variable else None
        stated = node.attrs.get("dtype") or (blob and blob.spec.dtype) or node.attrs.get("__dtype__")
        is_cast = node.op in ("Cast", "amp_cast", VARIABLE)
        if stated in ("float16", _HALF) or (not is_cast and any(source.node in half for source in node.inputs)):
            half.add(place)
    return any(model.graph.nodes[place].op in _PRODUCTS for place in half)


def in_float32(model: Model) -> Model:
    def widened(node: Node) -> Node:
        changes = {"dtype": {"float16": "float32"}, "__dtype__": {_HALF: _FULL}}
        return replace(node, attrs={key: changes.get(key, {}).get(text, text) for key, text in node.attrs.items()})

    graph = replace(model.graph, nodes=tuple(map(widened, model.graph.nodes)))
    halves = {name: blob for name, blob in model.weights.items() if blob.spec.dtype == "float16"}
    weights = {**model.weights, **{name: Blob.of(blob.load().astype("float32")) for name, blob in halves.items()}}
    remark = f"{model.label} computes in float16, which MXNet can do only on a GPU. Its float32 form took its place."
    return replace(model, graph=graph, weights=weights, is_widened=True, remarks=(*model.remarks, remark))
