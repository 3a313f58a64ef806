"""Updates under bursts, delayed and retried batches, revisions and malformed files."""

import io
import logging
from copy import deepcopy
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import compute_rmse, get_id_columns

import halfstar as hs
from halfstar.online.priors import UNBOUNDED
from halfstar.recommendation.popularity import ItemPopularity, update_popularity

CASES = Path(__file__).parents[1] / "cases"
FIXTURES = Path(__file__).parents[1] / "fixtures"
RATINGS = hs.simulate(30_000, 600, 300)
IS_HELD_OUT = np.random.default_rng(0).random(len(RATINGS)) < 0.2
TRAIN, TEST = RATINGS.take(~IS_HELD_OUT), RATINGS.take(IS_HELD_OUT)
NOW = int(RATINGS.times.max()) + 60
USERS = TRAIN.user_ids.decode(np.argsort(-TRAIN.user_counts)).tolist()  # the most active first
ITEMS = TRAIN.item_ids.decode(np.argsort(-TRAIN.item_counts)).tolist()


@cache
def fit_cached_model(spec):
    model = hs.as_model(spec).fit(TRAIN)
    model._predictor.get_models()  # estimates the priors, which every copy then shares
    return model


def create_model(spec="bias"):
    return deepcopy(fit_cached_model(spec))


def create_batch(users, items, ratings, times=None):
    """Columns from sequences or single values."""
    columns = {"user": users, "item": items, "rating": ratings} | ({} if times is None else {"time": times})
    return {name: array.tolist() for name, array in zip(columns, np.broadcast_arrays(*columns.values()), strict=True)}


def reload_model(model):
    model.save(file := io.BytesIO())
    return hs.load(io.BytesIO(file.getvalue()))


def get_rating(model, user, item):
    """The rating that the model currently holds for a pair."""
    predictor = model._predictor
    queries = predictor.history.encode_pairs(hs.read([(user, item, 1)]))
    user_ratings = predictor.get_user_ratings(queries.users)
    return float(user_ratings.data[user_ratings.indices == queries.items[0]][0])


def compute_known_user_rmse(model):
    return compute_rmse(model.predict(*get_id_columns(TEST)), TEST)


@pytest.mark.parametrize("spec", ["bias", "sgd"])
@pytest.mark.parametrize("has_times", [True, False])
@pytest.mark.parametrize("item_count", [10, 300])
def test_burst_of_new_users_has_bounded_effect_on_known_user_rmse(spec, has_times, item_count):
    model = create_model(spec)
    error_before = compute_known_user_rmse(model)
    accounts = [f"account {index}" for index in range(500)]
    times = NOW + np.arange(500) if has_times else None
    model.update(create_batch(accounts, np.resize(ITEMS[:item_count], 500), 1, times))
    assert abs(compute_known_user_rmse(model) - error_before) < 0.01


def test_burst_has_bounded_effect_on_unknown_users():
    model = create_model()
    before = model.predict("unknown", ITEMS[1:])
    model.update(create_batch([f"account {index}" for index in range(5000)], ITEMS[0], 1, NOW))
    assert np.abs(model.predict("unknown", ITEMS[1:]) - before).max() < 0.2


def test_burst_of_known_users_has_bounded_effect_on_other_users():
    model = create_model()
    before = model.predict(USERS[-1], ITEMS)
    model.update(create_batch(USERS[:500], "new item", 1, NOW))
    assert np.abs(model.predict(USERS[-1], ITEMS) - before).max() < 0.05


def test_revisions_by_one_user_leave_unrelated_pairs_unchanged():
    model = create_model()
    rated_items = get_id_columns(TRAIN)[1][get_id_columns(TRAIN)[0] == USERS[0]]
    other_items = sorted(set(ITEMS) - set(rated_items))
    before = model.predict(USERS[1], other_items)
    model.update(create_batch(USERS[0], rated_items, 1, NOW))
    np.testing.assert_allclose(model.predict(USERS[1], other_items), before)


def test_format_2_model_bounds_burst_effect_and_reloads():
    model = hs.load(FIXTURES / "version-2" / "bias.halfstar")
    before = model.predict("2", np.arange(2, 30))
    model.update(create_batch([f"account {index}" for index in range(500)], "1", 1))
    after = model.predict("2", np.arange(2, 30))
    assert np.abs(after - before).max() < 0.07
    np.testing.assert_allclose(reload_model(model).predict("2", np.arange(2, 30)), after, atol=1e-9)


