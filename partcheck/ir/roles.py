"""What each variable is for, judged by the operator slot that reads it and never by its name."""

from __future__ import annotations

from enum import Enum
from typing import NamedTuple

from partcheck.ir import operators
from partcheck.ir.graph import Graph, Node


class Role(Enum):
    WEIGHT = "weight"
    BIAS = "bias"
    GAMMA = "gamma"
    BETA = "beta"
    MEAN = "mean"
    VARIANCE = "variance"
    SLOPE = "slope"
    TABLE = "table"
    PACKED = "packed"  # All the weights of a fused RNN.
    CONSTANT = "constant"  # Declared as a parameter, but read by no slot that says more.
    DATA = "data"
    STATE = "state"
    LABEL = "label"
    INDEX = "index"
    LENGTH = "length"

    @property
    def is_parameter(self) -> bool:
        return self not in (Role.DATA, Role.STATE, Role.LABEL, Role.INDEX, Role.LENGTH)

    @property
    def is_main_data(self) -> bool:
        """What the model is for, unlike the labels, lengths and first states that go with it."""
        return self in (Role.DATA, Role.INDEX)


class Use(NamedTuple):
    role: Role
    #: The node whose slot decided the role.
    reader: int | None


_AFFINE = {1: Role.GAMMA, 2: Role.BETA}
_SLOTS: dict[str, dict[int, Role]] = {
    **{op: {1: Role.WEIGHT, 2: Role.BIAS} for op in operators.LINEAR},
    **{op: {**_AFFINE, 3: Role.MEAN, 4: Role.VARIANCE} for op in operators.BATCH_NORMS},
    **dict.fromkeys(["InstanceNorm", "LayerNorm", "GroupNorm"], _AFFINE),
    **{op: {1: Role.LABEL} for op in [*operators.LOSS_OUTPUTS, "softmax_cross_entropy"]},
    **{op: {1: Role.INDEX} for op in ["take", "pick", "batch_take", "gather_nd"]},
    **{op: {1: Role.LENGTH} for op in ["SequenceMask", "SequenceLast", "SequenceReverse"]},
    "_contrib_DeformableConvolution": {2: Role.WEIGHT, 3: Role.BIAS},
    "Embedding": {0: Role.INDEX, 1: Role.TABLE},
    "one_hot": {0: Role.INDEX},
    "LeakyReLU": {1: Role.SLOPE},
    "RNN": {1: Role.PACKED, 2: Role.STATE, 3: Role.STATE},
}
# A variable keeps its role through these: a binarised weight is still a weight.
_TRANSPARENT = frozenset(
    """sign Cast amp_cast _copy BlockGrad Reshape Flatten transpose SwapAxis SliceChannel squeeze expand_dims
    _rnn_param_concat""".split()
)


def variable_uses(graph: Graph) -> dict[str, Use]:
    readers = graph.readers()
    direct: dict[int, Use] = {}
    for place in reversed(range(len(graph.nodes))):
        for reader, slot in readers[place]:
            op = graph.nodes[reader].op
            if slot in _SLOTS.get(op, {}):
                direct.setdefault(place, Use(_SLOTS[op][slot], reader))
            elif op in _TRANSPARENT and reader in direct:
                direct.setdefault(place, direct[reader])
    return {node.name: direct.get(place) or Use(_declared_role(node), None) for place, node in graph.variables()}


def _declared_role(variable: Node) -> Role:
    # Gluon puts these on every parameter and on no data.
    return Role.CONSTANT if "__lr_mult__" in variable.attrs or "__init__" in variable.attrs else Role.DATA
