"""The manual: its `sh` and `python` examples run, its links resolve, and its parameter reference is current."""

import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from samples import simulate_ratings

from docs import generate_parameters
from halfstar.io.writers.ratings import iter_rating_tables
from halfstar.io.writers.tables import write_table
from halfstar.training import registry

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE_PATTERN = re.compile(r"^```(sh|python)\n(.*?)^```", re.MULTILINE | re.DOTALL)
RELATIVE_LINK_PATTERN = re.compile(r"\]\((?!http)([^)#]*)#?([^)]*)\)")
ITEM_IDS = range(1, 121)


def build_example_tables(ratings):
    """Return the tables that the examples read, by file stem."""
    rng = np.random.default_rng(0)
    truth = ratings[::5]
    pairs = truth[["user", "item"]]
    live_predictions = pairs.assign(prediction=truth.rating + rng.normal(0, 0.7, len(truth)))
    new_predictions = pairs.assign(prediction=truth.rating + rng.normal(0, 0.6, len(truth)))
    return {
        "ratings": ratings,
        "train": ratings.drop(truth.index),
        "truth": truth,
        "live": live_predictions,
        "new": new_predictions,
        "may": truth,
        "may-predicted": live_predictions,
        "june": new_predictions,
        "pairs": pairs,
        "predictions": truth.assign(live=live_predictions.prediction, new=new_predictions.prediction),
        "five": truth[["item", "rating"]][:5],
        "today": truth[:50].assign(rating=5, time=ratings.time.max() + 60),
        "top": pairs.assign(rank=truth.groupby("user").cumcount() + 1),
        "movies": pd.DataFrame({"movieId": ITEM_IDS, "title": [f"Film {item} (1999)" for item in ITEM_IDS]}),
        "genres": pd.DataFrame({"item": ITEM_IDS, "genre": rng.choice(["Comedy", "Drama"], len(ITEM_IDS))}),
        "books": ratings[::2],
        "random": truth,
        "letterboxd": pd.DataFrame(
            {
                "Date": "2024-01-31",
                "Name": ["Film 1", "Film 2"],
                "Year": 1999,
                "Letterboxd URI": "",
                "Rating": [0.5, 4.5],
            }
        ),
    }


def list_anchors(page):
    """Return the anchor that GitHub gives each heading."""
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.fixture
def example_namespace(tmp_path, monkeypatch):
    """Write the files that the examples read, and return the global variables that they assume."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(registry, "_registered", dict(registry._registered))  # examples register models
    ratings = pd.DataFrame(simulate_ratings().columns())
    for file_stem, table in build_example_tables(ratings).items():
        table.to_csv(f"{file_stem}.csv", index=False)
    write_table(iter_rating_tables(simulate_ratings(), by_item=True), "combined_data_1.txt", "netflix")
    Path("qualifying.txt").write_text("1:\n2,2005-12-19\n3,2005-12-23\n")
    Path("in-stock.txt").write_text("".join(f"{item}\n" for item in ITEM_IDS[:60]))
    return {
        "frame": ratings.rename(columns={"rating": "grade"}),
        "users": ratings.user,
        "items": ratings["item"],
        "ratings": ratings.rating,
    }


@pytest.mark.parametrize(
    "page", [page for page in PAGES if EXAMPLE_PATTERN.search(page.read_text())], ids=lambda page: page.name
)
def test_examples_run(page, example_namespace, cli):
    exec("import halfstar as hs", example_namespace)
    for language, code in EXAMPLE_PATTERN.findall(page.read_text()):
        if language == "python":
            exec(code, example_namespace)
        for arguments in re.findall(r"^halfstar (.*)", code, re.MULTILINE):
            result = cli(*shlex.split(arguments, comments=True))
            assert result.status == 0, (arguments, result.err)


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_relative_links_resolve(page):
    for path, anchor in RELATIVE_LINK_PATTERN.findall(page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            assert anchor in list_anchors(target)


def test_parameter_reference_is_current():
    committed_page = generate_parameters.OUTPUT_PATH.read_text(encoding="utf-8")
    assert committed_page == generate_parameters.render_page(), "docs/parameters.md is outdated; run `make docs`."
