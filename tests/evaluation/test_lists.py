"""Top-N metrics of `evaluate` and `score`, against naive implementations of their definitions."""

import json
import math
from collections import Counter
from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import draw_tiny_ratings, simulate_ratings

import halfstar as hs
from halfstar.evaluation.lists import ListAnalysis
from halfstar.evaluation.reference_lists import build_reference_lists
from halfstar.recommendation.candidates import CandidateModel
from halfstar.reporting.verdict import format_list_verdict

METRIC_KEYS = "ndcg", "recall", "precision", "disliked", "items"


def to_frame(ratings):
    return pd.DataFrame(ratings.columns())


@cache
def get_ratings_frame():
    """Ratings with timestamps, including users with a single rating."""
    frame = to_frame(simulate_ratings(2500, 120, 60))
    frame["user"] = "user-id-" + frame.user.astype(str)
    frame.loc[frame.index % 60 == 0, "user"] = [f"single-id-{index}" for index in range(42)]
    return frame.assign(item="item-id-" + frame.item.astype(str))


@cache
def split_ratings_frame():
    is_test = get_ratings_frame().time > get_ratings_frame().time.quantile(0.8)
    return get_ratings_frame()[~is_test], get_ratings_frame()[is_test]


def approx_naive_metrics(folds, n, min_rating=1, max_rating=5):
    """The expected top-`n` metrics, from each fold's `{user: items}` and test ratings."""
    quarter_range = (max_rating - min_rating) / 4
    ndcgs = []
    recalls = []
    precisions = []
    is_disliked = []
    listed_items = set()
    for lists, test in folds:
        for user, rows in test.groupby("user"):
            ratings = dict(zip(rows.item, rows.rating, strict=True))
            top_items = lists.get(user, [])[:n]
            if liked := {item for item, rating in ratings.items() if rating >= max_rating - quarter_range}:
                dcg = sum(1 / math.log2(rank + 2) for rank, item in enumerate(top_items) if item in liked)
                ndcgs.append(dcg / sum(1 / math.log2(rank + 2) for rank in range(min(n, len(liked)))))
                recalls.append(len(liked & set(top_items)) / len(liked))
                precisions.append(len(liked & set(top_items)) / n)
                is_disliked += [ratings[item] <= min_rating + quarter_range for item in top_items if item in ratings]
                listed_items |= set(top_items)
    disliked_share = np.mean(is_disliked) if is_disliked else None
    metrics = np.mean(ndcgs), np.mean(recalls), np.mean(precisions), disliked_share, len(listed_items)
    return pytest.approx(dict(zip(METRIC_KEYS, metrics, strict=True)))


def get_list_metrics(result, name):
    return next({key: row[key] for key in METRIC_KEYS} for row in result.lists if row["name"] == name)


def rank_by_popularity(train, items, prefer_recent=False):
    """The training items by descending rating count. Ties keep the order of `items`.

    With `prefer_recent`, the count in the latest 10% of the ratings is the primary key.
    """
    counts = Counter(train.item)
    recent_counts = Counter(
        train.item[train.time >= train.time.quantile(0.9, interpolation="higher")] if prefer_recent else []
    )
    return sorted((item for item in items if counts[item]), key=lambda item: (-recent_counts[item], -counts[item]))


def exclude_rated_items(ranked_items, train, users):
    rated_items = train.groupby("user").item.agg(set)
    return {user: [item for item in ranked_items if item not in rated_items.get(user, ())] for user in users}


def to_list_frame(lists):
    rows = [(user, rank, item) for user, items in lists.items() for rank, item in enumerate(items, 1)]
    return pd.DataFrame(rows, columns=["user", "rank", "item"])


@cache
def get_popular_lists():
    train, test = split_ratings_frame()
    return {
        user: items[:5]
        for user, items in exclude_rated_items(rank_by_popularity(train, train.item.unique()), train, test.user).items()
    }


@pytest.mark.parametrize(
    ("split", "n", "repeats"),
    [("holdout:0.2", 10, 2), ("kfold:3", 3, 1), ("time:0.2", 10, 1), (None, 5, 2), ("holdout:0.2", 100, 1)],
)
def test_list_metrics_match_definitions(split, n, repeats):
    frame, test = (get_ratings_frame(), None) if split else split_ratings_frame()
    ratings = hs.read(frame)
    result = hs.evaluate(ratings, "bias", split, test=test, lists=n, repeats=repeats)
    folds = {"bias": [], "popular": [], "trending": []}
    for _, fold_test in result.predictions().groupby("fold"):
        is_train = ~frame.set_index(["user", "item"]).index.isin(fold_test.set_index(["user", "item"]).index)
        train = frame[is_train]
        users = fold_test.user.unique()
        assert set(users) - set(train.user)
        model = hs.Bias().fit(ratings.take(is_train), probe="random" if split and "time" not in split else "time")
        lists = {user: [entry.item for entry in model.recommend(user, n, min_ratings=1)] for user in users}
        folds["bias"].append((lists, fold_test))
        for name in ("popular", "trending"):
            ranked_items = rank_by_popularity(train, frame.item.unique(), prefer_recent=name == "trending")
            folds[name].append((exclude_rated_items(ranked_items, train, users), fold_test))
    assert [(row["name"], row["reference"]) for row in result.lists] == [(name, name != "bias") for name in folds]
    for name, model_folds in folds.items():
        assert get_list_metrics(result, name) == approx_naive_metrics(model_folds, n)
    assert all(row["ndcg_interval"][0] < row["ndcg"] < row["ndcg_interval"][1] for row in result.lists)


