"""Which inputs and gradients MXNet holds in sparse storage. Outside MXNet, their values travel dense."""

from __future__ import annotations

from typing import Mapping

import numpy as np

from partcheck.ir.blob import CSR, DENSE, EVERY_ROW, SOME_ROWS, Array, Blob
from partcheck.ir.graph import Graph, Node

_DECLARED = {"0": DENSE, "1": EVERY_ROW, "2": CSR}


def sparse_inputs(graph: Graph, given: Mapping[str, Blob | None]) -> dict[str, str]:
    """The storage of each input that is not dense: as the symbol declares it, or else as it was saved."""
    found = {}
    for _, node in graph.variables():
        blob = given.get(node.name)
        saved = blob.storage if blob else DENSE
        declared = _DECLARED.get(node.attrs.get("__storage_type__", ""), saved)
        found[node.name] = saved if (declared, saved) == (EVERY_ROW, SOME_ROWS) else declared
    return {name: storage for name, storage in found.items() if storage != DENSE}


def sparse_gradients(graph: Graph) -> set[str]:
    """The tables whose gradient needs a row-sparse buffer."""
    readers = graph.readers()
    return {
        node.name
        for place, node in graph.variables()
        if readers[place] and all(slot == 1 and _is_sparse_lookup(graph.nodes[by]) for by, slot in readers[place])
    }


def sparse_lookup_sources(graph: Graph) -> set[str]:
    """The inputs that the indices of a sparse lookup are computed from. MXNet refuses to differentiate them."""
    indices = [node.inputs[0] for _, node in graph.operators() if _is_sparse_lookup(node)]
    sources = [*indices, *(source for place in graph.producers(indices) for source in graph.nodes[place].inputs)]
    return {graph.label(source) for source in sources if graph.nodes[source.node].is_variable}


def parts(dense: Array, storage: str) -> tuple[Array, list[Array]]:
    """The stored values, with [rows] for row-sparse storage and [row starts, columns] for CSR."""
    if storage == CSR:
        rows, columns = np.nonzero(dense)
        return dense[rows, columns], [np.searchsorted(rows, np.arange(len(dense) + 1)), columns]
    rows = np.flatnonzero(dense.reshape(len(dense), -1).any(axis=1) | (storage == EVERY_ROW))
    return dense[rows], [rows]


def _is_sparse_lookup(node: Node) -> bool:
    return node.op == "_contrib_SparseEmbedding" or (node.op == "Embedding" and node.flag("sparse_grad"))
