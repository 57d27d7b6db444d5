"""Faults that show only on values or at sizes that the model does not reach."""

import shlex

import nets
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from partcheck.commands.setups import open_framework
from partcheck.engine.probes import sizes
from partcheck.engine.probes.examples import Example, batches
from partcheck.formats.symbol_file import read_symbol
from partcheck.ir import surgery
from partcheck.ir.blob import Spec
from partcheck.ir.builder import Builder
from partcheck.ir.graph import Tensor
from partcheck.numerics import edge_values
from partcheck.options import Options, SearchOptions, parse_options
from partcheck.protocol.jobs import Choose
from partcheck.search.reduce import reduce
from partcheck.sides.mxnet import MXNetSide


def bounded():
    """One row, widths that are multiples of 8, and values between 0 and 1."""
    b = Builder()
    x = b.op("Activation", "bound", b.data("data", (1, 16)), act_type="tanh")
    gate = b.op("Activation", "gate", b.op("FullyConnected", "dense", x, num_hidden=16), act_type="sigmoid")
    leaky = b.op("LeakyReLU", "leaky", b.op("Activation", "relu", gate, act_type="relu"), slope=0.1)
    return b.graph(b.op("elemwise_add", "sum", b.op("elemwise_mul", "product", leaky, x), gate))


def toy_options(library, fault):
    return {"backend": "toy", "library": library, "backend_option": {"fault": fault}, "route": "optimize_for"}


@pytest.mark.parametrize(
    ("fault", "node", "edge"),
    [
        ("overflow", "gate", "values near"),
        ("capped", "relu", "runs alone on"),
        ("flush", "product", "values near 0.0001"),
        ("zero", "leaky", "exact zeros"),
        ("tail", "sum", "(1, 1), and not at the model's own size"),
        ("first-row", "dense", "It needs a batch of 2"),
    ],
)
def test_a_kernel_that_is_wrong_only_at_an_edge_is_located(check, library, fault, node, edge):
    (finding,) = check(bounded(), **toy_options(library, fault)).findings
    assert (finding.nodes, finding.scenario) == ((node,), "edges")
    assert edge in finding.message
    assert check(bounded(), edges=False, **toy_options(library, fault)).verdict == "equivalent"


def test_sound_kernels_pass_their_edges(check, library):
    report = check(bounded(), **toy_options(library, "none"))
    assert (report.verdict, report.runs[0].edge_probes) == ("equivalent", 15)


def test_a_region_that_is_wrong_already_gets_no_second_finding(check):
    report = check(nets.convnet(axis=2), "MKLDNN", shape=nets.PICTURE, route="bind")
    assert [finding.scenario for finding in report.findings] == ["data"]
    assert report.runs[0].edge_probes


def test_a_range_keeps_the_edges_within_what_the_model_can_reach(check, library):
    assert check(bounded(), range={"data": (-9, 9)}, **toy_options(library, "capped")).verdict == "equivalent"


def test_the_printed_command_repeats_an_edge(check, cli, library):
    (finding,) = check(bounded(), **toy_options(library, "capped")).findings
    assert cli(*shlex.split(finding.command)[1:]).returncode == 1


def test_an_edge_reduces_to_its_operator_and_its_script_shows_it(session, save, tmp_path, library):
    report = reduce(
        session, save(bounded()), tmp_path / "case", parse_options(SearchOptions, toy_options(library, "tail"))
    )
    assert read_symbol(tmp_path / "case" / "model-symbol.json").op_types() == ["elemwise_add"]
    assert "reproduces it" in report.remarks[-1]


def after_a_layer(build, shape=(4, 16)):
    b = Builder()
    return b.graph(build(b, b.op("FullyConnected", "dense", b.data("data", shape), num_hidden=16)))


def naive_softmax(b, x):
    grown = b.op("exp", "grown", x)
    return b.op("broadcast_div", "out", grown, b.op("sum", "total", grown, axis=1, keepdims=True))


def relu(b, x):
    return b.op("relu", "out", x)


def relu6(b, x):
    return b.op("clip", "out", x, a_min=0, a_max=6)


@pytest.mark.parametrize(("ours", "theirs"), [(relu6, relu), (lambda b, x: b.op("softmax", "out", x), naive_softmax)])
def test_two_models_that_part_only_on_large_values_differ(contrast, save, ours, theirs):
    models = save(after_a_layer(ours)), save(after_a_layer(theirs))
    assert [finding.scenario for finding in contrast(*models).findings] == ["edges"]
    assert contrast(*models, edges=False).verdict == "equivalent"


def test_a_pair_is_tried_only_on_what_its_inputs_can_hold(contrast, save):
    models = (after_a_layer(lambda b, x, last=last: last(b, b.op("sigmoid", "gate", x))) for last in (relu6, relu))
    assert contrast(*map(save, models)).verdict == "equivalent"


def test_a_pair_is_left_alone_where_nothing_is_known_of_its_input(contrast, save):
    def net(last):
        return after_a_layer(lambda b, x: b.op(last, "out", b.op("_maximum_scalar", "floor", x, scalar=0)))

    assert contrast(save(net("relu")), save(net("_copy"))).verdict == "equivalent"


@pytest.mark.parametrize(
    ("ops", "attrs"), [(("round", "rint"), {}), (("_greater_scalar", "_greater_equal_scalar"), {"scalar": 128})]
)
def test_halves_and_thresholds_are_tried_within_a_range(contrast, save, ops, attrs):
    def net(op):
        b = Builder()
        return save(b.graph(b.op(op, "out", b.data("data", (4, 16)), **attrs)))

    assert contrast(*map(net, ops), range="data=16,235").verdict == "different"


