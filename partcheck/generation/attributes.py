"""Proposes values for an operator's attributes, from their declared types and their names. Inference picks."""

from __future__ import annotations

import re
from random import Random
from typing import Mapping

from partcheck.generation.taste import GeneratorWeights
from partcheck.ir.bfloat16 import BFLOAT16
from partcheck.ir.blob import Shape
from partcheck.ir.schema import LEFT_ALONE, Attribute, Schema
from partcheck.ir.widths import WIDTHS

_WINDOW = re.compile(r"kernel|stride|dilate|pad|adj")
_AXIS = re.compile(r"(.*_)?ax[ie]s|dim\d?")
_OTHER_SPELLINGS = {"True": ("1", "true"), "False": ("0", "false")}
_USUAL_STATED = 2.5


class Proposer:
    def __init__(self, random: Random, taste: GeneratorWeights, schema: Schema, shape: Shape) -> None:
        """`shape` is that of the first input."""
        self._random, self._taste, self._schema, self._shape = random, taste, schema, shape
        self._rank = len(shape)
        self._sliced = random.randint(1, self._rank)

    def attrs(self) -> dict[str, str]:
        open_ones = self._open_ones()
        share = self._random.uniform(0.2, 2) * min(0.5, _USUAL_STATED / max(1, len(open_ones)))
        chosen = [each for each in open_ones if each.default is None or self._random.random() < share]
        texts = {each.name: self._text(each) for each in chosen if each.name != self._schema.count_key}
        return {key: text for key, text in texts.items() if text}

    def one_changed(self, attrs: Mapping[str, str]) -> dict[str, str]:
        """Returns these attributes with another value for one of them, if the operator has any to change."""
        free = [each for each in self._open_ones() if each.name not in (self._schema.count_key, *WIDTHS)]
        texts = zip(free, map(self._text, free))
        changes = [{each.name: text} for each, text in texts if text and text != attrs.get(each.name, each.default)]
        return {**attrs, **self._random.choice(changes or [{}])}

    def _open_ones(self) -> list[Attribute]:
        return [each for each in self._schema.attributes if not LEFT_ALONE.fullmatch(each.name)]

    def _text(self, attribute: Attribute) -> str:
        pick, kind = self._random.choice, attribute.kind
        if kind in ("choice", "bool"):
            # Most processors cannot run bfloat16, which would end the campaign.
            words = [word for word in attribute.choices or _OTHER_SPELLINGS if word != BFLOAT16]
            counts = [self._taste.offered[self._schema.op, f"{attribute.name}={word}"] for word in words]
            word = self._random.choices(words, [1 / (1 + count) for count in counts])[0]
            return pick(_OTHER_SPELLINGS[word]) if kind == "bool" and self._chance(0.2) else word
        if attribute.default == "None" and self._chance(0.1):
            return "None"
        if kind in ("ints", "floats"):
            values = self._integers(attribute.name) if kind == "ints" else self._reals(attribute.default or "")
            return str(list(values)) if self._chance(0.1) else str(tuple(values))
        return (
            str(self._integer(attribute.name)) if kind == "int" else str(self._real(attribute.name)) * (kind == "float")
        )

    def _chance(self, probability: float) -> bool:
        return self._random.random() < probability

    def _axis(self) -> int:
        return self._random.randrange(self._rank) - self._rank * self._chance(0.35)

    def _integer(self, name: str) -> int:
        if _AXIS.fullmatch(name):
            return self._axis()
        if re.search("begin|index|_id|start", name):
            return self._random.choice([0, 0, 1, 2, -1])
        return self._random.choice([1, 2, 2, 3, 3, 4, 5, *self._shape[1:2], *[-1] * (name in ("end", "topk"))])

    def _real(self, name: str) -> float:
        if "eps" in name:
            return self._random.choice([1e-5, 1e-3, 0.1])
        is_share = re.search("thresh|momentum|scale|^p$", name)
        return self._random.choice([0.1, 0.5, 0.8, 1] if is_share else [0, 0.1, 0.5, 1, 1.5, 2, 3, -0.5, -1, -2])

    def _reals(self, default: str) -> list[float]:
        length = default.count(",") + 1 if self._chance(0.7) else self._random.randint(1, 3)
        return [self._random.choice([0.2, 0.5, 1.0, 2.0]) for _ in range(length)]

    def _integers(self, name: str) -> list[int | None]:
        random, rank = self._random, self._rank
        if _WINDOW.fullmatch(name):
            lengths = (0, 1, 1, 2) if name in ("pad", "adj") else (1, 2, 2, 3)
            return [random.choice(lengths) for _ in range(max(1, rank - 2))]
        if _AXIS.fullmatch(name):
            axes = random.sample(range(rank), random.choice([1, rank, random.randint(1, rank)]))
            return [axis - rank * self._chance(0.2) for axis in axes]
        if name in ("begin", "end", "step"):
            choices = {"begin": (0, 0, 1, None, -2), "end": (None, None, -1, 2, 3), "step": (1, 1, 2, None, -1)}[name]
            return [random.choice(choices) for _ in range(self._sliced)]
        if name == "pad_width":
            return [0, 0, 0, 0, *(random.randint(0, 2) for _ in range(2 * rank - 4))]
        if name == "shape" and self._chance(0.8):
            return list(self._like_the_input())
        return [random.randint(1, 4) for _ in range(random.choice([1, 2, 2, rank]))]

    def _like_the_input(self) -> list[int]:
        """The same elements in another shape, perhaps by MXNet's codes, or the axes of length 1 widened."""
        random, shape = self._random, list(self._shape)
        if 1 in shape and self._chance(0.5):
            return [random.randint(2, 3) if length == 1 else random.choice([0, length]) for length in shape]
        at = random.randrange(self._rank)
        codes = [
            [-1],
            [-2],
            [-3, -2],
            [-3, 0],
            [-4, 1, -1, -2],
            [1, -1],
            [0, -1],
            random.sample(shape[at:], self._rank - at),
        ]
        return [*(random.choice([0, length]) for length in shape[:at]), *random.choice(codes)]
