"""What is known to have changed between two releases, added to the findings that it explains."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

from partcheck.errors import listing
from partcheck.ir.blob import Spec
from partcheck.ir.graph import Graph, Tensor
from partcheck.releases import changes
from partcheck.releases.aiming import latent_changes
from partcheck.results.finding import Finding


def latent_remarks(graph: Graph, specs: Mapping[Tensor, Spec], one: str, other: str) -> list[str]:
    """Returns a remark for each known change that only another size would bring out."""
    places = defaultdict(list)
    for latent in latent_changes(graph, specs, one, other):
        places[latent.change.summary].append(latent.place)
    return [
        f"At some other sizes, {listing(graph.names(each), 3)} would differ. {told}" for told, each in places.items()
    ]


def explained(
    findings: list[Finding], graph: Graph, specs: Mapping[Tensor, Spec], one: str, other: str
) -> list[Finding]:
    """Adds to each finding the known changes of its nodes between two releases."""

    def with_changes(finding: Finding) -> Finding:
        known = [c for p in finding.places for c in changes.explain(graph, p, specs, one, other)]
        summaries = dict.fromkeys(change.summary for change in known)
        return finding.but(message=" ".join([finding.message, *summaries]))

    return list(map(with_changes, findings)) if one != other else findings
