"""Prediction logs of production systems and other libraries, with slices, weights and the gate."""

import json
from collections import namedtuple

import numpy as np
import pandas as pd
import polars as pl
import pytest

import halfstar as hs
from halfstar.utils.errors import HalfstarError

PAIR_COLUMNS = ["user", "item"]
TRUTH = pd.DataFrame({"user": list("aabb"), "item": list("xyxy"), "rating": [4, 2, 5, 1]})
PREDICTIONS = [3.5, 2.25, 4.0, 1.5]


@pytest.fixture
def dataset(tmp_path, monkeypatch):
    """Ratings and predictions in which `new` is better than `live`, except for the 16 users in NZ."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(2)
    users, items = np.divmod(rng.choice(200 * 100, 6000, replace=False), 100)
    signal = 3 + rng.normal(0, 0.5, 200)[users] + rng.normal(0, 0.4, 100)[items]
    countries = np.where(users < 16, "NZ", np.array(["US", "DE", "FR"])[users % 3])
    return pd.DataFrame({"user": users, "item": items, "country": countries}).assign(
        rating=np.clip(np.round(signal + rng.normal(0, 0.6, 6000)), 1, 5),
        live=signal + rng.normal(0, 0.5, 6000),
        new=signal + rng.normal(0, np.where(countries == "NZ", 1.1, 0.1)),
        weight=rng.uniform(0.5, 4, 6000),
        latency_ms=rng.gamma(3, 20, 6000),
    )


def write_log(dataset, name, *columns):
    log = dataset[[*PAIR_COLUMNS, *columns]].assign(prediction=dataset[name])
    log.sample(frac=1, random_state=0).to_csv(f"{name}.csv", index=False)
    return f"{name}.csv"


def write_truth(dataset, *columns):
    dataset[[*PAIR_COLUMNS, "rating", *columns]].to_csv("truth.csv", index=False)
    return "truth.csv"


def compute_rmse(frame, name, weights=None):
    return np.average((frame[name] - frame["rating"]) ** 2, weights=weights) ** 0.5


def get_single_column(result):
    (column,) = result.table.predictions.values()
    return column


def test_prediction_column_is_only_model(dataset):
    logs = [write_log(dataset, name, "weight", "latency_ms", "country") for name in ("live", "new")]
    result = hs.score(write_truth(dataset), logs)
    assert list(result) == ["live", "new"]
    assert result.verdict.startswith("new beats live")


def test_columns_option_selects_prediction_column(dataset):
    logs = [write_log(dataset.assign(shadow=dataset["new"]), "live", "shadow", "latency_ms"), write_log(dataset, "new")]
    result = hs.score(write_truth(dataset), logs, columns="prediction=shadow")
    assert [result[name]["rmse"] for name in ("live", "new")] == pytest.approx([compute_rmse(dataset, "new")] * 2)
    with pytest.raises(HalfstarError, match="Did you mean 'shadow'"):
        hs.score("truth.csv", logs, columns={"prediction": "shadwo"})


def test_partition_columns_are_slices_not_models(dataset):
    dataset.assign(day=dataset["item"] % 2)[[*PAIR_COLUMNS, "new", "day"]].to_parquet("served", partition_cols="day")
    result = hs.score(write_truth(dataset), "served", slice="day")
    assert list(result) == ["served"]
    assert [entry["slice"] for entry in result.to_dict()["slices"]["columns"]["day"]] == ["0", "1"]


@pytest.mark.parametrize("time_column", ["time", "served_at"])
def test_duplicate_pair_uses_last_prediction_before_rating(time_column):
    served = [("a", "x", 3, 90), ("a", "x", 1, 10), ("a", "x", 4, 110), ("a", "y", 2, 50)]
    served += [("b", "x", 5, 120), ("b", "x", 4, 130), ("b", "y", 2, 5.75), ("b", "y", 1, 5.25)]
    log = pd.DataFrame(served, columns=[*PAIR_COLUMNS, "prediction", time_column]).assign(
        model=["v1", "v0", *["v1"] * 6]
    )
    result = hs.score(TRUTH.assign(time=100), log)
    np.testing.assert_equal(get_single_column(result), [3, 2, np.nan, 2])
    assert "served 1 of its 4 predictions after their ratings; they are abstentions" in result.to_dict()["notes"][1]
    np.testing.assert_equal(get_single_column(hs.score(TRUTH, log)), [4, 2, 4, 2])
    log_with_ratings = log.rename(columns={time_column: "served_at"}).merge(TRUTH).assign(rated_at=100)
    np.testing.assert_equal(get_single_column(hs.score(log_with_ratings)), [3, 2, np.nan, 2])


def test_duplicates_with_equal_times_are_conflicts():
    log = pd.concat([TRUTH.assign(prediction=value, time=7) for value in (2, 3)])
    with pytest.raises(HalfstarError, match="conflicting predictions"):
        hs.score(TRUTH, log)


def test_log_may_have_missing_ratings():
    assert (
        get_single_column(hs.score(TRUTH, TRUTH.assign(rating=[4, None, None, None], prediction=PREDICTIONS))).tolist()
        == PREDICTIONS
    )


@pytest.mark.parametrize("make_row", [tuple, namedtuple("Prediction", "uid iid r_ui est details")._make])
def test_surprise_prediction_lists_are_read(make_row):
    details = [{"actual_k": 3, "was_impossible": False}] * 3 + [{"was_impossible": True, "reason": "unknown"}]
    rows = [
        make_row((*row, prediction, row_details))
        for row, prediction, row_details in zip(TRUTH.values.tolist(), PREDICTIONS, details, strict=True)
    ]
    for result in (hs.score(rows), hs.score(TRUTH, rows), hs.score(TRUTH, [rows]), hs.score(TRUTH, {"svd": rows})):
        np.testing.assert_equal(get_single_column(result), [*PREDICTIONS[:3], np.nan])


def test_long_layout_matches_wide_layout(dataset):
    dataset.loc[::5, "live"] = np.nan
    long_log = dataset.melt([*PAIR_COLUMNS, "rating", "country"], ["live", "new"], "Algorithm", "prediction").dropna()
    long_log = long_log.sample(frac=1, random_state=1)
    expected = hs.score(dataset[[*PAIR_COLUMNS, "rating", "live", "new"]])
    for result in (hs.score(long_log, slice="country"), hs.score(write_truth(dataset), long_log, slice="country")):
        for name in expected:
            assert [result[name][key] for key in ("rmse", "coverage")] == pytest.approx(
                [expected[name]["rmse"], expected[name]["coverage"]]
            )
    assert hs.calibrate("truth.csv", long_log, model="live").to_dict()["ratings"] == 4800


@pytest.mark.parametrize(
    "make_array", [list, np.array, pd.Series, pl.Series, pd.DataFrame, lambda values: np.c_[values]]
)
def test_array_predictions_follow_truth_order(make_array):
    assert get_single_column(hs.score(TRUTH, make_array(PREDICTIONS))).tolist() == PREDICTIONS
    assert list(hs.score(TRUTH, {"a": make_array(PREDICTIONS), "b": make_array(PREDICTIONS)})) == ["a", "b"]
    with pytest.raises(HalfstarError, match="has 3 predictions without ids, and ratings has 4 rows"):
        hs.score(TRUTH, make_array(PREDICTIONS[:3]))


@pytest.mark.parametrize("text", ["9\n1\n2\n3\n", "prediction\n9\n1\n2\n3\n\n", ",est\n0,9\n1,1\n2,2\n3,3\n"])
def test_single_column_file_aligns_with_deduplicated_truth(tmp_path, text):
    (tmp_path / "truth.csv").write_text("user,item,rating\na,x,5\na,y,1\na,x,2\nb,x,3\n")
    (tmp_path / "new.out").write_text(text)
    assert hs.score(tmp_path / "truth.csv", tmp_path / "new.out")["new"]["mae"] == 0


@pytest.mark.parametrize("column_source", ["truth", "log", "attributes"])
def test_slices_match_pandas_and_verdict_reports_regression(dataset, cli, column_source):
    dataset[["user", "country"]].drop_duplicates().to_csv("users.csv", index=False)
    truth_columns = ["country"] if column_source == "truth" else []
    log_columns = ["country"] if column_source == "log" else []
    files = write_truth(dataset, *truth_columns), write_log(dataset, "live", *log_columns)
    flags = ["--user-features", "users.csv"] if column_source == "attributes" else []
    report = json.loads(cli("score", *files, write_log(dataset, "new"), "--slice", "country", "--json", *flags).out)
    slices = {entry["slice"]: entry for entry in report["slices"]["columns"]["country"]}
    for country, rows in dataset.groupby("country"):
        assert slices[country]["models"]["new"]["rmse"] == pytest.approx(compute_rmse(rows, "new"))
        assert slices[country]["comparisons"][0]["better"] == ("live" if country == "NZ" else "new")
    assert report["verdict"].startswith("new beats live")
    assert "But where country is NZ, new clearly loses to live" in report["verdict"]


def test_slices_of_equal_models_have_low_false_positive_rate(dataset):
    false_positive_count = 0
    for seed in range(20):
        noise = np.random.default_rng(seed).normal(0, 0.7, (2, len(dataset)))
        frame = dataset[[*PAIR_COLUMNS, "rating"]].assign(a=noise[0] + 3, b=noise[1] + 3, region=dataset["user"] % 20)
        false_positive_count += "clearly loses" in hs.score(frame, slice="region").verdict
    assert false_positive_count <= 2


def test_slice_count_is_capped_and_user_identifiers_are_rejected(dataset):
    frame = dataset.assign(town=dataset["item"].map("t{}".format), mail=dataset["user"].map("{}@example.org".format))
    frame = frame.assign(genres=np.where(dataset["item"] % 2, "Action|Comedy", None), prediction=dataset["new"])
    slices = hs.score(frame, slice=["town", "latency_ms", "genres"]).to_dict()["slices"]["columns"]
    assert (len(slices["town"]), slices["town"][-1]["slice"]) == (50, "(other)")
    assert sum(entry["ratings"] for entry in slices["town"]) == 6000
    assert [entry["ratings"] for entry in slices["latency_ms"]] == pytest.approx([1200] * 5, abs=1)
    assert [entry["slice"] for entry in slices["genres"]] == ["Action", "Comedy", "(blank)"]
    for name, message in (("user", "names users"), ("mail", "shared by two users"), ("contry", "mean 'country'")):
        with pytest.raises(HalfstarError, match=message):
            hs.score(frame, slice=name)


@pytest.mark.parametrize("column_source", ["folds", "test", "attributes"])
def test_evaluate_slices_match_pandas(dataset, column_source):
    ratings = dataset[[*PAIR_COLUMNS, "rating", "country"]]
    split_options = {"split": "kfold:2", "repeats": 2}
    if column_source == "test":
        split_options = {"test": ratings[4000:]}
        ratings = ratings[:4000].drop(columns="country")
    elif column_source == "attributes":
        ratings = hs.read(ratings, user_features=dataset[["user", "country"]].drop_duplicates())
    result = hs.evaluate(ratings, "mean", slice="country", **split_options)
    rows = result.predictions().merge(dataset[[*PAIR_COLUMNS, "country"]])
    slice_rmses = {
        entry["slice"]: entry["models"]["mean"]["rmse"] for entry in result.to_dict()["slices"]["columns"]["country"]
    }
    assert slice_rmses == pytest.approx(
        {country: compute_rmse(group, "mean") for country, group in rows.groupby("country")}
    )


def test_weighted_metrics_match_numpy(dataset):
    dataset.loc[::10, "weight"] = 0
    logs = [write_log(dataset, "live", "weight", "country"), write_log(dataset, "new")]
    result = hs.score(write_truth(dataset), logs, weight="weight", slice="country")
    errors = dataset["new"] - dataset["rating"]
    metrics = result["new"]
    assert (metrics["rmse"], metrics["ratings"]) == (
        pytest.approx(compute_rmse(dataset, "new", dataset["weight"])),
        5400,
    )
    for key, values in (("mae", errors.abs()), ("mean_error", errors), ("large_errors", errors.abs() >= 1.5)):
        assert metrics[key] == pytest.approx(np.average(values, weights=dataset["weight"]))
    rows = dataset.query("country == 'DE'")
    entry = result.to_dict()["slices"]["columns"]["country"][0]
    assert entry["models"]["new"]["rmse"] == pytest.approx(compute_rmse(rows, "new", rows["weight"]))
    assert "weighted by 'weight'" in " ".join(result.text(details=True).split())


@pytest.mark.parametrize(
    ("value", "message"), [(-1, "line .*below 0"), (np.nan, "no weight for 1 of"), ("heavy", "the weight 'heavy'")]
)
def test_invalid_weights_are_rejected(dataset, value, message):
    dataset["weight"] = [value, *dataset["weight"][1:]]
    with pytest.raises(HalfstarError, match=message):
        hs.score(write_truth(dataset), write_log(dataset, "new", "weight"), weight="weight")


def test_gate_sets_exit_status(dataset, cli):
    files = write_truth(dataset), write_log(dataset, "live"), write_log(dataset, "new")
    assert cli("score", *files, "--gate", "new").status == 0
    failed = cli("score", *files, "--gate", "live", "--json")
    assert failed.status == 1
    assert "clearly worse than new" in json.loads(failed.out)["gate"]["reasons"][0]
    assert cli("score", *files, "--gate", "nwe").status == cli("score", *files[:2], "--gate", "live").status == 2
    result = hs.score(files[0], files[1:], gate="live")
    assert (result.passed, bool(result.gate("live")), bool(result.gate("new"))) == (False, False, True)


@pytest.mark.parametrize("skipped_user_count", [1, 16])
def test_abstaining_on_one_country_fails_gate(dataset, cli, skipped_user_count):
    files = (
        write_truth(dataset),
        write_log(dataset, "live", "country"),
        write_log(dataset[dataset["user"] >= skipped_user_count], "new"),
    )
    completed = cli("score", *files, "--gate", "new", "--slice", "country", "--report", "page.html")
    assert completed.status == 1
    assert "predicts clearly fewer ratings than live" in " ".join(completed.out.split())


def test_gate_accepts_random_abstentions_but_not_skipped_slice(dataset):
    rng = np.random.default_rng(0)
    frame = dataset[[*PAIR_COLUMNS, "rating", "live", "new", "country"]].copy()
    frame["new"] = frame["live"]
    for name in ("live", "new"):
        frame.loc[rng.random(6000) < 0.05, name] = np.nan
    assert hs.score(frame, slice="country").gate("new")
    frame.loc[frame["country"] == "NZ", "new"] = frame.loc[frame["user"] >= 180, "live"] = np.nan
    assert "where country is NZ" in str(hs.score(frame, slice="country").gate("new"))


def test_slice_labels_are_normalized():
    frame = TRUTH.assign(prediction=PREDICTIONS, venue=["Caf\u00e9", "Cafe\u0301 ", "", None])
    slices = hs.score(frame, slice="venue").to_dict()["slices"]["columns"]["venue"]
    assert [(entry["slice"], entry["ratings"]) for entry in slices] == [("Caf\u00e9", 2), ("(blank)", 2)]


def test_predictions_without_ids_can_be_calibrated(dataset):
    calibration = hs.calibrate(write_truth(dataset), dataset["live"].to_numpy())
    assert calibration.to_dict()["ratings"] == 6000
    with pytest.raises(HalfstarError, match="no ids to write"):
        calibration.save([2.0, 4.0], "fixed.csv")
