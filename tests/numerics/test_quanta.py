import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from partcheck.numerics.judgement import Status
from partcheck.numerics.quanta import Calibration, Scale, judge_codes, judge_range

SIGNED = np.random.RandomState(0).randn(4, 500).astype("float32")
PEAK = float(np.abs(SIGNED).max())


@given(st.sampled_from(["int8", "uint8"]), st.floats(1e-2, 1e2))
def test_rounding_to_the_nearest_code_passes_and_rounding_down_does_not(dtype, peak):
    scale, values = Scale(dtype, -peak, peak), SIGNED * np.float32(peak / 2)
    codes = np.clip(values * scale.codes_per_unit, np.iinfo(dtype).min, np.iinfo(dtype).max)
    statuses = [judge_codes(scale.real(way(codes)), values, scale).status for way in (np.rint, np.floor)]
    assert statuses == [Status.ROUNDING, Status.WRONG]


@pytest.mark.parametrize(
    ("scale", "exact", "clipped", "unrelated"),
    [
        (Scale("int8", -PEAK, PEAK), Status.ROUNDING, Status.ROUNDING, Status.ROUNDING),
        (Scale("int8", -2, 2), Status.WRONG, Status.ROUNDING, Status.ROUNDING),
        (Scale("uint8", -PEAK, PEAK), Status.WRONG, Status.WRONG, Status.WRONG),
        (Scale("uint8", 0, PEAK), Status.WRONG, Status.WRONG, Status.UNDECIDED),
        (Scale("int8", -0.01, 0.01), Status.WRONG, Status.WRONG, Status.UNDECIDED),
        (Scale("int8", -1e4, 1e4), Status.WRONG, Status.WRONG, Status.UNDECIDED),
        (Scale("int8", 0, 0), Status.WRONG, Status.WRONG, Status.UNDECIDED),
    ],
)
def test_a_range_may_clip_only_on_purpose_and_never_lose_a_sign_or_everything(scale, exact, clipped, unrelated):
    values = SIGNED - np.float32(0.1)
    statuses = [judge_range(np.clip(values, -PEAK, PEAK), scale, calibration).status for calibration in Calibration]
    assert statuses == [exact, clipped, unrelated]
