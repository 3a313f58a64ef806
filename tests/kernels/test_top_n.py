import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from halfstar.kernels.recommendation.top_n import select_top_columns


@given(st.integers(1, 40), st.integers(0, 100))
def test_top_columns_match_full_sort(list_length, seed):
    rng = np.random.default_rng(seed)
    scores = rng.random((1, 30), np.float32)
    rated_items = rng.choice(30, 8, replace=False)
    expected = [column for column in np.argsort(-scores[0]) if column not in rated_items][:list_length]
    top_columns = select_top_columns(scores, np.array([0, 8]), rated_items, np.arange(30, dtype=np.int32), list_length)
    assert sorted(top_columns[top_columns >= 0]) == sorted(expected)
