"""Reads and writes MXNet's symbol JSON. Raw JSON goes no further than this file."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any

from partcheck.errors import PartcheckError
from partcheck.formats import files
from partcheck.formats.array_file import is_array_file
from partcheck.ir.graph import CycleError, Graph, Node, Tensor

MAX_NODES = 1_000_000
MAX_NESTING = 16
MAX_OUTPUTS = 100_000
# Releases before 1.0 kept operator arguments under `param` and annotations under `attr`.
_ATTRIBUTE_KEYS = ("param", "attr", "attrs")
_ESCAPE = re.compile(r"\\(\\|u00[01][0-9a-f]|[bf])")


class _MalformedError(ValueError):
    pass


def read_symbol(path: Path) -> Graph:
    if is_array_file(path):
        raise PartcheckError(f"{path}: this file holds arrays, not a symbol. Give the model's -symbol.json file.")
    files.require_text_size(path)
    try:
        return parse_symbol(path.read_bytes())
    except CycleError as cycle:
        problem = f"the graph has a cycle: {str(cycle)[:300]}"
    except json.JSONDecodeError as error:
        problem = f"not valid JSON, or cut short ({error.msg}: line {error.lineno})"
    except UnicodeError:
        problem = "not JSON text"
    except RecursionError:
        problem = "its JSON is nested too deeply"
    except ValueError as error:
        problem = str(error)
    raise PartcheckError(f"{path}: {problem}. Export the symbol again, with Symbol.save or HybridBlock.export.")


def parse_symbol(text: str | bytes) -> Graph:
    return _graph(json.loads(text, strict=False), depth=0)


def symbol_json(graph: Graph) -> str:
    return _for_mxnet(json.dumps(_document(graph), ensure_ascii=False, separators=(",", ":")))


def write_symbol(path: Path, graph: Graph) -> None:
    files.write_text(path, _for_mxnet(json.dumps(_document(graph), ensure_ascii=False, indent=1)) + "\n")


def _for_mxnet(text: str) -> str:
    """MXNet's JSON has control characters as they are, and does not know their escapes."""
    return _ESCAPE.sub(lambda match: match[0] if match[1] == "\\" else json.loads(f'"{match[0]}"'), text)


def _graph(document: Any, depth: int) -> Graph:
    if not isinstance(document, dict) or not all(isinstance(document.get(key), list) for key in ("nodes", "heads")):
        raise _MalformedError('not an MXNet symbol: it lacks the lists "nodes" and "heads"')
    count = len(document["nodes"])
    if count > MAX_NODES:
        raise _MalformedError(f"it has {count:,} nodes, and the limit is {MAX_NODES:,}")
    if depth > MAX_NESTING:
        raise _MalformedError(f"its subgraphs are nested deeper than the limit of {MAX_NESTING}")
    if not document["heads"]:
        raise _MalformedError("the graph has no outputs")
    nodes = [_node(entry, place, count, depth) for place, entry in enumerate(document["nodes"])]
    heads = [_edge(edge, count, "an output") for edge in document["heads"]]
    for source in (*heads, *(source for node in nodes for source in node.inputs)):
        if source.output and nodes[source.node].is_variable:
            raise _MalformedError(f"an edge reads output {source.output} of the variable {nodes[source.node].name}")
    return Graph.build(nodes, heads, _saved_by(document.get("attrs")))


def _node(entry: Any, place: int, count: int, depth: int) -> Node:
    op, name = (entry.get("op"), entry.get("name")) if isinstance(entry, dict) else (None, None)
    if not isinstance(op, str) or not isinstance(name, str):
        raise _MalformedError(f'node {place} lacks its "op" or its "name"')
    inputs, subgraphs = entry.get("inputs", []), entry.get("subgraphs", [])
    groups = [entry[key] for key in _ATTRIBUTE_KEYS if key in entry]
    if type(inputs) is not list or type(subgraphs) is not list or not set(map(type, groups)) <= {dict}:
        raise _MalformedError(f"node {name} has inputs, attributes or subgraphs of the wrong type")
    attrs = {key: str(group[key]) for group in groups for key in sorted(group)}
    "".join([op, name, *attrs, *attrs.values()]).encode()  # JSON lets lone surrogates through.
    edges = tuple([_edge(edge, count, f"an input of node {name}") for edge in inputs])
    return Node(op, name, edges, attrs, tuple([_graph(inner, depth + 1) for inner in subgraphs]) if subgraphs else ())


def _edge(edge: Any, count: int, what: str) -> Tensor:
    if type(edge) is not list or len(edge) not in (2, 3) or set(map(type, edge)) != {int}:
        raise _MalformedError(f"{what} is not an edge of two or three integers")
    if not (0 <= edge[0] < count and 0 <= edge[1] < MAX_OUTPUTS):
        raise _MalformedError(f"{what} points nowhere: to output {edge[1]} of node {edge[0]}, among {count} nodes")
    return Tensor(edge[0], edge[1])


def _saved_by(attrs: Any) -> int | None:
    entry = attrs.get("mxnet_version") if isinstance(attrs, dict) else None
    return entry[1] if isinstance(entry, list) and len(entry) == 2 and type(entry[1]) is int else None


def _document(graph: Graph) -> dict[str, Any]:
    document: dict[str, Any] = {
        "nodes": [_entry(node) for node in graph.nodes],
        "arg_nodes": [place for place, _ in graph.variables()],
        "heads": [[*head, 0] for head in graph.heads],
    }
    if graph.saved_by is not None:
        document["attrs"] = {"mxnet_version": ["int", graph.saved_by]}
    return document


def _entry(node: Node) -> dict[str, Any]:
    entry: dict[str, Any] = {"op": node.op, "name": node.name, "inputs": [[*source, 0] for source in node.inputs]}
    if node.attrs:
        entry["attrs"] = dict(node.attrs)
    if node.subgraphs:
        entry["subgraphs"] = [_document(inner) for inner in node.subgraphs]
    return entry
