"""Which inputs are data, and what shapes they have."""

import numpy as np
import pytest

from partcheck.commands.setups import open_framework
from partcheck.formats.checkpoint import Model
from partcheck.ir.blob import Blob
from partcheck.ir.builder import Builder
from partcheck.ir.roles import Role, variable_uses
from partcheck.models.data import Inputs
from partcheck.models.prepared import PreparedModel
from partcheck.options import Options

GLUON = {"__lr_mult__": 1, "__wd_mult__": 1, "__dtype__": 0, "__shape__": (1, 5)}
RATE = {"__lr_mult__": 0.5}


@pytest.fixture
def shapes(session):
    def shapes(graph, **weights):
        model = Model("model", graph, {name: Blob.of(np.ones(shape, "float32")) for name, shape in weights.items()})
        prepared = PreparedModel(open_framework(session, Options()), model, Inputs())
        return {name: prepared.signature.inputs[name].shape for name in prepared.data}

    return shapes


@pytest.mark.parametrize("marks", [RATE, {**RATE, "__wd_mult__": 0.3}, {**RATE, "__shape__": (4, 5)}])
def test_data_with_a_learning_rate_is_data(marks):
    b = Builder()
    scaled = b.op("broadcast_mul", "scaled", b.var("scale", **GLUON), b.var("x", **marks))
    uses = variable_uses(b.graph(b.op("FullyConnected", "dense", scaled, num_hidden=3)))
    assert (uses["x"].role, uses["scale"].role) == (Role.DATA, Role.CONSTANT)


def test_a_marked_constant_stays_one():
    b = Builder()
    scaled = b.op("broadcast_mul", "scaled", b.var("x"), b.var("scale", **RATE, __shape__=(1, 5)))
    uses = variable_uses(b.graph(scaled, b.op("FullyConnected", "dense", b.var("query", **GLUON), num_hidden=3)))
    assert uses["scale"].role is uses["query"].role is Role.CONSTANT


@pytest.mark.parametrize(
    ("op", "attrs", "weight", "expected"),
    [
        ("dot", {}, (10, 6), (4, 10)),
        ("dot", {"transpose_b": True}, (6, 10), (4, 10)),
        ("batch_dot", {}, (3, 10, 6), (3, 4, 10)),
        ("broadcast_mul", {}, (1, 11), (4, 11)),
    ],
)
def test_a_size_follows_from_a_weight(shapes, op, attrs, weight, expected):
    b = Builder()
    assert shapes(b.graph(b.op(op, "op", b.var("x"), b.var("w"), **attrs)), w=weight) == {"x": expected}


def test_each_input_gets_the_size_of_its_own_weight(shapes):
    b = Builder()
    graph = b.graph(b.op("elemwise_add", "sum", *(b.op("dot", f"{n}_dot", b.var(n), b.var(f"{n}_w")) for n in "xy")))
    assert shapes(graph, x_w=(10, 6), y_w=(7, 6)) == {"x": (4, 10), "y": (4, 7)}


def test_a_width_follows_from_the_packed_weights_of_an_rnn(shapes):
    b = Builder()
    graph = b.graph(b.op("RNN", "rnn", b.var("x"), b.var("w"), b.var("state"), mode="gru", state_size=2, num_layers=2))
    assert shapes(graph, w=(6 * (11 + 4) + 6 * (2 + 4),))["x"] == (4, 8, 11)


def test_a_length_or_a_side_follows_from_a_later_layer(shapes):
    b = Builder()
    words = b.op("Embedding", "embed", b.var("x"), b.var("table"), input_dim=20, output_dim=3)
    graph = b.graph(b.op("FullyConnected", "dense", words, num_hidden=2))
    assert shapes(graph, table=(20, 3), dense_weight=(2, 21)) == {"x": (4, 7)}
    features = b.op("Convolution", "conv", b.var("picture"), kernel=(3, 3), num_filter=2)
    graph = b.graph(b.op("FullyConnected", "score", features, num_hidden=2))
    assert shapes(graph, conv_weight=(2, 3, 3, 3), score_weight=(2, 2 * 18 * 18)) == {"picture": (2, 3, 20, 20)}
