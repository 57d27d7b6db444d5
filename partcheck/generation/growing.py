"""Grows a graph from any operators of a registry, one node at a time, keeping what inference accepts."""

from __future__ import annotations

from dataclasses import replace
from random import Random
from typing import Callable, Mapping, NamedTuple, Optional, Sequence

from partcheck.generation.attributes import Proposer
from partcheck.generation.taste import PROPOSALS, GeneratorWeights
from partcheck.ir import roles
from partcheck.ir.blob import Shape, Spec
from partcheck.ir.builder import Builder
from partcheck.ir.graph import Graph, Node, Tensor
from partcheck.ir.schema import Schema
from partcheck.ir.widths import WIDTHS


class Inferred(NamedTuple):
    #: None for each that stays unknown.
    inputs: list[Spec | None]
    outputs: list[Spec | None]


#: From a node and its first inputs. None if MXNet refuses them.
Infer = Callable[[Node, Sequence[Spec]], Optional[Inferred]]
_LENGTHS = (1, 2, 3, 3, 4, 4, 5, 6, 7, 8)
_RANKS = (1, 2, 2, 3, 3, 4, 4, 4, 4, 5)
# A hand-written kernel takes its fast path only on rows that are longer than its tile.
_LONG_ROWS = (9, 12, 17)
_SHARE_WITH_TWIN = 0.5
_MOST_ELEMENTS, _MOST_TRIES, _MOST_MISSES = 20_000, 40, 6


