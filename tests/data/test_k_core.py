from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import halfstar as hs
from halfstar.data.k_core import compute_k_core_mask, filter_k_core


def compute_naive_k_core(pairs, min_ratings):
    user_counts = Counter(user for user, _ in pairs)
    item_counts = Counter(item for _, item in pairs)
    removable_pair = next(
        (pair for pair in pairs if min(user_counts[pair[0]], item_counts[pair[1]]) < min_ratings), None
    )
    return (
        pairs
        if removable_pair is None
        else compute_naive_k_core([pair for pair in pairs if pair != removable_pair], min_ratings)
    )


@given(st.lists(st.tuples(st.integers(0, 6), st.integers(0, 6)), min_size=1, unique=True), st.integers(1, 4))
def test_k_core_matches_naive_reference(pairs, min_ratings):
    core_mask = compute_k_core_mask(hs.read([(*pair, 3) for pair in pairs]), min_ratings)
    assert [pairs[row] for row in np.flatnonzero(core_mask)] == compute_naive_k_core(pairs, min_ratings)


def test_k_core_drops_unused_ids_and_reports_dropped_counts():
    rows = [("c", "z", 1, 1), ("c", "z", 2, 2), ("c", "x", 1, 3), ("b", "y", 5, 1)]
    ratings = hs.read(rows + [(user, item, 4, 9) for user in "ab" for item in "xy"])
    core, _, note = filter_k_core(ratings, 2)
    assert (len(core.user_ids), len(core.item_ids)) == (2, 2)
    assert [list(column) for column in core.previous_versions.columns().values()] == [["b"], ["y"], [5], [1]]
    assert "2 of 6 ratings, 1 of 3 users and 1 of 3 items" in note
    with pytest.raises(hs.HalfstarError, match=r"3-core .* is empty.*smaller core="):
        filter_k_core(ratings, 3)
