"""Finds out by inference which of several sizes a small graph accepts."""

from __future__ import annotations

import mxnet as mx

from partcheck.ir.blob import Spec
from partcheck.ir.graph import Graph
from partcheck.ir.misfits import first_misfit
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
    if not all(is_known) or sum(Spec(shape, "").size for shape in shapes) > most_elements:
        return False
    loaded = compat.to_graph(internals)
    return not first_misfit(loaded, dict(zip(loaded.heads, shapes)))
