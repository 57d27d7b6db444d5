"""What is known to have changed between two releases, added to the findings that it explains."""

from __future__ import annotations

from collections.abc import Mapping

from partcheck.ir.blob import Spec
from partcheck.ir.graph import Graph, Tensor
from partcheck.releases import changes
from partcheck.results.finding import Finding


def explained(
    findings: list[Finding], graph: Graph, specs: Mapping[Tensor, Spec], one: str, other: str
) -> list[Finding]:
    """Adds to each finding the known changes of its nodes between two releases."""

    def with_changes(finding: Finding) -> Finding:
        known = [c for p in finding.places for c in changes.explain(graph, p, specs, one, other)]
        summaries = dict.fromkeys(change.summary for change in known)
        return finding.but(message=" ".join([finding.message, *summaries]))

    return list(map(with_changes, findings)) if one != other else findings
