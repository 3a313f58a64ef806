import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from metrics.tables import build_result, simulate_columns

from halfstar.utils.errors import HalfstarError


def approx_exact(expected):
    return pytest.approx(expected, abs=1e-9)


def build_error_frame(columns, name, missing="fallback"):
    frame = pd.DataFrame({key: column for key, column in columns.items() if key != "predictions"})
    predictions = pd.DataFrame(columns["predictions"])
    frame["error"] = predictions[name].fillna(frame["fallback"]) - frame["ratings"]
    frame["mae"], frame["mse"] = frame["error"].abs(), frame["error"] ** 2
    return frame if missing == "fallback" else frame[predictions.notna().all(axis=1)]


def compute_group_metrics(frame, group_column=None):
    """MAE, MSE and RMSE for each value of `group_column`, or for all rows as one group."""
    means = (frame.groupby(group_column) if group_column else frame.groupby(np.zeros(len(frame))))[
        ["mae", "mse"]
    ].mean()
    return means.assign(rmse=means["mse"] ** 0.5)


@pytest.mark.parametrize("missing", ["fallback", "common"])
def test_metrics_match_pandas(missing):
    columns = simulate_columns(["a", "b", "c"], row_count=150_000, user_count=900, item_count=500)
    result = build_result(**columns, missing=missing)
    for name, predictions in columns["predictions"].items():
        frame = build_error_frame(columns, name, missing)
        model = result[name]
        assert {key: model[key] for key in ("mae", "mse", "rmse")} == approx_exact(
            dict(compute_group_metrics(frame).mean())
        )
        assert model["per_user"] == approx_exact(dict(compute_group_metrics(frame, "users").mean()))
        assert model["per_item"] == approx_exact(dict(compute_group_metrics(frame, "items").mean()))
        assert model["ratings"] == len(frame)
        assert model["coverage"] == approx_exact(np.mean(~np.isnan(predictions)))
        assert model["mean_error"] == approx_exact(frame["error"].mean())
        assert model["large_errors"] == approx_exact((frame["mae"] >= 1.5).mean())
        for missing_policy in ("fallback", "common"):
            rows = build_error_frame(columns, name, missing_policy)
            assert model[missing_policy] == approx_exact({"ratings": len(rows), **compute_group_metrics(rows).mean()})


def test_details_match_pandas():
    columns = simulate_columns(["a", "b"])
    report = build_result(**columns).to_dict()
    frame = build_error_frame(columns, "b")
    user_rmses = compute_group_metrics(frame, "users")["rmse"]
    distribution = report["distributions"]["user"]["b"]
    assert list(distribution["quantiles"].values()) == approx_exact(
        list(user_rmses.quantile([0.05, 0.25, 0.5, 0.75, 0.95]))
    )
    assert [entry["id"] for entry in distribution["worst"]] == list(user_rmses.nlargest(5).index)
    assert report["folds"]["models"]["b"]["rmse"] == approx_exact(list(compute_group_metrics(frame, "folds")["rmse"]))
    is_better = compute_group_metrics(build_error_frame(columns, "a"), "users")["rmse"] < user_rmses
    assert report["comparisons"][0]["users_better"] == approx_exact(is_better.mean())
    edges = [0, 1, 5, 20, 100, 500]
    for dimension, groups in {
        "rating": frame["ratings"],
        "user_activity": np.digitize(frame["user_counts"], edges),
        "item_popularity": np.digitize(frame["item_counts"], edges),
        "warmth": (frame["user_counts"] == 0) + 2 * (frame["item_counts"] == 0),
    }.items():
        squared_errors = frame.groupby(groups)["mse"]
        slices = report["slices"][dimension]
        assert [row["ratings"] for row in slices] == list(squared_errors.size())
        assert [row["models"]["b"]["rmse"] for row in slices] == approx_exact(list(squared_errors.mean() ** 0.5))
        shares = [row["models"]["b"]["squared_error_share"] for row in slices]
        assert shares == approx_exact(list(squared_errors.sum() / frame["mse"].sum()))


def test_result_is_independent_of_thread_count():
    columns = simulate_columns(["a", "b", "c"], row_count=150_000, user_count=900, item_count=500)
    expected, *multithreaded = (build_result(**columns, threads=threads).to_dict() for threads in (1, 2, 4))
    assert multithreaded == [expected, expected]


