import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import halfstar as hs


@given(st.integers(1, 30), st.integers(1, 30), st.floats(0, 1))
def test_counts_are_exact_and_pairs_are_distinct(user_count, item_count, density):
    rating_count = max(user_count, item_count, int(user_count * item_count * density))
    ratings = hs.simulate(rating_count, user_count, item_count)
    assert [ratings.summary()[key] for key in ("ratings", "users", "items")] == [rating_count, user_count, item_count]
    assert len(np.unique(ratings.compute_pair_keys())) == rating_count


def test_default_simulation_is_realistic_and_reproducible():
    ratings = hs.simulate(threads=1)
    assert set(ratings.values) == {1, 2, 3, 4, 5} and 3.3 < ratings.values.mean() < 3.9
    assert all(counts.mean() > 1.3 * np.median(counts) for counts in (ratings.user_counts, ratings.item_counts))
    assert np.ptp(ratings.times) > 5 * 365 * 86_400
    assert ratings.fingerprint == hs.simulate(threads=3).fingerprint != hs.simulate(seed=1).fingerprint


@pytest.mark.parametrize("shape", [(10, 2, 2), (10, 20, 2), (0, 1, 1), (-5, None, None), (10**12, None, None)])
def test_infeasible_shape_is_rejected(shape):
    with pytest.raises(hs.HalfstarError, match=r"Cannot simulate|whole number"):
        hs.simulate(*shape)
