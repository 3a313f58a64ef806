"""The Kalman filter against the closed-form posterior of the equivalent Gaussian process."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from halfstar.kernels.online import kalman
from halfstar.kernels.online.kalman import COUNTER_COUNT, RATING_COUNT, FilterPrior, FilterStates

NOISE_VARIANCE = 0.6
NO_ITEMS = np.zeros(0, np.uint32)


def get_python_function(function):
    """An `@inline` function can be called from Python only in its uncompiled form."""
    return getattr(function, "py_func", function)


apply_kalman_update = get_python_function(kalman.apply_kalman_update)
compute_gains = get_python_function(kalman.compute_gains)
predict_correction = get_python_function(kalman.predict_correction)
reset_filter = get_python_function(kalman.reset_filter)


@pytest.fixture(autouse=True, scope="module")
def use_uncompiled_helpers():
    with pytest.MonkeyPatch.context() as patch:
        for name in ("_compute_decay", "sum_transient_biases"):
            patch.setattr(kalman, name, get_python_function(getattr(kalman, name)))
        yield


def create_filter(rng, transient_count, full_count, diagonal_count=0):
    """A random prior, one uninitialized filter, and 40 design vectors."""
    factor = rng.normal(size=(full_count, full_count))
    prior = FilterPrior(
        transient_variances=rng.uniform(0.1, 0.5, transient_count),
        time_constants=np.array([30.0, 900.0])[:transient_count],
        precision=factor @ factor.T + np.eye(full_count),
        diagonal_variances=rng.uniform(0.1, 0.3, diagonal_count),
        training_precision=0.5 / NOISE_VARIANCE,
    )
    covariance_size = transient_count + full_count
    states = FilterStates(
        slots=np.zeros(1, np.int32),
        size=np.ones(1, np.int64),
        means=np.full((1, covariance_size + diagonal_count), np.nan),
        covariances=np.full((1, covariance_size, covariance_size), np.nan),
        variances=np.full((1, diagonal_count), np.nan),
        implicit_terms=np.full((1, 2, 0), np.nan),
        counters=np.full((1, COUNTER_COUNT), np.nan),
    )
    designs = rng.normal(size=(40, full_count + diagonal_count)).astype(np.float32)
    designs[:, 0] = 1
    return prior, states, designs


def apply_observation(states, prior, design, time, target):
    work = np.empty((2, states.means.shape[1]))
    innovation = target - predict_correction(states, prior, 0, design, time)
    precision = 1 / (compute_gains(states, prior, 0, design, time, True, work) + NOISE_VARIANCE)
    apply_kalman_update(states, 0, work, innovation * precision, precision)


def compute_posterior_mean(prior, term_covariance, observations, targets, queries):
    """The process's posterior mean at `queries`. They and `observations` are each a pair of designs and times."""

    def compute_covariance(designs, times):
        observed_designs, observed_times = observations
        lags = np.abs(times[:, None] - observed_times)
        transient_covariance = np.exp(-lags[..., None] / prior.time_constants) @ prior.transient_variances
        return designs @ term_covariance @ observed_designs.T + transient_covariance

    weights = np.linalg.solve(compute_covariance(*observations) + NOISE_VARIANCE * np.eye(len(targets)), targets)
    return compute_covariance(*queries) @ weights


@given(st.integers(0, 2), st.integers(1, 5), st.integers(0, 20), st.integers(1, 15))
def test_chronological_observations_give_exact_posterior(transient_count, full_count, training_count, update_count):
    rng = np.random.default_rng([transient_count, full_count, training_count, update_count])
    prior, states, designs = create_filter(rng, transient_count, full_count)
    rated_items = rng.permutation(40).astype(np.uint32)
    reset_filter(states, prior, 0, training_count, designs, rated_items, 3, 3 + training_count)
    times = np.cumsum(rng.choice([0.0, 5, 200, 1e5], update_count + 4))
    targets = rng.normal(size=update_count)
    for design, time, target in zip(designs, times, targets, strict=False):
        apply_observation(states, prior, design, time, target)

    float64_designs = designs.astype(float)
    training_designs = float64_designs[rated_items[3 : 3 + training_count]]
    term_covariance = np.linalg.inv(prior.precision + prior.training_precision * training_designs.T @ training_designs)
    observations = float64_designs[:update_count], times[:update_count]
    expected = compute_posterior_mean(prior, term_covariance, observations, targets, (float64_designs[-4:], times[-4:]))
    corrections = [predict_correction(states, prior, 0, *query) for query in zip(designs[-4:], times[-4:], strict=True)]
    np.testing.assert_allclose(corrections, expected, atol=1e-5)
    assert states.counters[0, RATING_COUNT] == training_count


def test_diagonal_terms_keep_only_their_variances():
    rng = np.random.default_rng(0)
    prior, states, designs = create_filter(rng, 0, 2, diagonal_count=3)
    reset_filter(states, prior, 0, 4, designs, NO_ITEMS, 0, 0)
    mean = np.zeros(5)
    covariance = np.diag(np.append([0, 0], 1 / (1 / prior.diagonal_variances + 4 * prior.training_precision)))
    covariance[:2, :2] = np.linalg.inv(prior.precision + np.diag([4 * prior.training_precision, 0]))
    is_stored = np.eye(5, dtype=bool)
    is_stored[:2, :2] = True
    for design, target in zip(designs, rng.normal(size=10), strict=False):
        apply_observation(states, prior, design, 0.0, target)
        gain = covariance @ design / (design @ covariance @ design + NOISE_VARIANCE)
        mean = mean + gain * (target - design @ mean)
        covariance = (covariance - np.outer(gain, design @ covariance)) * is_stored
    np.testing.assert_allclose(states.means[0], mean, atol=1e-6)
    np.testing.assert_allclose(states.variances[0], covariance.diagonal()[2:], atol=1e-6)
    np.testing.assert_allclose(states.covariances[0], covariance[:2, :2], atol=1e-6)


@pytest.mark.parametrize("delay_seconds", [1e-9, 1e6])
def test_delayed_observation_shares_decayed_transient_bias(delay_seconds):
    prior, states, designs = create_filter(np.random.default_rng(0), 1, 2)
    reset_filter(states, prior, 0, 0, designs, NO_ITEMS, 0, 0)
    times = np.array([0, -delay_seconds])
    targets = np.array([1.0, -2.0])
    for design, time, target in zip(designs, times, targets, strict=False):
        apply_observation(states, prior, design, time, target)
    term_covariance = np.linalg.inv(prior.precision)
    expected = compute_posterior_mean(
        prior, term_covariance, (designs[:2], times), targets, (designs[2:3], np.zeros(1))
    )
    assert predict_correction(states, prior, 0, designs[2], 0.0) == pytest.approx(expected[0], abs=1e-5)
