"""The contract of `update`, for every model."""

import io
import itertools
import pickle
from copy import deepcopy
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from samples import QUICK_SPECS, compute_rmse, get_id_columns, simulate_ratings, split_by_time

import halfstar as hs
from halfstar.online.filter_bank import FilterBank

parametrize_models = pytest.mark.parametrize("name", QUICK_SPECS)
parametrize_has_times = pytest.mark.parametrize("has_times", [True, False])
TRAIN, LATER_RATINGS = split_by_time(simulate_ratings(), 0.2)
UPDATE_TIME = int(LATER_RATINGS.times.max()) + 60
TRAINING_ROW = int(np.argmax(TRAIN.values == 3))
USER, ITEM = (column[TRAINING_ROW] for column in get_id_columns(TRAIN))
ALL_USERS, ALL_ITEMS = get_id_columns(simulate_ratings())
UNRATED_ITEM = next(item for item in get_id_columns(TRAIN)[1] if item not in ALL_ITEMS[ALL_USERS == USER])


@cache
def fit_cached_model(name):
    model = hs.as_model(QUICK_SPECS[name]).fit(TRAIN, intervals=True)
    model.recommend(ratings={ITEM: 5})  # initializes the priors and the candidate model, once for all copies
    return model


def create_model(name):
    return deepcopy(fit_cached_model(name))


def create_batch(*rows):
    """Columns from rows of user, item, rating and, optionally, time."""
    return dict(zip(("user", "item", "rating", "time"), zip(*rows, strict=True), strict=False))


def collect_outputs(model):
    """Predictions and bounds for fitted, added and unknown ids, and the predictions of two top-N lists."""
    users, items = np.meshgrid(
        [USER, *get_id_columns(LATER_RATINGS)[0][::200], "new", "unknown user"],
        [ITEM, UNRATED_ITEM, "3", "new item", "unknown item"],
    )
    predicted = model.predict_interval(users.ravel(), items.ravel())
    list_predictions = [prediction for user in (USER, None) for _, prediction in model.recommend(user, 3)]
    return np.concatenate([*predicted, list_predictions])


def serialize_model(model):
    model.save(file := io.BytesIO())
    return file.getvalue()


def reload_model(model):
    return hs.load(io.BytesIO(serialize_model(model)))


def create_mixed_batch():
    """Later ratings with new ids, a revised training rating, and a new rating that is revised twice."""
    rows = [("new", ITEM, 1), (USER, "new item", 5), (USER, ITEM, 4), ("new", ITEM, 4), ("new", ITEM, 2)]
    appended = create_batch(*((*row, UPDATE_TIME + 10 * index) for index, row in enumerate(rows)))
    order = np.argsort(LATER_RATINGS.times, kind="stable")
    return {name: [*column[order].tolist(), *appended[name]] for name, column in LATER_RATINGS.columns().items()}


@parametrize_models
def test_update_lowers_rmse_on_later_ratings(name):
    is_held_out = np.random.default_rng(0).random(len(LATER_RATINGS)) < 0.3
    test = LATER_RATINGS.take(is_held_out)
    model = create_model(name)
    rmse_before = compute_rmse(model.predict(test), test)
    assert model.update(LATER_RATINGS.take(~is_held_out)) is model
    assert compute_rmse(model.predict(test), test) < rmse_before + (0.002 if name in ("mean", "item-mean") else 0)


@parametrize_models
def test_update_learns_new_users_and_items(name):
    model = create_model(name)
    users, items = (np.unique(column)[:12] for column in get_id_columns(TRAIN))
    new_users = {"high user": 5, "low user": 1}
    new_items = {"high item": 5, "low item": 1}
    model.update(create_batch(*((user, item, rating) for user, rating in new_users.items() for item in items)))
    model.update(create_batch(*((user, item, rating) for item, rating in new_items.items() for user in users)))
    by_user = model.predict_interval(list(new_users), "99")
    by_item = model.predict_interval(get_id_columns(TRAIN)[0][-1], list(new_items))
    assert by_user.own.all() and by_item.own.all()
    assert name in ("mean", "item-mean") or by_user.values[0] > by_user.values[1] + 1
    assert name in ("mean", "user-mean") or by_item.values[0] > by_item.values[1] + 1
    assert new_items.keys() <= dict(model.recommend("high user", 200)).keys()
    assert new_users.keys() <= set(model.recommend_all(1)["user"].to_pylist())
    assert model.similar_items("high item") and model.similar_users("high user")


