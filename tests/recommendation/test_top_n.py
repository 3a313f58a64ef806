"""Top-N lists with filters, lists for anonymous users, explanations and similar users."""

from copy import deepcopy
from functools import cache

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from samples import QUICK_SPECS, get_fitted_model, get_id_columns, split_train_test

import halfstar as hs

parametrize_ranks = pytest.mark.parametrize("rank", ["liked", "rating"])


@cache
def fit_genre_model(spec="als:features=4"):
    """Four genres of 20 items. Each user rates the genre `user % 4` more often, and higher, than the others."""
    rng = np.random.default_rng(0)
    is_preferred = np.arange(400)[:, None] % 4 == np.arange(80) // 20
    users, items = np.nonzero(rng.random(is_preferred.shape) < np.where(is_preferred, 0.5, 0.05))
    ratings = np.where(is_preferred[users, items], 4, 2) + rng.integers(-1, 2, len(users))
    return hs.as_model(spec).fit({"user": users, "item": items, "rating": ratings})


@parametrize_ranks
@pytest.mark.parametrize("user_arguments", [{"user": "3"}, {}, {"ratings": {1: 5, 2: 1}}], ids=str)
def test_filters_preserve_order_of_unfiltered_list(rank, user_arguments):
    model = get_fitted_model("sgd")
    options = {"rank": rank} | user_arguments
    odd_items = range(1, 200, 2)
    unfiltered = model.recommend(n=200, **options)
    assert model.recommend(among=odd_items, **options) == [row for row in unfiltered if int(row.item) % 2][:10]
    assert model.recommend(exclude=odd_items, **options) == [row for row in unfiltered if not int(row.item) % 2][:10]
    assert model.recommend(among=dict(unfiltered[-3:]), exclude=unfiltered[-2].item, **options) == unfiltered[-3::2]


@pytest.mark.parametrize(
    "create_collection", [list, tuple, set, iter, np.array, pd.Series, pd.Index, pa.array, dict.fromkeys]
)
@pytest.mark.parametrize("items", [[5, 6, 7, 9999], ["5", "6", "7", "unknown"], [5.0, 6.0, 7.0], []], ids=str)
def test_filters_accept_any_collection_of_ids(create_collection, items):
    model = get_fitted_model("bias")
    expected = {"5", "6", "7"} if items else set()
    assert dict(model.recommend(among=create_collection(items))).keys() == expected
    remaining = dict(model.recommend(n=200, exclude=create_collection(items)))
    assert dict(model.recommend(n=200)).keys() - remaining.keys() == expected


def test_filters_without_known_items_are_reported(caplog):
    with pytest.raises(hs.HalfstarError, match="none of the items of among"):
        get_fitted_model("bias").recommend(among=["i5"])
    assert get_fitted_model("bias").recommend(exclude=["i5"]) == get_fitted_model("bias").recommend()
    assert "none of the items" in caplog.text


@parametrize_ranks
def test_recommend_all_equals_recommend_for_each_user(rank):
    model = deepcopy(get_fitted_model("sgd")).update(split_train_test()[1])
    options = {"rank": rank, "among": range(60), "exclude": [2]}
    all_lists = model.recommend_all(4, **options).to_pandas()
    for user in ("1", "77", "150"):
        user_rows = all_lists[all_lists.user == user]
        assert list(zip(user_rows.item, user_rows.prediction, strict=True)) == model.recommend(user, 4, **options)
        np.testing.assert_array_equal(user_rows.prediction, model.predict(user, user_rows.item))
        assert user_rows["rank"].tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize("name", QUICK_SPECS)
def test_unknown_user_gets_anonymous_list_and_warning(name, caplog):
    model = get_fitted_model(name)
    train = split_train_test()[0]
    anonymous_list = model.recommend()
    items, predictions = zip(*anonymous_list, strict=True)
    assert "anonymous user" not in caplog.text
    assert model.recommend("unknown") == anonymous_list
    assert "no user 'unknown'" in caplog.text
    np.testing.assert_array_equal(predictions, model.predict("unknown", items))
    assert np.isin(get_id_columns(train)[1], items).mean() > 1.2 * len(items) / len(train.item_ids)


