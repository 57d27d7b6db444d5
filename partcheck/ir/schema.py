"""An operator's inputs and attributes, read from the text in which MXNet declares them."""

from __future__ import annotations

import re
from typing import Iterable, Mapping, NamedTuple

#: The attributes that say where or how fast to compute, or belong to a fused or quantised node.
LEFT_ALONE = re.compile(r"ctx|workspace|cudnn_.*|.*_calib_range|mkldnn_off")
_UNSET = ("", "None", "()", "[]")


class Attribute(NamedTuple):
    name: str
    #: "bool", "int", "float", "ints", "floats", "choice" or "text".
    kind: str
    #: None if it must be given.
    default: str | None
    choices: tuple[str, ...] = ()

    def usual_spelling(self, text: str) -> str:
        """As Python would print the value."""
        text = text.strip()
        if self.kind == "bool" and text != "None":
            return str(text.lower() in ("1", "true"))
        if self.kind in ("ints", "floats") and text != "None":
            entries = re.findall(r"None|[-+.\de]+", text)
            return f"({', '.join(entries)}{',' * (len(entries) == 1)})"
        return text


class Schema(NamedTuple):
    op: str
    inputs: tuple[str, ...]
    attributes: tuple[Attribute, ...]
    #: It takes any number of inputs, and this attribute, if any, says how many.
    is_variadic: bool = False
    count_key: str = ""

    def spelled_out(self, given: Mapping[str, str]) -> dict[str, str]:
        """Every attribute that has a value, defaults included, in its usual spelling."""
        texts = {
            each.name: each.usual_spelling(given.get(each.name, each.default or ""))
            for each in self.attributes
            if each.name in given or each.default
        }
        return {key: text for key, text in {**given, **texts}.items() if text not in _UNSET}


def parse_schema(op: str, declared: Iterable[tuple[str, str]], count_key: str) -> Schema:
    """`declared` has each name with a type such as `int, optional, default='1'`."""
    declared = list(dict(declared).items())
    inputs = {name: text for name, text in declared if text.startswith(("NDArray", "Symbol"))}
    attributes = tuple(_attribute(name, text) for name, text in declared if name not in inputs)
    return Schema(op, tuple(inputs), attributes, any(text.endswith("[]") for text in inputs.values()), count_key)


def _attribute(name: str, text: str) -> Attribute:
    declared, has_default, default = text.partition("default=")
    choices = tuple(re.findall(r"'([^']*)'", declared))
    kinds = (
        ("choice", "{"),
        ("bool", "boolean"),
        ("floats", "tuple of <(float|double)"),
        ("ints", "Shape|tuple|, "),
        ("int", "int|long|unsigned|size_t"),
        ("float", "float|double|real_t"),
    )
    kind = next((kind for kind, start in kinds if re.match(start, declared)), "text")
    return Attribute(name, kind, default.strip("'") if has_default else None, choices)
