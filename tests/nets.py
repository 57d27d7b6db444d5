"""Small graphs, and other helpers, that several test files use."""

import time
from pathlib import Path

from hypothesis import strategies as st

from partcheck.ir.builder import Builder

ROOT = Path(__file__).parent.parent
FASTER_RCNN = ROOT / "examples" / "faster-rcnn-symbol.json"
PICTURE = {"data": (2, 8, 8, 8)}
#: Under these ops, `reordered` lists its inputs as first, third, second.
REORDERING_OPS = ["exp", "cos", "elemwise_mul"]


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return value


def conv(b, name, x, **attrs):
    return b.op("Convolution", name, x, **{"kernel": (3, 3), "pad": (1, 1), "num_filter": 8, **attrs})


def block(b, name, x, **norm):
    normed = b.op("BatchNorm", f"{name}_norm", conv(b, f"{name}_conv", x), **{"fix_gamma": False, **norm})
    return b.op("Activation", f"{name}_relu", normed, act_type="relu")


def convnet(**second_norm):
    b = Builder()
    x = block(b, "three", block(b, "two", block(b, "one", b.var("data")), **second_norm))
    return b.graph(b.op("FullyConnected", "scores", x, num_hidden=5))


def reordered():
    b = Builder()
    grown = b.op("exp", "grown", b.var("first"))
    parts = [
        b.op("cos", "waved", grown),
        b.op("sigmoid", "squashed", b.op("Cast", "widened", b.var("second"), dtype="float32")),
        b.op("elemwise_mul", "scaled", grown, b.var("third")),
    ]
    return b.graph(b.op("Concat", "all", *parts, num_args=3, dim=1))


def reordered_shapes(second=(3, 4)):
    return {"first": (3, 4), "second": second, "third": (3, 4)}


def chain(*ops):
    b = Builder()
    x = b.var("data")
    for number, op in enumerate(ops):
        x = b.op(op, f"{op}{number}", x)
    return b.graph(x)


def crossed():
    """Taking `cos` and `elemwise_mul` gives two regions that feed each other."""
    b = Builder()
    left, right = b.op("cos", "left", b.var("x")), b.op("cos", "right", b.var("y"))
    return b.graph(
        b.op("elemwise_mul", "left_mix", left, b.op("tanh", "to_left", right)),
        b.op("elemwise_mul", "right_mix", right, b.op("tanh", "to_right", left)),
    )


@st.composite
def graphs(draw, repeated_names=False):
    """Elementwise graphs with shared tensors and several outputs."""
    b = Builder()
    tensors = [b.var(f"input{number}") for number in range(draw(st.integers(1, 4)))]
    for number in range(draw(st.integers(1, 12))):
        op, arity = draw(st.sampled_from([("sin", 1), ("tanh", 1), ("elemwise_add", 2), ("elemwise_mul", 2)]))
        name = "same" if repeated_names else f"node{number}"
        tensors.append(b.op(op, name, *(draw(st.sampled_from(tensors)) for _ in range(arity))))
    return b.graph(tensors[-1], *draw(st.lists(st.sampled_from(tensors), max_size=2)))


def padded_pool():
    """Global pooling used its padding up to 1.1."""
    b = Builder()
    pooled = b.op(
        "Pooling", "pool", block(b, "stem", b.var("data")), kernel=(2, 2), pad=(1, 1), global_pool=True, pool_type="avg"
    )
    return b.graph(b.op("FullyConnected", "scores", pooled, num_hidden=5))