@pytest.mark.parametrize("is_training_pair", [True, False])
def test_repeated_rating_with_later_time_supersedes_delayed_revision(is_training_pair):
    row = int(np.argmax(TRAIN.values == 5))
    user, item = (column[row] for column in get_id_columns(TRAIN)) if is_training_pair else ("new", ITEMS[0])
    model = create_model().update([(user, item, 5, NOW + 10)]).update([(user, item, 5, NOW + 30)])
    for updated in (reload_model(model), model):
        assert get_rating(updated.update([(user, item, 1, NOW + 20)]), user, item) == 5


def test_fractions_of_a_second_order_updates():
    model = create_model().update([("new", ITEMS[0], 5, NOW + 0.75)]).update([("new", ITEMS[0], 1, NOW + 0.25)])
    assert get_rating(model, "new", ITEMS[0]) == 5


@pytest.mark.parametrize("time", [None, NOW])
def test_retried_batch_keeps_a_newer_rating(time):
    batch = create_batch("new", ITEMS[:2], 1, time)
    model = create_model().update(batch).update(create_batch(["new"], ITEMS[0], 5, time))
    for updated in (reload_model(model), model):
        assert get_rating(updated.update(batch), "new", ITEMS[0]) == 5
        reversed_batch = {name: column[::-1] for name, column in batch.items()}
        assert get_rating(updated.update(reversed_batch), "new", ITEMS[0]) == 5


def test_retried_undated_rating_keeps_a_dated_one():
    model = create_model().update([("new", ITEMS[0], 1)]).update([("new", ITEMS[0], 5, NOW)])
    assert get_rating(model.update([("new", ITEMS[0], 1)]), "new", ITEMS[0]) == 5


def test_single_rating_can_be_reverted_but_retried_file_is_skipped(tmp_path):
    model = create_model()
    for rating in (1, 5, 1):
        assert get_rating(model.update([("new", ITEMS[0], rating)]), "new", ITEMS[0]) == rating
    for name, rating in (("monday", 2), ("tuesday", 4), ("monday", 2)):
        (tmp_path / name).write_text(f"user,item,rating\nnew,{ITEMS[0]},{rating}\n")
        model.update(tmp_path / name)
    assert get_rating(model, "new", ITEMS[0]) == 4


def test_undated_rating_has_bounded_effect_on_active_user():
    model = create_model()
    assert len(model._predictor.get_models()[0].priors.users.transient_variances)
    before = model.predict(USERS[0], ITEMS)
    model.update([(USERS[0], "new item", 1)])
    assert np.abs(model.predict(USERS[0], ITEMS) - before).max() < 0.05


def test_backfilled_ratings_do_not_trend():
    accounts = [f"account {index}" for index in range(100)]
    start_time = int(TRAIN.times.min())
    assert (
        create_model().update(create_batch(accounts, "backfilled item", 5, NOW)).recommend()[0].item
        == "backfilled item"
    )
    model = create_model().update(create_batch(accounts, "backfilled item", 5, start_time))
    assert "backfilled item" not in dict(model.recommend())


@given(st.lists(st.lists(st.integers(-(10**8), 1000), min_size=1, max_size=20), min_size=1, max_size=5))
def test_trends_do_not_depend_on_the_order_of_arrival(offsets_by_batch):
    model = create_model()
    row_count = 0
    for offsets in offsets_by_batch:
        rows = row_count + np.arange(len(offsets))
        model.update(create_batch(rows + 10_000, np.take(ITEMS, rows % 7), 4, NOW + np.array(offsets)))
        incremental = model._recommender.get_popularity()
        row_count += len(offsets)
    predictor = model._predictor
    recent_counts = model._recommender.get_candidate_model().recent_counts
    initial = ItemPopularity.from_counts(recent_counts, predictor.pipeline.item_counts[:-1])
    expected = update_popularity(initial, predictor.history, predictor.training_data.history)
    assert incremental.entry_count == expected.entry_count == row_count
    np.testing.assert_allclose(incremental.recent_counts, expected.recent_counts, rtol=1e-9)


def revise_ratings(model, has_times):
    """One account rates 2,000 items, and then changes 500 of them."""
    rng = np.random.default_rng(0)
    items = np.array([*ITEMS, *(f"item {index}" for index in range(1700))])
    times = NOW + np.cumsum(rng.choice([1, 60, 86_400], 2500, p=[0.6, 0.39, 0.01]))
    ratings = rng.integers(1, 6, 2500)
    revised = rng.permutation(2000)[:500]
    model.update(create_batch("new", items, ratings[:2000], times[:2000] if has_times else None))
    return model.update(create_batch("new", items[revised], ratings[2000:], times[2000:] if has_times else None))


