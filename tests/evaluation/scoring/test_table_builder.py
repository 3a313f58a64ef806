import json
from unittest import mock

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from metrics.tables import build_result, simulate_columns

from halfstar.api.scoring import score
from halfstar.evaluation.scoring import pairs as pair_joins
from halfstar.utils.errors import HalfstarError


@pytest.fixture
def dataset(tmp_path, monkeypatch):
    """Ratings with times; `signal` is the noise-free rating. Changes to a temporary working directory."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(1)
    users, items = np.divmod(rng.choice(300 * 150, 12_000, replace=False), 150)
    signal = 3.2 + rng.normal(0, 0.6, 300)[users] + rng.normal(0, 0.4, 150)[items]
    noise = rng.normal(0, np.where(users % 2, 1.2, 0.4))
    frame = pd.DataFrame({"user": users, "item": items, "rating": np.clip(np.round(signal + noise), 1, 5)})
    # Time increases with the user id, so a temporal split has cold-start users.
    return frame.assign(signal=signal, time=users + rng.uniform(0, 150, len(users)))


def select_truth(frame):
    return frame[["user", "item", "rating"]]


def simulate_predictions(frame, noise_std, seed=0):
    values = frame["signal"] + np.random.default_rng(seed).normal(0, noise_std, len(frame))
    return frame[["user", "item"]].assign(prediction=values.clip(1, 5)).sample(frac=1, random_state=seed)


def write_csv(path, frame):
    frame.to_csv(path, index=False)
    return path


def test_shuffled_files_with_missing_rows_match_pandas_merge(dataset, cli):
    live = simulate_predictions(dataset, 0.5)
    new = simulate_predictions(dataset, 0.1, 1).iloc[:9000].copy()
    new.iloc[::7, 2] = np.nan
    unmatched = pd.DataFrame({"user": [999, 1], "item": [1, 999], "prediction": 3.0})
    files = (
        write_csv("truth.csv", select_truth(dataset)),
        write_csv("live.csv", pd.concat([unmatched, live])),
        write_csv("new.csv", new),
    )
    report = json.loads(cli("score", *files, "--json").out)
    common_rows = dataset.merge(live, on=["user", "item"]).merge(new.dropna(), on=["user", "item"])
    assert report["footing"] == "common"
    assert [model["name"] for model in report["models"]] == ["live", "new"]
    for model, column in zip(report["models"], ("prediction_x", "prediction_y"), strict=True):
        assert model["mse"] == pytest.approx(((common_rows[column] - common_rows["rating"]) ** 2).mean(), abs=1e-9)
    assert report["verdict"].startswith("new beats live")
    assert f"coverage: live 100%, new {len(common_rows) / 12_000:.1%}" in report["verdict"]
    assert report["notes"][0] == "Pairs that the truth lacks are ignored: live.csv has 2."
    assert "--train" in report["notes"][1]


@pytest.mark.parametrize("is_temporal", [False, True])
@pytest.mark.parametrize("has_train", [False, True])
def test_abstaining_on_noisy_users_gives_no_advantage(dataset, is_temporal, has_train):
    dataset = dataset.sort_values("time") if is_temporal else dataset
    train, test = dataset.iloc[:8000], dataset.iloc[8000:]
    complete = simulate_predictions(test, 0.1)
    selective = complete[complete["user"] % 2 == 0]
    assert (test.merge(selective).eval("prediction - rating") ** 2).mean() < 0.3  # better on the half that it covers
    result = score(
        select_truth(test),
        {"selective": selective, "complete": complete},
        train=select_truth(train) if has_train else None,
    )
    assert result["selective"]["rmse"] >= result["complete"]["rmse"]
    assert ("complete beats selective" if has_train else "too close to call") in result.verdict


def test_fallback_is_not_trained_on_truth(dataset):
    train, test = dataset.iloc[:8000], dataset.iloc[8000:]
    predictions = simulate_predictions(test, 0.3).iloc[:2000]
    clean = score(select_truth(test), {"a": predictions}, train=select_truth(train))
    leaky = score(select_truth(test), {"a": predictions}, train=select_truth(dataset))
    flipped = score(select_truth(test).assign(rating=6 - test["rating"]), {"a": predictions}, train=select_truth(train))
    assert leaky.table.fallback == pytest.approx(clean.table.fallback)
    assert np.array_equal(flipped.table.fallback, clean.table.fallback)
    assert "4,000 of the true ratings" in leaky.to_dict()["notes"][0]
    assert [(model["name"], model["reference"]) for model in clean.models] == [("a", False), ("bias", True)]
    assert list(clean.table.user_counts) == list(test["user"].map(train["user"].value_counts()).fillna(0))


def test_custom_fallback_fills_abstentions_and_bias_remains_reference(dataset):
    train, test = dataset.iloc[:8000], dataset.iloc[8000:]
    result = score(
        select_truth(test), {"bias": simulate_predictions(test, 0.3)}, train=select_truth(train), fallback="mean"
    )
    assert result.table.fallback == pytest.approx(train["rating"].mean())
    assert list(result) == ["bias", "bias#2"]
    assert result.table.predictions["bias#2"].std() > 0.3


def test_source_names_are_unique(dataset, tmp_path):
    predictions = simulate_predictions(dataset, 0.3)
    for directory in ("may", "june"):
        (tmp_path / directory).mkdir()
        write_csv(f"{directory}/p.csv", predictions)
    result = score(
        select_truth(dataset), ["may/p.csv", "june/p.csv", "june/p.csv", predictions, pl.from_pandas(predictions)]
    )
    assert list(result)[:3] == ["may/p.csv", "june/p.csv", "june/p.csv#2"]
    assert [model["rmse"] for model in result.models] == pytest.approx([result.models[0]["rmse"]] * 5)


@pytest.mark.parametrize("split_type", ["folds", "repeats", "one split", "leave one out"])
@pytest.mark.parametrize("file_name", ["out.csv", "out.parquet"])
def test_exported_predictions_give_same_result(tmp_path, split_type, file_name):
    columns = simulate_columns(["funk", "blend:members=bayes+sgd(features=64,epochs=3)"])
    if split_type == "repeats":
        for key in ("users", "items", "ratings"):
            columns[key] = np.tile(columns[key][:1000], 3)
        columns["folds"] = np.repeat(np.arange(3, dtype=np.int32), 1000)
    elif split_type != "folds":
        columns |= {"folds": None, "leave_one_out": split_type == "leave one out"}
    original = build_result(**columns)
    original.save_predictions(tmp_path / file_name)
    expected, actual = original.to_dict(), score(tmp_path / file_name).to_dict()
    for report in (expected, actual):  # CSV ids are read as str
        for distribution in (
            distribution for models in report["distributions"].values() for distribution in models.values()
        ):
            distribution["worst"] = [entry | {"id": str(entry["id"])} for entry in distribution["worst"]]
    for key in expected.keys() - {"run", "data"}:
        assert actual[key] == expected[key], key


def test_export_scored_with_separate_truth_keeps_folds(tmp_path):
    original = build_result(**simulate_columns(["a"]))
    original.save_predictions(tmp_path / "out.csv")
    truth = original.predictions()[["user", "item", "rating"]].iloc[::-1]
    assert score(truth, tmp_path / "out.csv").to_dict()["folds"]["ratings"] == original.to_dict()["folds"]["ratings"]


def test_duplicates_count_once_and_off_scale_predictions_are_not_clipped(dataset):
    predictions = select_truth(dataset).rename(columns={"rating": "prediction"})
    predictions["prediction"] += 1
    result = score(select_truth(dataset), {"a": pd.concat([predictions, predictions.iloc[:50]])})
    assert (result["a"]["ratings"], result["a"]["mae"]) == (12_000, 1)
    assert result["a"]["off_scale"] == (dataset["rating"] == 5).sum()


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("1,a,3\n1,a,4\n", "conflicting predictions for user '1' and item 'a'"),
        ("1,a,inf\n", "inf"),
        ("1,a,1e200\n", "too large"),
        ("a,1,3\nb,2,4\n", "shares no pair with the truth"),
        ("1,b,3\n", "shares no pair with the truth"),
    ],
)
def test_invalid_predictions_exit_with_status_2(tmp_path, cli, rows, message):
    (tmp_path / "truth.csv").write_text("user,item,rating\n1,a,5\n2,b,1\n")
    (tmp_path / "new.csv").write_text("user,item,prediction\n" + rows)
    completed = cli("score", tmp_path / "truth.csv", tmp_path / "new.csv")
    assert (completed.status, completed.out) == (2, "")
    assert message in completed.err and "new" in completed.err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--report", "new.csv"], "overwrite the input"),
        (["--per-user", "truth.csv"], "overwrite the input"),
        (["--per-user", "x.csv", "--per-item", "./x.csv"], "a different path for each"),
        (["--per-user", "-"], "Name a file"),
        (["--fallback", "mean"], "--train"),
        (["--missing", "fallback"], "--train"),
        (["--top", "0"], "an integer of 1 or more"),
    ],
)
def test_invalid_usage_exits_with_status_2(dataset, cli, flags, message):
    files = (
        write_csv("truth.csv", select_truth(dataset)),
        write_csv("new.csv", simulate_predictions(dataset, 0.3).iloc[9:]),
    )
    completed = cli("score", *files, *flags)
    assert completed.status == 2
    assert message in completed.err


def test_score_requires_predictions(dataset):
    with pytest.raises(HalfstarError, match="prediction"):
        score(write_csv("truth.csv", select_truth(dataset)))
    with pytest.raises(HalfstarError, match="no predictions"):
        score("truth.csv", [])


def test_score_command_writes_per_user_and_per_item_tables(dataset, cli):
    files = write_csv("truth.csv", select_truth(dataset)), write_csv("new.csv", simulate_predictions(dataset, 0.3))
    completed = cli("score", *files, "--per-user", "users.csv", "--per-item", "items.csv", "--details", "--top", 3)
    assert "top 3 held-out items" in completed.out
    errors = dataset.merge(pd.read_csv("new.csv")).eval("error = abs(prediction - rating)")
    for entity in ("user", "item"):
        entity_maes = pd.read_csv(f"{entity}s.csv").set_index(entity)["mae"].sort_index()
        assert list(entity_maes) == pytest.approx(list(errors.groupby(entity)["error"].mean()))


# Disjoint user and item ids, so that no example triggers the error for swapped columns.
PAIRS = st.tuples(st.integers(0, 5), st.integers(10, 15))


@given(st.sets(PAIRS), st.lists(st.tuples(PAIRS, st.sampled_from([2.5, 2.5, 2.5, 3.5]))), st.integers(1, 4))
def test_join_matches_dictionary_lookup(pairs, rows, chunk_size):
    pairs = [(9, 9), (9, 8), *pairs]
    rows = [*rows, ((9, 9), 2.5)]
    truth = pd.DataFrame(pairs, columns=["user", "item"]).assign(rating=np.arange(len(pairs)) % 5 + 1)
    predictions = pd.DataFrame([(*pair, value) for pair, value in rows], columns=["user", "item", "prediction"])
    with mock.patch.object(pair_joins, "JOIN_CHUNK_SIZE", chunk_size):
        if len(set(rows)) > len(dict(rows)):
            with pytest.raises(HalfstarError, match="conflicting"):
                score(truth, {"a": predictions})
        else:
            joined = score(truth, {"a": predictions}).table.predictions["a"]
            assert np.array_equal(joined, [dict(rows).get(pair, np.nan) for pair in pairs], equal_nan=True)


def test_matrix_files_match_elementwise_errors(data):
    truth = data / "coursera/capstone-ratings.csv"
    files = sorted(data.glob("coursera/capstone-pred-*.csv"))
    ratings = pd.read_csv(truth, index_col=0).stack()
    errors = pd.DataFrame({file.stem: pd.read_csv(file, index_col=0).stack() - ratings for file in files})
    result = score(truth, files)
    assert {name: result[name]["mae"] for name in result} == pytest.approx(dict(errors.dropna().abs().mean()))


def test_non_prediction_columns_are_not_models(dataset):
    predictions = dataset[["user", "item"]].assign(est=dataset["signal"], err=0.5, Iu=20, Ui=30, true=dataset["rating"])
    predictions.insert(0, "X", range(len(predictions)))
    assert list(score(select_truth(dataset), predictions)) == ["predictions"]

    merged = dataset[["user", "item"]].assign(rating_x=dataset["rating"], rating_y=dataset["signal"])
    result = score(select_truth(dataset), {"new": merged})
    assert list(result) == ["new"]
    assert "'rating_x' of new equals the truth" in result.to_dict()["notes"][0]


def test_swapped_id_columns_are_rejected_despite_partial_match(dataset):
    dataset[["item", "user", "signal"]].to_csv("new.csv", index=False, header=False)
    with pytest.raises(HalfstarError, match="other way round"):
        score(select_truth(dataset), "new.csv")
