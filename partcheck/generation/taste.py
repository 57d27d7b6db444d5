"""What a campaign has learnt so far, as a leaning for the graphs to come."""

from __future__ import annotations

import zlib
from collections import Counter
from dataclasses import dataclass, field
from itertools import combinations
from random import Random
from typing import Callable, Collection, Iterable, Iterator, Mapping, Tuple, TypeVar

from partcheck.ir.blob import Spec
from partcheck.ir.graph import Node, attribute_numbers

#: An operator as ("", op), an attribute's value as (op, "key=value"), or neighbours as (op before, op).
Feature = Tuple[str, str]
Proposal = TypeVar("Proposal")
#: Each node is the newest of this many proposals.
PROPOSALS = 8
_SURE = 2
# How much likelier an operator becomes if the candidate takes it at all, with the one before, and while it is new.
_TAKEN_BONUS, _PAIR_BONUS, _NEW_BONUS = 4, 12, 6
_AIM_BONUS = 12
_LEAST_SHARE = 0.05
# The share of the nodes after a graph's first that are drawn from all operators, so as to find more that are taken.
_EXPLORING = 0.15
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
    #: Checksums of the pairs of traits that one node has had.
    pairs: set[int] = field(default_factory=set)
    #: What each known defect needs of a node.
    known: list[frozenset[str]] = field(default_factory=list)
    #: The operators that the user has named.
    aim: frozenset[str] = frozenset()
    #: The candidate declines most operators, so each graph starts with one that it has taken.
    is_selective: bool = False

    @property
    def is_aimed(self) -> bool:
        return self.is_selective or bool(self.aim)

    def choose(self, random: Random, before: str, attributes: Mapping[str, int]) -> str:
        """Draws the next node's operator. `attributes` says how many each has."""
        wanted = self.wanted(attributes)
        ops = list(attributes) if not wanted or (before and random.random() < _EXPLORING) else wanted
        return random.choices(ops, [self.worth(before, op, attributes[op]) for op in ops])[0]

    def wanted(self, ops: Collection[str]) -> list[str]:
        """Returns those of the operators that a graph should start with, if there are any such."""
        named = [op for op in ops if op in self.aim]
        return named or [op for op in ops if self.is_selective and self.taken["", op]]

    def learn(self, offered: Iterable[Feature], taken: Iterable[Feature], failed: Iterable[str] = ()) -> None:
        self.offered.update(offered)
        self.taken.update(taken)
        self.failed.update(failed)

    def newest_first(
        self, proposals: Iterable[Proposal], node_of: Callable[[Proposal], Node], first: Spec
    ) -> list[Proposal]:
        """Orders proposals for one node by how many pairs of traits they would be the first to try.

        Those come last that have a trait with which the candidate has declined their operator every time.
        """

        def rank(node: Node) -> tuple[bool, int]:
            traits = node_features(node, first) if self.taken["", node.op] else ()
            is_declined = any(self.offered[each] >= _SURE and not self.taken[each] for each in traits)
            return is_declined, -len(trait_pairs(node, first) - self.pairs)

        return sorted(proposals, key=lambda each: rank(node_of(each)))

    def may_start(self, node: Node, first: Spec) -> bool:
        """Says whether a graph may start with it. An aimed one needs a node whose every trait is mostly taken."""
        if not (self.is_aimed and self.taken["", node.op]):
            return True
        shares = (self.taken[each] / max(1, self.offered[each]) for each in node_features(node, first))
        return min(shares, default=1) >= min(0.5, self.taken["", node.op] / self.offered["", node.op])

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


def node_features(node: Node, first: Spec | None) -> Iterator[Feature]:
    """Yields the kind of value that each attribute has, and the rank, dtype and size of the first input."""
    traits = {key: _kind(text) for key, text in node.op_attrs.items()}
    if first:
        size = "with a 1" if 1 in first.shape else "square" if len(set(first.shape[-2:])) == 1 else "uneven"
        traits.update({"its rank": str(len(first.shape)), "its dtype": first.dtype, "its size": size})
    return ((node.op, f"{key}={kind}") for key, kind in sorted(traits.items()))


def trait_pairs(node: Node, first: Spec | None) -> set[int]:
    return {zlib.crc32(repr(pair).encode()) for pair in combinations(node_features(node, first), 2)}


def _kind(text: str) -> str:
    """Words count one by one, as do 0 and 1. Other numbers count by their sign, and lists by whether they vary."""
    if text[:1].isalpha() or text in ("0", "1"):
        return text
    if "-" in text.replace("e-", ""):
        return "negative"
    return "uneven" if "," in text and len(set(attribute_numbers(text))) > 1 else "number"


def needs(node: Node) -> frozenset[str]:
    """What tells a node's defect from another: its operator, the attributes that it states, and their words."""
    stated = {key: text for key, text in node.op_attrs.items() if key not in _INCIDENTAL}
    words = {key: text for key, text in stated.items() if text[:1].isalpha() and text.lower() not in ("true", "false")}
    return frozenset({node.op, *(f"{node.op} {key}" + f"={text}" * (key in words) for key, text in stated.items())})