@pytest.mark.parametrize(
    ("spec", "has_times", "tolerance"), [("user-mean", True, 1e-9), ("sgd", False, 0.01), ("sgd", True, 0.02)]
)
def test_constant_time_revisions_match_exact_rebuilds(spec, has_times, tolerance):
    exact = create_model(spec)
    for corrected_model in exact._predictor.get_models():
        limits = corrected_model.priors.limits._replace(max_rebuild_cost=UNBOUNDED)
        corrected_model.set_priors(corrected_model.priors._replace(limits=limits))
    expected = revise_ratings(exact, has_times).predict("new", ITEMS)
    model = revise_ratings(create_model(spec), has_times)
    assert np.abs(model.predict("new", ITEMS) - expected).mean() < tolerance
    np.testing.assert_allclose(reload_model(model).predict("new", ITEMS), model.predict("new", ITEMS), atol=1e-6)


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 3), st.integers(1, 5)), min_size=1, max_size=30))
def test_linked_lists_hold_the_latest_ratings_after_a_rolled_back_call(changes):
    model = create_model()
    expected = {}
    for user_index, item_index, rating in changes:
        user, item = f"new {user_index}", ITEMS[item_index]
        model.update([(user, item, rating)])
        expected[user, item] = rating
        model.explain(user, ITEMS[9], ratings={ITEMS[0]: 1.5, ITEMS[2]: 2.5, ITEMS[5]: 3.5})
    assert {pair: get_rating(model, *pair) for pair in expected} == expected
    new_users = np.arange(len(USERS), len(model._predictor.history.ids[0]))
    assert len(model._predictor.get_user_ratings(new_users).indices) == len(expected)


def test_model_with_zero_on_its_scale_accepts_many_zeros():
    rng = np.random.default_rng(0)
    model = hs.Bias().fit(TRAIN.columns() | {"rating": rng.integers(0, 11, len(TRAIN))})
    model.update(create_batch("new", ITEMS[:60], [0] * 40 + [7, 8, 9, 10] * 5))
    assert model._predictor.history.committed_count == 60


def test_fit_rejects_outlier_time_in_far_future():
    columns = TRAIN.columns()
    columns["time"][0] = 4_076_000_000
    with pytest.raises(hs.HalfstarError, match=r"1 of its times in the future.*2099"):
        hs.Bias().fit(columns)


@pytest.mark.parametrize(
    ("user", "item", "time"), [("new", ITEMS[0], 0), (get_id_columns(TRAIN)[0][0], get_id_columns(TRAIN)[1][0], 2)]
)
def test_dated_model_rejects_counter_that_would_be_ignored(user, item, time):
    with pytest.raises(hs.HalfstarError, match=f"has the time {time}"):
        create_model().update([(user, item, 1, time)])


def test_update_reports_outdated_ratings(caplog):
    create_model().update([("new", ITEMS[0], 1, NOW)]).update([("new", ITEMS[0], 5, NOW - 1)])
    assert "Ignored 1 ratings whose pairs the model has with a later time" in caplog.text


@pytest.mark.parametrize(
    ("training_file", "update_file", "cause", "flags"),
    [
        ("base.csv", "future-time.csv", "in the future", ["--columns", "user,item,rating"]),
        ("base.csv", "swapped-update.csv", "look swapped", ["--trust-ids"]),
        ("zeros-train.csv", "zeros-update.csv", "'0101711' only in leading zeros", ["--trust-ids"]),
    ],
)
def test_update_rejects_suspect_file_unless_overridden(cli, tmp_path, training_file, update_file, cause, flags):
    path = tmp_path / "model"
    hs.Bias().fit(CASES / training_file, save_to=path)
    contents = path.read_bytes()
    result = cli("update", path, CASES / update_file, "-o", path)
    assert (result.status, path.read_bytes()) == (2, contents)
    assert cause in result.err and flags[0] in result.err
    assert cli("update", path, CASES / update_file, "-o", path, *flags).status == 0


def test_new_user_with_the_id_of_an_item_is_accepted():
    model = hs.Bias().fit(create_batch([1, 2, 3, 7], [1, 2, 5, 6], [1, 2, 4, 5]))
    assert model.update([(5, 7, 3)])._predictor.history.committed_count == 1


def test_update_reports_new_users_and_items(caplog):
    caplog.set_level(logging.INFO, "halfstar")
    create_model().update([("a", ITEMS[0], 1), ("b", "new item", 2), (USERS[0], "new item", 3)])
    assert "Learned 3 new or changed ratings from 3, with 2 new users and 1 new items" in caplog.text
