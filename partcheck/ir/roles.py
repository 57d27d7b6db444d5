"""What each variable is for, judged by the operator slot that reads it and never by its name."""

from __future__ import annotations

import re
from enum import Enum
from itertools import islice
from typing import Mapping, NamedTuple

from partcheck.ir import onnx_operators as onnx
from partcheck.ir import operators
from partcheck.ir.blob import DTYPES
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


class Kind(Enum):
    MASK = "mask"
    INDEX = "index"
    COORDINATES = "coordinates"  # An index for each axis.
    LENGTH = "length"
    TRANSCRIPT = "transcript"  # CTC's labels.
    ROIS = "rois"
    BOXES = "boxes"
    DETECTIONS = "detections"  # Rows with a class, a score and a box.
    OBJECTS = "objects"  # Rows with a class and a box.
    IMAGE_INFO = "image info"
    ANCHOR_SIZES = "anchor sizes"

    @property
    def is_uniform(self) -> bool:
        """Its elements all mean the same, so they stay valid wherever they are moved."""
        return self in (Kind.MASK, Kind.INDEX, Kind.LENGTH, Kind.ANCHOR_SIZES)


class Content(NamedTuple):
    """What a variable must hold for its reader to be valid and to have work to do. Noise would not serve."""

    kind: Kind
    #: The (reader, slot) pairs from the variable to the slot that decided the kind.
    path: tuple[tuple[int, int], ...]
    #: The paths to further tables that it indexes, as when each column holds another category.
    others: tuple[tuple[tuple[int, int], ...], ...] = ()

    def each(self) -> list[Content]:
        return [Content(self.kind, path) for path in (self.path, *self.others)]


class Use(NamedTuple):
    role: Role
    #: The node whose slot decided the role.
    reader: int | None
    #: None where any numbers serve.
    content: Content | None = None


_AFFINE = {1: Role.GAMMA, 2: Role.BETA}
_SLOTS: dict[str, dict[int, Role]] = {
    **{op: {1: Role.WEIGHT, 2: Role.BIAS} for op in operators.LINEAR},
    **{op: {**_AFFINE, 3: Role.MEAN, 4: Role.VARIANCE} for op in operators.BATCH_NORMS},
    **dict.fromkeys(["InstanceNorm", "LayerNorm", "GroupNorm"], _AFFINE),
    **{op: {1: Role.LABEL} for op in [*operators.LOSS_OUTPUTS, "softmax_cross_entropy"]},
    **{op: {1: Role.INDEX} for op in ["take", "pick", "batch_take", "gather_nd"]},
    **{op: {1: Role.LENGTH} for op in ["SequenceMask", "SequenceLast", "SequenceReverse"]},
    **{op: {2: Role.WEIGHT, 3: Role.BIAS} for op in ["_contrib_DeformableConvolution", "_npx_deformable_convolution"]},
    "Embedding": {0: Role.INDEX, 1: Role.TABLE},
    "one_hot": {0: Role.INDEX},
    "LeakyReLU": {1: Role.SLOPE},
    "IdentityAttachKLSparseReg": {1: Role.MEAN},
    "RNN": {1: Role.PACKED, 2: Role.STATE, 3: Role.STATE},
}
# A variable keeps its role through these: a binarised weight is still a weight.
_TRANSPARENT = frozenset(
    """sign Cast amp_cast _copy BlockGrad Reshape Flatten transpose SwapAxis SliceChannel squeeze expand_dims
    _rnn_param_concat""".split()
)

