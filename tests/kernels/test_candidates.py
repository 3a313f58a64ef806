"""Co-occurrence counts and top candidates against dense references."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from halfstar.kernels.recommendation.candidates import count_cooccurrences, select_top_candidates
from halfstar.kernels.sparse import CsrMatrix
from halfstar.recommendation import item_weights
from halfstar.utils.threads import ThreadPool


def to_csr(matrix):
    rows, columns = np.nonzero(matrix)
    indptr = np.searchsorted(rows, np.arange(len(matrix) + 1))
    return CsrMatrix(indptr, columns.astype(np.uint32), matrix[rows, columns].astype(np.float32))


def assert_top_items(items, scores, all_scores, n):
    """`items` have the `n` highest positive values of `all_scores`, up to ties, and are padded with -1."""
    is_selected = items >= 0
    assert len(set(items[is_selected])) == is_selected.sum() and not scores[~is_selected].any()
    np.testing.assert_allclose(scores[is_selected], all_scores[items[is_selected]], atol=1e-4)
    np.testing.assert_allclose(np.sort(scores), np.sort(np.append(all_scores, [0] * n))[-n:], atol=1e-4)


@given(st.integers(1, 30), st.integers(2, 25), st.integers(0, 25), st.integers(1, 8), st.sampled_from([0.1, 0.5, 1]))
def test_cooccurrences_equal_dense_gram_matrix(user_count, item_count, head_size, n, density):
    rng = np.random.default_rng([user_count, item_count, head_size, n])
    is_rated = rng.random((user_count, item_count)) < density
    is_rated[0, 0] = True
    user_weights = rng.uniform(0.2, 2, user_count).astype(np.float32)
    gram = (is_rated.T * user_weights.astype(float)) @ is_rated
    row_sums = gram.sum(axis=1)
    head = rng.permutation(item_count)[:head_size]
    head_indices = np.full(item_count, -1, np.int32)
    head_indices[head] = np.arange(len(head))
    head_gram = np.zeros((len(head), len(head)), np.float32)
    arguments = to_csr(is_rated.T * user_weights), to_csr(is_rated), row_sums, head_indices, head_gram, n
    midpoint = item_count // 2
    chunks = count_cooccurrences(0, midpoint, *arguments), count_cooccurrences(midpoint, item_count, *arguments)

    np.testing.assert_allclose(head_gram, gram[np.ix_(head, head)], rtol=1e-5)
    excesses = gram - np.outer(row_sums, row_sums) / row_sums.sum()
    excesses[np.ix_(head, head)] = 0
    np.fill_diagonal(excesses, 0)
    top_items, top_excesses = map(np.concatenate, zip(*chunks, strict=True))
    for row in zip(top_items, top_excesses, excesses, strict=True):
        assert_top_items(*row, n)


@given(st.integers(1, 6), st.integers(1, 30), st.integers(0, 3), st.integers(1, 35), st.sampled_from([0, 0.1, 0.6, 1]))
def test_top_candidates_have_highest_dense_scores(user_count, fitted_item_count, added_item_count, n, density):
    """Items that were added after the fit have no weights."""
    rng = np.random.default_rng([user_count, fitted_item_count, added_item_count, n])
    item_count = fitted_item_count + added_item_count
    strengths = rng.uniform(0.5, 1.5, (user_count, item_count))
    strengths *= rng.random((user_count, item_count)) < rng.random((user_count, 1))
    weights = rng.normal(0, 0.3, (fitted_item_count, fitted_item_count))
    weights *= rng.random(weights.shape) < density
    trends, base_scores = rng.uniform(0.1, 2, (2, item_count)).astype(np.float32)
    is_eligible = rng.random(item_count) < 0.8
    top_items, top_scores = select_top_candidates(
        to_csr(strengths), to_csr(weights), trends, base_scores, np.argsort(-base_scores), is_eligible, n
    )

    scores = np.maximum(strengths @ np.pad(weights, (0, added_item_count)), 0) * trends + base_scores
    for row in zip(top_items, top_scores, scores * (is_eligible & (strengths == 0)), strict=True):
        assert_top_items(*row, n)


def test_item_weights_are_independent_of_transposed_batch_size(monkeypatch):
    indptr, items, _ = to_csr(np.random.default_rng(0).random((300, 1500)) < 0.02)
    unbatched = item_weights.fit_item_weights(indptr, items, 1500, ThreadPool(2))
    monkeypatch.setattr(item_weights, "_TRANSPOSED_BATCH_SIZE", 1000)
    batched = item_weights.fit_item_weights(indptr, items, 1500, ThreadPool(2))
    for actual, expected in zip(batched, unbatched, strict=True):
        np.testing.assert_array_equal(actual, expected)
