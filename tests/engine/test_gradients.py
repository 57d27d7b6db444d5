import nets
import numpy as np
import pytest
from rnn_graphs import Rnn

from partcheck.diagnostics.gradients import check_training
from partcheck.ir import surgery
from partcheck.ir.builder import Builder
from partcheck.numerics.judgement import Judgement, Status
from partcheck.protocol.facts import ROUTES, Quantity, TrainingJudged
from partcheck.results.causes import INPUT_ORDER

SEQUENCE = {"shape": {"data": (3, 4, 5)}, "grad": True}


def summary(report):
    return [(finding.kind, set(finding.names)) for finding in report.findings]


@pytest.mark.parametrize("mode", ["rnn_relu", "rnn_tanh", "gru", "lstm"])
def test_a_fused_rnn_has_the_gradients_of_its_cells(contrast, save, mode):
    rnn = Rnn(mode, layers=2, steps=3, batch=4, states=6, bidirectional=mode in ("gru", "rnn_tanh"))
    fused, unrolled = save(rnn.fused()), save(rnn.unrolled())
    assert [contrast(*pair, **SEQUENCE).verdict for pair in ((fused, unrolled), (unrolled, fused))] == [
        "equivalent"
    ] * 2


def test_a_blocked_gradient_fails_though_the_outputs_agree(contrast, save):
    rnn = Rnn("rnn_relu", layers=2, steps=3, batch=4, states=6)
    pair = save(rnn.fused()), save(rnn.unrolled(blocked=(1, 2)))
    assert contrast(*pair, shape=SEQUENCE["shape"]).verdict == "equivalent"
    assert summary(contrast(*pair, **SEQUENCE)) == [("gradients", {"data", "parameters"})]


def shifted_relu(shift):
    b = Builder()
    moved = b.op("_plus_scalar", "moved", b.var("data"), scalar=shift)
    return b.graph(b.op("FullyConnected", "dense", b.op("relu", "relu", moved), num_hidden=4))


def test_a_flipped_kink_is_shown_to_explain_the_difference(contrast, save, tmp_path):
    data = np.random.RandomState(0).randn(4, 8).astype("float32")
    data[2, 5] = 1e-8
    np.save(tmp_path / "data.npy", data)
    report = contrast(
        save(shifted_relu(0)), save(shifted_relu(-2e-8)), input={"data": tmp_path / "data.npy"}, grad=True
    )
    assert report.verdict == "equivalent"
    assert "relu[2, 5] (input 1.0e-08)" in report.remarks[-1]


def test_a_flip_that_does_not_help_is_undone_and_each_starts_from_the_same_states(contrast, save, tmp_path):
    def net(shift):
        b = Builder()
        data = b.var("data")
        steady = b.op("relu", "steady", b.op("_mul_scalar", "damped", data, scalar=0.5))
        shifted = b.op("relu", "shifted", b.op("_plus_scalar", "moved", b.op("square", "squared", data), scalar=shift))
        return b.graph(steady, shifted, b.op("BatchNorm", "norm", data))

    data = np.random.RandomState(0).randn(4, 8).astype("float32")
    data[0, 1], data[2, 5] = 1e-12, 1e-3
    np.save(tmp_path / "data.npy", data)
    report = contrast(save(net(-5e-7)), save(net(-15e-7)), input={"data": tmp_path / "data.npy"}, grad=True)
    assert report.verdict == "equivalent"
    assert "1 ReLU" in report.remarks[-1] and "shifted[2, 5]" in report.remarks[-1]


def test_gradients_in_each_others_buffers_are_traced_to_input_order(check):
    options = {"ops": nets.REORDERING_OPS, "shape": nets.reordered_shapes(), "grad": True}
    report = check(nets.reordered(), mxnet="1.4.1", route="bind-arrays", **options)
    assert (summary(report), report.findings[0].cause) == ([("gradients", {"second", "third"})], INPUT_ORDER)


@pytest.mark.parametrize(
    ("release", "backend", "routes"),
    [("1.9.1", "default", ROUTES[:4]), ("1.9.1", "MKLDNN", ROUTES[:2]), ("2.0.0b1", "default", ROUTES[3:])],
)
def test_sound_gradients_pass(check, release, backend, routes):
    options = {"ops": "Convolution,BatchNorm,Activation", "shape": nets.PICTURE, "route": routes, "mxnet": release}
    report = check(nets.convnet(), backend, grad=True, **options)
    assert report.verdict == "equivalent"
    # A bind leaves MKLDNN out of a training step, and a row claims only what was put to the test.
    assert all(("gradients" in run.scenarios) == (backend != "MKLDNN") for run in report.runs)


@pytest.mark.parametrize("options", [{"route": "symbol"}, {"effort": "quick"}])
def test_a_fused_symbol_that_cannot_train_is_a_fault(check, options):
    b = Builder()
    graph = b.graph(b.op("Activation", "relu", nets.conv(b, "conv", b.var("data")), act_type="relu"))
    report = check(graph, "MKLDNN", shape=nets.PICTURE, grad=True, **options)
    assert [finding.cause for finding in report.findings] == ["gradients are all zeros"]


def test_another_momentum_shows_in_the_auxiliary_states(contrast, save):
    report = contrast(save(nets.convnet()), save(nets.convnet(momentum=0.8)), shape=nets.PICTURE, grad=True)
    assert summary(report) == [("values", {"two_norm_moving_mean", "two_norm_moving_var"})]


def test_outputs_that_differ_only_in_training_are_a_fault(contrast, save):
    report = contrast(save(nets.convnet()), save(nets.convnet(use_global_stats=True)), shape=nets.PICTURE, grad=True)
    assert summary(report) == [("values", {"scores"})]


