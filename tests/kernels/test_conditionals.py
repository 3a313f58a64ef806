import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from halfstar.kernels.sampling.conditionals import ConditionalProblem, sample_factor_rows
from halfstar.kernels.sampling.normal import get_normal_tables
from halfstar.kernels.simd import allocate_aligned_zeros
from halfstar.kernels.sparse import CsrMatrix


def pad_matrix(values, dimension):
    matrix = allocate_aligned_zeros(len(values), dimension + 1)
    matrix[:, :dimension] = values
    return matrix


def make_problem(dimension, rating_count, row_count):
    """Return a problem with `row_count` identical rows, and a row's posterior mean and covariance from NumPy."""
    rng = np.random.default_rng(dimension + rating_count)
    design = rng.normal(0, 0.4, (200, dimension))
    prior_mean = rng.normal(size=dimension)
    column_biases, column_weights = rng.uniform(0.5, 2, (2, 200)).astype(np.float32)
    indices = rng.choice(200, rating_count, replace=False)
    values = rng.normal(3, 1, rating_count)
    covariance_cholesky = np.triu(rng.normal(0, 0.2, (dimension, dimension)), 1) + np.eye(dimension)
    row_weight = 1.5
    prior_precision = 0.7

    weighted_design = design[indices].T * row_weight * column_weights[indices]
    covariance = np.linalg.inv(weighted_design @ design[indices] + prior_precision * np.eye(dimension))
    mean = covariance @ (weighted_design @ (values - column_biases[indices]) + prior_precision * prior_mean)

    ratings = CsrMatrix(
        np.arange(row_count + 1) * rating_count,
        np.tile(indices, row_count).astype(np.uint32),
        np.tile(values, row_count).astype(np.float32),
    )
    problem = ConditionalProblem(
        ratings,
        pad_matrix(design, dimension),
        column_biases,
        dimension,
        np.full(row_count, row_weight, np.float32),
        column_weights,
        pad_matrix(np.tile(prior_mean, (row_count, 1)), dimension),
        np.full(row_count, prior_precision, np.float32),
        pad_matrix(covariance_cholesky, dimension),
    )
    return problem, mean @ covariance_cholesky, covariance_cholesky.T @ covariance @ covariance_cholesky


@given(st.integers(2, 140), st.integers(0, 200) | st.integers(0, 20))
def test_conditional_means_match_numpy(dimension, rating_count):
    problem, mean, _ = make_problem(dimension, rating_count, 2)
    means, samples = np.zeros((2, *problem.prior_means.shape), np.float32)
    sample_factor_rows(0, 2, problem, 0.0, get_normal_tables().samples, 1, means, samples)
    np.testing.assert_allclose(means[:, :dimension], [mean, mean], atol=5e-3)
    assert not means[:, dimension:].any() and not samples[:, dimension:].any()


@pytest.mark.parametrize(("dimension", "rating_count"), [(2, 0), (2, 1), (7, 3), (7, 4), (16, 8), (31, 15), (31, 150)])
def test_samples_follow_posterior_with_and_without_overrelaxation(dimension, rating_count):
    problem, mean, covariance = make_problem(dimension, rating_count, 20_000)
    means, samples = np.zeros((2, *problem.prior_means.shape), np.float32)
    whitening = np.linalg.inv(np.linalg.cholesky(covariance)).T
    whitened_samples = []
    for seed, relaxation in enumerate((0.0, -0.7)):
        sample_factor_rows(0, len(samples), problem, relaxation, get_normal_tables().samples, seed, means, samples)
        whitened_samples.append((samples[:, :dimension] - mean) @ whitening)
    joint_samples = np.hstack(whitened_samples)
    expected_covariance = np.kron([[1, -0.7], [-0.7, 1]], np.eye(dimension))
    np.testing.assert_allclose(joint_samples.T @ joint_samples / len(joint_samples), expected_covariance, atol=0.04)
