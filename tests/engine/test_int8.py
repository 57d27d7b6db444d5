"""A quantised model's kernels, ranges and precision, each judged apart, on MXNet's own quantiser."""

from dataclasses import replace

import nets
import numpy as np
import pytest

from partcheck.commands.assemble import reference_for
from partcheck.commands.setups import open_framework
from partcheck.errors import PartcheckError
from partcheck.formats.checkpoint import Model
from partcheck.ir import surgery
from partcheck.ir.builder import Builder
from partcheck.ir.graph import Node, Tensor
from partcheck.models.feeds import Feeds
from partcheck.models.prepared import PreparedModel
from partcheck.options import Options
from partcheck.protocol.jobs import Setup
from partcheck.sides.int8.quantiser import QuantiserSide

BACKEND, AVX2 = "MKLDNN_QUANTIZE", {"DNNL_MAX_CPU_ISA": "AVX2"}


def picture(b):
    return b.data("data", (2, 8, 8, 8))


def every_kernel():
    """Each kind of quantised operator, used as MXNet gets it right."""
    b = Builder()
    stem = nets.block(b, "stem", picture(b))
    summed = b.op("elemwise_add", "sum", b.op("BatchNorm", "norm", nets.conv(b, "branch", stem), fix_gamma=False), stem)
    left = b.op("Pooling", "pool", b.op("Activation", "relu", summed, act_type="relu"), kernel=(2, 2), stride=(2, 2))
    right = nets.conv(b, "depthwise", stem, num_group=8, stride=(2, 2))
    joined = b.op("Pooling", "mean", b.op("Concat", "joined", left, right, num_args=2), kernel=(2, 2), pool_type="avg")
    hidden = b.op("FullyConnected", "hidden", b.op("Flatten", "flat", joined), num_hidden=16)
    scores = b.op("FullyConnected", "scores", b.op("Activation", "active", hidden, act_type="relu"), num_hidden=5)
    return b.graph(b.op("softmax", "chances", scores))


def layer(*after, **attrs):
    b = Builder()
    x = nets.conv(b, "conv", picture(b), **attrs)
    for op, own in after:
        x = b.op(op, op.lower(), x, **own)
    return b.graph(x)


def leaky_dense():
    b = Builder()
    leaky = b.op("LeakyReLU", "leaky", b.op("FullyConnected", "hidden", b.data("data", (8, 32)), num_hidden=16))
    return b.graph(b.op("FullyConnected", "scores", leaky, num_hidden=4))


def faults(report):
    return [(finding.kind, *finding.nodes) for finding in report.findings]


@pytest.mark.parametrize(
    "options",
    [
        {"quantize": "quantize_mode=full"},
        {"quantize": ["quantize_mode=full", "quantize_granularity=channel-wise"], "env": AVX2},
        {"quantize": "calib_mode=entropy", "edges": False},
        {"backend": "ONEDNN_QUANTIZE", "mxnet": "2.0.0b1", "edges": False},
    ],
)
def test_sound_kernels_pass_and_their_precision_is_a_remark(check, options):
    report = check(every_kernel(), **{"backend": BACKEND, **options})
    (run,) = report.runs
    assert (report.verdict, run.edge_probes > 4) == ("equivalent", "edges" not in options), report.findings
    assert 5 < run.precision.db < 50 and run.precision.layers[0].nodes == ("stem_conv", "stem_norm", "stem_relu")
    assert any("excluded_sym_names=" in remark for remark in report.remarks)


def test_the_layers_that_a_remark_names_can_be_spared(check):
    spared = check(nets.convnet(), BACKEND, shape=nets.PICTURE, quantize="excluded_sym_names=two_conv", edges=False)
    assert [each.nodes[0] for each in spared.runs[0].precision.layers] == ["one_conv", "three_conv", "scores"]


def test_a_weight_that_is_stored_as_codes_counts_in_its_layers_loss(check):
    b, weight = Builder(), np.full((4, 16), 0.003, "f")
    weight[:, 0] = 1  # It rounds the others to zero.
    dense = b.graph(b.op("FullyConnected", "dense", b.data("data", (4, 16)), num_hidden=4, no_bias=True))
    assert check(dense, BACKEND, {"dense_weight": weight}, edges=False).runs[0].precision.layers[0].own_db < 45


