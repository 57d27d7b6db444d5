"""Values, on released MXNet: real faults are located, and innocent differences pass."""

import nets
import numpy as np
import pytest
from PIL import Image

from partcheck.commands.assemble import reference_for
from partcheck.commands.setups import open_framework
from partcheck.engine.correspondence import Correspondence
from partcheck.engine.driver import check_pairs
from partcheck.engine.scope import VALUES, Scope
from partcheck.errors import PartcheckError
from partcheck.formats.checkpoint import Model
from partcheck.ir.blob import Blob
from partcheck.ir.builder import Builder
from partcheck.models.data import Inputs
from partcheck.models.feeds import Feeds
from partcheck.models.prepared import PreparedModel
from partcheck.options import Options
from partcheck.protocol.jobs import Setup
from partcheck.sides.mxnet import MXNetSide


@pytest.fixture
def fused(check):
    def fused(graph, **options):
        return check(graph, "MKLDNN", **{"shape": nets.PICTURE, "route": "bind", **options})

    return fused


def blamed(report):
    return [set(finding.nodes) for finding in report.findings]


def then(*ops):
    """A fused block, followed by operators that the backend leaves."""
    b = Builder()
    x = b.op("BatchNorm", "norm", nets.conv(b, "conv", b.var("data")), fix_gamma=False)
    for op, attrs in ops:
        x = b.op(op, op.strip("_"), x, **attrs)
    return b.graph(x)


def test_a_wrong_fusion_is_located_and_nothing_downstream_is_blamed(fused):
    report = fused(nets.convnet(axis=2))
    assert blamed(report) == [{"two_conv", "two_norm", "two_relu"}]
    assert report.findings[0].error > 1000 * report.findings[0].budget
    assert "the worst, at [" in report.findings[0].message


def test_two_faults_give_two_findings(fused):
    b = Builder()
    graph = b.graph(nets.block(b, "c", nets.block(b, "b", nets.block(b, "a", b.var("data"), axis=2)), axis=3))
    assert blamed(fused(graph)) == [{"a_conv", "a_norm", "a_relu"}, {"c_conv", "c_norm", "c_relu"}]


def test_an_inner_tensor_that_is_also_an_output_is_compared(fused):
    b = Builder()
    inner = nets.conv(b, "conv", b.var("data"))
    report = fused(b.graph(b.op("Activation", "relu", inner, act_type="relu"), inner))
    assert [(finding.names, finding.nodes) for finding in report.findings] == [(("conv",), ("conv",))]


@pytest.mark.parametrize(
    "tail",
    [
        [("_mul_scalar", {"scalar": 3000}), ("floor", {})],
        [("sqrt", {})],
        [("_mul_scalar", {"scalar": 60}), ("exp", {})],
        [("Flatten", {}), ("argsort", {})],
    ],
    ids=["steps", "NaN", "infinity", "sorting"],
)
def test_what_magnifies_rounding_raises_no_alarm(fused, tail):
    assert fused(then(*tail), shape={"data": (2, 8, 32, 32)}).verdict == "equivalent"


@pytest.fixture
def outputs_alone(session):
    """Judges a fused candidate by its outputs only, as if the whole model were one region."""

    def outputs_alone(graph, scale=1.0):
        inputs = Inputs({"data": (2, 8, 32, 32)})
        feeds = Feeds(PreparedModel(open_framework(session, Options()), Model("model", graph), inputs))
        weights = {"conv_weight": Blob.of(feeds.weights["conv_weight"].load() * np.float32(scale))}
        unpaired = Correspondence(has_own_graph=True, is_foreign=True)
        candidate = MXNetSide(feeds, Setup("bind", "MKLDNN"), "", unpaired, weights)
        (trial,) = check_pairs(reference_for(feeds, Options()), [candidate], Scope(only=(VALUES,))).trials
        return {comparison.judgement.status.value for comparison in trial.result.comparisons}

    return outputs_alone


def test_a_step_inside_a_region_is_explained_by_nudging(outputs_alone):
    graph = then(("_mul_scalar", {"scalar": 300}), ("floor", {}))
    assert "sensitive" in outputs_alone(graph) <= {"sensitive", "identical"}
    assert outputs_alone(graph, scale=1.01) == {"wrong"}


def test_detections_inside_a_region_are_matched_as_sets(outputs_alone):
    nms = {"score_index": 1, "coord_start": 2, "overlap_thresh": 0.7}
    graph = then(
        ("slice_axis", {"axis": 1, "begin": 0, "end": 6}), ("Reshape", {"shape": (0, -1, 6)}), ("_contrib_box_nms", nms)
    )
    assert outputs_alone(graph) <= {"sensitive", "rounding"}
    assert outputs_alone(graph, scale=1.01) == {"wrong"}