# Most numpy forms, such as `_npx_pick`, are aliases. MXNet replaces them as it loads a graph.
_CONTENT_SLOTS = {
    (op, slot): kind
    for kind, slot, ops in [
        (Kind.MASK, 0, "where _npi_where _npi_where_lscalar _npi_where_rscalar _npi_where_scalar2"),
        (Kind.MASK, 1, "masked_softmax masked_log_softmax _contrib_boolean_mask"),
        (Kind.MASK, 1, "_npi_boolean_mask_assign_scalar _npi_boolean_mask_assign_tensor"),
        (Kind.INDEX, 0, "_contrib_SparseEmbedding _unravel_index"),
        (Kind.INDEX, 1, "_contrib_index_copy _contrib_box_encode _npi_advanced_indexing"),
        (Kind.INDEX, 2, "fill_element_0index"),
        (Kind.COORDINATES, 0, "_ravel_multi_index"),
        (Kind.COORDINATES, 1, "gather_nd scatter_nd _npx_index_add _npx_index_update"),
        (Kind.COORDINATES, 2, "_scatter_set_nd"),
        (Kind.LENGTH, 1, "softmax log_softmax softmin"),
        (Kind.LENGTH, 2, "CTCLoss"),
        (Kind.LENGTH, 3, "CTCLoss"),
        (Kind.TRANSCRIPT, 1, "CTCLoss"),
        (Kind.ROIS, 1, "ROIPooling _contrib_ROIAlign _contrib_RROIAlign"),
        (Kind.ROIS, 1, "_contrib_PSROIPooling _contrib_DeformablePSROIPooling"),
        (Kind.BOXES, 0, "_contrib_box_iou _contrib_MultiBoxTarget"),
        (Kind.BOXES, 1, "_contrib_box_iou _contrib_box_decode"),
        (Kind.BOXES, 2, "_contrib_MultiBoxDetection _contrib_box_encode"),
        (Kind.BOXES, 3, "_contrib_box_encode"),
        (Kind.DETECTIONS, 0, "_contrib_box_nms"),
        (Kind.OBJECTS, 1, "_contrib_MultiBoxTarget"),
        (Kind.IMAGE_INFO, 2, "_contrib_Proposal _contrib_MultiProposal"),
    ]
    for op in ops.split()
}
_ROLE_KINDS = {Role.INDEX: Kind.INDEX, Role.LABEL: Kind.INDEX, Role.LENGTH: Kind.LENGTH}
# Every content passes through these. `numerics/contents.py` undoes what they do to its layout.
_REARRANGING = frozenset(
    """Cast amp_cast _copy BlockGrad Reshape Flatten squeeze expand_dims transpose SwapAxis Concat slice_axis tile
    broadcast_to broadcast_axis broadcast_like _np_copy _npi_copy _np_reshape _npx_reshape _np_squeeze _npi_squeeze
    _np_transpose _npi_transpose _npi_concatenate _npi_tile _np_broadcast_to _npi_broadcast_to""".split()
)
# Through these passes only a uniform content.
_SELECTING = _TRANSPARENT | {"slice", "slice_like", "reshape_like", "repeat", "_np_repeat", "reverse", "stack"}
_MOST_TABLES = 64
_LAYERS = operators.LINEAR | operators.BATCH_NORMS | {"RNN"}
# Gluon puts all of these on every parameter.
_GLUON_MARKS = {"__lr_mult__", "__wd_mult__", "__dtype__"}
_PRODUCTS = ("elemwise_mul", "broadcast_mul", "_npi_multiply")
_RANGES = ("_arange", "_npi_arange", "_contrib_arange_like")
_ORDERING = re.compile(r"(broadcast|_npi)?_(greater|lesser|less)(_equal)?")
_EQUALITY = re.compile(r"(broadcast|_npi)?_(not_)?equal")
_LOGICAL = re.compile(r"(broadcast_|_npi_|_)?logical_(and|or|xor|not)")
# Added to a score, this leaves it no share of a softmax. BERT's is the mildest in use.
_HUGE_NEGATIVE = -1e4
_MOST_PATHS = 1000


def variable_uses(graph: Graph) -> dict[str, Use]:
    if onnx.is_onnx(graph):
        return _onnx_uses(graph)
    readers = graph.readers()
    direct: dict[int, Use] = {}
    for place in reversed(range(len(graph.nodes))):
        for reader, slot in readers[place]:
            op = graph.nodes[reader].op
            if slot in _SLOTS.get(op, {}):
                direct.setdefault(place, Use(_SLOTS[op][slot], reader))
            elif op in _TRANSPARENT and reader in direct:
                direct.setdefault(place, direct[reader])
    contents, uses = _contents(graph, readers), {}
    constants = _constants(graph, direct)
    for place, node in graph.variables():
        use = direct.get(place) or Use(Role.CONSTANT if place in constants else Role.DATA, None)
        uses[node.name] = use._replace(content=next((c for c in contents[place] if _suits(c.kind, use.role)), None))
    return uses


