"""Error by time period, and by the user's count of earlier ratings."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from samples import simulate_ratings, split_by_time, split_train_test

import halfstar as hs
from halfstar.evaluation.slices import COUNT_LABELS


def build_error_frame(result, name):
    rows = result.predictions()
    return rows.assign(squared_error=(rows[name].fillna(rows["fallback@instant"]) - rows.rating) ** 2)


def assert_slices_match(slices, name, groups):
    assert [entry["ratings"] for entry in slices] == groups.size().tolist()
    assert [entry["models"][name]["rmse"] for entry in slices] == pytest.approx(np.sqrt(groups.mean()).tolist())


@pytest.mark.parametrize("repeats", [1, 2])
def test_timeline_matches_pandas_grouping(repeats):
    ratings = simulate_ratings(3000, 400, 100)
    ratings = replace(ratings, times=ratings.times // 86_400 * 86_400)
    result = hs.evaluate(ratings, "user-mean", "time:0.3", update=["never", "instant"], repeats=repeats)
    timeline = result.to_dict()["timeline"]
    name = "user-mean@instant"
    rows = build_error_frame(result, name)
    frame = pd.DataFrame(ratings.columns())

    starts = [pd.Timestamp(entry["slice"]).timestamp() for entry in timeline["periods"]]
    assert len(starts) == 10 and starts[0] == rows.time.min()
    assert_slices_match(
        timeline["periods"], name, rows.squared_error.groupby(np.searchsorted(starts, rows.time, side="right"))
    )

    frame["earlier_count"] = frame.groupby("user").time.rank(method="min") - 1
    earlier_counts = rows.merge(frame, "left", ["user", "item"]).earlier_count
    bins = pd.cut(earlier_counts, [-1, 0, 4, 19, 99, 499, 1e9], labels=COUNT_LABELS)
    groups = rows.squared_error.groupby(bins, observed=True)
    assert [entry["slice"] for entry in timeline["ratings_given"]] == list(groups.size().index)
    assert_slices_match(timeline["ratings_given"], name, groups)


@pytest.mark.parametrize("seconds", [1, 60, 86_400])
def test_period_labels_are_unique_at_any_resolution(seconds):
    ratings = replace(simulate_ratings(), times=1_700_000_000 + seconds * (np.arange(8000) // 100))
    result = hs.evaluate(ratings, "mean", "time:0.2")
    assert len({entry["slice"] for entry in result.to_dict()["timeline"]["periods"]}) == 10
    text = result.text(details=True)
    assert "RMSE over time" in text and max(map(len, text.splitlines())) <= 80


def test_timeline_requires_temporal_split():
    train, test = split_train_test()
    earlier, later = split_by_time(simulate_ratings(), 0.2)
    assert hs.evaluate(simulate_ratings(), "mean", "holdout:0.2").to_dict()["timeline"] is None
    assert hs.evaluate(train, "mean", test=test).to_dict()["timeline"] is None
    assert hs.evaluate(earlier, "mean", test=later).to_dict()["timeline"]
    assert hs.score(test, np.full(len(test), 3.0), train=train).to_dict()["timeline"] is None
    assert hs.score(later, np.full(len(later), 3.0), train=earlier).to_dict()["timeline"]


@pytest.mark.parametrize(("update", "image_count"), [("instant", 1), (["never", "1d"], 2)])
def test_report_plots_models_together_or_per_model_with_policies(update, image_count, tmp_path):
    hs.evaluate(simulate_ratings(), {"_<b>$x^$": "mean"}, "time:0.2", update=update).report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    plot_sections = [section for section in page.partition("In detail")[0].split("<section") if "<img" in section]
    plot_sections = [
        section for section in plot_sections if "Error over time" in section or "ratings so far" in section
    ]
    assert [section.count("<img") for section in plot_sections] == [image_count] * 2 and "_<b>" not in page