def test_random_operators_are_compared_by_distribution(check):
    b = Builder()
    noisy = b.op("elemwise_add", "noisy", b.var("data"), b.op("_random_uniform", "noise", shape=(32, 32)))
    report = check(b.graph(b.op("Dropout", "drop", noisy, mode="always")), shape={"data": (32, 32)})
    assert report.verdict == "equivalent"


def test_a_reference_that_differs_from_itself_is_a_remark(check):
    b = Builder()
    features = nets.conv(b, "conv", b.op("exp", "grown", b.var("data")))
    # A batch index of -1 leaves rows unwritten.
    rois = b.op("_full", "rois", shape=(16, 5), value=-1)
    pooled = b.op("_contrib_ROIAlign", "pool", features, rois, pooled_size=(2, 2), spatial_scale=1)
    graph = b.graph(b.op("cos", "wave", pooled), b.op("sum", "total", features))
    report = check(graph, ops="Convolution", shape=nets.PICTURE, env={"MALLOC_PERTURB_": 170}, route="bind")
    assert report.verdict == "equivalent"
    assert any("ROIAlign is unstable" in remark for remark in report.remarks)


def test_a_race_that_taps_hide_is_found_by_the_untapped_run(check):
    # The race shows only in some runs. A hundred of them make a miss very unlikely, and the first hit ends the test.
    options = {"ops": "Convolution,BatchNorm", "shape": nets.PICTURE, "repeat": 8, "route": "bind"}
    found = next(f for seed in range(14) for f in check(nets.convnet(), seed=seed, **options).findings if f.runs)
    assert f"in {found.failed_runs} of 8 runs; MXNET_ENGINE_TYPE=NaiveEngine" in found.message


def dense(bias):
    b = Builder()
    first = b.op("Activation", "relu", b.op("FullyConnected", "first", b.var("data"), num_hidden=8), act_type="relu")
    random = np.random.RandomState(0)
    weights = {f"{name}_weight": random.randn(8, 8).astype("float32") for name in ("first", "second")}
    biases = {f"{name}_bias": np.full(8, bias, "float32") for name in ("first", "second")}
    return b.graph(b.op("FullyConnected", "second", first, num_hidden=8)), weights | biases


@pytest.mark.parametrize("backend", ["default", "MKLDNN"])
def test_dead_values_prove_nothing_and_the_layer_is_named(check, backend):
    graph, weights = dense(bias=-1000)
    report = check(graph, backend, weights, route="bind")
    assert report.exit_code == 3
    assert "depending on the data at relu" in report.doubts[0]


def test_live_values_have_full_coverage(check):
    graph, weights = dense(bias=0)
    assert check(graph, "MKLDNN", weights, route="bind").coverage == 1


def test_new_weights_expose_a_stale_cache(check):
    graph, weights = dense(bias=0)
    report = check(graph, "MKLDNN", weights, route="bind", scenario="new-weights")
    assert blamed(report) == [{"first", "relu"}, {"second"}]
    assert {finding.scenario for finding in report.findings} == {"new-weights"}


def test_reshaping_exposes_exchanged_inputs(fused):
    b = Builder()
    left = b.op("Activation", "relu", nets.conv(b, "left", b.var("data")), act_type="relu")
    graph = b.graph(b.op("elemwise_add", "sum", left, nets.conv(b, "right", b.var("other"))))
    report = fused(graph, shape=dict.fromkeys(["data", "other"], (2, 8, 8, 8)), scenario="reshape")
    assert [(finding.kind, finding.scenario) for finding in report.findings] == [("values", "reshape")]


def test_training_exposes_a_removed_dropout(fused):
    assert blamed(fused(then(("Dropout", {"p": 0.2})), scenario="train"))[-1] >= {"Dropout"}


def test_reloading_exposes_lost_attributes(check):
    b = Builder()
    graph = b.graph(b.op("Activation", "act", b.op("BatchNorm", "bn", b.var("data"), eps=0.5), act_type="relu"))
    options = {"mxnet": "2.0.0b1", "shape": nets.PICTURE, "route": "optimize_for"}
    assert check(graph, "ONEDNN", **options).verdict == "equivalent"
    assert blamed(check(graph, "ONEDNN", scenario="reload", **options)) == [{"bn", "act"}]


@pytest.mark.parametrize(
    ("backend", "scenario"),
    [("default", "new-weights"), ("default", "train"), ("default", "reshape"), ("MKLDNN", "reload")],
)
def test_each_scenario_stays_quiet_on_a_sound_backend(check, backend, scenario):
    # On 1.9.1, `default` races with the setting of weights that MKLDNN has laid out anew.
    release = "1.5.1" if backend == "default" else None
    options = {"shape": nets.PICTURE, "ops": "Convolution,BatchNorm,Activation", "mxnet": release}
    report = check(nets.convnet(), backend, scenario=scenario, **options)
    assert report.verdict == "equivalent"
    assert any(scenario in run.scenarios for run in report.runs)


