"""Unusual dtypes and spellings. One defect in their handling shows in many operators."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

from partcheck.ir import surgery
from partcheck.ir.blob import DTYPES
from partcheck.ir.graph import Graph


def _as_float32(dtype: str) -> Callable[[str, str], str]:
    code, usual_code = (str(DTYPES.index(each)) for each in (dtype, "float32"))
    return lambda key, text: usual_code if (key, text) == ("__dtype__", code) else text.replace(dtype, "float32")


#: From an attribute's key and text to its usual text.
_USUAL: dict[str, Callable[[str, str], str]] = {
    "float16": _as_float32("float16"),
    "float64": _as_float32("float64"),
    "a boolean in lower case": lambda _, text: text.title() if text in ("true", "false") else text,
    "a list in brackets": lambda key, text: f"({text[1:-1]})" if text[:1] == "[" and key[:1] != "_" else text,
}


def oddities(graph: Graph) -> set[str]:
    stated = [pair for node in graph.nodes for pair in node.attrs.items()]
    return {name for name, usual in _USUAL.items() if any(usual(key, text) != text for key, text in stated)}


def less_odd(graph: Graph) -> Iterator[Graph]:
    """The graph without each of its oddities in turn."""
    for usual in (_USUAL[name] for name in sorted(oddities(graph))):
        attrs = [{key: usual(key, text) for key, text in node.attrs.items()} for node in graph.nodes]
        yield surgery.with_nodes(graph, {at: replace(node, attrs=attrs[at]) for at, node in enumerate(graph.nodes)})
