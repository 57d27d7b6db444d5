"""How much optional work a command takes on. Costs come from the graph and never from a clock, so plans repeat."""

from __future__ import annotations

import math
from typing import Literal

Effort = Literal["quick", "normal", "thorough"]
#: What one kind of optional work may cost, in multiplications. `normal` pays for a dozen passes of a small classifier.
_BUDGETS: dict[Effort, float] = {"quick": 0, "normal": 2.4e10, "thorough": math.inf}
#: Work that stops at the first fault runs in waves of this many, whatever the cores, so that findings repeat.
AT_ONCE = 2


def affordable(effort: Effort, cost: float, least: int, most: int, worth: float = 1) -> int:
    """Says how often to do a piece of work. Work that is `worth` more, as it is likelier to find a fault, gets more."""
    return int(min(most, least + _BUDGETS[effort] * worth / max(1, cost)))