@pytest.mark.parametrize("name", ["mean", "user-mean", "item-mean"])
def test_updated_mean_equals_refit(name):
    batch = create_batch((USER, UNRATED_ITEM, 1), (USER, ITEM, 4), ("new", ITEM, 2), (USER, "new item", 5))
    all_ratings = {key: [*TRAIN.columns()[key], *batch[key]] for key in batch}
    pairs = batch["user"], batch["item"]
    expected = hs.as_model(name).fit(all_ratings).predict(*pairs)
    np.testing.assert_allclose(create_model(name).update(batch).predict(*pairs), expected, atol=1e-5)


@parametrize_models
@parametrize_has_times
def test_revision_replaces_previous_rating(name, has_times):
    def create_single_rating(rating, time):
        return create_batch(("new", UNRATED_ITEM, rating, time) if has_times else ("new", UNRATED_ITEM, rating))

    revision = create_single_rating(5, UPDATE_TIME + 1)
    revised = create_model(name).update(create_single_rating(1, UPDATE_TIME)).update(revision)
    expected = create_model(name).update(revision)
    np.testing.assert_allclose(collect_outputs(revised), collect_outputs(expected), atol=1e-6)


@parametrize_models
def test_training_rating_can_be_revised_and_reverted(name):
    raised, lowered = (create_model(name).update(create_batch((USER, ITEM, rating))) for rating in (5, 1))
    assert raised.predict(USER, ITEM) > lowered.predict(USER, ITEM)
    for model in (raised, lowered):
        model.update(create_batch((USER, ITEM, 3)))
    np.testing.assert_allclose(collect_outputs(raised), collect_outputs(lowered), atol=1e-6)
    assert raised.predict(USER, ITEM) == pytest.approx(create_model(name).predict(USER, ITEM), abs=0.05)


def test_update_ignores_outdated_rating():
    model = create_model("sgd").update(create_batch(("new", ITEM, 5, UPDATE_TIME)))
    expected = serialize_model(model)
    model.update(create_batch(("new", ITEM, 1, UPDATE_TIME - 1), (USER, ITEM, 4, int(TRAIN.times[TRAINING_ROW]) - 1)))
    assert serialize_model(model) == expected


@parametrize_models
@parametrize_has_times
def test_update_is_idempotent(name, has_times):
    batch = {key: column for key, column in create_mixed_batch().items() if has_times or key != "time"}
    model = create_model(name).update(batch)
    expected = collect_outputs(model)
    np.testing.assert_array_equal(collect_outputs(model.update(batch)), expected)


def test_update_with_training_ratings_changes_nothing():
    assert serialize_model(create_model("sgd").update(TRAIN)) == serialize_model(create_model("sgd"))


@parametrize_models
def test_update_is_independent_of_batch_boundaries(name):
    batch = create_mixed_batch()
    model = create_model(name)
    later_count = len(LATER_RATINGS)
    for start, stop in itertools.pairwise([0, 1, 300, later_count, later_count + 3, later_count + 4, None]):
        model.update({key: column[start:stop] for key, column in batch.items()}, threads=1).recommend()
    expected = create_model(name).update(batch, threads=2)
    np.testing.assert_allclose(collect_outputs(model), collect_outputs(expected), atol=1e-5)


@parametrize_models
def test_update_rejects_whole_batch_with_rating_outside_scale(name):
    model = create_model(name)
    with pytest.raises(hs.HalfstarError, match=r"rating 6 for the item 'new item' is off the model's scale, 1 to 5"):
        model.update(create_batch(("new", ITEM, 5), (USER, "new item", 6)))
    assert serialize_model(model) == serialize_model(create_model(name))