def _onnx_uses(graph: Graph) -> dict[str, Use]:
    """A file says which inputs are data. What those must hold follows from the first slot that cares."""
    readers, uses = graph.readers(), {}
    for place, node in graph.variables():
        if onnx.CONSTANT in node.attrs:
            layers = [reader for reader, slot in readers[place] if graph.nodes[reader].op in onnx.LAYERS and slot == 1]
            uses[node.name] = Use(Role.WEIGHT if layers else Role.CONSTANT, next(iter(layers), None))
            continue
        is_whole = "float" not in DTYPES[int(node.attrs.get("__dtype__", 0))]
        found = []
        paths: list[tuple[tuple[int, int], ...]] = [(step,) for step in readers[place]]
        for path in islice(paths, _MOST_PATHS):  # It grows on the way.
            (reader, slot), op = path[-1], graph.nodes[path[-1][0]].op
            other = graph.nodes[graph.nodes[reader].inputs[slot - 1].node]
            if op in onnx.LOOKUPS and slot == 1:
                found.append(Content(Kind.INDEX, path))
            elif is_whole and op in onnx.ORDERINGS and not other.is_variable:
                found.append(Content(Kind.LENGTH, path))
            elif is_whole and op in onnx.MASKING and any(graph.nodes[step].op == "onnx::Cast" for step, _ in path):
                found.append(Content(Kind.MASK, path))
            elif op in onnx.CARRYING and not slot:
                paths += [(*path, step) for step in readers[reader]]
        content = min(found, key=lambda each: each.kind is Kind.MASK, default=None)
        uses[node.name] = Use(Role.INDEX if content and content.kind is Kind.INDEX else Role.DATA, None, content)
    return uses


def needs_own_input(op: str, slot: int) -> bool:
    """Whether just any tensor will not do there, as for an index or a variance."""
    return slot in _SLOTS.get(op, {}) or (op, slot) in _CONTENT_SLOTS


def takes_coordinates(node: Node) -> bool:
    return any(_CONTENT_SLOTS.get((node.op, slot)) is Kind.COORDINATES for slot in range(len(node.inputs)))


def origin(graph: Graph, place: int) -> int:
    """The node whose values `place` only rearranges or selects from."""
    while graph.nodes[place].op in _REARRANGING or graph.nodes[place].op in _SELECTING:
        place = graph.nodes[place].inputs[0].node
    return place


def _constants(graph: Graph, direct: Mapping[int, Use]) -> set[int]:
    """The variables that are marked as parameters. Data can carry a learning rate too, as from an AttrScope."""
    marks = {place: node.attrs.keys() for place, node in graph.variables() if place not in direct}
    sure = {place for place, keys in marks.items() if "__init__" in keys or keys >= _GLUON_MARKS}
    unsure = {place for place, keys in marks.items() if keys >= {"__lr_mult__", "__shape__"}} - sure
    if not unsure:
        return sure
    # Such a variable is data if a layer or an output would otherwise have none.
    data = (marks.keys() - sure - unsure) | {place for place, use in direct.items() if use.role.is_main_data}
    fed = graph.downstream(data, operators.value_inputs)
    needs = [*graph.heads, *(node.inputs[0] for _, node in graph.operators() if node.op in _LAYERS and node.inputs)]
    unfed = [tensor for tensor in needs if tensor.node not in fed]
    sources = (source for place in graph.producers(unfed) for source in graph.nodes[place].inputs)
    return sure | (unsure - {tensor.node for tensor in (*unfed, *sources)})


def _suits(kind: Kind, role: Role) -> bool:
    if kind is Kind.ANCHOR_SIZES:
        return role is Role.CONSTANT
    return role is Role.CONSTANT or not role.is_parameter


