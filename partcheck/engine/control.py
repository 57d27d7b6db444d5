"""The control: the reference by the candidate's route, without the backend. What it shares is no fault.

It runs only once the candidate has gone wrong, and excuses only the very same thing.
"""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from partcheck.diagnostics.failures import failure_finding, in_general
from partcheck.engine.result import Result
from partcheck.engine.side import Side
from partcheck.ir.graph import Graph
from partcheck.numerics.judgement import Judgement
from partcheck.runtime.failure import Failure
from partcheck.runtime.process import Outcome

Value = TypeVar("Value")
# Two runs with one defect err alike, but for their rounding.
_SAME_ERROR = 1e-2


class Control:
    def __init__(self, reference: Side) -> None:
        self._reference = reference
        self._outcomes: dict[Hashable, Outcome[Any]] = {}
        self._running = threading.Lock()

    def outcome(
        self, candidate: Side, attempt: Callable[[Side], Outcome[Value]], key: Hashable = None, is_exact: bool = False
    ) -> Outcome[Value]:
        """Makes an attempt with the candidate's control. With a `key`, one attempt serves each route."""
        control = self._reference.control_for(candidate, is_exact)
        if control is None:
            return Outcome(None)
        if key is None:
            return attempt(control)
        with self._running:
            key = repr(control.setup), key
            outcome = self._outcomes[key] = self._outcomes.get(key) or attempt(control)
            return outcome

    def account_for(
        self, candidate: Side, failure: Failure, attempt: Callable[[Side], Outcome[Any]], key: Hashable = None
    ) -> Result:
        """Decides whether the candidate's failure in an attempt is a fault, nothing, or a doubt."""
        return weigh_failures(self._reference.model.graph, failure, self.outcome(candidate, attempt, key).failure)


def weigh_failures(graph: Graph, failure: Failure, control: Failure | None) -> Result:
    if control is None or control.kind != failure.kind:
        return Result([failure_finding(graph, failure)], control_failure=control)
    # A backend may run the model as it partitions it, where the control has nothing to do yet.
    is_as_far = control.progress <= failure.progress or failure.stage == "partition"
    if is_as_far and in_general(graph, control.line) == in_general(graph, failure.line):
        if failure.kind == "error" or control.stage == failure.stage:
            return Result(control_failure=control)
    elif control.progress > failure.progress:
        return Result([failure_finding(graph, failure)], control_failure=control)
    doubt = (
        f"The candidate fails ({failure}). By the same route the reference fails in another way "
        f"({control}), so it is unclear whether the candidate is at fault. Try another --route."
    )
    return Result(doubts=[doubt], control_failure=control)


def is_same_error(one: Judgement, other: Judgement) -> bool:
    return one.status is other.status and math.isclose(one.error, other.error, rel_tol=_SAME_ERROR)
