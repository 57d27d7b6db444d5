"""Two models whose names, sizes or weights differ: no pass by luck, and no alarm for a right rewrite."""

from dataclasses import replace

import nets
import numpy as np
import pytest
from hypothesis import given

from partcheck.ir import surgery
from partcheck.ir.blob import Spec
from partcheck.ir.builder import Builder
from partcheck.ir.graph import Tensor
from partcheck.ir.pairing import paired_tensors, unchanged


def renamed(graph):
    return surgery.with_nodes(graph, {place: replace(node, name=f"n{place}") for place, node in graph.operators()})


def classifier(activation="relu", tail=("softmax", "argmax"), **attrs):
    b = Builder()
    x = b.op(activation, "act", b.op("FullyConnected", "hidden", b.data("data", (1, 16)), num_hidden=16), **attrs)
    x = b.op("FullyConnected", "logits", x, num_hidden=4)
    for op in tail:
        x = b.op(op, op, x, axis=1)
    return b.graph(x)


@given(nets.graphs(repeated_names=True))
def test_every_node_of_a_renamed_copy_is_paired_and_unchanged(graph):
    specs = {Tensor(place): Spec((1, 8), "float32") for place in range(len(graph.nodes))}
    pairs = paired_tensors(renamed(graph), specs, graph, specs)
    assert unchanged(renamed(graph), graph, pairs) == {place for place, _ in graph.operators()}


def test_a_changed_node_behind_argmax_is_found_under_any_names(contrast, save):
    report = contrast(save(classifier("LeakyReLU", slope=0.01)), save(renamed(classifier())), edges=False)
    assert [finding.nodes for finding in report.findings] == [("act",)]


@pytest.mark.parametrize("tail", [("log_softmax", "argmax"), ("argmax",)])
def test_a_change_that_keeps_the_order_before_argmax_passes(contrast, save, tail):
    assert contrast(save(classifier()), save(classifier(tail=tail))).verdict == "equivalent"


def test_a_few_equal_labels_do_not_vouch_for_a_node_without_a_partner(contrast, save):
    def labels(flipped):
        b = Builder()
        x = b.data("data", (4, 8))
        x = b.op("transpose", "turned", b.op("sinh", "grown", x)) if flipped else b.op("tanh", "squashed", x)
        return b.graph(b.op("argmax", "label", x, axis=int(not flipped)))

    report = contrast(save(labels(False)), save(labels(True)), edges=False)
    assert report.verdict == "inconclusive" and "is known to equal squashed" in report.doubts[0]


def test_a_row_of_a_table_that_differs_is_looked_up(contrast, save):
    b = Builder()
    graph = b.graph(
        b.op("Embedding", "words", b.data("data", (2, 4)), b.var("words_weight"), input_dim=5000, output_dim=4)
    )
    table = np.random.default_rng(0).normal(size=(5000, 4)).astype("float32")
    changed = np.where(np.arange(5000)[:, None] == 1234, 0, table).astype("float32")
    (finding,) = contrast(save(graph, words_weight=table), save(graph, words_weight=changed)).findings
    assert "that differ" in finding.stage


def flattened(op, **attrs):
    b = Builder()
    return b.graph(b.op("softmax", "scores", b.op(op, "flat", b.data("data", (1, 3, 4)), **attrs)))


def test_a_baked_batch_is_a_fault_unless_the_shape_is_fixed(contrast, save):
    models = save(flattened("Flatten")), save(flattened("Reshape", shape=(1, -1)))
    assert "--fixed-shape" in contrast(*models).findings[0].message
    assert contrast(*models, fixed_shape=True).verdict == "equivalent"


def test_a_candidate_that_refuses_other_sizes_is_only_specialised(contrast, save):
    def added(like):
        b = Builder()
        x = b.data("data", (1, 4))
        return b.graph(
            b.op(
                "elemwise_add", "sum", x, b.op("ones_like", "ones", x) if like else b.op("_ones", "ones", shape=(1, 4))
            )
        )

    report = contrast(save(added(True)), save(added(False)))
    assert report.verdict == "equivalent" and any("is specialised" in remark for remark in report.remarks)


def test_the_users_own_sample_is_tried_in_a_larger_batch(contrast, save, tmp_path):
    def centred(**axes):
        b = Builder()
        x = b.var("data")
        return save(b.graph(b.op("broadcast_sub", "out", x, b.op("mean", "mean", x, keepdims=True, **axes))))

    np.save(tmp_path / "x.npy", np.random.default_rng(0).normal(size=(1, 8)).astype("float32"))
    (finding,) = contrast(centred(axis=1), centred(), input={"data": tmp_path / "x.npy"}).findings
    assert "its own data at another size" in finding.stage


