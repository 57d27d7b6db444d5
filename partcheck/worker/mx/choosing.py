"""Finds out by inference which of several sizes a small graph accepts."""

from __future__ import annotations

from typing import Mapping

import mxnet as mx

from partcheck.ir.blob import Shape, Spec
from partcheck.ir.graph import Graph, Node, Tensor
from partcheck.protocol.jobs import Choose
from partcheck.worker import progress
from partcheck.worker.mx import compat


def choose(job: Choose) -> list[int]:
    progress.stage("inference")
    chosen: list[int] = []
    for graphs in job.choices:
        chosen.append(next((n for n, graph in enumerate(graphs) if _is_accepted(graph, job.most_elements)), -1))
        progress.keep(chosen)  # Inference can end the process.
    return chosen


def _is_accepted(graph: Graph, most_elements: int) -> bool:
    try:
        internals = compat.to_symbol(graph).get_internals()
        shapes = internals.infer_shape_partial()[1]
    except mx.base.MXNetError:
        return False
    is_known = [shape is not None and min(shape, default=compat.has_numpy_shapes()) > 0 for shape in shapes]
    if not all(is_known) or sum(map(_size, shapes)) > most_elements:
        return False
    loaded = compat.to_graph(internals)
    shape_of = dict(zip(loaded.heads, shapes))
    return all(_can_run(node, Tensor(place), shape_of) for place, node in loaded.operators())


def _can_run(node: Node, result: Tensor, shapes: Mapping[Tensor, Shape]) -> bool:
    """What inference lets through, though the kernel then fails or writes past its result."""
    if node.op == "Reshape":
        return _size(shapes[node.inputs[0]]) == _size(shapes[result])
    return node.op != "_contrib_box_decode" or shapes[node.inputs[1]][0] == 1


def _size(shape: Shape) -> int:
    return Spec(shape, "").size
