"""One wrong operator, attribute, edge, weight or size. A kind and an operator are drawn until the two fit."""

from ast import literal_eval
from collections.abc import Iterator
from dataclasses import replace
from math import prod
from random import Random

from mutants.editing import Editor, Original, Variant
from partcheck.ir import surgery
from partcheck.ir.graph import Node, Tensor, attribute_numbers

_ARITHMETIC = ("add", "sub", "mul", "div")
#: Operators that take the same inputs and attributes.
_FAMILIES = (
    [f"elemwise_{op}" for op in _ARITHMETIC] + ["_maximum", "_minimum"],
    [f"broadcast_{op}" for op in (*_ARITHMETIC, "mod", "maximum", "minimum")],
    [f"broadcast_{op}" for op in ("equal", "not_equal", "greater", "greater_equal", "lesser_equal")],
    [f"_{op}_scalar" for op in ("plus", "minus", "rminus", "mul", "div", "rdiv", "maximum", "minimum")],
    [f"_{op}_scalar" for op in ("greater", "greater_equal", "lesser", "not_equal")],
    ["sum", "mean", "max", "min", "prod"],
    ["softmax", "log_softmax", "softmin"],
    ["argmax", "argmin"],
    ["sort", "argsort"],
    ["zeros_like", "ones_like"],
    ["Convolution", "Deconvolution"],
    ["SequenceMask", "SequenceReverse"],
)
#: Functions of one value, any of which may stand in for another.
_POINTWISE: tuple[tuple[str, dict[str, str]], ...] = (
    *((op, {}) for op in "relu sigmoid hard_sigmoid tanh softsign erf exp expm1 log1p abs sqrt square".split()),
    *(("Activation", {"act_type": kind}) for kind in ("relu", "softrelu")),
    *(("LeakyReLU", {"act_type": kind, "slope": "0.01"}) for kind in ("leaky", "elu", "gelu")),
    ("clip", {"a_min": "0", "a_max": "6"}),
)
_WORDS = (
    ["relu", "sigmoid", "tanh", "softrelu", "softsign"],
    ["leaky", "elu", "selu", "gelu"],
    ["max", "avg", "sum"],
    ["valid", "full"],
    ["constant", "edge", "reflect"],
    ["corner", "center"],
    ["clip", "wrap"],
    ["indices", "value"],
    ["instance", "channel"],
    ["training", "always"],
    ["float32", "float16", "int32", "int64"],
)
#: Attributes that a file may leave out, with their defaults.
_UNSTATED = {
    **{op: {"temperature": "1.0"} for op in ("softmax", "log_softmax")},
    **{op: {"exclude": "False"} for op in ("sum", "mean", "max")},
    "BatchNorm": {"axis": "1", "eps": "0.001", "fix_gamma": "True"},
    "Dropout": {"mode": "training"},
    "L2Normalization": {"mode": "instance"},
    "Pooling": {"count_include_pad": "True", "pooling_convention": "valid"},
    "SequenceMask": {"value": "0.0"},
    "batch_dot": {"transpose_a": "False", "transpose_b": "False"},
    "take": {"mode": "clip"},
    "topk": {"is_ascend": "False", "ret_typ": "indices"},
    "_contrib_BilinearResize2D": {"align_corners": "True"},
    "_contrib_ROIAlign": {"aligned": "False"},
    "_contrib_box_nms": {"in_format": "corner", "out_format": "corner", "background_id": "-1"},
}
#: They are real numbers even where a file has a whole one.
_REAL = ("scalar", "a_min", "a_max", "knorm", "clip")


def mutate(original: Original, random: Random) -> Variant:
    """MXNet may yet reject it, and it may compute what the original does."""
    places = [place for place, _ in original.graph.operators()]
    while True:
        kind = random.choice([_operator, _attribute, _edge, _weight, _size])
        variant = kind(Editor(original, random), place := random.choice(places))
        if variant and (variant.weights or variant.graph != original.graph):
            node = original.graph.nodes[place]
            description = f"{node.name} ({node.op}): {variant.description}"
            return replace(variant, description=description, change=kind.__name__.lstrip("_"))