def test_saturated_sums_are_named_and_are_no_fault(check):
    bright = {"range": "data=0.5,1", "env": AVX2, "edges": False}
    report = check(
        layer(), BACKEND, {"conv_weight": np.ones((8, 8, 3, 3), "f"), "conv_bias": np.ones(8, "f")}, **bright
    )
    assert report.verdict == "equivalent" and any("16-bit sums saturate in conv" in each for each in report.remarks)


@pytest.mark.parametrize("env", [{}, AVX2])
def test_a_grouped_convolution_takes_another_channels_scale(check, env):
    assert faults(check(layer(num_group=2), BACKEND, env=env)) == [("values", "conv")]


def test_an_uncalibrated_convolution_drops_its_clip(check):
    clipped = layer(("clip", {"a_min": 0, "a_max": 1}))
    assert faults(check(clipped, BACKEND, quantize="calib_mode=none")) == [("values", "conv", "clip")]
    assert check(clipped, BACKEND, edges=False).verdict == "equivalent"


def test_a_type_that_has_no_sign_is_a_fault_of_range_and_not_of_the_kernel(check):
    assert faults(check(leaky_dense(), BACKEND)) == [("range", "hidden", "leaky")]


def test_a_model_of_which_nothing_is_quantised_proves_nothing(check):
    report = check(layer(), BACKEND, quantize="excluded_op_names=_sg_mkldnn_conv")
    assert report.verdict == "inconclusive" and "quantised no operator" in report.doubts[0]


def test_an_operator_whose_rounding_is_not_known_proves_nothing_until_it_is_spared(check):
    b = Builder()
    x = picture(b)
    gated = b.graph(b.op("elemwise_mul", "gate", nets.conv(b, "left", x), nets.conv(b, "right", x)))
    report = check(gated, BACKEND, quantize="quantize_mode=full")
    (doubt,) = report.doubts
    assert report.verdict == "inconclusive" and "quantised elemwise_mul" in doubt and "excluded_sym_names" in doubt
    assert check(gated, BACKEND, quantize=["quantize_mode=full", "excluded_sym_names=gate"]).verdict == "equivalent"


def test_a_data_set_is_what_it_calibrates_on(check, tmp_path):
    (tmp_path / "set").mkdir()
    for number, gain in enumerate((1, 5, 2)):
        np.save(tmp_path / "set" / f"{number}.npy", gain * np.random.RandomState(number).randn(2, 8, 8, 8).astype("f"))
    options = {"input": {"data": tmp_path / "set"}, "edges": False}
    whole, first = (check(layer(), BACKEND, **options, quantize=each) for each in ([], "num_calib_examples=2"))
    assert (whole.verdict, first.verdict) == ("equivalent", "equivalent")
    assert whole.runs[0].precision.db < first.runs[0].precision.db - 10  # The first file fills a fifth of the range.


def test_a_stated_tolerance_holds_the_outputs_to_float(check):
    verdicts = [check(layer(), BACKEND, atol=atol, edges=False).verdict for atol in (0.5, 1e-4)]
    assert verdicts == ["equivalent", "different"]


def test_what_integers_cannot_do_is_asked_of_the_float_graph(check):
    report = check(layer(), BACKEND, scenario="new-weights", route="symbol", edges=False)
    assert [(run.label, run.scenarios) for run in report.runs] == [("", ["data"]), ("float", ["data", "new-weights"])]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"quantize": "calib=naive"}, "calib_mode"),
        ({"quantize": "calib_mode=naiv"}, "naive"),
        ({"quantize": "num_calib_examples=many"}, "whole number"),
        ({"quantize": "num_calib_batches=1"}, "1.9.1 has no option num_calib_batches"),
        ({"quantize": "excluded_sym_names=cnv"}, "no node 'cnv'"),
        ({"quantize": "calib_mode=naive", "backend": "MKLDNN"}, "needs a backend that quantises"),
    ],
)
def test_a_mistaken_option_is_refused(check, options, message):
    with pytest.raises(PartcheckError, match=message):
        check(layer(), **{"backend": BACKEND, **options})


