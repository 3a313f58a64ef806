import numpy as np
import pytest
from samples import compute_rmse, get_id_columns, make_training_set, split_train_test

import halfstar as hs
from halfstar.models.bpmf import time_effects
from halfstar.models.bpmf.posterior import LowRankSum
from halfstar.models.bpmf.priors import FactorPrior
from halfstar.models.bpmf.sampler import GibbsSampler
from halfstar.models.solvers.regression import allocate_factor_matrix
from halfstar.training.training_set import USERS
from halfstar.utils.threads import ThreadPool

SECONDS_PER_DAY = 86_400


def sample_factor_model(noise_std, seed=0):
    """Return users, items, ratings and the noise-free (300, 200) score matrix of a Gaussian factor model."""
    rng = np.random.default_rng(seed)
    user_factors = rng.normal(0, 0.5, (300, 3))
    item_factors = rng.normal(0, 0.5, (3, 200))
    user_biases = rng.normal(0, 0.3, (300, 1))
    item_biases = rng.normal(0, 0.3, 200)
    scores = 3 + user_factors @ item_factors + user_biases + item_biases
    users, items = np.nonzero(rng.random(scores.shape) < 0.3)
    return users, items, scores[users, items] + rng.normal(0, noise_std, len(users)), scores


def make_sampler(training_set, levels=None):
    covariates = [np.ones((row_count, 1), np.float32) for row_count in training_set.shape]
    return GibbsSampler(training_set, 3, covariates, levels, False)


def compute_mean_noise_std(sampler):
    user_weights, item_weights = sampler.noise_weights
    return sampler.noise_std * np.mean(user_weights**-0.5) * np.mean(item_weights**-0.5)


@pytest.mark.parametrize("noise_std", [0.3, 0.7])
def test_sampler_recovers_noise_std_and_credible_intervals_cover(noise_std):
    users, items, values, scores = sample_factor_model(noise_std)
    ratings = hs.read({"user": users, "item": items, "rating": values})
    training_set = make_training_set(ratings)
    sampler = make_sampler(training_set)
    user_ids = ratings.user_ids.decode(np.arange(60)).astype(int)
    item_ids = ratings.item_ids.decode(np.arange(200)).astype(int)
    true_scores = training_set.scale.normalize(scores[np.ix_(user_ids, item_ids)])
    noise_samples = []
    score_samples = []
    for sweep_index in range(400):
        sampler.run_sweep(sweep_index)
        user_factors = sampler.factors[0][:60]  # column 3 is the bias
        item_factors = sampler.factors[1]
        products = user_factors[:, :3] @ item_factors[:, :3].T
        noise_samples.append(compute_mean_noise_std(sampler))
        score_samples.append(sampler.global_mean + products + user_factors[:, 3:4] + item_factors[:, 3])
    assert np.mean(noise_samples[100:]) * sampler.unit * training_set.scale.unit == pytest.approx(noise_std, rel=0.03)
    lower, upper = sampler.unit * np.quantile(score_samples[100:], [0.05, 0.95], axis=0)
    assert 0.86 < np.mean((lower < true_scores) & (true_scores < upper)) < 0.94


def test_ordinal_sampler_recovers_nonuniform_cutpoints():
    users, items, values, _ = sample_factor_model(0.5)
    cutpoints = np.array([2.0, 2.3, 3.3, 3.7])
    ratings = hs.read({"user": users, "item": items, "rating": 1 + np.searchsorted(cutpoints, values)})
    sampler = make_sampler(make_training_set(ratings), np.arange(1, 6, dtype=np.float32))
    spacings = []
    for sweep_index in range(200):
        sampler.run_sweep(sweep_index)
        spacings.append(np.diff(sampler.cutpoints[1:-1]) / compute_mean_noise_std(sampler))
    np.testing.assert_allclose(np.mean(spacings[100:], axis=0), np.diff(cutpoints) / 0.5, rtol=0.1)


def test_low_rank_sum_is_exact_within_its_rank():
    rng = np.random.default_rng(0)
    basis = rng.normal(size=(30, 4))
    low_rank_sum = LowRankSum((np.arange(20), np.arange(30)), 4, 2, ThreadPool(1))
    expected = 0
    for product_index in range(7):
        user_factors = rng.normal(size=(20, 2))
        item_factors = basis @ rng.normal(size=(4, 2))
        low_rank_sum.add_product(product_index, user_factors, item_factors)
        expected += user_factors @ item_factors.T
    user_factors, item_factors = low_rank_sum.extract_factors()
    np.testing.assert_allclose(user_factors @ item_factors.T, expected, atol=0.02)


def test_file_size_is_independent_of_epochs(tmp_path):
    for epochs in (10, 400):
        hs.Bayes(features=4, epochs=epochs).fit(split_train_test()[0]).save(tmp_path / str(epochs))
    assert (tmp_path / "400").stat().st_size < 1.01 * (tmp_path / "10").stat().st_size