def test_loss_selects_best_model_and_disagreement_is_reported():
    users, items = np.indices((40, 40)).reshape(2, -1)
    ratings = 1.0 + users % 5
    predictions = {"constant": ratings + 0.5, "sparse": ratings + 3 * ((users + items) % 10 == 0)}
    by_rmse, by_mae = (build_result(users, items, ratings, predictions, loss=loss) for loss in ("rmse", "mae"))
    assert by_rmse.verdict.startswith("constant beats sparse: RMSE 0.5000 against 0.9487")
    assert by_mae.verdict.startswith("sparse beats constant: MAE 0.3000 against 0.5000")
    disagreements = by_rmse.to_dict()["agreement"]["flips"]
    assert [disagreement["measure"] for disagreement in disagreements] == [
        "mae_per_rating",
        "mae_per_user",
        "mae_per_item",
    ]


def test_identical_predictions_do_not_differ_significantly():
    columns = simulate_columns(["a"])
    predictions = columns["predictions"]["a"]
    result = build_result(
        **columns | {"predictions": {"a": predictions, "b": predictions.copy(), "c": predictions + 1e-13}}
    )
    assert "too close to call" in result.verdict
    assert result.to_dict()["agreement"]["agree"]
    assert not any(comparison["clear"] or comparison["users_better"] for comparison in result.to_dict()["comparisons"])


def test_verdict_compares_requested_models_and_warns_of_better_reference():
    columns = simulate_columns(["bias", "new", "live"], abstention_rate=0)
    columns["predictions"]["bias"] = columns["predictions"].pop("bias")
    result = build_result(**columns, references=frozenset(["bias"]))
    assert result.verdict.startswith("new beats live")
    assert result.verdict.endswith("the bias reference beats new.")
    assert "better" in next(line for line in str(result).splitlines() if line.startswith("bias") and "-0." in line)


def test_fewer_than_ten_ratings_give_no_best_model():
    ratings = np.array([1.0, 2, 3, 4, 5])
    result = build_result(range(5), range(5), ratings, {"a": ratings, "b": ratings + 1})
    assert result.verdict == "With under 10 ratings, a and b are too close to call."


def test_verdict_reports_single_user():
    result = build_result(**simulate_columns(["a", "b"], row_count=90, user_count=1))
    assert "for this one user" in result.verdict
    assert "say nothing of other users" in " ".join(result.to_dict()["notes"])


def test_disjoint_predictions_require_fallback():
    columns = {"users": [1, 2], "items": [1, 2], "ratings": [1, 5], "predictions": {"a": [2, None], "b": [None, 4]}}
    with pytest.raises(HalfstarError, match=r"No rating was predicted by every model.*train="):
        build_result(**columns)
    with pytest.raises(HalfstarError, match="needs training ratings"):
        build_result(**columns, missing="fallback")
    result = build_result(**columns, fallback=np.array([3.0, 3.0]))
    assert result["a"]["common"] == {"ratings": 0, "mae": None, "mse": None, "rmse": None}
    assert result["a"]["mae"] == 1.5


@pytest.mark.parametrize("options", [{"loss": "rsme"}, {"missing": "comon"}])
def test_misspelled_option_raises_with_suggestion(options):
    with pytest.raises(HalfstarError, match="Did you mean"):
        build_result(**simulate_columns(["a"]), **options)


PREDICTIONS = st.one_of(st.none(), st.sampled_from([1.0, 3.0]), st.floats(-1e6, 1e6))
CELLS = st.dictionaries(
    st.tuples(st.integers(0, 4), st.integers(0, 4)), st.tuples(st.integers(1, 5), PREDICTIONS, PREDICTIONS), min_size=1
)


@pytest.mark.filterwarnings("error")
@given(CELLS, st.sampled_from(["rmse", "mae"]))
def test_small_tables_give_strict_json_and_valid_intervals(cells, loss):
    users, items = zip(*cells, strict=True)
    ratings, a_predictions, b_predictions = zip(*cells.values(), strict=True)
    result = build_result(
        list(users),
        list(items),
        ratings,
        {"a": a_predictions, "b": b_predictions},
        loss=loss,
        fallback=np.full(len(cells), 3.0),
        run={"data_summary": {"ratings": len(cells), "users": 1, "items": 1, "scale": [1, 5]}},
    )
    report = json.loads(json.dumps(result.to_dict(), allow_nan=False))
    for model in report["models"] * (len(cells) > 1):
        low, high = model[f"{loss}_interval"]
        assert 0 <= low <= model[loss] * (1 + 1e-12) and model[loss] <= high * (1 + 1e-12)
    assert max(map(len, result.text(details=True).splitlines())) <= 80
