import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra import numpy as st_numpy

from partcheck.numerics.distribution import judge_by_distribution
from partcheck.numerics.gap import distance, find_outliers, measure_gap
from partcheck.numerics.judge import judge as judge_tensor
from partcheck.numerics.judgement import Status
from partcheck.numerics.noise import Noise
from partcheck.numerics.precision import PRECISIONS, Tolerance
from partcheck.numerics.rounding import is_plain_rounding, perturbed
from partcheck.numerics.sketch import has_changed, sketch

SINGLE = PRECISIONS["float32"]
VALUES = np.random.RandomState(0).standard_normal((2, 8, 40, 40)).astype("float32")


class NudgedInputs(Noise):
    def __init__(self, function, inputs, ranked):
        self.function, self.inputs, self.is_ranked = function, inputs, ranked

    def perturbed(self, size, seed):
        return self.function(perturbed(self.inputs, size, seed))


def judge(candidate, function, inputs=VALUES, ranked=False):
    return judge_tensor(candidate, function(inputs), Tolerance(), NudgedInputs(function, inputs, ranked)).status


def rounded_otherwise(values=VALUES):
    return perturbed(values, 3e-7, seed=99)


@given(st_numpy.arrays("float32", st_numpy.array_shapes(max_dims=4, max_side=4)))
def test_every_array_is_no_distance_from_itself(array):
    assert measure_gap(array, array).error == 0


def test_nan_and_infinity_must_be_in_the_same_places():
    odd = np.array([np.nan, np.inf, -np.inf, 1], "float32")
    assert distance(odd, np.roll(odd, 1)).tolist() == [np.inf] * 4


def test_a_gap_sees_the_last_element_of_a_tensor_of_many_blocks():
    reference = np.ones((3, 50, 70, 70), "float32")
    candidate = reference.copy()
    candidate[-1, -1, -1, -1] = 3
    assert measure_gap(candidate, reference).error == 2


def test_cancellation_earns_a_larger_budget():
    def centred(x):
        return x - np.float32(1000)

    assert judge(centred(rounded_otherwise(VALUES + 1000)), centred, VALUES + 1000) in (
        Status.ROUNDING,
        Status.SENSITIVE,
    )


def test_float16_rounding_is_a_fault_in_float32():
    assert judge(VALUES.astype("float16").astype("float32"), lambda x: x) is Status.WRONG


def test_a_large_channel_does_not_hide_a_small_wrong_one():
    values = VALUES * np.float32([1e-7, *[1] * 7]).reshape(8, 1, 1)
    wrong = values * np.float32([2, *[1] * 7]).reshape(8, 1, 1)
    assert judge(wrong, lambda x: x, values) is Status.WRONG
    assert judge(rounded_otherwise(values), lambda x: x, values) is Status.ROUNDING


def test_a_step_excuses_only_the_elements_that_lie_at_it():
    def stepped(x):
        return np.floor(x * 1000)

    assert judge(stepped(rounded_otherwise()), stepped) is Status.SENSITIVE
    assert judge(stepped(VALUES + np.float32(5e-4)), stepped) is Status.WRONG


def test_a_tensor_that_rounding_scrambles_is_undecided():
    def chaotic(x):
        return np.sin(x * np.float32(1e7))

    assert judge(chaotic(rounded_otherwise()), chaotic) is Status.UNDECIDED


def test_tied_rows_may_swap_but_a_wrong_order_is_a_fault():
    rows = np.random.RandomState(1).uniform(0.1, 1, (100, 5)).astype("float32")
    rows[1:8:2, 0] = rows[0:8:2, 0]

    def ranked(x):
        return x[np.argsort(x[:, 0], kind="stable")]

    assert judge(ranked(rounded_otherwise(rows)), ranked, rows, ranked=True) is Status.SENSITIVE
    assert judge(ranked(rows)[::-1], ranked, rows, ranked=True) is Status.WRONG


@pytest.mark.parametrize(
    ("keep", "sums", "status"),
    [
        (0.5, False, Status.RANDOM),
        (0.7, False, Status.WRONG),
        (1.0, False, Status.WRONG),
        (0.5, True, Status.RANDOM),
        (1.0, True, Status.WRONG),
    ],
)
def test_dropout_is_judged_by_its_distribution(keep, sums, status):
    random = np.random.RandomState(2)

    def dropped(share):
        kept = VALUES * (random.uniform(size=VALUES.shape) < share) / share
        return (kept.sum(axis=(1, 3)) if sums else kept).ravel()

    assert judge_by_distribution(dropped(keep), lambda: dropped(0.5), dropped(1), SINGLE.plain).status is status


