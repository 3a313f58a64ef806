import numpy as np
import pandas as pd
import pytest
from samples import simulate_ratings

import halfstar as hs
from halfstar.data.splits import Split
from halfstar.model_selection import experiment


def get_small_ratings():
    return simulate_ratings(600, 40, 40)


def make_frame(**extra_columns):
    return pd.DataFrame(get_small_ratings().columns()).assign(
        **{name: np.resize(cells, 600) for name, cells in extra_columns.items()}
    )


def to_rows(ratings):
    return list(zip(*ratings.columns().values(), strict=True))


@pytest.mark.parametrize(
    "split", ["kfold:3", "time:0.3", "last:2", "per-user:20%", "users:0.2", "items:0.2", "column:Part", "loo:3"]
)
def test_split_matches_evaluate_folds(split):
    table = make_frame(Part=[1, 2, 3])
    table = pd.concat([table, table[::4].assign(rating=1, time=table.time.max() + np.arange(150))])
    options = {"core": 8, "seed": 3, "repeats": 2}
    predictions = hs.evaluate(table, "item-mean", split, **options).predictions()
    folds = hs.split(table, split, **options)
    assert len(folds) == (predictions["fold"].nunique() if "fold" in predictions else 1)
    assert [row[:3] for _, test in folds for row in to_rows(test)] == list(
        zip(predictions["user"], predictions["item"], predictions["rating"], strict=True)
    )
    refitted = pd.concat([hs.evaluate(train, "item-mean", test=test).predictions() for train, test in folds[:1]])
    if not Split.parse(split).is_temporal:
        np.testing.assert_allclose(refitted["item-mean"], predictions["item-mean"][: len(refitted)], rtol=1e-6)
    counts = np.concatenate([train.user_counts[test.users] for train, test in folds])
    np.testing.assert_array_equal(counts, predictions["user_ratings"])


def test_time_split_trains_on_rating_version_at_cutoff():
    ((train, test),) = hs.split([("a", "x", 1, 1), ("b", "x", 2, 2), ("b", "y", 3, 3), ("a", "x", 5, 99)], "time:5s")
    assert ("a", "x", 1, 1) in to_rows(train) and to_rows(test) == [("a", "x", 5, 99)]


@pytest.mark.parametrize("entity", ["users", "items"])
def test_held_out_entities_are_predicted_from_attributes(entity):
    rng = np.random.default_rng(0)
    users, items = np.nonzero(rng.random((60, 60)) < 0.4)
    categories = (users if entity == "users" else items) % 2
    table = {"user": users, "item": items, "rating": 1 + 3 * categories + rng.integers(0, 2, len(users))}
    ((train, test),) = hs.split(table, f"{entity}:0.2")
    assert len(set(getattr(test, entity))) == 12 and not set(getattr(test, entity)) & set(getattr(train, entity))
    features = {f"{entity[:-1]}_features": {"id": np.arange(60), "category": np.resize(["low", "high"], 60)}}
    result = hs.evaluate(table, {"bayes": "bayes:epochs=40"}, f"{entity}:0.2", **features)
    assert result["bayes"]["coverage"] == 1 and result["bayes"]["rmse"] < 0.5 * result["bias"]["rmse"]


