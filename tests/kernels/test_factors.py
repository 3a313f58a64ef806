"""The blocked, parallel SGD kernels, compared with naive loops over the ratings in the same order."""

import heapq
from itertools import batched, chain, groupby, zip_longest
from operator import itemgetter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import draw_tiny_ratings, make_training_set, simulate_ratings

import halfstar as hs
from halfstar.kernels.factors import schedule
from halfstar.kernels.simd import allocate_aligned_zeros
from halfstar.models.matrix_factorization.sgd import SgdTrainer
from halfstar.models.matrix_factorization.svdpp import ImplicitFactorSolver
from halfstar.models.solvers import blocks
from halfstar.utils.threads import ThreadPool


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(blocks, "_MAX_WIDTH", 12)


def iterate_blocks(grid):
    """Yield each block as a list of (user index, item index, normalized rating), in the order of one epoch."""
    user_by_slot = {slot: user for user, slot in enumerate(grid.users.slots.tolist())}
    item_by_slot = {slot: item for item, slot in enumerate(grid.items.slots.tolist())}
    for stratum, user_band in np.ndindex(grid.band_count, grid.band_count):
        item_band = (user_band + stratum) % grid.band_count
        block_index = user_band * grid.band_count + item_band
        entries = slice(*grid.ratings.indptr[block_index : block_index + 2])
        item_offsets, user_offsets = np.divmod(grid.ratings.indices[entries], 1 << 16)
        users = [user_by_slot[user_band * grid.users.band_width + offset] for offset in user_offsets.tolist()]
        items = [item_by_slot[item_band * grid.items.band_width + offset] for offset in item_offsets.tolist()]
        yield list(zip(users, items, grid.ratings.data[entries].tolist(), strict=True))


def list_epoch_ratings(grid):
    return list(chain.from_iterable(iterate_blocks(grid)))


def split_minibatches(ratings):
    """Split `ratings` into minibatches of at most four consecutive ratings of one user."""
    return [
        minibatch
        for _, user_ratings in groupby(ratings, itemgetter(0))
        for minibatch in batched(user_ratings, 4, strict=False)
    ]


def iterate_minibatches(grid):
    """Yield the minibatches of one epoch, alternating between the two halves of each block."""
    for block in iterate_blocks(grid):
        midpoint = (len(block) + 1) // 2
        interleaved = zip_longest(split_minibatches(block[:midpoint]), split_minibatches(block[midpoint:]))
        yield from filter(None, chain.from_iterable(interleaved))


@given(draw_tiny_ratings(), st.booleans())
def test_block_grid_contains_each_rating_once(ratings, by_user):
    grid = blocks.build_block_grid(make_training_set(ratings), by_user)
    assert sorted(list_epoch_ratings(grid)) == sorted(zip(ratings.users, ratings.items, ratings.values, strict=True))


@pytest.mark.parametrize("curves", ["off", "train"])
def test_funk_matches_naive_loop(small_blocks, curves):
    ratings = simulate_ratings(1500, 40, 60)
    learning_rate = 0.02
    l2_penalty = 0.02
    prior = 0.5
    model = hs.Funk(
        features=3,
        epochs=30,
        rate=learning_rate,
        regularisation=l2_penalty,
        prior=prior,
        start=0.1,
        damping=25,
        curves=curves,
        bins=4,
    )
    model.fit(ratings, threads=2)
    grid = blocks.build_block_grid(make_training_set(ratings))
    assert grid.band_count > 4
    epoch_ratings = list_epoch_ratings(grid)
    users, items, values = (np.array(column) for column in zip(*epoch_ratings, strict=True))
    pairs = ratings.user_ids.decode(users), ratings.item_ids.decode(items)
    scores = hs.Bias(damping=25).fit(ratings).predict(*pairs)
    for record in model.history:
        user_factors = np.full(40, 0.1)
        item_factors = np.full(60, 0.1)
        for _ in range(30):
            user_factors /= 1 + learning_rate * prior
            item_factors /= 1 + learning_rate * prior
            for row, (user, item, rating) in enumerate(epoch_ratings):
                user_factor = user_factors[user]
                item_factor = item_factors[item]
                error = rating - scores[row] - user_factor * item_factor
                user_factors[user] += learning_rate * (error * item_factor - l2_penalty * user_factor)
                item_factors[item] += learning_rate * (error * user_factor - l2_penalty * item_factor)
        scores = np.clip(scores + user_factors[users] * item_factors[items], 1, 5)
        assert record.train.rmse_before == pytest.approx(np.sqrt(np.mean((scores - values) ** 2)), abs=1e-4)
        if record.applied and record.train.curve.is_significant:
            scores = record.train.curve.apply(scores)
        assert record.train.rmse_after == pytest.approx(np.sqrt(np.mean((scores - values) ** 2)), abs=1e-4)
    is_corrected = any(record.train.rmse_after < record.train.rmse_before - 1e-4 for record in model.history)
    assert is_corrected == (curves == "train")
    np.testing.assert_allclose(model.predict(*pairs), scores, atol=2e-3)


