"""`halfstar update` and `halfstar recommend`."""

import io
import json
import os
import shutil
import stat
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from samples import get_fitted_model

import halfstar as hs
from halfstar.estimator import model as model_module

VERSION_1_DIRECTORY = Path(__file__).parents[1] / "fixtures" / "version-1"
HALFSTAR = [sys.executable, "-m", "halfstar"]
requires_posix = pytest.mark.skipif(os.name != "posix", reason="terminals, locks and permission bits")


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    get_fitted_model("sgd").save("model")
    titles = "".join(f'{item},"Film {item}, The ({1900 + item})",Drama\n' for item in range(1, 121))
    write_file("movies.csv", "movieId,title,genres\n" + titles)


def write_file(name, text):
    Path(name).write_bytes(text.encode())
    return name


def parse_table(result):
    assert result.status == 0, result.err
    return pd.read_csv(io.StringIO(result.out), dtype={"user": str, "item": str}, keep_default_na=False)


def get_item_ids(recommendations):
    return [item for item, _ in recommendations]


def test_in_place_update_is_idempotent(cli):
    write_file("new.csv", "user,item,rating,time\nann,1,5,2020-01-01\nann,2,1,2020-01-02\n3,novel,4,2020-01-02\n")
    expected = hs.load("model").update("new.csv").predict(["ann", 3], [3, "novel"])
    assert "Learned 3 new or changed ratings from 3" in cli("update", "model", "new.csv", "-o", "model").out
    np.testing.assert_allclose(hs.load("model").predict(["ann", 3], [3, "novel"]), expected)
    updated_bytes = Path("model").read_bytes()
    assert "Learned 0 " in cli("update", "model", "new.csv", "-o", "model").out
    assert Path("model").read_bytes() == updated_bytes


def test_update_accepts_empty_batch(cli):
    result = cli("update", "model", write_file("new.csv", "user,item,rating\n"), "-o", "next")
    assert result.status == 0 and "nothing to learn" in result.err
    assert Path("next").read_bytes() == Path("model").read_bytes()


@pytest.mark.parametrize(
    ("model", "rating", "output", "message"),
    [
        ("model", 7, "model", "off the model's scale, 1 to 5"),
        ("old", 5, "old", "Fit it again"),
        ("model", 5, "new.csv", "new.csv"),
        ("model", 5, "-", "standard output"),
        ("new.csv", 5, "model", "not a halfstar model"),
    ],
)
def test_rejected_update_changes_no_file(cli, model, rating, output, message):
    shutil.copy(VERSION_1_DIRECTORY / "sgd.halfstar", "old")
    write_file("new.csv", f"user,item,rating\n1,2,3\nann,1,{rating}\n")
    original_files = {path: path.read_bytes() for path in Path().iterdir()}
    result = cli("update", model, "new.csv", "-o", output)
    assert result.status and message in result.err
    assert {path: path.read_bytes() for path in Path().iterdir()} == original_files


def test_update_retries_after_write_conflict(cli, monkeypatch):
    save_model = model_module.save_model

    def save_after_concurrent_update(*args):
        monkeypatch.setattr(model_module, "save_model", save_model)
        hs.load("model").update([("bob", 1, 5)]).save("model")
        save_model(*args)

    monkeypatch.setattr(model_module, "save_model", save_after_concurrent_update)
    assert "changed meanwhile" in cli("update", "model", write_file("new.csv", "ann,1,5\n"), "-o", "model").err
    assert hs.load("model").predict_interval(["ann", "bob"], 2).own.all()


def test_model_path_may_start_with_tilde(cli):
    assert cli("update", "model", write_file("new.csv", "ann,1,5\n"), "-o", "~no-such-user").status == 0
    assert len(parse_table(cli("recommend", "~no-such-user", "--user", "ann"))) == 10


@requires_posix
def test_concurrent_updates_lose_no_ratings():
    users = ["ann", "bob", "cy"]
    processes = [
        subprocess.Popen([*HALFSTAR, "update", "model", write_file(f"{user}.csv", f"{user},1,5\n"), "-o", "model"])
        for user in users
    ]
    assert [process.wait() for process in processes] == [0] * 3
    assert hs.load("model").predict_interval(users, 2).own.all()


@requires_posix
def test_updated_model_inherits_mode_of_new_ratings(cli):
    Path(write_file("new.csv", "ann,1,5\n")).chmod(0o600)
    cli("update", "model", "new.csv", "-o", "model")
    assert stat.S_IMODE(Path("model").stat().st_mode) == 0o600


@pytest.mark.parametrize("rank", ["liked", "rating"])
def test_recommend_csv_matches_python_api(cli, rank):
    table = parse_table(cli("recommend", "model", "--user", 3, "--rank", rank))
    recommendations = get_fitted_model("sgd").recommend(3, rank=rank)
    assert table.columns.tolist() == ["user", "rank", "item", "prediction"] and table.item.tolist() == get_item_ids(
        recommendations
    )
    np.testing.assert_allclose(table.prediction, [prediction for _, prediction in recommendations])


def test_unknown_user_gets_anonymous_list_with_warning(cli):
    anonymous_result = cli("recommend", "model")
    unknown_result = cli("recommend", "model", "--user", "nobody")
    assert (
        parse_table(anonymous_result).item.tolist()
        == parse_table(unknown_result).item.tolist()
        == get_item_ids(get_fitted_model("sgd").recommend())
    )
    assert "list for an anonymous user" in unknown_result.err and not anonymous_result.err


