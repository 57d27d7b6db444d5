"""Adds to a finding the operator and attributes of each guilty node, and what is known of the defect."""

from __future__ import annotations

import re

from partcheck.engine.reference import Reference
from partcheck.ir.graph import Node
from partcheck.ir.schema import LEFT_ALONE, Schema
from partcheck.protocol.jobs import REGROUPING
from partcheck.releases.defects import known_defect
from partcheck.results.finding import Finding, GuiltyNode

# More nodes than this are a stretch of the graph, and no diagnosis.
_MOST_NODES = 12
# MXNet spells 0.9 as 0.899999976.
_LONG_FLOAT = re.compile(r"\d+\.\d{6,}(e[-+]\d+)?")


def described(finding: Finding, reference: Reference, backend: str | None, version: str) -> Finding:
    nodes = [reference.graph.nodes[place] for place in finding.places if len(finding.places) <= _MOST_NODES]
    schemas = reference.model.framework.schemas({node.op for node in nodes if not node.is_variable})
    guilty = (GuiltyNode(n.name, n.op, _attributes(n, schemas.get(n.op))) for n in nodes if not n.is_variable)
    return finding.but(
        guilty=tuple(guilty), known=known_defect(finding, reference.graph, backend, version, backend in REGROUPING)
    )


def _attributes(node: Node, schema: Schema | None) -> str:
    """An omitted attribute is shown with its default, since a backend may assume another."""
    stated = {key: text for key, text in node.op_attrs.items() if not LEFT_ALONE.fullmatch(key)}
    spelled = schema.spelled_out({}) if schema else {}
    defaults = {key: _LONG_FLOAT.sub(lambda found: f"{float(found[0]):g}", text) for key, text in spelled.items()}
    omitted = [
        f"{key} ({text})" for key, text in defaults.items() if key not in stated and not LEFT_ALONE.fullmatch(key)
    ]
    parts = ", ".join(f"{key}={text}" for key, text in stated.items()), omitted and f"omitted: {', '.join(omitted)}"
    return "; ".join(str(part) for part in parts if part)