def test_gradients_that_are_all_zero_prove_nothing(contrast, save):
    graph = nets.chain("sin", "BlockGrad")
    assert contrast(save(graph), save(surgery.with_heads(graph, graph.heads)), grad=True).verdict == "inconclusive"


@pytest.mark.parametrize("request_", ["add", "null"])
def test_a_fault_under_one_grad_req_names_it(request_):
    judged = {
        Quantity("gradient", "w", "write"): Judgement(Status.ROUNDING),
        Quantity("gradient", "w", request_): Judgement(Status.WRONG),
    }
    assert [
        request_ in finding.cause for finding in check_training(nets.chain("sin"), TrainingJudged(judged, True))
    ] == [True]


def test_an_operator_that_ignores_grad_req_add_is_a_fault_only_if_the_reference_does_not(check, contrast, save):
    report = check(nets.convnet(), mxnet="1.5.1", shape=nets.PICTURE, route="bind", grad=True)
    assert report.verdict == "equivalent"
    assert "mishandles grad_req add" in report.remarks[0]
    report = contrast(save(nets.convnet()), candidate_mxnet="1.5.1", shape=nets.PICTURE, grad=True)
    assert [finding.cause for finding in report.findings] == ["gradients are all zeros with grad_req add"]


def test_gradients_that_find_no_namesake_are_not_passed_in_silence(contrast, save):
    def model(name):
        b = Builder()
        graph = b.graph(b.op("FullyConnected", name, b.data("data", (2, 3)), num_hidden=4, no_bias=True))
        return save(graph, **{f"{name}_weight": np.arange(12, dtype="float32").reshape(4, 3)})

    pair = model("old"), model("new")
    report = contrast(*pair, grad=True)
    assert (report.verdict, "old_weight were not compared" in report.doubts[0]) == ("inconclusive", True)
    assert contrast(*pair, grad=True, allow_interface_change="old_*").verdict == "equivalent"


def test_a_fault_in_another_scenario_does_not_stop_the_gradients(check):
    report = check(nets.chain("sin", "exp"), scenario="reload", route="symbol", grad=True)
    assert ([f.scenario for f in report.findings], report.runs[0].scenarios[-1]) == (["reload"], "gradients")


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize(("sign", "kinds"), [(1, []), (-1, ["gradients"])])
def test_a_small_channel_of_a_gradient_is_judged_on_its_own_scale(contrast, save, axis, sign, kinds):
    def net(sign):
        b = Builder()
        weight = b.var("weight", __shape__=(2, 2, 8, 8), __lr_mult__=1)
        large, small = (b.op("slice_axis", f"part{n}", weight, axis=axis, begin=n, end=n + 1) for n in range(2))
        small = b.op("_contrib_gradientmultiplier", "turned", small, scalar=sign * 1e-6)
        joined = b.op("Concat", "joined", large, small, num_args=2, dim=axis)
        return save(b.graph(b.op("elemwise_mul", "out", joined, b.data("data", (2, 2, 8, 8)))))

    assert [finding.kind for finding in contrast(net(1), net(sign), grad=True).findings] == kinds


@pytest.mark.parametrize(("sign", "passes"), [(1, True), (-1, False)])
def test_ties_in_max_pooling_do_not_widen_the_budget_of_a_whole_gradient(contrast, save, tmp_path, sign, passes):
    def net(sign):
        b = Builder()
        x = nets.conv(b, "conv", b.op("_contrib_gradientmultiplier", "turned", b.var("data"), scalar=sign))
        return save(b.graph(b.op("Pooling", "pool", x, kernel=(2, 2), stride=(2, 2), pool_type="max")))

    data = np.random.RandomState(0).randn(2, 3, 16, 16).astype("float32")
    data[:, :, :6] = -0.4242
    np.save(tmp_path / "flat.npy", data)
    report = contrast(net(1), net(sign), input={"data": tmp_path / "flat.npy"}, grad=True, backend="NONE")
    assert (report.verdict == "equivalent") == passes
    assert all(report.runs[0].largest_error >= finding.error for finding in report.findings)


def two_layers():
    b = Builder()
    hidden = b.op("tanh", "squashed", b.op("FullyConnected", "hidden", b.data("data", (4, 8)), num_hidden=6))
    return b.graph(b.op("FullyConnected", "scores", hidden, num_hidden=3))


@pytest.mark.parametrize(("requests", "wrong"), [((), True), ("hidden_weight=null", True), ("write", False)])
def test_a_bias_that_gets_no_gradient_beside_a_frozen_weight_is_a_fault(contrast, save, requests, wrong):
    report = contrast(save(two_layers()), reference_mxnet="1.6.0", grad=True, grad_req=requests, edges=False)
    assert any("hidden_bias" in finding.names for finding in report.findings) == wrong


def test_a_gradient_that_write_adds_to_shows_in_the_second_step(contrast, save):
    b = Builder()
    model = save(b.graph(b.op("take", "taken", b.data("data", (4, 6)), b.data("columns", (3,)), axis=1)))
    report = contrast(model, candidate_mxnet="1.8.0", grad=True, grad_req="write", edges=False)
    assert [finding.cause for finding in report.findings] == ["wrong gradients in a second step"]


def test_a_grad_req_that_the_reference_mishandles_is_a_doubt_if_it_was_asked_for(contrast, save):
    report = contrast(save(nets.convnet()), reference_mxnet="1.6.0", shape=nets.PICTURE, grad=True, grad_req="add")
    assert report.verdict != "equivalent" and "mishandles grad_req add" in report.doubts[0]