@pytest.mark.parametrize(("values", "status"), [(1, Status.UNDECIDED), (0, Status.UNDECIDED), (100, Status.WRONG)])
def test_a_tiny_random_tensor_is_wrong_if_no_draw_comes_near_it_and_is_never_proved_right(values, status):
    random, calm = np.random.RandomState(0), np.ones(3)
    assert (
        judge_by_distribution(calm * values, lambda: random.randint(0, 2, 3) * calm, calm, SINGLE.plain).status
        is status
    )


def test_a_subnormal_channel_may_be_flushed_to_zero():
    def flushed(size):
        reference = np.array([[1, size]], "float32")
        return is_plain_rounding(measure_gap(reference * [1, 0], reference), SINGLE)

    assert (flushed(1e-41), flushed(1e-30)) == (True, False)


def test_giants_are_values_far_above_all_others():
    mask = VALUES > 1
    assert np.array_equal(find_outliers(np.where(mask, -1e9, VALUES), 1e9), mask)
    assert find_outliers(VALUES, abs(VALUES).max()) is None
    assert find_outliers(np.where(mask, 1e9, 0), 1e9) is None
    assert find_outliers(np.array([10, 1e-6]), 10) is None
    assert find_outliers(np.array([-100, -200, 3, 5]), 200).tolist() == [True, True, False, False]


def test_a_sketch_sees_one_changed_element_but_not_rounding_or_nan():
    mask = np.zeros(100_000, "float32")
    assert has_changed(sketch(mask), sketch(np.where(np.arange(mask.size) == 777, 1, mask)))
    assert not has_changed(sketch(VALUES + 5), sketch(rounded_otherwise(VALUES + 5)))
    assert not has_changed(sketch(mask + np.nan), sketch(mask - np.nan))


@given(st_numpy.arrays("float32", (2, 3, 4, 5)), st_numpy.arrays("float32", (2, 3, 4, 5)))
def test_a_gap_is_the_largest_distance_in_each_channel(candidate, reference):
    gap = measure_gap(candidate, reference)
    assert gap.differences.tolist() == distance(candidate, reference).max(axis=(0, 2, 3)).tolist()
    assert gap.scales.tolist() == np.where(np.isfinite(reference), abs(reference), 0).max(axis=(0, 2, 3)).tolist()


def test_a_nudge_moves_subnormals_by_a_few_steps_and_zero_not_at_all():
    values = np.float32([5e-44] * 50 + [0])
    moved = np.abs(perturbed(values, 1e-6, seed=0) - values)
    assert 0 < moved.max() < 1e-43 and moved[-1] == 0


def test_large_whole_numbers_are_not_rounded_to_floats():
    large = np.array([2**60, -(2**63)])
    assert judge_tensor(large + 1, large, Tolerance(), Noise()).status is Status.WRONG
    assert judge_tensor(large.copy(), large, Tolerance(), Noise()).status is Status.ROUNDING


@pytest.mark.parametrize(("deviation", "status"), [(1e-7, Status.RANDOM), (2e-4, Status.WRONG)])
def test_neighbours_share_noise_only_if_it_is_more_than_rounding(deviation, status):
    random, shape = np.random.default_rng(0), (64, 8)

    def draw(rows=64):
        return np.broadcast_to(1 + deviation * random.standard_normal((rows, 8)), shape).reshape(-1)

    assert judge_by_distribution(draw(rows=1), draw, None, 1e-5, shape).status is status


@pytest.mark.parametrize(("rows", "status"), [(32, Status.RANDOM), (1, Status.WRONG)])
def test_the_signs_of_the_data_do_not_hide_shared_noise(rows, status):
    random = np.random.default_rng(0)
    data = random.standard_normal((32, 64))

    def draw(rows=32):
        return (data * random.normal(1, 0.5, (rows, 64))).reshape(-1)

    assert judge_by_distribution(draw(rows), draw, None, 1e-5, data.shape).status is status


@pytest.mark.parametrize(("lengths", "status"), [((500, 501), Status.RANDOM), ((400, 600), Status.UNDECIDED)])
def test_a_random_shape_that_agrees_by_chance_is_undecided(lengths, status):
    random = np.random.default_rng(0)

    class Speech(Noise):
        is_random = has_open_shape = True

        def drawn(self):
            return random.standard_normal(random.integers(*lengths))

    assert judge_tensor(*random.standard_normal((2, 500)), Tolerance(), Speech()).status is status
