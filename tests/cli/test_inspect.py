import json
from pathlib import Path

import pytest

import halfstar as hs

TESTS_DIRECTORY = Path(__file__).parents[1]
RATINGS_PATH = TESTS_DIRECTORY / "cases" / "base.csv"


@pytest.fixture
def model_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    hs.Bias().fit(RATINGS_PATH, intervals=True).update([("new-user", "new-item", 4)]).save("model")
    return "model"


def test_inspect_aligns_rating_tables(cli, tmp_path):
    path = tmp_path / "ratings.csv"
    path.write_text("user,item,rating\na,x,1\na,y,5\nb,x,5\nc,x,5\n")
    _, rating_counts, histogram = cli("inspect", path).out.split("\n\n")
    assert rating_counts.splitlines() == [
        "ratings   min  median  mean  max  under 5",
        "per user    1       1   1.3    2     100%",
        "per item    1       2   2.0    3     100%",
    ]
    assert histogram.splitlines() == [
        "rating  ratings  share",
        "1             1  25.0%  " + "#" * 10,
        "5             3  75.0%  " + "#" * 30,
    ]


def test_inspect_summarizes_model(cli, model_path):
    expected = hs.read(RATINGS_PATH).summary()
    summary = json.loads(cli("inspect", model_path, "--json").out)
    assert (summary["model"], summary["scale"], summary["updatable"]) == ("bias", expected["scale"], True)
    assert (summary["ratings"], summary["ratings_since_fit"]) == (expected["ratings"], 1)
    assert (summary["users"], summary["items"]) == (expected["users"] + 1, expected["items"] + 1)
    assert f"{expected['ratings']:,} in the fit, 1 since" in cli("inspect", model_path).out


@pytest.mark.parametrize(
    "path", sorted(TESTS_DIRECTORY.glob("fixtures/version-*/*.halfstar")), ids=lambda path: path.stem
)
def test_inspect_accepts_released_files(cli, path):
    assert cli("inspect", path).out.startswith("model      ")
    assert json.loads(cli("inspect", path, "--json").out)["updatable"] == (path.parent.name != "version-1")


def test_inspect_reports_truncated_model(cli, model_path):
    Path(model_path).write_bytes(Path(model_path).read_bytes()[:500])
    result = cli("inspect", model_path)
    assert result.status == 2 and "truncated" in result.err


@pytest.mark.parametrize(
    "command_line",
    ["fit model -o out", "evaluate model", "score model", "predict model model", "update model model -o out"],
)
def test_model_file_is_rejected_as_ratings(cli, model_path, command_line):
    result = cli(*command_line.split())
    assert result.status == 2 and "model is a halfstar model file" in result.err
