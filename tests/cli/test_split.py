import json
from pathlib import Path

import pandas as pd
import pytest
from samples import simulate_ratings

import halfstar as hs


@pytest.fixture(autouse=True)
def ratings_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame(simulate_ratings(600, 40, 40).columns()).to_csv("ratings.csv", index=False)
    return Path("ratings.csv")


def read_files(directory):
    return {path.name: path.read_bytes() for path in Path(directory).iterdir()}


def test_external_predictions_on_folds_match_evaluate(cli):
    flags = "--split", "time:0.3", "--core", 8, "--seed", 2
    result = cli("split", "ratings.csv", "-o", "folds", *flags)
    assert "8-core" in result.err and read_files("folds").keys() == {"train-0.csv", "test-0.csv"}
    train = pd.read_csv("folds/train-0.csv")
    test = pd.read_csv("folds/test-0.csv")
    test[["user", "item"]].assign(prediction=train.rating.mean()).to_csv("mean.csv", index=False)
    scored = json.loads(cli("score", "folds/test-0.csv", "mean.csv", "--json").out)
    evaluated = json.loads(cli("evaluate", "ratings.csv", "--model", "mean", "--json", *flags).out)
    assert scored["models"][0]["rmse"] == pytest.approx(evaluated["models"][0]["rmse"])


def test_fold_files_are_never_partially_replaced(cli):
    cli("split", "ratings.csv", "-o", "folds")
    original_files = read_files("folds")
    result = cli("split", "ratings.csv", "-o", "folds", "--split", "kfold:3")
    assert result.status == 2 and "test-3.csv" in result.err and read_files("folds") == original_files
    assert cli("split", "ratings.csv", "-o", "folds", "--seed", 1).status == 0
    assert len(original_files) == 10 and all(
        content != original_files[name] for name, content in read_files("folds").items()
    )


def test_fold_files_inherit_input_mode(cli, ratings_path):
    ratings_path.chmod(0o600)
    cli("split", ratings_path, "-o", "folds")
    assert {path.stat().st_mode & 0o777 for path in Path("folds").iterdir()} == {0o600}


@pytest.mark.parametrize(
    ("source", "directory", "message"),
    [
        ("folds/train-1.csv", "folds", "overwrite the input"),
        ("folds", "folds", "inside the input directory"),
        ("folds", "folds/inner", "inside the input directory"),
        ("ratings.csv", "ratings.csv", "not a directory"),
        ("ratings.csv", "-", "name of a directory"),
        ("ratings.csv", "no/folds", "no directory"),
    ],
)
def test_invalid_output_directory_is_rejected(cli, source, directory, message):
    cli("split", "ratings.csv", "-o", "folds")
    original_files = read_files("folds")
    result = cli("split", source, "-o", directory)
    assert result.status == 2 and message in result.err and read_files("folds") == original_files


def test_help_lists_split_methods(cli):
    assert "per-user:20%," in cli("split", "--help").out


def write_ratings(user_ids):
    rows = [
        (user, f"i{item}", 1 + (index + item) % 5, 1.7e9 + item)
        for index, user in enumerate(user_ids)
        for item in range(6)
    ]
    frame = pd.DataFrame(rows, columns=["user", "item", "rating", "time"])
    frame.to_parquet("ids.parquet")
    return frame


@pytest.mark.parametrize(
    ("user_ids", "flags", "suffix"),
    [
        (["-Kx20", "-a_b-c", "+15550100", "-5", "'til"], [], "csv"),
        (["-Kx20", "ann"], ["--format", "parquet"], "parquet"),
        (["-Kx20", "@ann", "=1+1"], [], "parquet"),
        (["'-Kx20", "ann"], [], "parquet"),
    ],
)
def test_fold_files_preserve_ids(cli, user_ids, flags, suffix):
    expected = write_ratings(user_ids)
    result = cli("split", "ids.parquet", "-o", "folds", "--split", "kfold:2", *flags)
    assert ("--format csv" in result.err) == (suffix == "parquet" and not flags)
    paths = [f"folds/{role}-0.{suffix}" for role in ("train", "test")]
    for actual in (pd.concat(map(getattr(pd, f"read_{suffix}"), paths)), pd.DataFrame(hs.read(paths).columns())):
        assert set(actual.itertuples(index=False)) == set(expected.itertuples(index=False))


def test_explicit_csv_escapes_formulas_and_formats_are_not_mixed(cli):
    write_ratings(["=1+1", "ann"])
    assert cli("split", "ids.parquet", "-o", "folds", "--format", "csv").status == 0
    assert set(pd.read_csv("folds/train-0.csv").user) == {"'=1+1", "ann"}
    result = cli("split", "ids.parquet", "-o", "folds", "--format", "parquet")
    assert result.status == 2 and "test-0.csv" in result.err
