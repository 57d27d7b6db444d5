"""Unusual dtypes, spellings and structures. One defect in their handling shows in many operators."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

from partcheck.ir import surgery
from partcheck.ir.blob import DTYPES
from partcheck.ir.graph import Graph

Rewrite = Callable[[Graph], Graph]
NAMESAKES = "repeated names"


def _respelling(usual: Callable[[str, str], str]) -> Rewrite:
    """From a function of an attribute's key and text."""

    def rewrite(graph: Graph) -> Graph:
        nodes = (replace(n, attrs={key: usual(key, text) for key, text in n.attrs.items()}) for n in graph.nodes)
        return surgery.with_nodes(graph, dict(enumerate(nodes)))

    return rewrite


def _to_float32(dtype: str) -> Rewrite:
    code, usual = (str(DTYPES.index(each)) for each in (dtype, "float32"))
    return _respelling(lambda *pair: usual if pair == ("__dtype__", code) else pair[1].replace(dtype, "float32"))


def _in_parentheses(key: str, text: str) -> str:
    return f"({text[1:-1]})" if text.startswith("[") and not key.startswith("__") else text


def _with_final_outputs(graph: Graph) -> Graph:
    read = {source for node in graph.nodes for source in node.inputs}
    return surgery.with_heads(graph, [head for head in dict.fromkeys(graph.heads) if head not in read])


_WITHOUT: dict[str, Rewrite] = {
    "float16": _to_float32("float16"),
    "float64": _to_float32("float64"),
    "a boolean in lower case": _respelling(lambda _, text: text.title() if text in ("true", "false") else text),
    "a list in brackets": _respelling(_in_parentheses),
    NAMESAKES: surgery.with_own_names,
    "an output that is used again": _with_final_outputs,
}


def oddities(graph: Graph) -> set[str]:
    return {name for name, without in _WITHOUT.items() if without(graph) != graph}


def less_odd(graph: Graph) -> Iterator[Graph]:
    """The graph without each of its oddities in turn."""
    return (usual for without in _WITHOUT.values() if (usual := without(graph)) != graph)