def test_transient_user_biases_are_learned_and_not_extrapolated():
    users, items, values, scores = sample_factor_model(0.3)
    rng = np.random.default_rng(1)
    days = rng.integers(0, 4, len(users))
    daily_biases = rng.normal(0, 0.6, (300, 4))[users, days]
    ratings = hs.read(
        {"user": users, "item": items, "rating": values + daily_biases, "time": 10**9 + days * SECONDS_PER_DAY}
    )
    train = ratings.take(np.arange(len(users)) % 5 > 0)
    test = ratings.take(slice(0, None, 5))
    pairs = get_id_columns(test)
    temporal_model = hs.Bayes(features=4, epochs=60, times=True).fit(train)
    static_model = hs.Bayes(features=4, epochs=60, times=False).fit(train)
    static_predictions = static_model.predict(*pairs)
    assert compute_rmse(temporal_model.predict(*pairs, test.times), test) < 0.7 * compute_rmse(static_predictions, test)

    future_predictions = temporal_model.predict(*pairs, times="2999-01-01")
    np.testing.assert_array_equal(temporal_model.predict(*pairs, times="2003-01-01"), future_predictions)
    true_scores = scores[users, items][::5]
    assert np.std(future_predictions - true_scores) < np.std(static_predictions - true_scores)
    np.testing.assert_array_equal(temporal_model.predict(*pairs), static_predictions)
    assert temporal_model.recommend(3) == static_model.recommend(3)


def test_last_item_time_bin_is_carried_forward():
    users, items, values, _ = sample_factor_model(0.3)
    days = np.random.default_rng(1).integers(0, 400, len(users))
    shifts = np.where(items % 2, 1, -1) * (days >= 300)  # from day 300: +1 for odd items, -1 for even items
    columns = {"user": users, "item": items, "rating": values + shifts, "time": 10**9 + days * SECONDS_PER_DAY}
    model = hs.Bayes(features=4, epochs=40).fit(columns)
    odd_item_pairs = users[items % 2 == 1], items[items % 2 == 1]
    early_mean, late_mean, future_mean = (
        model.predict(*odd_item_pairs, times=10**9 + day * SECONDS_PER_DAY).mean() for day in (100, 399, 5000)
    )
    assert late_mean > early_mean + 0.7
    assert future_mean == pytest.approx(late_mean, abs=0.1)


def test_attributes_give_model_predictions_for_ids_without_ratings():
    rng = np.random.default_rng(0)
    users, items = np.nonzero(rng.random((200, 100)) < 0.3)
    values = np.where(users % 2 == items % 2, 4, 2) + rng.integers(-1, 2, len(users))
    ratings = hs.read(
        {"user": users, "item": items, "rating": values},
        user_features={"user": np.arange(202), "group": np.tile(["even", "odd"], 101)},
        item_features={"item": np.arange(102), "genres": np.tile(["Even|Film", "Film|Odd"], 51)},
    )
    model = hs.Bayes(epochs=80).fit(ratings, intervals=True)
    predictions = model.predict_interval([200, 201, 0, 1, 200, 999], [0, 0, 100, 100, 101, 0])
    assert predictions.own.tolist() == [True] * 5 + [False]
    np.testing.assert_allclose(predictions.values[:5], [4, 2, 4, 2, 2], atol=0.5)
    assert all(int(item) % 2 for item, _ in model.recommend(201))


def test_ordinal_model_rejects_continuous_ratings():
    users, items, values, _ = sample_factor_model(0.3)
    with pytest.raises(hs.HalfstarError, match="different values"):
        hs.Bayes(ordinal=True).fit({"user": users, "item": items, "rating": values})


@pytest.mark.parametrize("batch_size", [50, 1 << 20])
def test_time_groups_are_independent_of_batch_size(batch_size, monkeypatch):
    monkeypatch.setattr(time_effects, "_GROUPING_BATCH_SIZE", batch_size)
    matrix = make_training_set(split_train_test()[0]).get_csr(USERS)
    users = np.repeat(np.arange(len(matrix.indptr) - 1), np.diff(matrix.indptr))
    times = np.random.default_rng(0).integers(0, 400 * SECONDS_PER_DAY, len(users))
    for binning in time_effects.list_candidate_binnings(times.min(), times.max()):
        expected_keys, expected_indices = np.unique(
            binning.encode_keys(users, matrix.indices, times), return_inverse=True
        )
        keys, group_indices = time_effects.assign_time_groups(binning, matrix, times, ThreadPool(2))
        np.testing.assert_array_equal(keys, expected_keys)
        np.testing.assert_array_equal(group_indices, expected_indices)


def test_link_penalty_of_zero_covariate_does_not_overflow():
    covariates = np.array([[1, 0]] * 5, np.float32)
    rng = np.random.default_rng(0)
    prior = FactorPrior(covariates, np.ones(5, int), 1, ThreadPool(1))
    prior._link_penalties[1] = 1e-90  # as after very many sweeps
    prior._sample_link_penalties(np.array([1e90]), rng)
    assert np.isfinite(prior.sample_hyperparameters(allocate_factor_matrix(5, 1), 0.0, rng)[1]).all()