@parametrize_models
def test_recommendations_exclude_items_rated_in_updates(name):
    model = create_model(name)
    for rank in ("liked", "rating"):
        top_item = model.recommend(USER, rank=rank)[0].item
        model.update(create_batch((USER, top_item, 5), ("new", top_item, 5)))
        assert not any(top_item in dict(model.recommend(user, 200, rank=rank)) for user in (USER, "new"))
        all_lists = model.recommend_all(200, rank=rank).to_pandas()
        assert set(all_lists.item[all_lists.user == USER]) == dict(model.recommend(USER, 200, rank=rank)).keys()


@parametrize_models
def test_temporary_ratings_equal_update_and_are_rolled_back(name):
    model = create_model(name).update(create_batch((USER, UNRATED_ITEM, 1), ("new", ITEM, 2)))
    temporary_ratings = {UNRATED_ITEM: 5, ITEM: 4}
    outputs_before = collect_outputs(model)
    contents_before = serialize_model(model)
    for user in (USER, "new", None):
        updated = deepcopy(model).update(create_batch(*((user or "other", *row) for row in temporary_ratings.items())))
        expected = updated.recommend(user or "other", rank="rating", min_ratings=1)
        assert model.recommend(user, ratings=temporary_ratings, rank="rating", min_ratings=1) == expected
        assert not temporary_ratings.keys() & dict(model.recommend(user, 200, ratings=temporary_ratings)).keys()
    np.testing.assert_array_equal(collect_outputs(model), outputs_before)
    assert serialize_model(model) == contents_before


@parametrize_models
def test_copies_keep_updates_and_learn_independently(name):
    model = create_model(name).update(create_mixed_batch()).update(create_batch(("new", "3", 5)))
    next_batch = create_batch(("new", ITEM, 5), (USER, "3", 1))
    copies = [reload_model(model), deepcopy(model)]
    if name != "residual-svd":  # its class is not importable
        copies.append(pickle.loads(pickle.dumps(model)))
    outputs_before = collect_outputs(model)
    for duplicate in copies:
        np.testing.assert_allclose(collect_outputs(duplicate), outputs_before, atol=1e-6)
        duplicate.update(next_batch)
    np.testing.assert_array_equal(collect_outputs(model), outputs_before)
    outputs_after = collect_outputs(model.update(next_batch))
    for duplicate in copies:
        np.testing.assert_allclose(collect_outputs(duplicate), outputs_after, atol=1e-6)


def test_refit_discards_updates():
    model = create_model("bias").update(create_mixed_batch()).fit(TRAIN, intervals=True)
    np.testing.assert_array_equal(collect_outputs(model), collect_outputs(create_model("bias")))


def test_update_applies_to_custom_fallback():
    model = hs.SlopeOne().fit(TRAIN, fallback="item-mean")
    model.update(create_batch((USER, "new item", 1), ("new", "new item", 2)))
    for instance in (model, reload_model(model)):
        assert instance.predict("unknown user", "new item") == pytest.approx(1.5)


def test_intervals_narrow_with_new_user_ratings():
    train = simulate_ratings(30_000, 4000, 300)
    model = hs.Bias().fit(train, intervals=True)
    items = np.unique(get_id_columns(train)[1])

    def compute_mean_width():
        predicted = model.predict_interval("new", items[:50], level=0.5)
        return np.mean(predicted.upper - predicted.lower)

    width_before = compute_mean_width()
    model.update(create_batch(*(("new", item, 3 + index % 2) for index, item in enumerate(items[50:150]))))
    assert compute_mean_width() < 0.95 * width_before


def test_transient_bias_decays():
    batch = create_batch(*((USER, f"new item {index}", 1, UPDATE_TIME + index) for index in range(8)))
    model = create_model("bias").update(batch)
    immediate, after_one_year = model.predict(USER, UNRATED_ITEM, [UPDATE_TIME + 10, UPDATE_TIME + 365 * 86_400])
    assert immediate < after_one_year - 0.1 < create_model("bias").predict(USER, UNRATED_ITEM)


def test_trending_item_ranks_first_for_anonymous_user():
    batch = create_batch(*((f"new {index}", "new item", 5, UPDATE_TIME + index) for index in range(100)))
    assert create_model("sgd").update(batch).recommend()[0].item == "new item"


