"""One candidate against the reference, with what its obligations have shown so far. It is one row of the report."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from partcheck.engine.correspondence import Correspondence
from partcheck.engine.reference import Reference
from partcheck.engine.result import NEVER_RAN, Result, Skip
from partcheck.engine.scope import INTERFACE, VALUES, Scope
from partcheck.engine.side import Side
from partcheck.protocol.facts import Observed

if TYPE_CHECKING:
    from partcheck.engine.ledger import Ledger

Driver = Callable[[Reference, Iterable[Side], Scope], "Ledger"]


@dataclass(eq=False)
class Trial:
    reference: Reference
    candidate: Side
    scope: Scope
    driver: Driver
    #: By the name of each check that was planned for it.
    results: dict[str, Result] = field(default_factory=dict)
    #: By scenario: the outputs of the run that was judged, which further free runs must repeat.
    judged: dict[str, list[Observed]] = field(default_factory=dict)

    @property
    def correspondence(self) -> Correspondence:
        return self.candidate.correspondence

    @property
    def result(self) -> Result:
        """All that has been found so far. A control that fails in a later check leaves the route usable."""
        total = Result()
        for name, result in self.results.items():
            total.add(result if name in (INTERFACE, VALUES) else replace(result, control_failure=None))
        return total

    def refusal(self, check: str) -> str | None:
        """Says why either side cannot be put through a check, if so."""
        return self.candidate.refusal(check) or self.reference.side.refusal_as_reference(check)

    def skip_of(self, check: str) -> Skip | None:
        return self.results[check].skip if check in self.results else NEVER_RAN

    def ran(self, check: str) -> bool:
        return not self.skip_of(check)

    def derive(self, reference: Reference, candidates: Iterable[Side], *checks: str, **changes: Any) -> Ledger:
        """Puts other pairs, such as probes or cuts, through these checks, with `changes` to this trial's scope."""
        plain = replace(self.scope, repeat=0, investigates=False, data_set=None, passes=None, effort="thorough")
        return self.driver(reference, candidates, replace(plain, only=checks, **changes))
