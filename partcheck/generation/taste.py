"""What a campaign has learnt so far, as a leaning for the graphs to come."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from random import Random
from typing import Iterable, Iterator, Mapping, Tuple

from partcheck.ir.graph import Node

#: An operator as ("", op), an attribute's value as (op, "key=value"), or neighbours as (op before, op).
Feature = Tuple[str, str]
# How much likelier an operator becomes if the candidate takes it at all, with the one before, and while it is new.
_TAKEN_BONUS, _PAIR_BONUS, _NEW_BONUS = 4, 12, 6
_AIM_BONUS = 12
_LEAST_SHARE = 0.05
# The share of the nodes after a graph's first that are drawn from all operators, so as to find more that are taken.
_EXPLORING = 0.25
# They change a layer's size or cost, and hardly ever what a candidate does with it.
_INCIDENTAL = frozenset(
    "kernel pad num_filter num_hidden num_args num_outputs scalar a_min a_max no_bias workspace".split()
)


@dataclass
class GeneratorWeights:
    #: In the graphs that ran: what was there, and what the candidate took.
    offered: Counter[Feature] = field(default_factory=Counter)
    taken: Counter[Feature] = field(default_factory=Counter)
    #: The operators of the graphs that did not run.
    failed: Counter[str] = field(default_factory=Counter)
    #: What each known defect needs of a node.
    known: list[frozenset[str]] = field(default_factory=list)
    #: The operators that the user has named.
    aim: frozenset[str] = frozenset()
    #: The candidate declines most operators, so each graph starts with one that it has taken.
    is_selective: bool = False

    def choose(self, random: Random, before: str, attributes: Mapping[str, int]) -> str:
        """Draws the next node's operator. `attributes` says how many each has."""
        wanted = [op for op in attributes if op in self.aim]
        wanted = wanted or [op for op in attributes if self.is_selective and self.taken["", op]]
        ops = list(attributes) if not wanted or (before and random.random() < _EXPLORING) else wanted
        return random.choices(ops, [self.worth(before, op, attributes[op]) for op in ops])[0]

    def learn(self, offered: Iterable[Feature], taken: Iterable[Feature], failed: Iterable[str] = ()) -> None:
        self.offered.update(offered)
        self.taken.update(taken)
        self.failed.update(failed)

    def weight(self, before: str, op: str) -> float:
        alone, together = (self.taken[pair] / max(1, self.offered[pair]) for pair in (("", op), (before, op)))
        return 1 + _TAKEN_BONUS * alone + _PAIR_BONUS * together**0.5 + _AIM_BONUS * (op in self.aim)

    def worth(self, before: str, op: str, attributes: int) -> float:
        """Of one more node of any operator. One with many attributes takes longer to wear out."""
        ran, taken = self.offered["", op], self.taken["", op]
        valid, wanted = (ran + 1) / (ran + self.failed[op] + 1), (taken + 1) / (ran + 1)
        novelty = (_NEW_BONUS * (1 + attributes) / (1 + ran) + 1 + (not self.offered[before, op])) ** 1.5
        return max(_LEAST_SHARE, valid**2) * max(_LEAST_SHARE, wanted) * novelty

    def is_known(self, node: Node) -> bool:
        found = needs(node)
        return any(defect <= found for defect in self.known)


def attribute_features(node: Node) -> Iterator[Feature]:
    """Words count one by one, and numbers by their sign."""
    for key, text in node.op_attrs.items():
        kind = text if text[:1].isalpha() else "negative" if "-" in text.replace("e-", "") else "number"
        yield node.op, f"{key}={kind}"


def needs(node: Node) -> frozenset[str]:
    """What tells a node's defect from another: its operator, the attributes that it states, and their words."""
    stated = {key: text for key, text in node.op_attrs.items() if key not in _INCIDENTAL}
    words = {key: text for key, text in stated.items() if text[:1].isalpha() and text.lower() not in ("true", "false")}
    return frozenset({node.op, *(f"{node.op} {key}" + f"={text}" * (key in words) for key, text in stated.items())})
