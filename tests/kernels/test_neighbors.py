import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import draw_tiny_ratings, make_training_set, simulate_ratings, to_dense_matrix

import halfstar as hs
from halfstar.kernels.neighbors.knn import GROUP_BATCH_SIZE, predict_knn_block
from halfstar.kernels.neighbors.overlaps import plan_candidate_search
from halfstar.kernels.neighbors.similarities import SimilarityMeasure
from halfstar.kernels.neighbors.slope_one import SLOPE_ONE_BATCH_SIZE, predict_slope_one_block
from halfstar.kernels.sparse import CsrMatrix
from halfstar.models.neighbors.search import build_inverted_index, find_nearest_neighbors
from halfstar.utils.threads import ThreadPool

EMPTY_NORMS = np.zeros(0, np.float32)


def predict_dense_matrix(model, ratings):
    """Return the predictions for all users by all items, with NaN where the fallback was used."""
    shape = to_dense_matrix(ratings).shape
    users, items = np.indices(shape).reshape(2, -1)
    columns = {
        "user": ratings.user_ids.decode(users),
        "item": ratings.item_ids.decode(items),
        "rating": np.arange(len(users)) % 5,
    }
    predictions = model.predict_pairs(hs.read(columns))
    return np.where(predictions.own, predictions.values, np.nan).reshape(shape)


def estimate_naive_knn(residuals, similarity, max_neighbors, min_neighbors, list_length):
    """Estimate each residual from the most similar columns that its row has rated."""
    is_rated = ~np.isnan(residuals)
    values = np.nan_to_num(residuals)
    overlaps = is_rated.T.astype(float) @ is_rated
    squares = (values**2).T @ is_rated
    norms = squares * squares.T if similarity == "pearson" else np.outer(squares.diagonal(), squares.diagonal())
    weights = values.T @ values / np.sqrt(norms + 1e-30) * (overlaps - 1).clip(0) / (overlaps - 1 + 10)
    np.fill_diagonal(weights, 0)
    estimates = np.full(residuals.shape, np.nan)
    for row, column in np.ndindex(residuals.shape):
        candidates = np.argsort(-weights[column], kind="stable")[:list_length]
        neighbors = [index for index in candidates if weights[column, index] > 0 and is_rated[row, index]][
            :max_neighbors
        ]
        if len(neighbors) >= min_neighbors:
            neighbor_weights = weights[column, neighbors]
            estimates[row, column] = neighbor_weights @ values[row, neighbors] / (neighbor_weights.sum() + 0.1)
    return estimates


@pytest.mark.parametrize("model_class", [hs.ItemKNN, hs.UserKNN])
@pytest.mark.parametrize("similarity", ["pearson", "cosine"])
@pytest.mark.parametrize(("rating_count", "list_length"), [(300, 100), (900, 12)])
def test_knn_matches_dense_reference(model_class, similarity, rating_count, list_length):
    ratings = simulate_ratings(rating_count, 45, 50)
    baseline = make_training_set(ratings).baseline.predict(*np.indices((45, 50)))
    orient = np.transpose if model_class is hs.UserKNN else np.asarray
    residuals = to_dense_matrix(ratings) - baseline
    expected = baseline + orient(estimate_naive_knn(orient(residuals), similarity, 5, 2, list_length))
    model = model_class(similarity=similarity, neighbours=5, min_neighbours=2, shrinkage=10, keep=list_length).fit(
        ratings
    )
    np.testing.assert_allclose(predict_dense_matrix(model, ratings), expected.clip(1, 5), atol=1e-4)


def predict_naive_slope_one(matrix):
    rated_mask = (~np.isnan(matrix)).astype(float)
    values = np.nan_to_num(matrix)
    counts = rated_mask.T @ rated_mask
    differences = values.T @ rated_mask - rated_mask.T @ values
    with np.errstate(invalid="ignore"):
        return (rated_mask @ differences.T + values @ counts) / (rated_mask @ counts)


@given(draw_tiny_ratings())
def test_slope_one_matches_dense_reference(ratings):
    expected = predict_naive_slope_one(to_dense_matrix(ratings))
    np.testing.assert_allclose(
        predict_dense_matrix(hs.SlopeOne().fit(ratings), ratings), expected.clip(1, 5), atol=1e-9
    )


def test_items_with_one_common_user_are_not_neighbors():
    ratings = hs.read({"user": [1, 1, 2, 3], "item": [1, 2, 1, 3], "rating": [5, 5, 4, 1]})
    assert np.isnan(predict_dense_matrix(hs.ItemKNN(shrinkage=0).fit(ratings), ratings)).all()


def to_csr(matrix):
    rows, columns = np.nonzero(~np.isnan(matrix))
    indptr = np.searchsorted(rows, np.arange(len(matrix) + 1))
    return CsrMatrix(indptr, columns.astype(np.uint32), matrix[rows, columns].astype(np.float32))


@st.composite
def draw_skewed_matrix(draw):
    """Integer values, so that sums are exact, with NaN for no rating. Up to six columns are 95% dense."""
    rng = np.random.default_rng(draw(st.integers(0, 999)))
    shape = draw(st.sampled_from([(3, 4), (70, 40), (200, 150)]))
    densities = np.full(shape[1], draw(st.sampled_from([0.01, 0.05, 0.5])))
    densities[: draw(st.sampled_from([0, 1, 2, 6]))] = 0.95
    return np.where(rng.random(shape) < rng.permutation(densities), rng.integers(-2, 3, shape), np.nan)


