"""A pass leaves no output unproved, and rounding of any kind raises no alarm."""

import numpy as np
import pytest

from partcheck.ir.builder import Builder


def pair(save, make, *variants):
    def graph(variant):
        b = Builder()
        heads = make(b, variant)
        return b.graph(*(heads if isinstance(heads, list) else [heads]))

    return [save(graph(variant)) for variant in variants]


def scores(b, **attrs):
    return b.op("FullyConnected", "scores", b.data("data", (1, 16)), num_hidden=10, **attrs)


@pytest.mark.parametrize("seed", range(4))
def test_a_wrong_tensor_is_a_fault_though_argmax_hides_it(contrast, save, seed):
    def make(b, no_bias):
        return b.op("argmax", "label", scores(b, no_bias=no_bias), axis=1)

    assert [finding.nodes for finding in contrast(*pair(save, make, False, True), seed=seed, edges=False).findings] == [
        ("scores",)
    ]


def test_a_change_of_scale_before_a_step_is_a_doubt(contrast, save):
    def make(b, factor):
        return b.op("sign", "bit", b.op("_mul_scalar", "scaled", scores(b), scalar=factor))

    assert contrast(*pair(save, make, 1, 2)).verdict == "inconclusive"


def test_a_difference_that_is_made_up_for_before_the_step_is_none(contrast, save):
    def make(b, shift):
        there = b.op("_plus_scalar", "there", scores(b), scalar=shift)
        return b.op("argmax", "label", b.op("_minus_scalar", "back", there, scalar=shift), axis=1)

    assert contrast(*pair(save, make, 1, 2)).verdict == "equivalent"


@pytest.mark.parametrize(("taken_back", "verdict"), [(2, "equivalent"), (3, "different")])
def test_a_last_node_may_differ_to_make_up_for_an_earlier_one(contrast, save, taken_back, verdict):
    def make(b, shifts):
        there = b.op("_plus_scalar", "there", scores(b), scalar=shifts[0])
        return b.op("_minus_scalar", "back", there, scalar=shifts[1])

    assert contrast(*pair(save, make, (1, 1), (2, taken_back))).verdict == verdict


def live_chain(b, length):
    """Returns the end of a chain that responds to the data, so that a few dead nodes leave the coverage high."""
    x = b.data("data", (4, 16))
    for number in range(length):
        x = b.op("_mul_scalar", f"scale{number}", x, scalar=-1)
    return x


def beside_a_live_output(b, threshold, factor=1):
    live = b.data("data", (4, 16))
    for number in range(40):
        live = b.op("sin", f"wave{number}", b.op("_mul_scalar", f"scale{number}", live, scalar=1.5))
    dead = b.op("relu", "gate", b.op("_minus_scalar", "lowered", b.var("other", __shape__=(4, 16)), scalar=threshold))
    return [live, b.op("_mul_scalar", "last", dead, scalar=factor)]


def test_an_output_that_no_data_revives_is_a_doubt_whatever_the_coverage(contrast, save):
    report = contrast(*pair(save, beside_a_live_output, 1e9, 1e9))
    assert (report.verdict, report.coverage > 0.95) == ("inconclusive", True)
    assert "Output last" in report.doubts[0] and "lowered" in report.doubts[0]


@pytest.mark.parametrize(("factor", "verdict"), [(1, "equivalent"), (-100, "different")])
def test_an_output_that_other_data_revives_is_compared_on_that(contrast, save, factor, verdict):
    report = contrast(*pair(save, lambda b, factor: beside_a_live_output(b, 20, factor), 1, factor))
    assert (report.verdict, "revival" in report.runs[0].scenarios) == (verdict, True)


@pytest.mark.parametrize(("last", "verdict"), [("tanh", "equivalent"), ("sin", "different")])
def test_the_steady_rows_behind_an_unstable_operator_are_compared(contrast, save, last, verdict):
    def make(b, variant):
        op, tag = variant
        batches = b.op("Reshape", "batches", b.op("_arange", "ramp", start=-1, stop=1), shape=(2, 1))
        boxes = b.op("Reshape", "boxes", b.op("_arange", "corners", start=0, stop=8), shape=(2, 4))
        rois = b.op("Concat", "rois", batches, boxes, num_args=2, dim=1)
        pooled = b.op(
            "_contrib_ROIAlign", f"pool{tag}", b.data("data", (1, 4, 8, 8)), rois, pooled_size=(2, 2), spatial_scale=1
        )
        return b.op(op, f"out{tag}", b.op("_mul_scalar", f"half{tag}", pooled, scalar=0.5))

    report = contrast(*pair(save, make, ("tanh", "a"), (last, "b")), edges=False)
    assert report.verdict == verdict


