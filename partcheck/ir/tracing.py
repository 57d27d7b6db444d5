"""Follows the elements of a variable through the nodes that only rearrange or select them."""

from __future__ import annotations

import re
from itertools import zip_longest
from typing import Mapping, Sequence

import numpy as np

from partcheck.ir.blob import Array, Shape, Spec
from partcheck.ir.graph import Graph, Node, Tensor, attribute_numbers


def reaching(graph: Graph, specs: Mapping[Tensor, Spec], path: Sequence[tuple[int, int]], shape: Shape) -> Array:
    """Returns a mask of the elements that get to the end of a path of (reader, slot) pairs. In doubt, all do."""
    places = np.arange(Spec(shape, "").size).reshape(shape)
    mask = np.zeros(shape, bool)
    for (place, _), (reader, slot) in zip(path, path[1:]):
        result = graph.nodes[reader].inputs[slot]
        places = _moved(graph.nodes[place], result.output, places)
        if result not in specs or places.size != specs[result].size:
            break
        places = places.reshape(specs[result].shape)
    mask.flat[places.reshape(-1)] = True
    return mask


def _moved(node: Node, output: int, places: Array) -> Array:
    """Returns what one output holds of `places`, perhaps in another shape."""
    numbers = {key: attribute_numbers(text) for key, text in node.attrs.items()}
    if node.op == "SliceChannel":
        return np.array_split(places, numbers["num_outputs"][0], numbers.get("axis", (1,))[0])[output]
    if node.op == "slice_axis":
        axis = numbers["axis"][0]
        return places.take(np.arange(places.shape[axis])[slice(*numbers["begin"], *numbers["end"] or (None,))], axis)
    if node.op == "slice":
        entries = (re.findall(r"None|-?\d+", node.attrs.get(key, "")) for key in ("begin", "end", "step"))
        bounds = zip_longest(*([None if text == "None" else int(text) for text in each] for each in entries))
        return places[tuple(slice(*each) for each in bounds)]
    if node.op.endswith("transpose"):
        return places.transpose(numbers.get("axes") or None)
    if node.op == "SwapAxis":
        return places.swapaxes(*(numbers.get(key, (0,))[0] for key in ("dim1", "dim2")))
    return np.flip(places, numbers["axis"]) if node.op == "reverse" else places
