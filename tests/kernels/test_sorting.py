import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from halfstar.kernels.sorting import sort_keys


@given(st.lists(st.integers(0, 3) | st.sampled_from([2**59, 2**60, 2**63 - 1])))
def test_sort_keys_is_stable_for_any_magnitude(values):
    keys = np.array(values, np.int64)
    assert list(sort_keys(keys)) == sorted(range(len(values)), key=values.__getitem__)
    assert list(keys) == sorted(values)
