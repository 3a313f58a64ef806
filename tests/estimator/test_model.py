"""Predictions, intervals and recommendations with the original ids."""

import numpy as np
import pandas as pd
import pytest
from samples import get_fitted_model, get_id_columns, split_train_test

import halfstar as hs


def test_ids_may_be_strings_integers_or_floats():
    model = get_fitted_model("sgd")
    expected = model.predict(["42", "7"], ["3", "3"])
    for users, items in (([42, 7], 3), (np.array([42.0, 7.0]), "3"), (pd.Series([42, "7"]), np.array([3, 3]))):
        np.testing.assert_array_equal(model.predict(users, items), expected)
    assert model.predict([], []).shape == (0,)


def test_few_unknown_ids_are_accepted_and_many_are_rejected():
    model = get_fitted_model("sgd")
    unknown_ids = [f"u{index}" for index in range(1, 30)]
    fallback_prediction = model.predict("u1", "i1")[0]
    assert model.predict("u1", ["i1", "i2"]).tolist() == [fallback_prediction] * 2
    first_batch = next(model.stream_predictions({"user": ["u1", "u2"], "item": ["i1", "i2"]}))
    assert first_batch["prediction"][1].as_py() == fallback_prediction
    with pytest.raises(hs.HalfstarError, match=r"'u1', 'u2'.*look like '1', '2'"):
        model.predict(unknown_ids, unknown_ids)
    with pytest.raises(hs.HalfstarError, match="3 users and 2 items"):
        get_fitted_model("sgd").predict([1, 2, 3], [1, 2])


@pytest.mark.parametrize("spec", ["bias", "sgd"])
@pytest.mark.parametrize("level", [0.5, 0.9])
def test_intervals_cover_and_widen_for_users_with_few_ratings(spec, level):
    train, test = split_train_test(150_000, 20_000, 3000)
    predictions = hs.as_model(spec).fit(train, intervals=True).predict_interval(*get_id_columns(test), level=level)
    is_covered = (predictions.lower <= test.values) & (test.values <= predictions.upper)
    user_counts = train.user_counts[test.users]
    assert is_covered.mean() == pytest.approx(level, abs=0.02)
    assert is_covered[user_counts < 2].mean() > level - 0.04
    widths = predictions.upper - predictions.lower
    assert widths[user_counts < 2].mean() > widths[user_counts > 30].mean()


def test_expected_error_is_close_to_test_error():
    train, test = split_train_test(150_000, 20_000, 3000)
    assert hs.SGD().fit(train, probe="random").expected_error["rmse"] == pytest.approx(
        hs.evaluate(train, "sgd", test=test)["sgd"]["rmse"], abs=0.02
    )


def test_predict_interval_requires_calibration_and_valid_level():
    with pytest.raises(hs.HalfstarError, match="intervals=True"):
        hs.Bias().fit(split_train_test()[0]).predict_interval(1, 1)
    with pytest.raises(hs.HalfstarError, match="between 0 and 1"):
        get_fitted_model("bias").predict_interval(1, 1, level=90)


def test_explicit_fallback_predicts_unknown_users_after_load(tmp_path):
    train = split_train_test()[0]
    hs.SlopeOne().fit(train, fallback="item-mean").save(tmp_path / "model")
    assert hs.load(tmp_path / "model").predict("unknown", 1) == hs.ItemMean().fit(train).predict("unknown", 1)


@pytest.fixture(scope="module")
def clustered_ratings():
    """Users rate items of their own parity 4 or 5, and others 1 or 2. Item 999 has three ratings, all 5."""
    users, items = np.nonzero(np.random.default_rng(0).random((200, 120)) < 0.4)
    values = np.where(users % 2 == items % 2, 4, 1) + (users + items) % 3 // 2
    return hs.read({"user": [*users, 0, 1, 2], "item": [*items, 999, 999, 999], "rating": [*values, 5, 5, 5]})


@pytest.mark.parametrize("spec", ["funk", "sgd", "svd++", "als", "item-knn", "user-knn", "bayes:epochs=40"])
def test_opposite_clusters_get_opposite_recommendations(clustered_ratings, spec):
    model = hs.as_model(spec).fit(clustered_ratings)
    for cluster in (0, 1):
        new_user_ratings = {item: 5 if item % 2 == cluster else 1 for item in range(8)}
        for recommendations in (model.recommend(10 + cluster), model.recommend(ratings=new_user_ratings)):
            assert [int(item) % 2 for item, _ in recommendations] == [cluster] * 10
    assert spec == "user-knn" or all(int(item) % 2 == 0 for item, _ in model.similar_items(4))


def test_rarely_rated_items_are_recommended_only_with_low_min_ratings(clustered_ratings):
    model = hs.ItemMean().fit(clustered_ratings)
    for rank in ("liked", "rating"):
        assert 999 not in dict(model.recommend(50, n=500, rank=rank))
        assert 999 in dict(model.recommend(50, n=500, rank=rank, min_ratings=1))
    assert model.recommend(50, rank="rating", min_ratings=1)[0].item == 999


def test_new_user_ratings_are_validated_and_unknown_items_skipped(caplog):
    model = get_fitted_model("sgd")
    assert model.recommend(ratings={1: 5, "unknown-item": 2}) == model.recommend(ratings={1: 5})
    assert "'unknown-item'" in caplog.text
    for ratings, message in (
        ({"unknown-item": 2}, "none of the rated"),
        ({1: 9}, "off the model's scale"),
        ({1: "good"}, "numbers"),
    ):
        with pytest.raises(hs.HalfstarError, match=message):
            model.recommend(ratings=ratings)
    with pytest.raises(hs.HalfstarError, match="more than one user"):
        model.recommend(ratings={"user": [1, 2], "item": [1, 2], "rating": [3, 4]})


@pytest.mark.parametrize("spec", ["calibrated:model=bias", "blend:members=bias+bias", "funk:features=1,start=0.001"])
def test_clipped_predictions_are_ranked_by_unclipped_score(spec):
    users, items = np.nonzero(np.random.default_rng(0).random((200, 60)) < 0.7)
    values = 2.5 + items / 60
    generous_user = {"user": [999] * 20, "item": range(20), "rating": [5] * 20}
    columns = {
        "user": [*users, *generous_user["user"]],
        "item": [*items, *generous_user["item"]],
        "rating": [*values, *generous_user["rating"]],
    }
    recommendations = hs.as_model(spec).fit(hs.read(columns, scale=(1, 5))).recommend(999, n=3, rank="rating")
    assert len({prediction for _, prediction in recommendations}) == 1 and [
        int(item) for item, _ in recommendations
    ] == [59, 58, 57]