@pytest.mark.parametrize("mask", [-100, -10000])
@pytest.mark.parametrize(("factor", "verdict"), [(1, "equivalent"), (1.05, "different")])
def test_a_mask_in_float16_hides_nothing_beside_it(contrast, save, mask, factor, verdict):
    def make(b, factor):
        odd = b.op("_mod_scalar", "odd", b.op("_arange", "ramp", start=0, stop=64, dtype="float16"), scalar=2)
        logits = b.op("_mul_scalar", f"logits{factor!r}", b.data("data", (64,), "float16"), scalar=factor)
        return b.op("elemwise_add", "masked", logits, b.op("_mul_scalar", "mask", odd, scalar=mask))

    assert contrast(*pair(save, make, 1.0, factor), edges=False).verdict == verdict


def test_a_deep_region_in_float16_earns_no_budget_that_would_let_a_fault_pass(contrast, save):
    def make(b, variant):
        tag, factor = variant
        x = b.data("data", (8, 32), "float16")
        for number in range(60):
            x = b.op("_mul_scalar", f"{tag}{number}", x, scalar=[2, 0.5][number % 2])
        return b.op("_mul_scalar", tag, x, scalar=factor)

    assert contrast(*pair(save, make, ("a", 1), ("b", 1.03)), edges=False).verdict != "equivalent"
    assert contrast(*pair(save, make, ("a", 1), ("b", 1)), edges=False).verdict == "equivalent"


def test_a_long_sum_earns_a_wider_budget(contrast, save):
    def make(b, is_pool):
        x = b.op("relu", "relu", b.data("data", (1, 16, 512, 512)))
        if is_pool:
            return b.op("Pooling", "pool", x, global_pool=True, kernel=(1, 1), pool_type="avg")
        return b.op("mean", "mean", x, axis=(2, 3), keepdims=True)

    assert contrast(*pair(save, make, False, True), backend="NONE", edges=False).verdict == "equivalent"


@pytest.mark.parametrize(("top", "verdict"), [(1, "equivalent"), (1.001, "different")])
def test_a_rewrite_in_which_only_the_candidate_rounds_passes(contrast, save, top, verdict):
    def make(b, is_rewritten):
        x = b.data("data", (4, 16))
        if not is_rewritten:
            return b.op("clip", "clip", x, a_min=-1, a_max=1)
        ramps = (
            b.op("relu", f"ramp{n}", b.op("_plus_scalar", f"moved{n}", x, scalar=by)) for n, by in enumerate([1, -top])
        )
        return b.op("_minus_scalar", "out", b.op("elemwise_sub", "between", *ramps), scalar=1)

    assert contrast(*pair(save, make, False, True)).verdict == verdict


@pytest.mark.parametrize(("factor", "verdict"), [(0.1, "equivalent"), (0.11, "different")])
def test_whole_numbers_that_cancel_round_like_any_others(contrast, save, tmp_path, factor, verdict):
    def make(b, factor):
        x, y = b.var("x"), b.var("y")
        if factor is None:
            return b.op("_mul_scalar", "late", b.op("elemwise_sub", "near", x, y), scalar=0.1)
        scaled = (b.op("_mul_scalar", f"early{n}", each, scalar=factor) for n, each in enumerate([x, y]))
        return b.op("elemwise_sub", "out", *scaled)

    random = np.random.RandomState(0)
    x = random.randint(2000, 4000, (8, 8))
    for name, values in {"x": x, "y": x + random.randint(-9, 9, x.shape)}.items():
        np.save(tmp_path / f"{name}.npy", values.astype("float32"))
    files = {name: tmp_path / f"{name}.npy" for name in "xy"}
    assert contrast(*pair(save, make, None, factor), input=files).verdict == verdict


def test_a_flipped_numpy_relu_explains_a_gradient(contrast, save, tmp_path):
    def make(b, shift):
        return b.op("_npx_relu", "relu", b.op("_plus_scalar", "moved", b.var("data"), scalar=shift))

    data = np.random.RandomState(0).randn(4, 8).astype("float32")
    data[2, 5] = 1e-8
    np.save(tmp_path / "data.npy", data)
    report = contrast(*pair(save, make, 0, -2e-8), input={"data": tmp_path / "data.npy"}, grad=True)
    assert (report.verdict, "other side" in report.remarks[-1]) == ("equivalent", True)