@pytest.fixture
def against(session, save, contrast, tmp_path):
    """Quantises a graph, has `edit` change the result and its weights, and compares the two as files."""

    def against(graph, edit, own_data=True, **options):
        plain = Options()
        feeds = Feeds(PreparedModel(open_framework(session, plain), Model("model", graph), plain.inputs))
        setup = Setup("symbol", BACKEND, quantise={"calib_mode": "naive", "quantized_dtype": "auto"})
        made, _ = QuantiserSide(feeds, setup).examine(reference_for(feeds, plain), plain.scope)
        ours, theirs = ({name: blob.load() for name, blob in side.weights.items()} for side in (feeds, made.feeds))
        np.save(tmp_path / "data.npy", feeds.passes[0]["data"].load())
        edited, data = edit(made.model.graph, theirs) or made.model.graph, {"data": tmp_path / "data.npy"}
        return contrast(save(graph, **ours), save(edited, **theirs), **options, input=data if own_data else {})

    return against


def place_of(graph, text):
    return next(place for place, node in graph.operators() if text in node.name)


def scaled(name, factor):
    return lambda _, weights: weights.update({name: weights[name] * np.float32(factor)})


def skipping_a_layer(graph, _):
    wrong, reader = place_of(graph, "conv_bn_act_0"), place_of(graph, "conv_bn_act_2")
    node, right = graph.nodes[reader], graph.nodes[reader].inputs[0].node
    inputs = tuple(Tensor(wrong, output) if place == right else Tensor(place, output) for place, output in node.inputs)
    return surgery.with_nodes(graph, {reader: replace(node, inputs=inputs)})


def shifting_the_data(graph, _):
    place = place_of(graph, "data_quantize")
    shift = Node("_plus_scalar", "shift", graph.nodes[place].inputs, {"scalar": "0.01"})
    return surgery.with_nodes(graph, {place: replace(graph.nodes[place], inputs=(Tensor(len(graph.nodes)),))}, [shift])


def ranging(factor):
    def edit(graph, _):
        place = place_of(graph, "conv_bn_act_1")
        return surgery.with_attrs(
            graph, place, max_calib_range=factor * float(graph.nodes[place].attrs["max_calib_range"])
        )

    return edit


def declared_convnet():
    b = Builder()
    x = nets.block(b, "three", nets.block(b, "two", nets.block(b, "one", picture(b))))
    return b.graph(b.op("FullyConnected", "scores", x, num_hidden=5))


@pytest.mark.parametrize(
    ("edit", "kind", "node"),
    [
        (scaled("two_conv_weight", 1.02), "values", "two_conv"),
        (scaled("scores_weight_quantize_max", 3), "values", "scores"),
        (skipping_a_layer, "values", "two_conv"),
        (shifting_the_data, "values", "one_conv"),
        (ranging(1000), "range", "two_conv"),
    ],
)
def test_a_model_that_was_quantised_wrongly_elsewhere_is_located(against, edit, kind, node):
    assert faults(against(declared_convnet(), edit))[0][:2] == (kind, node)


@pytest.mark.parametrize("own_data", [True, False])
def test_a_range_that_clips_on_purpose_is_no_fault(against, own_data):
    assert against(declared_convnet(), ranging(0.6), own_data).verdict == "equivalent"


def test_synthetic_data_that_the_ranges_lose_proves_nothing(against):
    report = against(declared_convnet(), ranging(1000), own_data=False, edges=False)
    assert report.verdict == "inconclusive" and "--input" in report.doubts[0]


def test_a_kernel_that_is_wrong_only_beyond_the_models_data_is_found_at_an_edge(against):
    def without_its_clip(graph, _):
        place = place_of(graph, "sg_mkldnn_conv")
        return surgery.with_attrs(graph, place, max_calib_range=200)

    clipped = layer(("clip", {"a_min": 0, "a_max": 6}))
    assert not against(clipped, without_its_clip).findings
    (finding,) = against(clipped, without_its_clip, edges=True).findings
    assert (finding.scenario, finding.nodes) == ("edges", ("conv", "clip"))
