"""Defines graphs that the backend takes and its three models do not hold. They owe nothing to partcheck's generator."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from typing import Any

from kernels.models import Shape, conv, norm

Graphs = Iterator[tuple[str, Any, Shape]]
Layer = Callable[[Any, str], Any]
PICTURE = (2, 4, 9, 11)


def windows(sym: Any) -> Graphs:
    x, groupings = sym.var("data"), [(5, 1, (1, 1)), (4, 4, (1, 2)), (8, 4, (1, 1)), (2, 2, (2, 2))]
    for kernel in [(1, 1), (1, 3), (2, 2), (4, 3)]:
        layers: list[Any] = []
        for stride, pad in product([(1, 1), (2, 1), (3, 2)], [(0, 0), (1, 2)]):
            window = {"stride": stride, "pad": pad}
            for filters, groups, dilate in groupings:
                layers += [
                    conv(sym, x, f"conv{len(layers)}", filters, kernel, num_group=groups, dilate=dilate, **window)
                ]
            if pad[0] < kernel[0] and pad[1] < kernel[1]:
                layers += [sym.Pooling(x, kernel=kernel, pool_type=kind, **window) for kind in ("max", "avg")]
                layers += [sym.Pooling(x, kernel=kernel, pool_type="avg", count_include_pad=False, **window)]
        yield f"windows of {kernel}", sym.Group(layers), PICTURE


def ranks(sym: Any) -> Graphs:
    x = sym.var("data")
    for shape in [(5,), (3, 5), (3, 5, 2), (2, 1, 1, 3), (2, 3, 4, 5), (2, 3, 2, 4, 3)]:
        axes = range(-len(shape), len(shape))
        layers = [sym.softmax(x, axis=axis) for axis in axes] + [sym.Flatten(x)]
        layers += [sym.Concat(x, sym.clip(x, -1, 0.5), x, dim=axis) for axis in axes]
        layers += [norm(sym, x, f"norm{axis}", axis=axis) for axis in axes]
        if shape[1:]:
            layers += [sym.FullyConnected(x, num_hidden=3, flatten=flat, name=f"dense{flat}") for flat in (True, False)]
        if shape[2:]:
            layers += [sym.Pooling(x, global_pool=True, pool_type=kind) for kind in ("max", "avg")]
        yield f"data of shape {shape}", sym.Group(layers), shape


def chains(sym: Any) -> Graphs:
    """Yields each head with two further layers, and with the inner tensors read in several ways."""
    heads: dict[str, Layer] = {
        "the data": lambda x, name: x,
        "a convolution": lambda x, name: conv(sym, x, name, 4, (1, 1)),
        "a dense layer": lambda x, name: sym.FullyConnected(x, num_hidden=4, name=name),
        "an unflattened dense layer": lambda x, name: sym.FullyConnected(x, num_hidden=4, flatten=False, name=name),
        "a sum": lambda x, name: sym.elemwise_add(x, x, name=name),
    }
    tails: list[Layer] = [
        *(partial(norm, sym, axis=axis) for axis in (1, -1, 0)),
        lambda x, name: sym.clip(x, -1, 0.5, name=name),
        lambda x, name: sym.LeakyReLU(x, slope=2, name=name),
    ]
    for label, head in heads.items():
        data, results = sym.var("data"), []
        for n, (first, second, use) in enumerate(product(tails, tails, ("once", "twice", "as an output"))):
            middle = first(head(data, f"head{n}"), f"middle{n}")
            last = second(middle, f"last{n}")
            results += {"once": [last], "twice": [sym.elemwise_add(last, middle)], "as an output": [last, middle]}[use]
        yield f"chains after {label}", sym.Group(results), (4, 4, 4, 4)


def other_graphs(sym: Any) -> Graphs:
    for family in (windows, ranks, chains):
        yield from family(sym)