@pytest.mark.parametrize(("threshold", "verdict"), [(-20, "different"), (-1e9, "inconclusive")])
def test_a_branch_that_the_data_never_takes_is_no_proof(contrast, save, threshold, verdict):
    def make(b, other):
        x = live_chain(b, 20)
        return b.op("where", "out", b.op("_greater_scalar", "kept", x, scalar=threshold), x, b.op(other, other, x))

    assert contrast(*pair(save, make, "zeros_like", "ones_like")).verdict == verdict
    assert contrast(*pair(save, make, "zeros_like", "zeros_like")).verdict == "equivalent"


@pytest.mark.parametrize(("threshold", "verdict"), [(-2, "equivalent"), (-3, "inconclusive")])
def test_a_threshold_that_the_data_never_crosses_is_no_proof(contrast, save, threshold, verdict):
    def make(b, threshold):
        x = live_chain(b, 40)
        return b.op("elemwise_mul", "out", x, b.op("_greater_scalar", "kept", b.op("sin", "wave", x), scalar=threshold))

    assert contrast(*pair(save, make, -2, threshold)).verdict == verdict


@pytest.mark.parametrize(("axis", "verdict"), [(1, "equivalent"), (0, "inconclusive")])
def test_a_tie_excuses_no_output_that_follows_a_wrong_tensor(contrast, save, axis, verdict):
    def make(b, axis):
        x = b.data("data", (1, 1, 64))
        chosen = b.op("_greater_scalar", "chosen", b.op("sigmoid", "scores", x), scalar=0.5)
        return b.op("broadcast_mul", "out", chosen, b.op("reverse", "values", x, axis=axis))

    assert contrast(*pair(save, make, 1, axis)).verdict == verdict


@pytest.mark.parametrize(("batch", "verdict"), [(1, "inconclusive"), (2000, "equivalent")])
def test_few_labels_do_not_prove_a_layer_that_has_no_pair(contrast, save, batch, verdict):
    def make(b, is_turned):
        x = b.data("data", (batch, 16))
        if is_turned:
            return b.op("argmax", "label", b.op("square", "power", b.op("transpose", "turned", x)), axis=0)
        return b.op("argmax", "label", b.op("square", "energy", x), axis=1)

    report = contrast(*pair(save, make, False, True), edges=False)
    assert (report.verdict, any("too few" in doubt for doubt in report.doubts)) == (verdict, batch == 1)


@pytest.mark.parametrize(
    ("threshold", "verdict"), [(0.5, "equivalent"), (0.5000001, "equivalent"), (0.501, "different")]
)
def test_two_thresholds_are_tried_on_the_values_between_them(contrast, save, threshold, verdict):
    def make(b, threshold):
        return b.op("_greater_scalar", "kept", b.op("tanh", "squashed", b.data("data", (4, 10))), scalar=threshold)

    assert contrast(*pair(save, make, 0.5, threshold)).verdict == verdict


def test_thresholds_between_the_same_whole_numbers_are_equal(contrast, save):
    def make(b, threshold):
        return b.op("_greater_scalar", "kept", b.op("round", "whole", b.data("data", (4, 10))), scalar=threshold)

    assert contrast(*pair(save, make, 0.5, 0.6)).verdict == "equivalent"


@pytest.mark.parametrize(("shift", "verdict"), [(1, "equivalent"), (1.001, "inconclusive")])
def test_what_one_path_makes_up_for_still_reaches_the_step_on_another(contrast, save, shift, verdict):
    def make(b, shift):
        there = b.op("_plus_scalar", "there", b.data("data", (4, 10)), scalar=shift)
        back = b.op("_minus_scalar", "back", there, scalar=shift)
        return b.op("elemwise_add", "out", back, b.op("_greater_scalar", "kept", there, scalar=1.5))

    assert contrast(*pair(save, make, 1, shift)).verdict == verdict


def test_scales_that_cancel_bit_for_bit_are_no_fault_of_either_side(contrast, save):
    def make(b, factor):
        capped = b.op("clip", "capped", b.op("_mul_scalar", "up", scores(b), scalar=factor), a_min=0, a_max=3 * factor)
        return b.op("_mul_scalar", "down", capped, scalar=1 / factor)

    report = contrast(*pair(save, make, 2, 4))
    assert report.verdict == "equivalent" and not any("one operator at a time" in each for each in report.remarks)


def test_a_difference_that_only_fades_before_a_step_is_a_doubt(contrast, save):
    def make(b, shift):
        x = scores(b)
        faint = b.op(
            "_mul_scalar", "faint", b.op("_plus_scalar", "there", b.op("sin", "wave", x), scalar=shift), scalar=1e-7
        )
        return b.op("argmax", "label", b.op("elemwise_add", "sum", x, faint), axis=1)

    assert contrast(*pair(save, make, 1, 2), edges=False).verdict == "inconclusive"