@pytest.mark.parametrize(("rows", "verdict"), [(1, "different"), (8, "equivalent")])
def test_one_draw_of_noise_may_not_serve_a_whole_batch(contrast, save, rows, verdict):
    def noisy(rows, scale):
        b = Builder()
        noise = b.op(
            "_mul_scalar", "scaled", b.op("_random_normal", "draw", shape=(rows, 16), scale=scale), scalar=1 / scale
        )
        return save(b.graph(b.op("broadcast_add", "out", b.data("data", (8, 16)), noise)))

    assert contrast(noisy(8, 1), noisy(rows, 1), edges=False).verdict == verdict


def test_a_known_change_is_sought_at_the_size_that_shows_it(contrast, save):
    b = Builder()
    x = b.op("Convolution", "conv", b.data("data", (1, 3, 20, 20)), kernel=(3, 3), num_filter=11)
    model = save(b.graph(b.op("LeakyReLU", "slopes", x, b.var("gamma"), act_type="prelu")))
    report = contrast(model, reference_mxnet="1.3.1", backend="NONE")
    assert "(1, 3, 13, 13)" in report.findings[0].message
    assert contrast(model, reference_mxnet="1.3.1", backend="NONE", fixed_shape=True).verdict == "equivalent"


@pytest.mark.parametrize(("end", "verdict"), [(64, "different"), (None, "equivalent")])
def test_a_slice_that_cuts_only_longer_data_short_is_found(contrast, save, end, verdict):
    def total(is_sliced):
        b = Builder()
        x = b.var("data")
        x = b.op("slice_axis", "cut", x, axis=1, begin=0, end=str(end)) if is_sliced else x
        return save(b.graph(b.op("sum", "total", x, axis=1)))

    assert contrast(total(False), total(True), shape={"data": (2, 8)}).verdict == verdict


@pytest.mark.parametrize(("gain", "verdict"), [(1, "equivalent"), (1.001, "different")])
def test_a_long_sum_of_nearly_equal_terms_may_round_one_way(contrast, save, gain, verdict):
    def average(op, gain, **attrs):
        b = Builder()
        x = b.op(op, "average", b.op("relu", "positive", b.data("data", (1, 2, 256, 256))), **attrs)
        return save(b.graph(b.op("_mul_scalar", "scaled", x, scalar=gain)))

    pooled = average("Pooling", gain, global_pool=True, kernel=(1, 1), pool_type="avg")
    assert contrast(average("mean", 1, axis=(2, 3), keepdims=True), pooled).verdict == verdict


@pytest.mark.parametrize(("row", "verdict"), [(None, "equivalent"), (437, "different")])
def test_each_column_of_categories_reaches_the_rows_of_its_own_table(contrast, save, row, verdict):
    b = Builder()
    columns = b.op("SliceChannel", "columns", b.data("kinds", (4, 2)), num_outputs=2, squeeze_axis=True)
    rows = [
        b.op("Embedding", name, Tensor(columns.node, number), b.var(f"{name}_table"), input_dim=count, output_dim=3)
        for number, (name, count) in enumerate([("small", 2), ("large", 1000)])
    ]
    graph, random = b.graph(b.op("elemwise_add", "sum", *rows)), np.random.default_rng(0)
    small, large = (random.standard_normal((count, 3), "float32") for count in (2, 1000))
    other = large * (np.arange(1000) != row)[:, None]
    models = (save(graph, small_table=small, large_table=each) for each in (large, other))
    assert contrast(*models).verdict == verdict


@pytest.mark.parametrize(("factor", "verdict"), [(1, "equivalent"), (2, "inconclusive")])
def test_a_changed_weight_that_no_data_reaches_is_a_doubt(contrast, save, tmp_path, factor, verdict):
    b = Builder()
    hidden = b.op("FullyConnected", "dense", b.data("data", (4, 8)), num_hidden=16)
    graph, random = b.graph(b.op("Activation", "relu", hidden, act_type="relu")), np.random.default_rng(0)
    weight, bias = random.standard_normal((16, 8), "float32"), np.float32([-1e9, *[0] * 15])
    models = (save(graph, dense_weight=weight, dense_bias=bias * each) for each in (1, factor))
    report = contrast(*models)
    assert report.verdict == verdict and all("differ in dense_bias" in doubt for doubt in report.doubts)


@pytest.mark.parametrize(("shape", "verdict"), [((0, -1), "equivalent"), ((3, -1), "different")])
def test_a_baked_in_batch_that_inference_lets_through_is_a_fault(contrast, save, shape, verdict):
    def net(*shapes):
        b = Builder()
        x = b.op("FullyConnected", "dense", b.data("data", (3, 8)), num_hidden=5)
        for each in shapes:
            x = b.op("Reshape", "again", x, shape=each)
        return save(b.graph(x))

    assert contrast(net(), net(shape)).verdict == verdict
