"""The models that are mutated, and each one's share of the runs."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from mutants import networks
from mutants.networks import Data, Draw
from partcheck.formats.checkpoint import Model
from partcheck.ir import surgery
from partcheck.ir.graph import Graph, Node, Tensor, attribute_numbers
from partcheck.models.zoo import open_model
from partcheck.runtime.session import Session

_SLIM_WIDTH = 16
_ONE_BLOCK_IN = 8


@dataclass(frozen=True)
class Subject:
    name: str
    #: A name in the zoo, or what builds the graph.
    source: str | Callable[[], Graph]
    data: Callable[[Draw], Data]
    #: The batch size that the user states.
    batch: int
    share: float

    def open(self, session: Session) -> Model:
        if callable(self.source):
            return Model(self.name, self.source())
        model = open_model(session, self.source)
        return replace(model, graph=_shortened(_narrowed(model)))

    def sample(self, seed: int = 0) -> Data:
        return self.data(Draw(np.random.default_rng(seed), self.batch))

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: array.shape for name, array in self.sample().items()}


def _scene(draw: Draw) -> Data:
    return {"data": draw.picture(64)}


def _narrowed(model: Model) -> Graph:
    """Every convolution before a BatchNorm gets the same few channels. A detector's head stays as it is."""
    graph, changed = model.graph, dict[int, Node]()
    for place, node in graph.variables():
        if node.name not in model.weights:
            changed[place] = replace(node, attrs={k: v for k, v in node.attrs.items() if k != "__shape__"})
    for place in (node.inputs[0].node for node in graph.nodes if node.op == "BatchNorm"):
        layer = graph.nodes[place]
        groups = 1 if layer.attrs.get("num_group", "1") == "1" else _SLIM_WIDTH
        changed[place] = replace(layer, attrs={**layer.attrs, "num_filter": str(_SLIM_WIDTH), "num_group": str(groups)})
    return surgery.with_nodes(graph, changed)


def _shortened(graph: Graph) -> Graph:
    """Skips most blocks of convolution, BatchNorm and activation that keep the picture's size."""
    blocks, skipped = [], dict[Tensor, Tensor]()
    for place, node in graph.operators():
        if node.op in ("Activation", "LeakyReLU") and (norm := graph.nodes[node.inputs[0].node]).op == "BatchNorm":
            layer = graph.nodes[norm.inputs[0].node]
            if set(attribute_numbers(layer.attrs.get("stride", ""))) <= {1}:
                blocks.append((Tensor(place), layer.inputs[0]))
    for number, (output, source) in enumerate(blocks):
        if number % _ONE_BLOCK_IN:
            skipped[output] = skipped.get(source, source)
    return surgery.rerouted(graph, skipped)


SUBJECTS = (
    Subject("yolo", "gluoncv:yolo3_mobilenet0.25_voc", _scene, batch=1, share=0.06),
    Subject("ssd", "gluoncv:ssd_300_mobilenet0.25_voc", _scene, batch=1, share=0.04),
    Subject("centernet", "gluoncv:center_net_resnet18_v1b_voc", _scene, batch=1, share=0.05),
    Subject("boxhead", networks.box_head, networks.regions, batch=1, share=0.12),
    Subject("mobile", networks.mobile_classifier, networks.picture, batch=1, share=0.12),
    Subject("inception", networks.inception_classifier, networks.picture, batch=2, share=0.11),
    Subject("segmenter", networks.segmenter, networks.picture, batch=1, share=0.11),
    Subject("transformer", networks.transformer, networks.masked_sequences, batch=2, share=0.14),
    Subject("lstm", networks.language_model, networks.words_and_states, batch=2, share=0.12),
    Subject("ranker", networks.ranker, networks.queries, batch=3, share=0.13),
)