def _operator(edit: Editor, place: int) -> Variant | None:
    graph, specs, node = edit.original.graph, edit.original.specs, edit.nodes[place]
    passed_on = [source for source in node.inputs if specs[source] == specs[Tensor(place)]]
    others = list(_substitutes(edit, node))
    if passed_on and edit.random.randrange(min(len(others), 3) + 1) == 0:
        source = edit.random.choice(passed_on)
        bypassed = surgery.rerouted(graph, {Tensor(place): source})
        return Variant(bypassed, (place,), f"dropped for its input {graph.label(source)}", {})
    if not others:
        return None
    description, edit.nodes[place] = edit.random.choice(others)
    return edit.variant((place,), f"becomes {description}")


def _substitutes(edit: Editor, node: Node) -> Iterator[tuple[str, Node]]:
    for family in _FAMILIES:
        yield from ((op, replace(node, op=op)) for op in family if node.op in family and op != node.op)
    if node.op in dict(_POINTWISE):
        for op, attrs in _POINTWISE:
            yield " ".join([op, *attrs.values()]), replace(node, op=op, attrs=attrs)
    if node.op in ("BatchNorm", "InstanceNorm", "LayerNorm"):
        for op in sorted({"InstanceNorm", "LayerNorm"} - {node.op}):
            attrs = {"eps": node.attrs.get("eps", "1e-3"), **({"axis": "1"} if op == "LayerNorm" else {})}
            yield op, Node(op, node.name, node.inputs[:3], attrs)
    if node.op == "softmax":
        powers = edit("exp", node.inputs[0])
        total = edit("sum", powers, axis=node.attrs.get("axis", -1), keepdims=True)
        yield "a softmax that overflows", Node("broadcast_div", node.name, (powers, total))


def _attribute(edit: Editor, place: int) -> Variant | None:
    node = edit.nodes[place]
    attrs = _UNSTATED.get(node.op, {}) | node.op_attrs
    # MXNet believes `num_args`, and reads inputs that are not there.
    if not (keys := sorted(attrs.keys() - {"num_args"})):
        return None
    key = edit.random.choice(keys)
    if not (values := sorted({str(value) for value in _other_values(key, attrs[key])} - {attrs[key]})):
        return None
    value = edit.random.choice(values)
    edit.nodes[place] = replace(node, attrs={**node.attrs, key: value})
    return edit.variant((place,), f"{key} {value} for {attrs[key]}")


