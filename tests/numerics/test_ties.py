"""Equal values may be ranked in any order, and no others."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from partcheck.numerics.ties import select_alike


@given(st.lists(st.integers(0, 3), min_size=2, max_size=8), st.randoms(use_true_random=False))
def test_a_ranking_is_accepted_just_if_it_sorts_and_repeats_no_place(numbers, random):
    values = np.float32(numbers)
    usual, shuffled = np.argsort(values), np.array(random.sample(range(len(values)), len(values)))
    assert select_alike(values, shuffled[np.argsort(values[shuffled])], usual, 0)
    assert select_alike(values, shuffled, usual, 0) == (list(values[shuffled]) == sorted(numbers))
    assert not select_alike(values, usual[[0, 0]], usual[:2], 0)