@pytest.mark.parametrize("percent", [1, 20, 50, 99])
def test_per_user_percentage_is_rounded_and_keeps_one_training_rating(percent):
    ratings = simulate_ratings()
    ((_, test),) = hs.split(ratings, f"per-user:{percent}%")
    counts = ratings.user_counts
    np.testing.assert_array_equal(test.user_counts, np.minimum((counts * percent + 50) // 100, counts - 1).clip(0))


@pytest.mark.parametrize("text", ["per-user:7%", "last:12.5%", "users:0.1", "items:0.2", "column:My Fold"])
def test_split_spec_round_trips(text):
    assert str(Split.parse(text)) == text


@pytest.mark.parametrize("text", ["per-user:100%", "per-user:%", "kfold:5%", "users:1", "items:nan%", "column"])
def test_invalid_split_spec_is_rejected(text):
    with pytest.raises(hs.HalfstarError, match="needs"):
        Split.parse(text)


@pytest.mark.parametrize(
    ("labels", "test_label_indices"),
    [
        ([10, 2, -1], [[1], [0]]),
        ([1.0, np.nan, 0.0], [[2], [0]]),
        (["fold10", "fold2", "train"], [[1], [0]]),
        (["Train", "TEST", "test"], [[1, 2]]),
        (["train", "valid", "test"], [[2]]),
        (["train", "valid", "train"], [[1]]),
        (["", "test", ""], [[1]]),
    ],
)
@pytest.mark.parametrize("name", ["fold", "split", "label"])
def test_column_split_assigns_folds_by_label(labels, test_label_indices, name, tmp_path):
    table = make_frame(**{name: labels})
    table.to_csv(tmp_path / "ratings.csv", index=False)
    for source in (table, tmp_path / "ratings.csv"):
        folds = hs.split(source, f"column:{name}")
        expected = [
            table.time[np.isin(np.arange(600) % 3, label_indices)].tolist() for label_indices in test_label_indices
        ]
        assert [test.times.tolist() for _, test in folds] == expected
        assert all(len(train) + len(test) == 600 for train, test in folds)


@pytest.mark.parametrize("header", [False, ["user", "item", "liking", "split"], ["user", "item", "liking", "part"]])
def test_fold_column_is_not_inferred_as_other_role(header, tmp_path):
    make_frame(part=[11, 12]).drop(columns="time").to_csv(tmp_path / "ratings.csv", index=False, header=header)
    (train, test), _ = hs.split(tmp_path / "ratings.csv", "column:4")
    assert train.times is None and test.values.tolist() == get_small_ratings().values[::2].tolist()


@pytest.mark.parametrize(
    ("labels", "split", "message"),
    [
        ([0, 1], "column:fould", "Did you mean 'fold'"),
        ([0, 1], "column:user", "holds the user.*users:0.2"),
        ([0, 1], "column:rating", "holds the rating"),
        ([0], "column:fold", "0 to train on"),
        (["train"], "column:fold", "no rating for testing"),
        (["train", "test", "tset"], "column:fold", "'tset'"),
        ([True, False], "column:fold", "train or test"),
        ([0, 1], "loo", "loo:100"),
    ],
)
def test_invalid_fold_column_or_split_is_rejected(labels, split, message):
    with pytest.raises(hs.HalfstarError, match=message):
        hs.split(make_frame(fold=labels), split)


def test_notes_report_untested_and_filtered_ratings():
    notes = " ".join(hs.evaluate(make_frame(fold=["a", "b", ""]), "mean", "column:fold", core=1).to_dict()["notes"])
    assert "never tested (200)" in notes and "1-core" in notes


def test_checkpoint_is_not_reused_for_different_folds(tmp_path):
    for labels in ([0, 1], [0, 0, 1, 1]):
        table = make_frame(fold=labels)
        checkpointed, fresh = (
            hs.evaluate(table, "item-mean", "column:fold", checkpoint=checkpoint) for checkpoint in (tmp_path, None)
        )
        assert checkpointed["item-mean"]["rmse"] == fresh["item-mean"]["rmse"]


def test_bayes_is_default_model_up_to_rating_limit(monkeypatch):
    def get_bayes_status(split):
        """Whether bayes was evaluated, and whether a note recommends it."""
        report = hs.evaluate(get_small_ratings(), split=split).to_dict()
        return "bayes" in report["ranking"], any("bayes is often" in note for note in report["notes"])

    monkeypatch.setattr(experiment, "MAX_RATINGS_FOR_BAYES", 600)
    assert get_bayes_status("holdout:0.2") == (True, False) and get_bayes_status("loo:2") == (False, False)
    monkeypatch.setattr(experiment, "MAX_RATINGS_FOR_BAYES", 599)
    assert get_bayes_status("holdout:0.2") == (False, True)


@pytest.mark.parametrize("dates", [["01/02/2024", "03/04/2024"], ["2024-01-02", ""]])
def test_default_models_accept_ambiguous_times(dates):
    assert hs.evaluate(make_frame(time=dates), split="holdout:0.2")["bayes"]["rmse"] > 0