def _other_values(key: str, text: str) -> Iterator[object]:
    try:
        value = literal_eval(text)
    except (ValueError, SyntaxError):
        yield from (word for words in _WORDS if text in words for word in words)
        return
    if isinstance(value, bool):
        yield not value
    elif isinstance(value, float) or key in _REAL:
        near = [value * factor for factor in (-1, 0, 0.01, 0.5, 0.9, 1.1, 2, 100)] if value else [-1, 1e-3, 0.1, 1]
        yield from (f"{other:g}" for other in near if other != value)
    elif isinstance(value, int):
        yield from (value - 1, value + 1, value * 2, value // 2, 0, -1)
    elif isinstance(value, tuple) and all(isinstance(entry, int) for entry in value):
        for step in (-1, 1):
            yield tuple(entry + step for entry in value)
            yield from ((*value[:at], value[at] + step, *value[at + 1 :]) for at in range(len(value)))
        yield from ((*value[:at], value[at + 1], value[at], *value[at + 2 :]) for at in range(len(value) - 1))


def _edge(edit: Editor, place: int) -> Variant | None:
    """An input comes from another tensor of its shape. If the node reads that one too, the two may change places."""
    graph, specs, node = edit.original.graph, edit.original.specs, edit.nodes[place]
    if not node.inputs:
        return None
    slot, inputs = edit.random.randrange(len(node.inputs)), list(node.inputs)
    old, later = inputs[slot], graph.downstream([place], lambda reader: reader.inputs)
    if not (others := [t for t in sorted(specs) if specs[t] == specs[old] and t != old and t.node not in later]):
        return None
    new = edit.random.choice(others)
    description = f"input {slot} reads {graph.label(new)} for {graph.label(old)}"
    if new in inputs and edit.random.random() < 0.5:
        inputs[inputs.index(new)], description = old, f"inputs {graph.label(old)} and {graph.label(new)} swapped"
    inputs[slot] = new
    edit.nodes[place] = replace(node, inputs=tuple(inputs))
    return edit.variant((place,), description)


def _weight(edit: Editor, place: int) -> Variant | None:
    """Changes up to three rows or elements of a weight. The first and the last are likelier than the rest."""
    random, inputs = edit.random, edit.nodes[place].inputs
    if not (weights := [source for source in inputs if edit.nodes[source.node].name in edit.original.weights]):
        return None
    source = random.choice(weights)
    name, old, unit = edit.nodes[source.node].name, edit.values(source), random.choice(["rows", "elements"])
    new = old.reshape(len(old) if unit == "rows" and old.ndim > 1 else old.size, -1).copy()
    likely = [0, len(new) - 1, *random.choices(range(len(new)), k=3)]
    chosen = sorted(set(random.sample(likely, random.randint(1, 3))))
    new[chosen] *= (factor := random.choice([0, -1, 2, 1.1, 1.01, 1.002]))
    if (new.ravel() == old.ravel()).all():
        return None
    edit.weight(name, new.reshape(old.shape))
    return edit.variant((place,), f"{unit if old.ndim > 1 else 'elements'} {chosen} of {name} times {factor}")


def _size(edit: Editor, place: int) -> Variant | None:
    """Bakes the stated size into a node, as a converter might."""
    if not (others := list(_baked(edit, place))):
        return None
    description, edit.nodes[place] = edit.random.choice(others)
    return edit.variant((place,), description)


def _baked(edit: Editor, place: int) -> Iterator[tuple[str, Node]]:
    node, shape = edit.nodes[place], edit.shape(Tensor(place))
    is_reshape = node.op in ("Flatten", "Reshape")
    if is_reshape or Tensor(place) in edit.original.graph.heads:
        source = node.inputs[0] if is_reshape else edit.add(replace(node, name=f"{node.name}_free"))
        for axis in range(len(shape)):
            fixed = str((*shape[:axis], -1, *shape[axis + 1 :]))
            yield f"reshapes to {fixed}", Node("Reshape", node.name, (source,), {"shape": fixed})
    if node.op == "Pooling" and node.flag("global_pool"):
        kernel = str(edit.shape(node.inputs[0])[2:])
        attrs = {"pool_type": node.attrs["pool_type"], "kernel": kernel, "stride": kernel}
        yield f"kernel {kernel} for global_pool", replace(node, attrs=attrs)
    if node.attrs.get("pooling_convention") == "full" and not node.flag("global_pool"):
        attrs = {key: value for key, value in node.attrs.items() if key != "pooling_convention"}
        yield "loses its pooling_convention", replace(node, attrs=attrs)
    if node.op == "mean":
        count = prod(edit.shape(node.inputs[0])[axis] for axis in attribute_numbers(node.attrs["axis"]))
        total = edit("sum", *node.inputs, **node.op_attrs)
        yield f"a sum divided by {count}", Node("_div_scalar", node.name, (total,), {"scalar": str(count)})
    if node.op in ("mean", "sum", "max", "slice_like"):
        ends = shape if node.op == "slice_like" else edit.shape(node.inputs[0])
        # An end beyond the axis is clipped, so only a larger input loses anything.
        cut = edit("slice", node.inputs[0], begin=(0,) * len(ends), end=ends)
        yield f"reads no further than {ends}", replace(node, inputs=(cut, *node.inputs[1:]))