@given(draw_tiny_ratings(), st.integers(1, 10))
def test_popular_reference_lists_most_rated_unrated_items(ratings, n):
    users = np.arange(-1, len(ratings.user_ids))
    train = ratings.take(slice(1, None))
    ((name, lists),) = build_reference_lists(train, users, n).items()
    frame = pd.DataFrame({"user": train.users, "item": train.items})
    expected = exclude_rated_items(rank_by_popularity(frame, range(len(ratings.item_ids))), frame, users)
    assert name == "popular" and lists.tolist() == [(expected[user] + [-1] * n)[:n] for user in users]


def test_score_of_recommend_output_matches_evaluate(cli, tmp_path):
    train, test = split_ratings_frame()
    train.to_csv(train_file := tmp_path / "train.csv", index=False)
    test[test.user.isin(train.user)].to_csv(test_file := tmp_path / "test.csv", index=False)
    cli("fit", train_file, "--model", "bias", "-o", tmp_path / "model")
    cli("recommend", tmp_path / "model", "--all", "--min-ratings", 1, "-o", tmp_path / "bias.csv")
    evaluated = cli("evaluate", train_file, "--test", test_file, "--model", "bias", "--lists", 10, "--json")
    scored = cli("score", test_file, tmp_path / "bias.csv", "--train", train_file, "--lists", 10, "--json")
    for key in ("lists", "list_comparisons"):
        assert json.loads(scored.out)[key] == json.loads(evaluated.out)[key]


def test_evaluate_and_score_infer_scale_from_train_and_test():
    train, test = split_ratings_frame()
    train = train[train.rating < 5]
    evaluated = hs.evaluate(train, "mean", test=test, lists=5)
    scored = hs.score(test, to_list_frame(get_popular_lists()), train=train, lists=5)
    expected = approx_naive_metrics(
        [(exclude_rated_items(rank_by_popularity(train, train.item.unique()), train, test.user), test)], 5
    )
    assert get_list_metrics(evaluated, "popular") == expected and get_list_metrics(scored, "popular") == expected


LIST_LAYOUTS = {
    "unchanged": lambda rows: rows,
    "shuffled": lambda rows: rows[["item", "user", "rank"]].sample(frac=1, random_state=0),
    "extra columns": lambda rows: rows.assign(prediction=4.5, rating=3, score=0.1, title="A, b", date="yesterday"),
    "zero-based ranks": lambda rows: rows.assign(rank=rows["rank"] - 1),
    "floats": lambda rows: rows.assign(rank=rows["rank"] * 1.0),
    "column aliases": lambda rows: rows.set_axis(["userId", "Position", "movieId"], axis=1),
    "one long list": lambda rows: pd.concat([rows, rows[:1].assign(rank=500, item="other")]),
}


@pytest.mark.parametrize("layout", LIST_LAYOUTS)
def test_list_layouts_give_same_metrics(layout, tmp_path):
    rows = LIST_LAYOUTS[layout](to_list_frame(get_popular_lists()))
    _, test = split_ratings_frame()
    rows.to_csv(tmp_path / "a.csv")
    rows.to_csv(tmp_path / "b.tsv", sep="\t", index=False)
    rows.to_parquet(tmp_path / "c.parquet")
    result = hs.score(test, [*sorted(tmp_path.iterdir()), rows], lists=5)
    assert len(result.lists) == 4 and not result.run.notes
    for row in result.lists:
        assert get_list_metrics(result, row["name"]) == approx_naive_metrics([(get_popular_lists(), test)], 5)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,1,x\na,2,y\n", "no header.*user, rank and item"),
        ("user,item,clicks\na,x,5\n", "'clicks'.*user, rank and item"),
        ("user,rank,item\na,0.93,x\n", "rank 0.93.*whole"),
        ("user,rank,item\na,1,x\na,2nd,y\n", "line 3: the rank '2nd' is not a number"),
        ("user,rank,item\na,1,x\na,1,y\n", "same rank twice"),
        ("user,rank,item\nu1,1,x\n", "None of the users"),
        ("user,rank,item\na,1,i1\n", "None of the items"),
    ],
)
def test_invalid_list_file_raises(text, message, tmp_path):
    (tmp_path / "top.csv").write_text(text)
    with pytest.raises(hs.HalfstarError, match=message):
        hs.score([("a", "x", 5), ("a", "y", 1)], tmp_path / "top.csv", lists=3)


