"""`among` and `exclude` given per user, against the same filter given for one user at a time."""

import io
import os
from copy import deepcopy
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from samples import get_fitted_model, split_train_test

import halfstar as hs

CASES = Path(__file__).parents[1] / "cases"
ROWS = {"user": [1, 2, 1, 2], "item": [5, 7, 6, 9999]}


@pytest.fixture
def run_recommend(cli, tmp_path):
    hs.Bias().fit(CASES / "base.csv").save(tmp_path / "model")
    return lambda *flags: cli("recommend", tmp_path / "model", "-n", 50, "--min-ratings", 1, *flags)


def parse_items_by_user(result):
    assert result.status == 0, result.err
    return pd.read_csv(io.StringIO(result.out)).groupby("user").item.agg(set).to_dict()


def test_filter_file_applies_each_row_to_its_user(run_recommend):
    path = CASES / "per-user-filter.csv"
    rows = {1: {101, 102, 103}, 2: {110, 111, 112}}
    unfiltered = parse_items_by_user(run_recommend("--all"))
    among = run_recommend("--all", "--among", path)
    assert parse_items_by_user(among) == {user: unfiltered[user] & items for user, items in rows.items()}
    assert f"without a row in --among get no list ({len(unfiltered) - 2})" in among.err
    expected = {user: items - rows.get(user, set()) for user, items in unfiltered.items()}
    assert parse_items_by_user(run_recommend("--all", "--exclude", path)) == expected
    assert parse_items_by_user(run_recommend("--user", 2, "--among", path)) == {2: unfiltered[2] & rows[2]}
    assert parse_items_by_user(run_recommend("--user", 2, "--exclude", path)) == {2: expected[2]}
    assert parse_items_by_user(run_recommend("--user", 3, "--among", path)) == {}


@pytest.mark.parametrize("rank", ["liked", "rating"])
@pytest.mark.parametrize("is_updated", [False, True])
@pytest.mark.parametrize("names", [["among"], ["exclude"], ["among", "exclude"]], ids="+".join)
def test_user_filters_equal_single_user_filters(rank, is_updated, names):
    model = deepcopy(get_fitted_model("bias")).update(split_train_test()[1]) if is_updated else get_fitted_model("bias")
    rng = np.random.default_rng(0)
    tables = {
        name: pd.DataFrame({"user": rng.integers(1, 90, 3000), "item": rng.integers(1, 130, 3000)}) for name in names
    }
    lists = model.recommend_all(5, rank=rank, **tables).to_pandas()
    assert len(lists) > 200
    for user in range(1, 100, 3):
        filters = {name: table.item[table.user == user] for name, table in tables.items()}
        expected = model.recommend(user, 5, rank=rank, **filters)
        rows = lists[lists.user == str(user)]
        assert list(zip(rows.item, rows.prediction, strict=True)) == expected
        assert model.recommend(user, 5, rank=rank, **tables) == expected


def test_exclusions_do_not_exhaust_candidates():
    model = hs.Bias().fit(hs.simulate(ratings=20_000, users=100, items=800))
    user = model.recommend_all(1)["user"][0].as_py()
    excluded = [row.item for row in model.recommend(user, 300)]
    lists = model.recommend_all(exclude={"user": [user] * 300, "item": excluded}).to_pandas()
    assert lists.item[lists.user == user].tolist() == [row.item for row in model.recommend(user, exclude=excluded)]


@pytest.mark.parametrize(
    "table",
    [
        ROWS,
        pd.DataFrame(ROWS),
        pd.DataFrame({"movieId": ROWS["item"], "userId": ROWS["user"]}),
        pl.DataFrame(ROWS),
        pa.table(ROWS),
        list(zip(*ROWS.values(), strict=True)),
        set(zip(*ROWS.values(), strict=True)),
        np.column_stack(list(ROWS.values())),
        hs.read(ROWS | {"rating": [1, 2, 3, 4]}),
    ],
    ids=lambda table: type(table).__name__,
)
def test_user_filter_accepts_any_table(table):
    assert (
        get_fitted_model("bias").recommend(1, among=table) == get_fitted_model("bias").recommend(1, among=[5, 6]) != []
    )


def test_table_without_users_applies_to_all_users():
    model = get_fitted_model("bias")
    assert model.recommend(among=pd.DataFrame({"author": ["a", "b"], "item": [5, 6]})) == model.recommend(among=[5, 6])


def test_user_filter_applies_to_unknown_user():
    model = get_fitted_model("bias")
    table = {"user": ["new", "new", "1"], "item": [5, 6, 7]}
    assert model.recommend("new", among=table) == model.recommend(among=[5, 6])
    assert dict(model.recommend("new", ratings={5: 4}, among=table)).keys() == {"6"}


def test_user_filter_is_read_from_a_pipe(run_recommend, monkeypatch):
    read_descriptor, write_descriptor = os.pipe()
    os.write(write_descriptor, (CASES / "per-user-filter.csv").read_bytes())
    os.close(write_descriptor)
    with os.fdopen(read_descriptor) as pipe:
        monkeypatch.setattr("sys.stdin", pipe)
        assert parse_items_by_user(run_recommend("--all", "--among", "-")).keys() == {1, 2}


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        ("ann,101\nann,102\n", ["--all"], "Add a header"),
        ("1,101\n2,102\n", ["--all"], "Add a header"),
        ("user,item\n1,101\n,102\n", ["--all"], "line 3: there is no user id"),
        ("user,item\nu1,101\n", ["--all"], "none of the users of --among"),
        ("user,a,b\n1,101,102\n", ["--all"], "no column named item"),
        ("user,item\n1,101\n", [], "needs a user"),
    ],
)
def test_invalid_user_filter_is_rejected(run_recommend, tmp_path, text, flags, message):
    (tmp_path / "filter.csv").write_text(text)
    result = run_recommend(*flags, "--among", tmp_path / "filter.csv")
    assert result.status == 2 and message in result.err


def test_exclusions_of_unknown_users_are_reported(caplog):
    model = get_fitted_model("bias")
    assert model.recommend(1, exclude={"user": ["u1"], "item": [5]}) == model.recommend(1)
    assert "none of the users of exclude" in caplog.text


def test_dict_keyed_by_user_is_rejected():
    with pytest.raises(hs.HalfstarError, match="'user': users"):
        get_fitted_model("bias").recommend_all(among={1: [5, 6], 2: [7]})