def compute_naive_similarities(matrix, measure):
    """Return the similarity of each pair of rows; 0 if they cannot be neighbors."""
    rated_mask = (~np.isnan(matrix)).astype(float)
    values = np.nan_to_num(matrix)
    overlaps = rated_mask @ rated_mask.T
    products = values @ values.T
    squares = values**2 @ rated_mask.T
    totals = values @ rated_mask.T
    with np.errstate(invalid="ignore", divide="ignore"):
        if measure.is_centered:
            products -= totals * totals.T / overlaps
            squares -= totals**2 / overlaps
        if measure.distance_scale:
            similarities = 1 / (1 + measure.distance_scale**2 * (squares + squares.T - 2 * products) / overlaps)
        else:
            norms = (
                np.outer(measure.squared_norms, measure.squared_norms)
                if len(measure.squared_norms)
                else squares * squares.T
            )
            similarities = np.where(products > 1e-9, products / np.sqrt(norms), 0)
        if measure.shrinkage:
            similarities *= (overlaps - 1) / (overlaps - 1 + measure.shrinkage)
    return np.where(overlaps >= measure.min_overlap, similarities, 0)


@pytest.mark.parametrize("measure_name", ["full-norm cosine", "cosine", "pearson", "msd"])
@given(draw_skewed_matrix(), st.sampled_from([0.0, 10.0]), st.sampled_from([1, 4, 500]), st.booleans())
def test_search_returns_most_similar_rows_with_ties_by_index(
    measure_name, matrix, shrinkage, list_length, is_self_join
):
    squares = np.nansum(matrix**2, axis=1, dtype=np.float32) if measure_name == "full-norm cosine" else EMPTY_NORMS
    measure = SimilarityMeasure(
        squares, measure_name == "pearson", 0.5 * (measure_name == "msd"), shrinkage, 2 if shrinkage else 1
    )
    expected = compute_naive_similarities(matrix, measure) * (1 - is_self_join * np.eye(len(matrix)))
    top_neighbors, all_neighbors = (
        find_nearest_neighbors(
            to_csr(matrix), to_csr(matrix.T), measure, len(matrix), limit, is_self_join, ThreadPool(1), measure_name
        )
        for limit in (list_length, len(matrix))
    )
    actual = np.zeros_like(expected)
    actual[np.repeat(np.arange(len(matrix)), np.diff(all_neighbors.indptr)), all_neighbors.indices] = all_neighbors.data
    np.testing.assert_allclose(actual, expected, atol=1e-5)
    for row, similarities in enumerate(actual):
        expected_indices = np.argsort(-similarities, kind="stable")[: min(list_length, np.count_nonzero(similarities))]
        entries = slice(*top_neighbors.indptr[row : row + 2])
        assert top_neighbors.indices[entries].tolist() == expected_indices.tolist()
        assert top_neighbors.data[entries].tolist() == similarities[expected_indices].tolist()


@pytest.mark.parametrize(("min_overlap", "expected_entry_count"), [(1, 102), (2, 2)])
def test_dense_posting_list_is_scanned_only_if_min_overlap_is_one(min_overlap, expected_entry_count):
    matrix = np.where(np.arange(100)[:, None] // 2 == np.arange(51), 1, np.nan)
    matrix[:, 50] = 1
    plan = plan_candidate_search(to_csr(matrix), build_inverted_index(to_csr(matrix.T), 100, True), 100, min_overlap)
    assert (plan.entry_counts == expected_entry_count).all()


@given(draw_skewed_matrix(), st.sampled_from([1, 3, 200]), st.sampled_from([1, 2, 4]))
def test_knn_block_averages_first_rated_neighbors(matrix, max_neighbors, min_neighbors):
    groups = matrix.T
    weights = np.random.default_rng(0).random((5, len(matrix)))
    weights[(weights < 0.2) | (np.arange(5)[:, None] == 2)] = np.nan
    is_usable = ~np.isnan(groups[:, None] + weights)
    is_used = is_usable & (is_usable.cumsum(axis=2) <= max_neighbors)
    means = np.sum(groups[:, None] * weights, 2, where=is_used) / (np.where(is_used, weights, 0).sum(axis=2) + 0.1)
    scratch = np.full((len(matrix), GROUP_BATCH_SIZE), np.nan, np.float32)
    indices = np.arange(max(len(groups), 5), dtype=np.int32)
    actual = predict_knn_block(
        indices[: len(groups)], indices[:5], to_csr(groups), to_csr(weights), max_neighbors, min_neighbors, 0.1, scratch
    )
    np.testing.assert_allclose(actual, np.where(is_used.sum(axis=2) >= min_neighbors, means, np.nan), atol=1e-5)
    assert np.isnan(scratch).all()


@given(draw_skewed_matrix())
def test_slope_one_block_matches_dense_reference(matrix):
    users, items = (np.arange(id_count, dtype=np.int32) for id_count in matrix.shape)
    scratch = (np.zeros((id_count, 2 * SLOPE_ONE_BATCH_SIZE), np.float32) for id_count in matrix.T.shape)
    actual = predict_slope_one_block(users, items, to_csr(matrix), to_csr(matrix.T), *scratch)
    np.testing.assert_allclose(actual, predict_naive_slope_one(matrix), atol=1e-5)