def test_missing_short_and_invalid_entries_are_misses_with_note():
    truth = [("a", "x", 5), ("a", "y", 4), ("b", "x", 5)]
    train = [("a", "old", 1), ("c", "x", 3)]
    result = hs.score(truth, {"system": to_list_frame({"a": ["old", "x", "x", "y"]})}, train=train, lists=5)
    ndcg = (1 / math.log2(3) + 1 / math.log2(5)) / (1 + 1 / math.log2(3)) / 2
    assert get_list_metrics(result, "system") == pytest.approx(
        dict(zip(METRIC_KEYS, (ndcg, 0.5, 0.2, 0, 3), strict=True))
    )
    for note, expected_text in zip(
        result.run.notes, ("1 of the 2 users", "end at rank 4", "1 of its 3 positions"), strict=True
    ):
        assert expected_text in note


def test_unknown_items_get_note():
    lists = to_list_frame({"a": ["X", "x"]})
    (note,) = hs.score([("a", "x", 5)], lists, train=[("a", "y", 1), ("b", "x", 3)], lists=2).run.notes
    assert "1 of its positions to items that nobody has rated" in note


def test_lists_require_relevant_ratings_and_supported_split():
    lists = to_list_frame({"a": ["x"]})
    with pytest.raises(hs.HalfstarError, match="which are liked"):
        hs.score([("a", "x", 5)], lists, lists=3)
    with pytest.raises(hs.HalfstarError, match="top quarter"):
        hs.score([("a", "x", 3)], lists, lists=3, scale=(1, 5))
    with pytest.raises(hs.HalfstarError, match="Use another split"):
        hs.evaluate(get_ratings_frame(), "bias", "loo:5", lists=3)


def test_custom_model_gets_lists_and_may_share_reference_name():
    class ConstantModel:
        def fit(self, ratings):
            pass

        def predict(self, users, items):
            return np.full(len(users), 3.0)

    result = hs.evaluate(get_ratings_frame().drop(columns="time"), {"popular": ConstantModel()}, "holdout:0.2", lists=5)
    assert {row["name"]: row["reference"] for row in result.lists} == {
        "popular": False,
        "bias": True,
        "popular#2": True,
    }


def test_lists_are_fitted_only_on_request_and_change_no_prediction(monkeypatch):
    options = {"models": "sgd", "split": "time:0.2", "update": ["instant", "refit:1y"]}
    with_lists = hs.evaluate(get_ratings_frame(), **options, lists=5)
    monkeypatch.setattr(CandidateModel, "fit", lambda *_: pytest.fail("CandidateModel.fit was called without lists=."))
    without_lists = hs.evaluate(get_ratings_frame(), **options)
    assert with_lists.predictions("arrow") == without_lists.predictions("arrow")
    assert [row["name"] for row in with_lists.lists] == ["sgd", "bias", "popular", "trending"]
    assert without_lists.lists == [] and "lists" not in without_lists.to_dict()


def test_verdict_reports_different_best_models_by_error_and_lists():
    class BiasedOracle:
        """Predicts each test rating plus 2, and ranks all other pairs last."""

        def fit(self, ratings):
            self.truth = split_ratings_frame()[1].set_index(["user", "item"]).rating.to_dict()

        def predict(self, users, items):
            return [self.truth.get(pair, -9) + 2 for pair in zip(users, items, strict=True)]

    train, test = split_ratings_frame()
    result = hs.evaluate(train, ["bias", BiasedOracle()], test=test, lists=5)
    assert "bias beats BiasedOracle" in result.verdict
    assert "lists, BiasedOracle is best" in result.verdict
    assert result.verdict.endswith("bias, the best by error, is not the best by lists.")
    assert "best by error" not in format_list_verdict(ListAnalysis(result.table.lists), "BiasedOracle")


def test_identical_lists_do_not_differ_significantly():
    rows = to_list_frame(get_popular_lists())
    assert "a and b are too close" in hs.score(split_ratings_frame()[1], {"a": rows, "b": rows}, lists=5).verdict


def test_reports_show_list_metrics_without_user_ids(tmp_path):
    train, test = split_ratings_frame()
    evaluated = hs.evaluate(get_ratings_frame(), "bias", "time:0.2", lists=5, update="1d")
    for result in (evaluated, hs.score(test, to_list_frame(get_popular_lists()), train=train, lists=5)):
        result.report(tmp_path / "report.html")
        for text in ((tmp_path / "report.html").read_text(), str(result)):
            assert "trending (reference)" in text and "user by user" in text and "4 or more" in text
            assert "user-id-" not in text and "single-id-" not in text
        assert max(map(len, str(result).splitlines())) <= 80