def grow(
    random: Random, taste: GeneratorWeights, schemas: Mapping[str, Schema], infer: Infer, pattern: Sequence[Node] = ()
) -> tuple[Graph | None, list[str]]:
    """Returns a graph, and the operators for which no valid node was found.

    With a `pattern`, it is that chain of nodes on a new input, with one attribute of one of them drawn anew.
    """
    grower = _Grower(random, taste, infer)
    missed: list[str] = []
    changed = random.randrange(len(pattern)) if pattern else None
    for place, node in enumerate(pattern):
        if not any(grower.follow(schemas[node.op], node, place == changed) for _ in range(_MOST_TRIES)):
            break
    # An aimed graph starts with what is known to be taken, so only its further nodes try something new.
    wanted = random.choice([1, 2, 2, 3, 3, 4, 5]) + taste.is_aimed
    ops = {op: len(schemas[op].attributes) for op in sorted(schemas)}
    while grower.size < (1 if pattern else wanted) and len(missed) < _MOST_MISSES:
        op = taste.choose(random, grower.last_op, ops)
        if not any(grower.add(schemas[op], is_late=attempt > _MOST_TRIES // 3) for attempt in range(_MOST_TRIES)):
            missed.append(op)
    if taste.is_selective and grower.size and random.random() < _SHARE_WITH_TWIN:
        for _ in range(_MOST_MISSES):
            if grower.add_twin(schemas):
                break
    graph = grower.graph()
    return graph if graph.input_names() else None, missed


class _Grower:
    def __init__(self, random: Random, taste: GeneratorWeights, infer: Infer) -> None:
        self._random, self._taste, self._infer, self._b = random, taste, infer, Builder()
        #: The tensors that any operator may read.
        self._open: dict[Tensor, Spec] = {}
        self._dtype = random.choices(["float32", "float64", "float16"], [92, 4, 4])[0]
        self.size, self.last_op = 0, ""

    def add(self, schema: Schema, is_late: bool) -> bool:
        """`is_late` gives up on joining the graph and on new pairs of traits, in favour of anything that is valid."""
        is_apart = is_late or roles.needs_own_input(schema.op, 0) or (self._taste.is_aimed and self._chance(0.3))
        source = None if is_apart else self._earlier()
        first, is_bold = self._spec_of(source), not is_late and (self.size or not self._taste.is_aimed)
        proposals = [self._proposed(schema, first) for _ in range(PROPOSALS if is_bold else 1)]
        return self._try(schema, self._taste.newest_first(proposals, lambda node: node, first)[0], source, first)

    def follow(self, schema: Schema, like: Node, changes: bool) -> bool:
        """Adds a small form of a model's node after the last one. If it `changes`, one attribute is drawn anew."""
        source = next(reversed(list(self._open)), None)
        first = self._spec_of(source)
        node, attrs = self._proposed(schema, first), like.op_attrs
        renewed = {each.name for each in schema.attributes if each.name in WIDTHS}
        if int(attrs.get("num_group", 1)) > max(_LENGTHS):  # A depthwise layer stays one.
            attrs.update(dict.fromkeys(("num_group", "num_filter"), str((*first.shape, 1)[1])))
            renewed.discard("num_filter")
        attrs = {key: text for key, text in attrs.items() if key not in renewed}
        attrs.update({key: text for key, text in node.attrs.items() if key in renewed})
        if changes:
            attrs = Proposer(self._random, self._taste, schema, first.shape).one_changed(attrs)
        return self._try(schema, replace(node, attrs=attrs), source, first)

    def add_twin(self, schemas: Mapping[str, Schema]) -> bool:
        """Repeats a node on the same input with one attribute changed, for a kernel that remembers the first."""
        like = self._random.choice([node for node in self._b.nodes if not node.is_variable])
        source = like.inputs[0] if like.inputs and like.inputs[0] in self._open else None
        schema, first = schemas[like.op], self._spec_of(source)
        attrs = Proposer(self._random, self._taste, schema, first.shape).one_changed(like.attrs)
        return attrs != like.attrs and self._try(
            schema, replace(self._proposed(schema, first), attrs=attrs), source, first
        )

    def _spec_of(self, source: Tensor | None) -> Spec:
        return self._open[source] if source else Spec(self._new_shape(), self._dtype)

    def _proposed(self, schema: Schema, first: Spec) -> Node:
        attrs = Proposer(self._random, self._taste, schema, first.shape).attrs()
        return Node(schema.op, f"{schema.op.strip('_').lower()}{len(self._b.nodes)}", attrs=attrs)

    def _try(self, schema: Schema, node: Node, source: Tensor | None, first: Spec) -> bool:
        """Adds the node if inference accepts it."""
        given = [first][: len(schema.inputs)]
        if schema.is_variadic:
            given += [self._beside(first) if self._chance(0.2) else first for _ in range(self._random.randint(0, 2))]
        if schema.is_variadic and schema.count_key:
            node = replace(node, attrs={**node.attrs, schema.count_key: str(len(given))})
        is_wasted = not (self.size or self._taste.may_start(node, first))
        found = None if is_wasted or self._taste.is_known(node) else self._completed(node, given)
        if found is None:
            return False
        specs, results = found
        inputs = [source if source and not slot else self._operand(schema, slot, s) for slot, s in enumerate(specs)]
        if specs[1:] == specs[:1] and not roles.needs_own_input(node.op, 1) and self._chance(0.3):
            inputs.reverse()  # A matcher may look for its producer on one side only.
        place = self._b.add(replace(node, inputs=tuple(inputs))).node
        self._open.update({Tensor(place, output): spec for output, spec in enumerate(results)})
        self.size, self.last_op = self.size + 1, node.op
        return True

    def graph(self) -> Graph:
        nodes, read = self._b.nodes, {source for node in self._b.nodes for source in node.inputs}
        results = [tensor for tensor in self._open if not nodes[tensor.node].is_variable]
        heads = [tensor for tensor in results if tensor not in read or self._chance(0.2)]
        if self._chance(0.1):
            self._random.shuffle(heads)
        if self._chance(0.05) and not self._taste.is_selective:  # MXNet itself confuses an extension's namesakes.
            self._b.nodes = [node if node.is_variable else replace(node, name="same") for node in nodes]
        return self._b.graph(*heads)

    def _completed(self, node: Node, given: list[Spec]) -> tuple[list[Spec], list[Spec]] | None:
        """All its inputs and outputs. Those inputs that inference cannot tell are proposed, one after the other."""
        while True:
            found = self._infer(node, given)
            if found is None:
                return None
            if len(given) >= len(found.inputs):
                results = [spec for spec in found.outputs if spec]
                is_small = all(0 < spec.size <= _MOST_ELEMENTS for spec in (*given, *results))
                return (given[: len(found.inputs)], results) if is_small and results == found.outputs != [] else None
            given = [*given, found.inputs[len(given)] or self._beside(given[0])]

    def _operand(self, schema: Schema, slot: int, spec: Spec) -> Tensor:
        """An earlier tensor gets several readers, and a later join then makes a diamond."""
        op, word = schema.op, "".join(schema.inputs[slot : slot + 1]) * self._chance(0.95)  # Names can matter.
        alike = [tensor for tensor, other in self._open.items() if other == spec]
        if alike and slot and not roles.needs_own_input(op, slot) and self._chance(0.4):
            return self._random.choice(alike)
        variable = self._b.data(f"input{len(self._b.nodes)}_{word}".rstrip("_"), *spec)
        if not roles.needs_own_input(op, slot):
            self._open[variable] = spec
        return variable

    def _earlier(self) -> Tensor | None:
        tensors = list(self._open)
        return None if not tensors else tensors[-1] if self._chance(0.65) else self._random.choice(tensors)

    def _new_shape(self) -> Shape:
        rank, side = self._random.choice(_RANKS), self._random.choice(_LENGTHS[1:])
        if self._chance(0.25):  # Equal lengths let a wrong axis pass every check of shapes.
            return (side,) * rank
        shape = tuple(self._random.choices(_LENGTHS, k=rank))
        is_long = self._taste.is_selective and self._chance(0.5)
        return (*shape[:-1], self._random.choice(_LONG_ROWS)) if is_long else shape

    def _beside(self, first: Spec) -> Spec:
        """A shape that often goes with the first input's: the same, one that broadcasts, a factor's, or boxes."""
        random, shape, other = self._random, first.shape, self._random.choice(_LENGTHS)
        shapes = [
            shape,
            shape,
            tuple(1 if self._chance(0.4) else length for length in shape),
            (*shape[:-2], shape[-1], other),
            (shape[-1], *self._new_shape()[:2]),
            shape[: random.randint(1, len(shape))],
            tuple(random.randint(1, length) for length in shape),
            (other, 5),
            self._new_shape(),
        ]
        return Spec(random.choice(shapes), first.dtype)

    def _chance(self, probability: float) -> bool:
        return self._random.random() < probability