@pytest.mark.parametrize("spec", ["mean", "bias", "als:features=4"])
def test_lists_match_genre_of_rated_items_for_any_model(spec):
    model = fit_genre_model(spec)
    for genre in range(4):
        assert {item // 20 for item, _ in model.recommend(genre, 4)} == {genre}
        assert {item // 20 for item, _ in model.recommend(ratings={20 * genre: 5, 20 * genre + 1: 5})} == {genre}


def test_higher_rated_item_ranks_first_at_equal_interaction_counts():
    for liked, disliked in ((98, 99), (99, 98)):
        batch = [(user, item, rating) for user in range(100) for item, rating in ((liked, 5), (disliked, 1))]
        model = deepcopy(fit_genre_model()).update(batch)
        for user in (None, 300):
            assert [item for item, _ in model.recommend(user, among=[98, 99])] == [liked, disliked]


def test_explain_returns_rated_items_of_same_genre():
    model = fit_genre_model()
    ratings = {0: 5, 1: 5, 20: 5, 21: 5, 40: 5, 41: 5}
    updated = deepcopy(model).update([(1000, *row) for row in ratings.items()])
    for item in (5, 25, 45):
        for reasons in (model.explain(None, item, 2, ratings=ratings), updated.explain(1000, item, 2)):
            assert [reason.item // 20 for reason in reasons] == [item // 20] * 2
            assert reasons[0].weight >= reasons[1].weight > 0


def test_removing_top_reason_lowers_rank_more_than_removing_other_ratings():
    model = fit_genre_model()
    ratings = {0: 5, 1: 4, 20: 5, 40: 4, 60: 2}

    def get_rank(item, removed_item):
        remaining = {rated_item: rating for rated_item, rating in ratings.items() if rated_item != removed_item}
        return [row.item for row in model.recommend(ratings=remaining, n=80, exclude=ratings)].index(item)

    for item, _ in model.recommend(ratings=ratings, n=5):
        reasons = [reason.item for reason in model.explain(None, item, 5, ratings=ratings)]
        assert all(get_rank(item, reasons[0]) > get_rank(item, other) for other in ratings.keys() - reasons[:2])


@pytest.mark.parametrize("name", QUICK_SPECS)
def test_explain_returns_rated_items_for_every_model(name):
    model = get_fitted_model(name)
    users, items = get_id_columns(split_train_test()[0])
    reasons = dict(model.explain("3", model.recommend("3")[0].item, n=2))
    assert len(reasons) == 2 and reasons.keys() <= set(items[users == "3"])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.explain("unknown", 1), "no user 'unknown'"),
        (lambda model: model.explain(1, "unknown"), "no item 'unknown'"),
        (lambda model: model.explain(None, 1), "Give a user, or ratings"),
        (lambda model: model.similar_users("unknown"), "no user 'unknown'"),
        (lambda model: model.recommend(1, rank="likes"), "Did you mean 'liked'"),
    ],
)
def test_invalid_argument_is_named_in_error(call, message):
    with pytest.raises(hs.HalfstarError, match=message):
        call(get_fitted_model("sgd"))


@pytest.mark.parametrize("spec", ["bias", "als:features=4", "item-knn"])
def test_similar_users_share_genre(spec):
    batch = [(1001, item, 5) for item in range(20, 32)] + [(1001, 0, 1), (1001, 40, 1)]
    model = deepcopy(fit_genre_model(spec)).update(batch)
    for user in (0, 7, 1001):
        neighbors, similarities = zip(*model.similar_users(user, 5), strict=True)
        assert [neighbor % 4 for neighbor in neighbors] == [user % 4] * 5 and user not in neighbors
        assert list(similarities) == sorted(similarities, reverse=True) and similarities[0] <= 1 + 1e-9
