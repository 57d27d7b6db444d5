"""Single faults of the kinds that backends commit, planted in a real model."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from random import Random

from partcheck.ir import operators, surgery
from partcheck.ir.blob import Blob
from partcheck.ir.graph import Graph, Node, Tensor, attribute_numbers
from partcheck.models.feeds import Feeds


@dataclass(frozen=True)
class Planted:
    places: tuple[int, ...]
    graph: Graph
    weights: Mapping[str, Blob] = field(default_factory=dict)


class Planter:
    """Each method plants one fault at a random place, or returns None if the model has no place for it."""

    def __init__(self, feeds: Feeds, random: Random) -> None:
        self._feeds, self._graph, self._random = feeds, feeds.model.graph, random
        # A layer whose values nothing reads cannot be wrong.
        self._used = {tensor.node for tensor in operators.read_tensors(self._graph)}

    def kinds(self) -> dict[str, Callable[[], Planted | None]]:
        return {
            "eps 1e-3 for 1e-5": self.eps,
            "two weights swapped": self.swapped_weights,
            "weight rounded to float16": self.rounded_weight,
            "activation dropped": self.dropped_activation,
            "wrong pad": self.wrong_pad,
            "wrong slope": self.wrong_slope,
            "one wrong channel": self.wrong_channel,
            "wrong border": self.wrong_border,
        }

    def eps(self) -> Planted:
        nodes = self._graph.nodes
        place = self._random.choice(
            [p for p in self._places("BatchNorm") if float(nodes[p].attrs.get("eps", 1e-3)) < 1e-4]
        )
        return Planted((place,), surgery.with_attrs(self._graph, place, eps=1e-3))

    def swapped_weights(self) -> Planted:
        layers = {place: self._weight(place) for place in self._places("Convolution")}
        pairs = [(a, b) for a in layers for b in layers if a < b and layers[a][1].spec == layers[b][1].spec]
        first, second = self._random.choice(pairs)
        weights = {layers[first][0]: layers[second][1], layers[second][0]: layers[first][1]}
        return Planted((first, second), self._graph, weights)

    def rounded_weight(self) -> Planted:
        place = self._random.choice(self._places("Convolution"))
        name, blob = self._weight(place)
        return Planted((place,), self._graph, {name: Blob.of(blob.load().astype("float16").astype("float32"))})

    def dropped_activation(self) -> Planted:
        place = self._random.choice(self._places("Activation") + self._places("LeakyReLU"))
        passed_on = replace(self._graph.nodes[place], op="_mul_scalar", attrs={"scalar": "1"})
        return Planted((place,), surgery.with_nodes(self._graph, {place: passed_on}))

    def wrong_slope(self) -> Planted | None:
        if not (places := self._places("LeakyReLU")):
            return None
        place = self._random.choice(places)
        return Planted((place,), surgery.with_attrs(self._graph, place, slope=0.125))

    def wrong_channel(self) -> Planted:
        """One output channel's weights are 10% too large."""
        place = self._random.choice(self._places("Convolution"))
        name, blob = self._weight(place)
        weight = blob.load().copy()
        weight[self._random.randrange(len(weight))] *= 1.1
        return Planted((place,), self._graph, {name: Blob.of(weight)})

    def wrong_pad(self) -> Planted:
        """All the padding goes after the picture, as TensorFlow's would."""
        return self._padded_outside("constant", lambda pad: (0, 2 * pad))

    def wrong_border(self) -> Planted:
        """The border repeats the edge, in place of zeros."""
        return self._padded_outside("edge", lambda pad: (pad, pad))

    def _padded_outside(self, mode: str, sides: Callable[[int], tuple[int, int]]) -> Planted:
        pads = {p: attribute_numbers(self._graph.nodes[p].attrs.get("pad", "")) for p in self._places("Convolution")}
        place = self._random.choice([place for place, pad in pads.items() if any(pad)])
        node, widths = self._graph.nodes[place], (0, 0, 0, 0, *sides(pads[place][0]), *sides(pads[place][1]))
        padding = Node("Pad", "planted_pad", node.inputs[:1], {"mode": mode, "pad_width": str(widths)})
        inputs = (Tensor(len(self._graph.nodes)), *node.inputs[1:])
        unpadded = replace(node, inputs=inputs, attrs={**node.attrs, "pad": "(0, 0)"})
        return Planted((place,), surgery.with_nodes(self._graph, {place: unpadded}, [padding]))

    def _places(self, op: str) -> list[int]:
        return [place for place, node in self._graph.operators() if node.op == op and place in self._used]

    def _weight(self, place: int) -> tuple[str, Blob]:
        name = self._graph.label(self._graph.nodes[place].inputs[1])
        return name, self._feeds.weights[name]
