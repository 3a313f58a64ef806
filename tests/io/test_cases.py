"""The files in tests/cases, each a regression case for one class of ambiguous input."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import halfstar as hs
from halfstar.data.id_encoding import encode_id_column
from halfstar.io.new_user import read_new_user_ratings
from halfstar.io.reading import read, read_pairs

CASES = Path(__file__).parents[1] / "cases"
EXPECTED_ROWS = [
    *(("ann", "Alien", 4), ("ann", "Heat", 2), ("ann", "Up", 5)),
    *(("bob", "Alien", 1), ("bob", "Heat", 4.5), ("bob", "Up", 3)),
]


@pytest.mark.parametrize(
    ("command", "cause", "hint"),
    [
        ("letterboxd.csv", "no column is named for users", "recommend --ratings"),
        ("year-as-rating.csv", "which column holds the rating", "--columns"),
        ("index-no-header.csv", "the first may number the rows", "--columns"),
        ("counts-line.txt", "line 1: this looks like the numbers of users, items and ratings", "--unrated 60"),
        ("zero-filled.csv", "25% of the values (10) are 0", "--unrated 0"),
        ("same-name-matrix.csv --matrix items", "two columns are for the user 'Kim'", "its own name"),
        ("zero-count.txt --matrix users", "(2,700) are 0", "--unrated 0"),
        ("ratings.mat", "a MATLAB file", "loadmat"),
        ("lfs-pointer.csv", "a Git LFS pointer", "git lfs pull"),
        ("joined-ids.csv", "join a user and an item", "Split it"),
        ("netflix-odd.txt", "line 6: there is no item number", "Fill it in"),
    ],
)
def test_error_names_cause_and_hint(cli, command, cause, hint):
    name, *flags = command.split()
    result = cli("inspect", CASES / name, *flags)
    assert result.status == 2
    assert cause in result.err
    assert hint in result.err


@pytest.mark.parametrize(
    ("name", "options", "row_count", "first_row"),
    [
        ("name-year.csv", {}, 4, ("1", "Heat", 4)),
        ("beer-swapped.csv", {}, 3, ("ann", "10", 4)),
        ("id-and-title.csv", {}, 3, ("u1", "0001", 5)),
        ("item-mean-as-rating.csv", {}, 4, ("1", "10", 4)),
        ("counts-line.txt", {"unrated": 60}, 60, ("0", "0", 1)),
        ("no-labels-matrix.csv", {"matrix": "users"}, 15, ("1", "Alien", 3)),
        ("milliseconds.csv", {}, 2, ("a", "x", 5, 1_600_000_000)),
        ("one-date-missing.csv", {}, 3, ("1", "a", 2)),
        ("time-is-context.csv", {"times": True}, 3, ("1", "a", 2)),
        ("blank-top.csv", {}, 3, ("1", "1", 3)),
    ],
)
def test_case_has_expected_row_count_and_first_row(get_rows, name, options, row_count, first_row):
    actual_rows = get_rows(read(CASES / name, **options))
    assert (len(actual_rows), actual_rows[0]) == (row_count, first_row)


@pytest.mark.parametrize("name", ["spark-parts", "spark-parts/*", "hive", "array.json", "set.zip", "ratings.feather"])
def test_third_party_formats_give_same_ratings(get_rows, name):
    assert sorted(get_rows(read(CASES / name))) == EXPECTED_ROWS


def test_selected_archive_member_is_logged(cli):
    assert "set.zip (anime_ratings.dat;" in cli("inspect", CASES / "set.zip").err


def test_partition_key_is_selectable_as_column():
    assert read(CASES / "hive", columns={"time": "year"}).times.tolist() == [1_577_836_800] * 3 + [1_609_459_200] * 3


@pytest.mark.parametrize("name", ["one-date-missing.csv", "time-is-context.csv"])
def test_invalid_times_fail_only_commands_that_require_times(cli, name):
    assert cli("inspect", CASES / name).status == 0
    result = cli("evaluate", CASES / name, "--split", "time:0.3", "--model", "bias")
    assert result.status == 2
    assert "time" in result.err


def test_headerless_pairs_keep_first_row(get_rows):
    actual_rows = get_rows(read_pairs(CASES / "pairs-no-header.csv"))
    assert (len(actual_rows), actual_rows[0]) == (4, ("A1", "B00X"))


def test_prediction_does_not_depend_on_other_rows(create_file):
    model = hs.ItemMean().fit(CASES / "dotted-ids.csv")
    pairs_path = CASES / "dotted-pairs.csv"
    predictions = model.predict_pairs(pairs_path)
    extended_predictions = model.predict_pairs(create_file(pairs_path.read_text() + "a,1.1\n"))
    assert predictions.own.all()
    assert predictions.values.tolist() == extended_predictions.values[:2].tolist()


@pytest.mark.parametrize(
    ("name", "expected_values"), [("letterboxd.csv", [41 / 9, 29 / 9]), ("imdb.csv", [21 / 9, 13 / 9])]
)
def test_site_export_is_read_as_single_user_ratings(get_rows, name, expected_values):
    titles = {"id": [7, 8], "title": ["Alien (1979)", "Heat (1995)"]}
    for ids, title_table in (([7, 8], titles), (["Alien", "Heat"], None)):
        ratings = read_new_user_ratings(CASES / name, encode_id_column(ids, "item")[0], (1, 5), titles=title_table)
        assert [row[:2] for row in get_rows(ratings)] == [("you", str(ids[0])), ("you", str(ids[1]))]
        assert ratings.values.tolist() == pytest.approx(expected_values)


def test_only_prediction_column_is_scored():
    assert list(hs.score(CASES / "spark-indexed.csv")) == ["spark-indexed"]


def test_surprise_impossible_prediction_is_abstention():
    assert hs.score(CASES / "surprise-impossible.csv").models[0]["coverage"] == pytest.approx(2 / 3)


def test_lenskit_long_format_has_one_model_per_algorithm():
    result = hs.score(CASES / "lenskit-long.csv")
    assert {name: result[name]["mae"] for name in result} == pytest.approx({"ALS": 0.5, "II": 0.55})


def test_single_column_is_aligned_with_truth_by_position(cli):
    output = json.loads(cli("score", CASES / "train.csv", CASES / "one-column.out", "--json").out)
    assert output["models"][0]["mae"] == pytest.approx(0.3)
    assert "in the row order of train.csv" in output["notes"][0]


def test_verdict_reports_models_without_predictions():
    verdict = hs.evaluate(CASES / "all-abstain.csv", split="holdout:0.2").verdict
    assert "predicted nothing" in verdict
    assert "too close to call" not in verdict


def test_pair_revised_after_cutoff_trains_on_previous_version():
    table = hs.evaluate(CASES / "rerated.csv", "item-mean", "time:0.3").predictions().set_index("item")
    assert table.loc[["x"], "item_ratings"].tolist() == [2] * len(table.loc[["x"]])
    assert table.loc[["x"], "item-mean"].notna().all()


def test_unencodable_ids_are_escaped_in_output(monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")
    arguments = "evaluate", CASES / "non-latin-id.csv", "--split", "loo", "--details", "--model", "mean"
    assert b"\\u0141ucja" in subprocess.check_output([sys.executable, "-m", "halfstar", *arguments])
