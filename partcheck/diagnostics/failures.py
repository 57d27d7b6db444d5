"""A candidate's error, crash or hang, as a finding."""

from __future__ import annotations

import re

from partcheck.ir.graph import Graph
from partcheck.results import causes
from partcheck.results.finding import Finding
from partcheck.runtime.failure import Failure

_OPERATOR = re.compile(r"Error in operator (\S+): ")
_PARTICULARS = re.compile(r"'[^']*'|[\[(][-\d, ?]*[\])]|\(.*? vs\. .*?\)|\(\w+/\w+\)|\w*\d\w*")


def failure_finding(graph: Graph, failure: Failure) -> Finding:
    mentioned = {*_OPERATOR.findall(failure.line), failure.node} - {""}
    places = tuple(place for place, node in graph.operators() if node.name in mentioned)
    verb = {"error": "raised an error", "crash": "crashed", "hang": "hung"}[failure.kind]
    return Finding(
        kind=failure.kind,
        nodes=graph.names(places),
        places=places,
        message=f"The candidate {verb} during {failure.stage}{failure.where}: {failure.line}",
        cause=causes.failed(failure.kind, in_general(graph, failure.line)),
        stage=failure.stage,
        printed=failure.words,
    )


def in_general(graph: Graph, line: str) -> str:
    """The message without the names, shapes and numbers of this one occurrence."""
    names = {node.name for node in graph.nodes}
    words = [word if word.strip(",.:") not in names else "_" for word in _OPERATOR.sub("", line).split()]
    return _PARTICULARS.sub("_", " ".join(words))