@pytest.mark.parametrize(
    ("text", "expected_ids"),
    [
        ("5\n6\n7\n", "567"),
        ("movieId\n5\n6\n", "56"),
        ("in stock\n5\n\n6\n9999\n", "56"),
        ("5", "5"),
        ("\ufeff5\r\n6\r\n", "56"),
        ('"5"\n"6"\n', "56"),
        ("5.0\n6.0\n", "56"),
        (",movieId\n0,5\n1,6\n", "56"),
        ('movieId,title,genres\n5,"Five, The",Drama\n6,Six,Comedy\n', "56"),
        ("", ""),
        ("movieId\n", ""),
        ("5,6\n", "56"),
    ],
)
def test_item_filters_accept_common_file_formats(cli, text, expected_ids):
    write_file("items.txt", text)
    assert set(parse_table(cli("recommend", "model", "--among", "items.txt")).item) == set(expected_ids)
    remaining_ids = parse_table(cli("recommend", "model", "--exclude", "items.txt", "-n", 200)).item
    assert set(get_item_ids(get_fitted_model("sgd").recommend(n=200))) - set(remaining_ids) == set(expected_ids)


def test_why_matches_explain(cli):
    table = parse_table(cli("recommend", "model", "--user", 3, "--why", "--titles", "movies.csv", "-n", 3))
    for item, explanation in zip(table.item, table.because, strict=True):
        reasons = map(int, get_item_ids(get_fitted_model("sgd").explain(3, item)))
        assert explanation == "; ".join(f"Film {reason}, The ({1900 + reason})" for reason in reasons)
    assert set(parse_table(cli("recommend", "model", "--why")).because) == {""}
    all_rows = json.loads(cli("recommend", "model", "--all", "--why", "--json", "-n", 1, "--rank", "rating").out)
    assert len(all_rows) == 150 and all(row["because"].count(";") <= 2 for row in all_rows)


@pytest.mark.parametrize(
    ("export", "options"),
    [
        (
            "Date,Name,Year,Letterboxd URI,Rating\n1999-01-05,The Film 5,1905,https://example.org/a,5\n"
            "1999-01-06,The Film 6,1906,https://example.org/b,0.5\n1999-01-07,Unheard Of,2020,https://example.org/c,3\n",
            [],
        ),
        (
            "Const,Your Rating,Date Rated,Title,IMDb Rating,Year\ntt0000901,10,1999-01-05,The Film 5,8.5,1905\n"
            "tt0000902,1,1999-01-06,The Film 6,8.3,1906\ntt0000903,5,1999-01-07,Unheard Of,7.0,2020\n",
            ["--scale", "1,10"],
        ),
    ],
    ids=["letterboxd", "imdb"],
)
@pytest.mark.parametrize("user", [[], ["--user", "3"]], ids=["new-user", "user"])
def test_site_export_is_matched_by_title(cli, export, options, user):
    result = cli(
        "recommend",
        "model",
        "--ratings",
        write_file("user-ratings.csv", export),
        "--titles",
        "movies.csv",
        *options,
        *user,
    )
    plain_path = write_file("plain.csv", "item,rating,time\n5,5,1999-01-05\n6,1,1999-01-06\n")
    assert (
        parse_table(result)
        .drop(columns="title")
        .equals(parse_table(cli("recommend", "model", "--ratings", plain_path, *user)))
    )
    assert "Unheard Of" in result.err and not {"5", "6"} & set(parse_table(result).item)


def test_version_1_file_supports_every_user_selection(cli):
    ratings_path = write_file("user-ratings.csv", "item,rating\n1,5\n2,2\n")
    for user_flags in ([], ["--user", 2], ["--ratings", ratings_path], ["--all"]):
        assert len(parse_table(cli("recommend", VERSION_1_DIRECTORY / "bayes.halfstar", "--why", *user_flags))) >= 10
    assert (
        "Fit it again"
        in cli("recommend", VERSION_1_DIRECTORY / "bayes.halfstar", "--user", 2, "--ratings", ratings_path).err
    )


def run_on_terminal(column_count, *arguments):
    controller_descriptor, terminal_descriptor = os.openpty()
    with subprocess.Popen(
        [*HALFSTAR, *arguments], stdout=terminal_descriptor, env=os.environ | {"COLUMNS": str(column_count)}
    ):
        os.close(terminal_descriptor)
        output = b""
        with (
            os.fdopen(controller_descriptor, "rb", buffering=0) as terminal,
            suppress(OSError),
        ):  # Linux raises EIO at the end of the output
            while chunk := terminal.read(4096):
                output += chunk
    return output.decode().splitlines()


@requires_posix
def test_recommend_prints_aligned_table_on_terminal():
    arguments = "recommend", "model", "--user", "3", "--titles", "movies.csv", "--why", "-n", "3"
    header, *rows = run_on_terminal(200, *arguments)
    assert header.split() == ["rank", "item", "prediction", "title", "because"]
    for row, (item, prediction) in zip(rows, get_fitted_model("sgd").recommend(3, 3), strict=True):
        assert row[: header.index("title")].split()[1:] == [item, f"{prediction:.2f}"]
        assert row[header.index("title") :].startswith(f"Film {item},")
        assert row[header.index("because") :].startswith("Film")
    narrow_lines = run_on_terminal(60, *arguments)
    assert max(map(len, narrow_lines)) <= 60 and sum("because: Film" in line for line in narrow_lines) == 3