def test_update_accepts_empty_batch(tmp_path):
    (tmp_path / "empty.csv").write_text("user,item,rating\n")
    model = create_model("sgd").update(LATER_RATINGS.take(slice(0))).update({"user": [], "item": [], "rating": []})
    assert serialize_model(model.update(tmp_path / "empty.csv")) == serialize_model(create_model("sgd"))


def test_update_rejects_batch_without_known_ids():
    with pytest.raises(hs.HalfstarError, match="knows none of these"):
        create_model("sgd").update(create_batch(*((f"u{index}", f"i{index}", 3) for index in range(30))))


def test_update_accepts_bounds_of_float32_scale():
    model = hs.Bias().fit(replace(TRAIN, values=(TRAIN.values / 10).astype(np.float32), explicit_scale=None))
    model.update(create_batch(("new", ITEM, 0.1), ("new", UNRATED_ITEM, 0.5)))


def test_integer_ids_become_strings_after_non_integer_id(caplog):
    model = hs.Bias().fit(TRAIN.columns() | {"item": get_id_columns(TRAIN)[1].astype(int)})

    def get_recommended_items():
        predictions = dict(model.recommend(n=200, min_ratings=1))
        assert predictions == dict(reload_model(model).recommend(n=200, min_ratings=1))
        return predictions.keys()

    model.update(create_batch((USER, "1000", 5)))
    assert {3, 1000} <= get_recommended_items()
    model.update(create_batch((USER, "new item", 5)))
    assert {"3", "1000", "new item"} <= get_recommended_items()
    assert "item ids now come back as text" in caplog.text


@cache
def fit_parity_model():
    """A model of users who prefer the items of their own parity, and attribute tables with two further ids each."""
    rng = np.random.default_rng(0)
    users, items = np.nonzero(rng.random((120, 80)) < 0.4)
    values = np.where(users % 2 == items % 2, 4, 2) + rng.integers(-1, 2, len(users))

    def create_attribute_tables(new_id_count):
        return {
            f"{entity}_features": {"id": np.arange(id_count), "parity": ["even", "odd"] * (id_count // 2)}
            for entity, id_count in (("user", 120 + new_id_count), ("item", 80 + new_id_count))
        }

    ratings = {"user": users, "item": items, "rating": values}
    return hs.as_model(QUICK_SPECS["bayes"]).fit(ratings, **create_attribute_tables(0)), create_attribute_tables(2)


def test_new_ids_are_initialized_from_attributes():
    model, tables = deepcopy(fit_parity_model())
    model.update(create_batch((500, 500, 3)), **tables).update(create_batch((501, 501, 3)), **tables)
    for instance in (model, reload_model(model)):
        predicted = instance.predict_pairs({"user": [0, 0, 120, 121], "item": [80, 81, 0, 0]})
        assert predicted.own.all() and (predicted.values[::2] > predicted.values[1::2] + 0.7).all()
        assert [item % 2 for item, _ in instance.recommend(121, 5)] == [1] * 5


def test_update_rejects_attribute_table_without_fitted_ids():
    model = deepcopy(fit_parity_model()[0])
    with pytest.raises(hs.HalfstarError, match="Give the whole table"):
        model.update(create_batch((0, 80, 3)), item_features={"id": [80, 81], "parity": ["even", "odd"]})


def test_interrupted_update_is_rolled_back(monkeypatch):
    model, tables = deepcopy(fit_parity_model())
    pairs = [0, 0, 120, 500], [80, 1, 0, 1]
    batch = create_batch((0, 1, 5), (500, 1, 1), ("new", 80, 1))
    outputs_before = serialize_model(model), model.predict(*pairs).tolist(), model.recommend_all()
    run_filters = FilterBank.run

    def run_and_interrupt(*args):
        run_filters(*args)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(FilterBank, "run", run_and_interrupt)
        model.update(batch, **tables)
    assert (serialize_model(model), model.predict(*pairs).tolist(), model.recommend_all()) == outputs_before
    expected = deepcopy(fit_parity_model()[0]).update(batch, **tables)
    assert serialize_model(model.update(batch, **tables)) == serialize_model(expected)
