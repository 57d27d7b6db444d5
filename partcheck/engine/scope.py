"""What a command asks the engine to show."""

from __future__ import annotations

import glob
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from partcheck.engine.effort import Effort
from partcheck.engine.scenarios import EDGES, GRADIENTS, NEW_WEIGHTS, REVIVAL, SCENARIOS, SECOND_EXECUTOR, Scenario
from partcheck.ir.partition import Partition
from partcheck.models.dataset import DataSet

#: The checks that are not named after a scenario.
INTERFACE, VALUES, RACES, LIVENESS, SAMPLES = "interface", "values", "races", "liveness", "samples"


@dataclass(frozen=True)
class Scope:
    static: bool = False
    #: Some of SCENARIOS, or "all".
    scenarios: tuple[str, ...] = ()
    grad: bool = False
    output_grad: str | None = None
    #: Patterns of the inputs that the candidate changes on purpose.
    allowed_changes: tuple[str, ...] = ()
    effort: Effort = "normal"
    #: Each route gets its passes, whatever they cost.
    every_route: bool = False
    #: The op list is the user's own, so a rare race in its partition is worth many short passes.
    has_own_ops: bool = False
    #: None is for where they can be had, and True for where their lack is a doubt.
    edges: bool | None = None
    #: The user's own data says what the model is for, so it is tried at other sizes and on no other values.
    keeps_to_data: bool = False
    #: The sizes that the candidate declares free must be tried at other lengths, with or without edges.
    proves_sizes: bool = False
    #: By design, an executor keeps its first weights; the candidate is only used at the stated shapes.
    frozen_weights: bool = False
    fixed_shape: bool = False
    #: What a candidate keeps from one pass to the next is checked, though no scenario asks for it.
    checks_state: bool = False
    #: By the name of an input, or by "" for all others. With none, each way of asking for gradients is tried.
    grad_requests: Mapping[str, str] = field(default_factory=dict)
    #: Findings of wrong values get their tensors.
    saves: bool = False
    #: The place of the one node whose tensors they get, where a graph was cut after it.
    suspect: int | None = None
    #: The fewest free runs. With none, the tapped run's outputs are judged, which no race disturbs.
    repeat: int = 1
    #: More runs are made than a search can afford: to catch a race, to explain it, and to find a guilty node.
    investigates: bool = False
    data_set: DataSet | None = None
    #: For a pair that a check derives: its only checks, and the passes that take the place of the default ones.
    only: tuple[str, ...] = ()
    passes: Scenario | None = None

    def allowing(self, partition: Partition | None) -> Scope:
        """Adds the inputs that come with the backend's own array, which are changed on purpose."""
        supplied = map(glob.escape, partition.supplied if partition else ())
        return replace(self, allowed_changes=(*self.allowed_changes, *supplied))

    @property
    def checks(self) -> list[str]:
        """The checks to run, in order."""
        if self.only or self.static:
            return list(self.only or [INTERFACE])
        asked = SCENARIOS if "all" in self.scenarios else self.scenarios
        asked = (*asked, NEW_WEIGHTS, SECOND_EXECUTOR) if self.checks_state else asked
        optional = {
            **{name: name not in self.declared_away for name in asked},
            GRADIENTS: self.grad,
            EDGES: self.edges is not False or self.proves_sizes,
            SAMPLES: bool(self.data_set and self.data_set.varied),
        }
        return [INTERFACE, VALUES, RACES, REVIVAL, *(name for name, is_on in optional.items() if is_on), LIVENESS]

    @property
    def has_edge_values(self) -> bool:
        return self.edges is not False and not self.keeps_to_data

    @property
    def declared_away(self) -> list[str]:
        """The scenarios that a declaration rules out."""
        return [name for name, is_on in ((NEW_WEIGHTS, self.frozen_weights), ("reshape", self.fixed_shape)) if is_on]

    @property
    def demanded(self) -> list[str]:
        """The checks that some candidate must get through. The others may find nothing to do."""
        named = {INTERFACE, VALUES, LIVENESS, GRADIENTS, *self.scenarios, EDGES if self.edges else None}
        return [name for name in self.checks if name in named]
