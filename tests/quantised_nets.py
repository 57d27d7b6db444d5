"""Tiny graphs for MXNet 1.9.1's quantiser: a sound one, and one for each kind of fault."""

from partcheck.ir.builder import Builder

BACKEND = "MKLDNN_QUANTIZE"
INT8 = {"backend": BACKEND, "edges": False}


def layers(*names):
    b = Builder()
    x = b.data("data", (2, 4, 4, 4))
    for name in names:
        x = b.op("Convolution", name, x, kernel=(1, 1), num_filter=4)
    return b.graph(x)


def grouped(then=()):
    """Once calibrated, it rounds its weights with the scale of another channel."""
    b = Builder()
    x = b.op("Convolution", "conv", b.data("data", (2, 4, 4, 4)), kernel=(1, 1), num_filter=4, num_group=2)
    for op in then:
        x = b.op(op, op, x)
    return b.graph(x)


def leaky():
    """The activation's result gets uint8, and loses its negative values."""
    b = Builder()
    x = b.op("LeakyReLU", "act", b.op("FullyConnected", "first", b.data("data", (4, 4)), num_hidden=4))
    return b.graph(b.op("FullyConnected", "second", x, num_hidden=4))


def branching():
    """A layer that a quantised and a float operator read. The quantiser crashes."""
    b = Builder()
    x = b.op("FullyConnected", "first", b.data("data", (2, 2)), num_hidden=2)
    return b.graph(b.op("FullyConnected", "second", x, num_hidden=2), b.op("sin", "sin", x))