def test_the_users_own_data_gets_edges_only_on_request(contrast, save, tmp_path):
    np.save(tmp_path / "data.npy", np.random.RandomState(0).randn(4, 16).astype("float32"))
    models, data = (save(after_a_layer(relu6)), save(after_a_layer(relu))), {"data": tmp_path / "data.npy"}
    assert contrast(*models, input=data).verdict == "equivalent"
    assert contrast(*models, input=data, edges=True).verdict == "different"


def test_a_mean_across_the_batch_shows_on_a_larger_one(contrast, save):
    def centred(name, axis):
        return lambda b, x: b.op("broadcast_sub", "out", x, b.op("mean", name, x, axis=axis, keepdims=True))

    models = (after_a_layer(centred(*each), (1, 16)) for each in [("row", 1), ("all", (0, 1))])
    (finding,) = contrast(*map(save, models)).findings
    assert "(2, 16)" in finding.message


def test_a_fault_at_an_edge_that_both_sides_show_is_none(contrast, save):
    model = save(nets.convnet(axis=2))
    report = contrast(model, candidate_env={"UNRELATED": "1"}, shape=nets.PICTURE)
    assert (report.verdict, report.runs[0].scenarios) == ("equivalent", ["data", "edges"])


@given(nets.graphs(repeated_names=True), st.data())
def test_a_cut_out_part_keeps_its_operators_and_takes_any_size(graph, data):
    places = data.draw(st.sets(st.sampled_from([place for place, _ in graph.operators()]), min_size=1))
    specs = {Tensor(place): Spec((1, 8), "float32") for place in range(len(graph.nodes))}
    names = {source: f"in{n}" for n, source in enumerate(surgery.sources_of(graph, places))}
    cut = surgery.extract(graph, places, names, specs, surgery.outside_readers(graph))
    assert sorted(node.op for _, node in cut.operators()) == sorted(graph.nodes[place].op for place in places)
    assert {node.attrs["__shape__"] for _, node in next(sizes.variants(cut)).variables()} == {"(3, 19)"}


@given(
    st.sampled_from(edge_values.KINDS), st.sampled_from(["float16", "float32", "int8", "uint8", "int64"]), st.booleans()
)
def test_edge_values_are_finite_and_within_their_bounds(kind, dtype, is_bounded):
    random, bounds = np.random.default_rng(0), (1.5, 40) if is_bounded else edge_values.UNBOUNDED
    values = edge_values.edge_values(kind, (9 * random.random(50)).astype(dtype), bounds, random)
    assert (
        values.dtype == dtype and np.isfinite(values).all() and bounds[0] <= values.min() <= values.max() <= bounds[1]
    )


@pytest.mark.parametrize(("shape", "is_taken"), [((3, 20), True), ((3, 19), False)])
def test_a_size_that_a_reshape_cannot_divide_is_not_chosen(session, shape, is_taken):
    b = Builder()
    graph = b.graph(b.op("Reshape", "boxes", b.data("data", shape), shape=(0, -1, 4)))
    chosen = open_framework(session, Options()).runtime.attempt(Choose([[graph]], sizes.MOST_ELEMENTS)).value
    assert chosen == [0 if is_taken else -1]


def test_a_long_list_of_boxes_is_probed_short_and_in_one_batch(check, session, monkeypatch):
    b, lines = Builder(), []
    monkeypatch.setattr(session, "log", lines.append)
    boxes = b.op("Reshape", "boxes", b.op("tanh", "tanh", b.data("data", (1, 24528))), shape=(0, -1, 4))
    graph = b.graph(boxes)
    [run] = check(graph, route="bind").runs
    assert (run.outcome, run.edge_probes) == ("equivalent", 2)
    assert sum(line.endswith("edges: bind") for line in lines) == 1
    assert "(3, 336)" in [each.nodes[0].attrs["__shape__"] for each in sizes.variants(graph)]


@pytest.mark.parametrize(("only_regroups", "rows"), [(True, 840), (False, 9240)])
def test_nms_gets_fewer_boxes_only_where_it_is_the_references_own_kernel(check, monkeypatch, only_regroups, rows):
    b, shapes, variants = Builder(), [], sizes.variants

    def noted(graph, size):
        shapes.append(next(variants(graph, size)).nodes[0].attrs["__shape__"])
        return variants(graph, size)

    monkeypatch.setattr(sizes, "variants", noted)
    monkeypatch.setattr(MXNetSide, "only_regroups", only_regroups)
    graph = b.graph(b.op("_contrib_box_nms", "nms", b.data("data", (1, 9240, 6)), topk=400, coord_start=2))
    assert check(graph, route="bind").verdict == "equivalent"
    assert set(shapes) == {f"(1, {rows}, 6)"}


@pytest.mark.parametrize(("count", "lengths"), [(30, [30]), (200, [101, 99]), (700, [176, 176, 176, 172])])
def test_batches_that_run_at_once_are_alike_in_size(count, lengths):
    b = Builder()
    examples = [Example(None, b.graph(b.op("tanh", "tanh", b.data("data", (1, 2)))))] * count
    assert [len(batch) for batch in batches(examples)] == lengths


@pytest.mark.parametrize("width", [24528, 50257])
def test_a_backend_that_takes_only_wide_rows_is_offered_the_models_own(width):
    b = Builder()
    graph = b.graph(b.op("softmax", "scores", b.data("data", (128, width))))
    assert sizes.like_the_models(graph)[1].nodes[0].attrs["__shape__"] == f"(3, {width})"
    assert "(3, 1)" not in [each.nodes[0].attrs["__shape__"] for each in sizes.variants(graph)]
