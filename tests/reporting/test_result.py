import re
import sys
from copy import deepcopy

import numpy as np
import pytest
from matplotlib.figure import Figure
from metrics.tables import build_result, simulate_columns
from rich.cells import cell_len

from halfstar.reporting.text import align_columns
from halfstar.utils.errors import HalfstarError

LONG_NAME = "blend:members=bayes+sgd(features=64)"
MODEL_NAMES = [
    LONG_NAME,
    "[bold]x",
    "\x1b[31mred",
    "推薦" * 25,
    LONG_NAME + "+als(features=128,epochs=20)" * 3,
    *"abcdefg",
]


@pytest.mark.parametrize("names", [MODEL_NAMES[:1], MODEL_NAMES])
@pytest.mark.parametrize("factor", [1, 1e-4, 1e6])
def test_tables_fit_80_columns_without_truncating_names(names, factor):
    columns = simulate_columns(names)
    columns |= {key: columns[key] * factor for key in ("ratings", "fallback")}
    columns["predictions"] = {name: column * factor for name, column in columns["predictions"].items()}
    result = build_result(**columns, run={"seconds": dict.fromkeys(names, 1234.5)})
    for text in (str(result), result.text(details=True)):
        assert max(map(cell_len, text.splitlines())) <= 80
        assert "\x1b" not in text
        assert all(name.replace("\x1b", "\\x1b") in text.replace("\n", "") for name in names)


def test_summary_contains_verdict_notes_and_metrics():
    result = build_result(**simulate_columns(["a", "b"]), run={"notes": ("Example note.",), "seconds": {"a": 7.25}})
    text = " ".join(str(result).split())
    model = result["b"]
    metrics = [model["rmse"], *model["rmse_interval"]]
    for expected in (
        result.verdict,
        "Example note.",
        "7.2",
        f"{model['coverage']:.1%}",
        *(f"{value:.4f}" for value in metrics),
    ):
        assert expected in text
    assert "a also ranks first on the ratings that every model predicted, and by RMSE and MAE" in text
    assert not any(title in text for title in ("Missing predictions", "Averaged per", "Against a"))


def test_summary_shows_both_evaluation_sets_if_they_disagree():
    columns = simulate_columns(["a", "b"])
    columns["predictions"]["b"] = np.where(columns["items"] % 10, np.nan, columns["ratings"])
    result = build_result(**columns)
    assert result.verdict.startswith("a beats b")
    assert "Missing predictions" in str(result)


def test_summary_prints_verdict_once():
    result = build_result(**simulate_columns(["a", "b", "c"]))
    *preceding_blocks, last_block = str(result).split("\n\n")
    assert " ".join(last_block.split()) == result.verdict
    assert [block.split()[0] for block in preceding_blocks] == ["ratings.csv:", "Error", "Against", "a"]
    assert re.search(r"^model +difference +95% interval +better +worse +significant$", str(result), re.MULTILINE)


def test_results_return_independent_copies():
    result = build_result(**simulate_columns(["a", "b"]), run={"selected_settings": {"a": [{"epochs": 3}]}})
    expected = deepcopy(result.to_dict())
    modified = result.to_dict()
    modified["data"]["scale"][0] = -1
    modified["folds"]["models"]["a"]["rmse"].clear()
    modified["agreement"]["places"]["rmse_per_user"].clear()
    result["a"]["chosen"][0].clear()
    assert result.to_dict() == expected


def test_align_columns_pads_by_terminal_cells():
    rows = [["title", "count"], ["推薦", 7], ["a\tb", 1234]]
    assert align_columns(rows) == ["title  count", "推薦       7", "a\\tb    1234"]
    assert align_columns(rows, left_aligned=[1]) == ["title  count", " 推薦  7", " a\\tb  1234"]


def test_update_policies_are_table_columns():
    names = [f"{model}@{policy}" for model in "abcd" for policy in ("instant", "1h", "1d", "never")]
    columns = simulate_columns(names, abstention_rate=0)
    policies = {name: name[2:] for name in names}
    text = str(
        build_result(
            **columns, policies=policies, policy_fallbacks=dict.fromkeys(policies.values(), columns["fallback"])
        )
    )
    assert re.search(r"^model +instant +1h +1d +never$", text, re.MULTILINE)
    assert len(text.splitlines()) < 32


def test_repr_html_escapes_model_names():
    html = build_result(**simulate_columns(["<script>alert(1)</script>", "b"]))._repr_html_()
    assert "<script>" not in html
    assert "&lt;script&gt;" in html and html.count("<table") == 1


@pytest.mark.parametrize("library", ["pandas", "polars", "arrow"])
def test_frames_use_requested_library(library):
    result = build_result(**simulate_columns(["a", "b"]))
    frames = result.to_frame(library), result.per_user(library), result.per_item(library), result.predictions(library)
    assert {type(frame).__module__.split(".")[0].removeprefix("py") for frame in frames} == {library}
    assert list(map(len, frames)) == [2, 240, 180, 3000]


def test_frames_match_result_metrics():
    result = build_result(**simulate_columns(["a", "b"]))
    row = result.to_frame().set_index("name").loc["b"]
    assert [row["rmse_low"], row["rmse_high"]] == result["b"]["rmse_interval"]
    assert result.per_user().query("model == 'b'")["rmse"].mean() == pytest.approx(row["per_user_rmse"])
    assert result.predictions()["b"].notna().mean() == row["coverage"]


def test_invalid_requests_raise_with_hint(monkeypatch, tmp_path):
    result = build_result(**simulate_columns(["funk", "rating"]))
    with pytest.raises(HalfstarError, match="Did you mean 'funk'"):
        result["fnuk"]
    with pytest.raises(HalfstarError, match="another name"):
        result.save_predictions(tmp_path / "out.csv")
    monkeypatch.setitem(sys.modules, "polars", None)
    with pytest.raises(HalfstarError, match="polars is not installed"):
        result.to_frame("polars")


def test_plot_curve_uses_given_axes_and_escapes_name():
    name = r"$\nonsense{$"
    result = build_result(**simulate_columns([name]))
    figure = Figure()
    ax = result.plot_curve(name, figure.subplots())
    figure.draw_without_rendering()
    curve = result.curve(name)
    assert list(ax.lines[-1].get_ydata()) == list(curve.offsets[curve.counts > 1])