def test_a_scenario_that_cannot_run_is_no_pass(fused):
    assert fused(nets.convnet(), scenario="reload").verdict == "inconclusive"


def test_a_picture_is_resized_to_the_model(fused, tmp_path):
    Image.fromarray(np.random.RandomState(0).randint(0, 255, (40, 50, 3), "uint8")).save(tmp_path / "my photo.png")
    report = fused(nets.convnet(), shape={"data": (1, 3, 16, 16)}, input={"data": tmp_path / "my photo.png"})
    assert (report.verdict, report.coverage) == ("equivalent", 1)


def with_scalars(power):
    b = Builder()
    mean = b.op(
        "_npi_mean", "mean", b.op("_npi_power_scalar", "raised", b.op("_npi_exp", "grown", b.var("data")), scalar=power)
    )
    return b.graph(mean, b.op("_npi_true_divide", "share", b.var("other"), mean))


@pytest.mark.parametrize("release", [None, "2.0.0b1"])
def test_a_graph_of_numpy_operators_may_have_scalars(check, contrast, save, release):
    options = {"mxnet": release, "shape": {"data": (3, 4), "other": (5,)}}
    assert check(with_scalars(2), route="optimize_for", **options).verdict == "equivalent"
    assert blamed(contrast(save(with_scalars(2)), save(with_scalars(3)), **options)) == [{"raised"}]


def masked(size, **norm):
    """The fused region ends in a sum with a mask."""
    b = Builder()
    normed = b.op("BatchNorm", "norm", nets.conv(b, "conv", b.var("data")), fix_gamma=False, **norm)
    stripes = b.op("_mod_scalar", "stripes", b.op("_arange", "ramp", start=0, stop=1024), scalar=2)
    mask = b.op("_mul_scalar", "mask", b.op("Reshape", "shaped", stripes, shape=nets.PICTURE["data"]), scalar=size)
    return b.graph(b.op("softmax", "chances", b.op("elemwise_add", "masked", normed, mask)))


@pytest.mark.parametrize("size", [-1e9, -1e30])
def test_a_huge_mask_neither_hides_a_fault_nor_looks_dead(fused, size):
    report = fused(masked(size))
    assert (report.verdict, report.coverage) == ("equivalent", 1)
    assert blamed(fused(masked(size, axis=2))) == [{"conv", "norm", "masked"}]


def test_a_removed_dropout_shows_behind_a_small_layer(check):
    b = Builder()
    dropped = b.op("Dropout", "drop", b.op("sin", "wave", b.data("data", (4, 16))))
    graph = b.graph(b.op("FullyConnected", "dense", dropped, num_hidden=5))
    assert blamed(check(graph, "MKLDNN", scenario="train", route="bind")) == [{"drop", "dense"}]
    assert check(graph, scenario="train", route="bind").verdict == "equivalent"


def test_constant_data_does_not_make_a_model_look_dead(fused, tmp_path):
    np.save(tmp_path / "ones.npy", np.ones(nets.PICTURE["data"], "float32"))
    assert fused(nets.convnet(), input={"data": tmp_path / "ones.npy"}).verdict == "equivalent"


def test_data_is_reshaped_only_if_that_cannot_scramble_it(fused, tmp_path):
    values, given = np.random.RandomState(0).rand(2, 8, 4, 16), {"input": {"data": tmp_path / "data.npy"}}
    np.save(tmp_path / "data.npy", values.reshape(2, -1))
    assert fused(nets.convnet(), **given).verdict == "equivalent"
    np.save(tmp_path / "data.npy", values)
    with pytest.raises(PartcheckError, match=r"has the shape \(2, 8, 4, 16\)"):
        fused(nets.convnet(), **given)


def test_a_declared_shape_that_cannot_work_is_not_replaced_by_a_guess(check):
    b = Builder()
    with pytest.raises(PartcheckError, match="kernel size"):
        check(b.graph(nets.conv(b, "conv", b.data("data", (1, 3, 2, 2)), pad=(0, 0))))


def test_samplers_that_draw_in_another_order_are_no_fault(contrast, save):
    def model(names):
        b = Builder()
        noise = {name: b.op("_random_normal", name, shape=(8, 8)) for name in "ab"}
        return save(b.graph(b.op("add_n", "sum", b.data("data", (8, 8)), *(noise[name] for name in names), num_args=3)))

    report = contrast(model("ab"), model("ba"))
    assert (report.verdict, any("by distribution" in remark for remark in report.remarks)) == ("equivalent", True)


def test_a_tiny_random_output_is_proved_by_drawing_the_same_numbers(check):
    b = Builder()
    dropped = b.op("Dropout", "drop", b.op("sin", "wave", b.data("data", (1, 64))), mode="always")
    graph = b.graph(b.op("FullyConnected", "dense", dropped, num_hidden=4))
    assert check(graph, route="bind").verdict == "equivalent"
