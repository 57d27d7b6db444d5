"""`verify` against released MXNet."""

import nets
import numpy as np
import pytest
from rnn_graphs import long_chain

import partcheck
from partcheck.errors import PartcheckError
from partcheck.ir.builder import Builder
from partcheck.results.causes import INPUT_ORDER

ALL = ["bind", "bind-arrays", "symbol", "optimize_for", "gluon", "gluon-static"]


def summary(report):
    return [(finding.kind, finding.route, set(finding.names)) for finding in report.findings]


@pytest.mark.parametrize(
    ("release", "backend", "routes"),
    [
        ("1.4.1", "default", ALL[:3]),
        ("mxnet-mkl==1.4.1", "MKLDNN", ALL[:3]),
        ("1.5.1", "default", ALL[:3]),
        ("1.6.0", "default", ALL[:4]),
        ("1.7.0", "default", ALL),
        ("1.8.0", "default", ALL),
        ("1.9.1", "default", ALL),
        ("1.9.1", "MKLDNN", ALL),
        ("2.0.0b1", "default", ALL[2:]),
        ("2.0.0b1", "ONEDNN", ALL[2:]),
    ],
)
def test_a_sound_model_passes_by_every_route_that_a_release_offers(check, release, backend, routes):
    report = check(nets.convnet(), backend, mxnet=release, shape=nets.PICTURE, ops="Convolution,BatchNorm,Activation")
    assert report.verdict == "equivalent"
    assert [run.route for run in report.runs] == routes
    assert all(run.nodes_taken >= 9 and run.tensors_compared >= 2 for run in report.runs)


def test_shapes_that_follow_dfs_order_are_traced_to_their_owners(check):
    report = check(nets.reordered(), ops=nets.REORDERING_OPS, shape=nets.reordered_shapes((3, 5)), mxnet="1.4.1")
    assert summary(report) == [("shape", "bind", {"second", "third"})]
    assert ("second", "(3, 5)", "(3, 4)", "third") in report.findings[0].table


def test_dtypes_that_follow_dfs_order_are_caught(check):
    options = {"ops": nets.REORDERING_OPS, "shape": nets.reordered_shapes(), "dtype": {"second": "float16"}}
    assert summary(check(nets.reordered(), mxnet="1.4.1", **options)) == [("dtype", "bind", {"second", "third"})]


def test_equal_shapes_do_not_hide_a_swap(check):
    report = check(nets.reordered(), ops=nets.REORDERING_OPS, shape=nets.reordered_shapes(), mxnet="1.5.1")
    assert summary(report) == [("values", "bind", {"second", "third"})]
    assert report.findings[0].cause == INPUT_ORDER


def test_a_mere_change_of_order_is_a_remark(check):
    report = check(nets.reordered(), ops=nets.REORDERING_OPS, shape=nets.reordered_shapes((3, 5)))
    assert report.verdict == "equivalent"
    assert "DFS order of 2 inputs" in report.remarks[0]


def test_a_cycle_between_regions_is_named_on_every_route(check):
    report = check(nets.crossed(), ops="cos,elemwise_mul", shape={"x": (2, 3), "y": (2, 3)}, route=ALL[:3])
    assert {(f.cause, f.nodes) for f in report.findings} == {("a cycle between regions", ("to_left", "to_right"))}
    assert len(report.findings) == 3


def test_a_region_without_inputs_is_named(check):
    b = Builder()
    graph = b.graph(b.op("broadcast_add", "sum", b.var("data"), b.op("_arange", "steps", start=0, stop=3)))
    report = check(graph, ops="_arange", shape={"data": (2, 3)}, route="bind")
    assert [(finding.cause, finding.nodes) for finding in report.findings] == [("a region without inputs", ("steps",))]


def test_an_invented_input_is_named(check):
    b = Builder()
    graph = b.graph(b.op("sin", "wave", b.op("Dropout", "drop", b.op("_copy", "copy", b.var("x")))))
    assert summary(check(graph, "MKLDNN", shape={"x": (2, 3)}, route="symbol")) == [("interface", "symbol", {"x0"})]