@pytest.mark.parametrize(("factor_count", "has_prior_means"), [(3, False), (40, False), (20, True)])
def test_sgd_matches_naive_loop(small_blocks, factor_count, has_prior_means):
    training_set = make_training_set(simulate_ratings(1500, 40, 60), workers=ThreadPool(3))
    baseline = training_set.baseline
    grid = blocks.build_block_grid(training_set, by_user=True)
    settings = {"features": factor_count, "epochs": 4, "regularisation": 0.1, "rate": 0.05}
    trainer = SgdTrainer(training_set, grid, settings, baseline)
    slot_means = allocate_aligned_zeros(len(trainer.users.factors) if has_prior_means else 0, factor_count)
    slot_means[:, :factor_count] = np.random.default_rng(0).normal(0, 0.3, (len(slot_means), factor_count))
    prior_means = slot_means[grid.users.slots, :factor_count] if has_prior_means else np.zeros((40, factor_count))
    expected_parameters = [array.astype(float) for array in trainer.export_parameters()]
    user_factors, user_biases, item_factors, item_biases = expected_parameters  # updated in place
    user_counts, item_counts = training_set.counts
    for epoch in range(4):
        trainer.train_epoch(epoch, slot_means)
        learning_rate = 0.05 * (1 - epoch / 4)
        bias_learning_rate = learning_rate * training_set.relative_std
        user_bias_decays = 1 + bias_learning_rate * baseline.user_damping / user_counts
        item_bias_decays = 1 + bias_learning_rate * baseline.item_damping / item_counts
        user_factor_decays = 1 + learning_rate * 0.1 * np.sqrt(user_counts.mean() / user_counts)
        item_factor_decays = 1 + learning_rate * 0.1 * np.sqrt(item_counts.mean() / item_counts)
        for minibatch in iterate_minibatches(grid):
            user = minibatch[0][0]
            old_factors = user_factors[user].copy()
            old_bias = user_biases[user]
            user_step = np.zeros(factor_count)
            user_biases[user] /= user_bias_decays[user] ** len(minibatch)
            for _, item, rating in minibatch:
                error = rating - baseline.mean - old_bias - item_biases[item] - old_factors @ item_factors[item]
                user_biases[user] += bias_learning_rate * error
                item_biases[item] = item_biases[item] / item_bias_decays[item] + bias_learning_rate * error
                user_step += learning_rate * error * item_factors[item]
                item_factors[item] = item_factors[item] / item_factor_decays[item] + learning_rate * error * old_factors
            deviation = (old_factors - prior_means[user]) / user_factor_decays[user] ** len(minibatch)
            user_factors[user] = prior_means[user] + deviation + user_step
    for actual, expected in zip(trainer.export_parameters(), expected_parameters, strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_schedule_scales_to_sixteen_threads_on_ten_million_ratings(monkeypatch):
    """Simulates the schedule on the grid that 10 million ratings get, with a block's size as its duration."""
    monkeypatch.setattr(schedule, "count_usable_cores", lambda: 16)
    band_count = blocks.choose_band_count(10_000_000, (70_000, 10_000))
    monkeypatch.setattr(blocks, "choose_band_count", lambda *_: band_count)
    grid = blocks.build_block_grid(make_training_set(hs.simulate(1_000_000, 7_000, 10_000)))
    block_sizes = np.diff(grid.ratings.indptr).reshape(band_count, band_count)
    thread_end_times = [0] * schedule.get_max_thread_count(band_count)
    user_end_times = [0] * band_count
    item_end_times = [0] * band_count
    start_time = 0
    for task in range(band_count**2):
        user_band, item_band = schedule.get_block_partitions.py_func(task, band_count)
        start_time = max(
            start_time, heapq.heappop(thread_end_times), user_end_times[user_band], item_end_times[item_band]
        )
        end_time = start_time + block_sizes[user_band, item_band]
        user_end_times[user_band] = item_end_times[item_band] = end_time
        heapq.heappush(thread_end_times, end_time)
    assert len(thread_end_times) == 16
    assert block_sizes.sum() / max(thread_end_times) > 14.5


def test_schedule_uses_at_most_one_thread_per_core(monkeypatch):
    monkeypatch.setattr(schedule, "count_usable_cores", lambda: 2)
    calls = []
    schedule.run_block_schedule(lambda *_: calls.append(1) or schedule.FINISHED, 40, 1, 1, ThreadPool(16))
    assert len(calls) == 2


def test_implicit_factors_converge_to_ridge_solution():
    training_set = make_training_set(simulate_ratings(1500, 40, 60), workers=ThreadPool(3))
    grid = blocks.build_block_grid(training_set, by_user=True)
    user_factors = allocate_aligned_zeros(grid.band_count * grid.users.band_width, 3)
    user_factors[:, :3] = np.random.default_rng(0).normal(size=(len(user_factors), 3))
    solver = ImplicitFactorSolver(training_set, grid, user_factors, 0.1)
    for _ in range(300):
        solver.take_step()
    users, items, _ = training_set.columns()
    user_counts = training_set.counts[0]
    design = np.zeros(training_set.shape)
    design[users, items] = user_counts[users] ** -0.5
    weighted_design = design.T * 0.1 * np.sqrt(user_counts * user_counts.mean())
    expected = np.linalg.solve(
        weighted_design @ design + 5 * np.eye(60), weighted_design @ user_factors[grid.users.slots]
    )
    np.testing.assert_allclose(solver.implicit_factors, expected, atol=1e-3)
    np.testing.assert_allclose(solver.user_prior_means[grid.users.slots], design @ expected, atol=1e-3)
