"""A fault in a large region, an error and a wrong gradient are each traced to one node."""

import nets
import numpy as np
import pytest

from partcheck.commands.verify import verify
from partcheck.errors import PartcheckError
from partcheck.gate.baseline import KnownFault
from partcheck.ir.builder import Builder
from partcheck.options import Options
from partcheck.results.finding import Finding


@pytest.mark.parametrize("guilty", [0, 39])
def test_a_wrong_value_in_a_region_of_120_nodes_is_traced_to_its_node(check, library, guilty):
    b = Builder()
    x = b.data("data", (4, 16))
    for layer in range(40):
        dense = b.op("FullyConnected", f"dense{layer}", x, num_hidden=16)
        leaky = b.op("LeakyReLU", f"leaky{layer}", dense, slope=0.1 if layer == guilty else 0.25)
        x = b.op("elemwise_add", f"sum{layer}", x, leaky)
    options = {"library": library, "backend_option": {"fault": "attribute"}, "route": "optimize_for", "edges": False}
    report = check(b.graph(x), "toy", **options)
    assert (report.runs[0].regions, [finding.nodes for finding in report.findings]) == (1, [(f"leaky{guilty}",)])


def test_a_fault_that_only_reviving_data_shows_is_traced_to_its_node(check, library):
    b = Builder()
    x = b.op("Activation", "capped", b.data("data", (4, 16)), act_type="relu")
    for layer in range(10):
        x = b.op("LeakyReLU", f"leaky{layer}", x)
    above = b.op("relu", "above", b.op("_minus_scalar", "lowered", x, scalar=5.9))
    options = {"library": library, "backend_option": {"fault": "capped"}, "route": "optimize_for"}
    assert [(f.scenario, f.nodes) for f in check(b.graph(above), "toy", **options).findings] == [
        ("revival", ("capped",))
    ]


def chain(activation, names):
    b = Builder()
    x = b.op("sin", "untaken", b.data("data", (4, 8)))
    for layer, name in enumerate(names):
        x = activation(b, name, b.op("FullyConnected", f"dense{layer}", x, num_hidden=8), layer)
    return b.graph(x)


def leaky(b, name, x, layer):
    return b.op("LeakyReLU", name, x, slope=0.1 if layer == 3 else 0.25)


TOY = {"backend": "toy", "route": "optimize_for", "edges": False}


def test_a_node_is_told_from_its_namesakes(check, library, tmp_path):
    options = {"library": library, "backend_option": {"fault": "attribute"}, "save": tmp_path / "saved"}
    (finding,) = check(chain(leaky, ["act"] * 5), **TOY, **options).findings
    assert "act (number 4 of 5 of that name, which reads dense3)" in finding.message
    assert list(np.load(f"{finding.saved}/inputs.npz")) == ["0 dense3"]


@pytest.mark.parametrize(("fault", "nodes"), [("refused", ()), ("error", ("a",))])
def test_an_error_that_any_graph_brings_names_no_node(check, library, fault, nodes):
    b = Builder()
    graph = b.graph(b.op("sin", "after", leaky(b, "a", b.data("data", (4, 8)), 0)))
    report = check(graph, **TOY, library=library, backend_option={"fault": fault})
    assert ([finding.nodes for finding in report.findings], report.doubts) == ([nodes], [])


def test_a_fault_that_only_a_later_file_shows_is_traced_too(check, library, tmp_path):
    b = Builder()
    x = b.op("Activation", "capped", b.data("data", (4, 8)), act_type="relu")
    for layer in range(9):
        x = b.op("FullyConnected", f"dense{layer}", x, num_hidden=8)
    for number, scale in enumerate([1, 1, 50]):
        np.save(tmp_path / f"{number}.npy", np.random.RandomState(number).randn(4, 8).astype("float32") * scale)
    options = {"library": library, "backend_option": {"fault": "capped"}, "input": {"data": f"{tmp_path}/*.npy"}}
    (finding,) = check(b.graph(x), **TOY, **options).findings
    assert (finding.nodes, finding.files) == (("capped",), (("data", f"{tmp_path}/2.npy"),))


def test_a_wrong_gradient_names_its_node(contrast, save):
    def net(factor):
        b = Builder()
        x = b.op("_contrib_gradientmultiplier", "turned", b.op("sin", "before", b.data("data", (4, 8))), scalar=factor)
        return save(b.graph(b.op("cos", "after", b.op("tanh", "later", x))))

    assert [finding.nodes for finding in contrast(net(1), net(2), grad=True).findings] == [("turned",)]


def with_a_column_for_a_bias(save):
    b = Builder()
    hidden = b.op("FullyConnected", "hidden", b.op("sin", "before", b.data("data", (4, 8))), num_hidden=6)
    random = np.random.RandomState(0)
    weights = {"hidden_weight": random.randn(6, 8).astype("float32"), "hidden_bias": np.ones((6, 1), "float32")}
    return save(b.graph(b.op("tanh", "after", hidden)), **weights)


def test_an_error_that_names_no_node_is_traced_to_one(contrast, save):
    report = contrast(with_a_column_for_a_bias(save), reference_mxnet="1.6.0")
    assert [(finding.kind, finding.nodes) for finding in report.findings] == [("error", ("hidden",))]


def test_a_reference_that_cannot_run_names_its_node(session, save):
    with pytest.raises(PartcheckError, match="node hidden"):
        verify(session, with_a_column_for_a_bias(save), Options(backend="MKLDNN", route=("bind",)))


def test_a_dropped_node_is_named_and_the_layers_after_it_are_not(contrast, save):
    def net(has_relu):
        b = Builder()
        x = nets.conv(b, "first", b.data("data", (2, 3, 6, 6)))
        x = b.op("relu", "dropped", x) if has_relu else x
        return save(b.graph(b.op("Activation", "relu", nets.conv(b, "second", x), act_type="relu")))

    assert [finding.nodes for finding in contrast(net(True), net(False)).findings] == [("dropped",)]


def test_a_fault_that_is_known_by_gluon_is_known_by_gluon_static_but_not_the_other_way_round():
    def is_known(stored, found):
        return KnownFault(cause="a crash", routes=[stored]).matches(
            Finding(kind="crash", route=found, message="", cause="a crash")
        )

    assert is_known("gluon", "gluon-static") and not is_known("gluon-static", "gluon")


def test_a_crash_that_was_stored_without_a_node_is_still_known_with_one():
    crash = Finding(kind="crash", route="bind", nodes=("sum",), message="", cause="a crash")
    assert KnownFault(cause="a crash", routes=["bind"]).matches(crash)
    assert not KnownFault(cause="a crash", routes=["bind"], nodes=["conv"]).matches(crash)