def test_an_error_on_one_route_leaves_the_others_running(check):
    report = check(nets.convnet(), "MKLDNN", mxnet="1.7.0", shape=nets.PICTURE, route=["optimize_for", "symbol"])
    assert [(finding.kind, finding.stage) for finding in report.findings] == [("error", "partition")]
    assert "Stack trace" not in report.findings[0].message
    assert report.runs[1].outcome == "equivalent"


def test_an_abort_is_a_crash_with_its_stage(check):
    b = Builder()
    relu = b.op("Activation", "relu", nets.conv(b, "conv", b.var("data")), act_type="relu")
    graph = b.graph(b.op("elemwise_add", "sum", relu, b.op("sin", "wave", b.var("skip"))))
    report = check(graph, "MKLDNN", mxnet="mxnet-mkl==1.4.1", shape=nets.PICTURE, route="bind")
    assert [(finding.kind, finding.stage) for finding in report.findings] == [("crash", "pass 1")]


def test_a_backend_that_changes_nothing_proves_nothing(check):
    report = check(nets.chain("sin"), "MKLDNN")
    assert (report.exit_code, {run.outcome for run in report.runs}) == (3, {"unchanged"})


def test_merging_equal_subexpressions_is_no_change(check):
    b = Builder()
    x = b.var("data")
    assert check(b.graph(b.op("sin", "one", x), b.op("sin", "two", x)), ops="cos").verdict == "inconclusive"


def test_an_alias_selects_its_op(check):
    b = Builder()
    report = check(b.graph(b.op("_plus", "sum", b.var("x"), b.var("y"))), ops="_Plus", route="bind")
    assert (report.verdict, report.runs[0].ops) == ("equivalent", ("elemwise_add",))


def test_an_op_of_another_release_is_a_remark(check):
    report = check(nets.chain("sin"), ops="sin,_npi_add", mxnet="1.4.1", route="symbol")
    assert report.verdict == "equivalent"
    assert "lacks _npi_add" in report.remarks[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"backend": "mkldnn"}, "Did you mean MKLDNN"),
        ({"ops": "Convolutoin"}, "Did you mean Convolution"),
        ({"route": "gluon", "mxnet": "1.4.1"}, "It offers: bind, bind-arrays, symbol"),
        ({"mxnet": "1.0.0"}, "cannot partition"),
        ({"shape": {"dta": "1,3"}}, "Did you mean data"),
        ({"shape": {"data": "2,3"}}, "does not take the shapes"),
        ({"shape": {"data": "100000x100000x1000"}}, "cannot fit"),
        ({"weights": {"one_conv_weight": np.ones((8, 3, 3, 3), "float32")}}, "lacks one_conv_bias"),
        ({"weights": {"0.weight": np.ones(1, "float32")}}, "save_parameters"),
        ({"mxnet": "latest"}, "not a release"),
        ({"sed": 1}, "Did you mean seed"),
    ],
)
def test_bad_usage_is_an_error_that_says_what_to_do(check, options, message):
    with pytest.raises(PartcheckError, match=message):
        check(nets.convnet(), **options)


def test_a_reference_that_cannot_run_is_an_error_and_no_fault(check):
    with pytest.raises(PartcheckError, match="even unpartitioned"):
        check(nets.convnet(), "default", dtype={"data": "float16"}, shape=nets.PICTURE, route="bind")


def test_backend_options_reach_optimize_for(check):
    b = Builder()
    x = b.var("data")
    graph = b.graph(b.op("elemwise_mul", "product", b.op("exp", "twin", x), b.op("tanh", "twin", x)))
    assert check(graph, ops="elemwise_mul", route="optimize_for").verdict == "equivalent"
    assert check(graph, ops="elemwise_mul", backend_option={"dedup_subgraph": True}).verdict == "different"


@pytest.mark.mxnet
def test_the_python_api_takes_paths_and_states_the_shape_it_worked_out(tmp_path, save):
    save(nets.convnet())
    report = partcheck.verify(tmp_path / "model0", "MKLDNN", route="bind")
    assert (report.verdict, report.data[0].shape, report.data[0].source) == (
        "equivalent",
        (2, 3, 224, 224),
        "worked out",
    )


def test_an_unrolled_graph_of_20_000_nodes_needs_no_recursion(check):
    report = check(long_chain(5000), ops="FullyConnected,elemwise_add,tanh", route="bind")
    assert (report.verdict, report.runs[0].nodes_taken) == ("equivalent", 15_000)
