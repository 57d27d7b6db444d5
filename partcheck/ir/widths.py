"""Tells the attributes that only say how wide a layer is from those that say what it computes."""

from __future__ import annotations

from dataclasses import replace
from typing import Hashable

from partcheck.ir.graph import Node

WIDTHS = ("num_filter", "num_hidden", "input_dim", "output_dim")


def kind_without_width(node: Node) -> Hashable:
    sized = (*WIDTHS, *["num_group"] * is_depthwise(node))
    return replace(node, attrs={**node.attrs, **dict.fromkeys(sized, "")}).kind


def is_depthwise(node: Node) -> bool:
    return node.attrs.get("num_group", "1") == node.attrs.get("num_filter") != "1"