def _contents(graph: Graph, readers: list[list[tuple[int, int]]]) -> list[list[Content]]:
    """What each node's readers ask it to hold. A mask comes last, since an index out of range does more harm."""
    asked: list[list[Content]] = [[] for _ in graph.nodes]
    #: What a layer or a branch takes as its data. It may be tested for zero too, but it is no mask.
    signals: set[int] = set()
    for place in reversed(range(len(graph.nodes))):
        found: dict[Kind, Content] = {}
        for reader, slot in readers[place]:
            node, step = graph.nodes[reader], (reader, slot)
            own = _slot_kind(graph, readers, reader, slot)
            if own:
                _add(found, own, (step,))
            for kind, path, _ in (each for content in asked[reader] for each in content.each()):
                if kind is Kind.COORDINATES and node.op not in _REARRANGING:
                    kind = Kind.INDEX  # Of any of the axes.
                if _passes(kind, node, slot):
                    _add(found, kind, (step, *path))
            is_branch = node.op in ("where", "_npi_where") and slot > 0
            if is_branch or node.op in _LAYERS or (reader in signals and _passes(Kind.INDEX, node, slot)):
                signals.add(place)
        mask = found.pop(Kind.MASK, None)
        asked[place] = [*found.values(), *([mask] if mask and place not in signals else [])]
    return asked


def _add(found: dict[Kind, Content], kind: Kind, path: tuple[tuple[int, int], ...]) -> None:
    """Keeps the first path of each kind and, for indices, one to each further table."""
    first = found.setdefault(kind, Content(kind, path))
    if (
        kind is Kind.INDEX
        and len(first.others) < _MOST_TABLES
        and all(each.path[-1] != path[-1] for each in first.each())
    ):
        found[kind] = first._replace(others=(*first.others, path))


def _passes(kind: Kind, node: Node, slot: int) -> bool:
    if slot and node.op.endswith("_like"):
        return False
    is_selected = kind.is_uniform and node.op in _SELECTING
    return node.op in _REARRANGING or is_selected or (kind is Kind.MASK and _is_complement(node))


def _slot_kind(graph: Graph, readers: list[list[tuple[int, int]]], reader: int, slot: int) -> Kind | None:
    node = graph.nodes[reader]
    if (node.op, slot) in _CONTENT_SLOTS:
        return _CONTENT_SLOTS[node.op, slot]
    if node.op == "RNN" and node.flag("use_sequence_length") and slot == len(node.inputs) - 1:
        return Kind.LENGTH
    if slot in _SLOTS.get(node.op, {}):
        return _ROLE_KINDS.get(_SLOTS[node.op][slot])
    if _is_complement(node):  # Alone, it may as well invert a picture.
        return Kind.MASK if any(graph.nodes[after].op in _PRODUCTS for after, _ in readers[reader]) else None
    if node.op in ("_mul_scalar", "_npi_multiply_scalar"):
        return Kind.MASK if _scalar(node) <= _HUGE_NEGATIVE else None
    if _LOGICAL.fullmatch(node.op) or (node.op.endswith("_scalar") and _EQUALITY.match(node.op) and not _scalar(node)):
        return Kind.MASK
    is_ordering = _ORDERING.fullmatch(node.op)
    if len(node.inputs) != 2 or not (node.op in _PRODUCTS or is_ordering or _EQUALITY.fullmatch(node.op)):
        return None
    other = graph.nodes[origin(graph, node.inputs[1 - slot].node)].op
    if node.op in _PRODUCTS:
        return Kind.ANCHOR_SIZES if other in ("exp", "_npi_exp") else None
    return None if other not in _RANGES else Kind.LENGTH if is_ordering else Kind.INDEX


def _is_complement(node: Node) -> bool:
    return node.op in ("_rminus_scalar", "_npi_rsubtract_scalar") and _scalar(node) == 1


def _scalar(node: Node) -> float:
    try:
        return float(node.attrs["scalar"])
    except (KeyError, ValueError):  # MXNet says what is wrong, once it loads the graph.
        return float("nan")
