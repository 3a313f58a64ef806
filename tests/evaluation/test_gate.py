"""The gate as a non-inferiority test."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from metrics.simulations import SHAPES, simulate_errors
from metrics.tables import build_result
from samples import simulate_ratings

import halfstar as hs

CASES = Path(__file__).parents[1] / "cases"
RATINGS = pd.DataFrame(simulate_ratings().columns())
TRUTH = RATINGS[::2].assign(country=lambda frame: np.where(frame["user"].astype(int) % 10, "US", "NZ"))
TRAIN = RATINGS[1::2]
IS_NZ = (TRUTH["country"] == "NZ").to_numpy()
ERRORS = np.random.default_rng(0).normal(0, 0.6, len(TRUTH))


def predict_with_errors(errors):
    """Predictions of the truth's pairs. An error of NaN is an abstention."""
    return TRUTH[["user", "item"]].assign(prediction=TRUTH["rating"] + errors)


def run_gate(new_errors, other_errors=None, **options):
    errors = {"live": ERRORS, "new": new_errors} | (other_errors or {})
    predictions = {name: predict_with_errors(column) for name, column in errors.items()}
    return hs.score(TRUTH, predictions, **options).gate("new")


def test_outlier_loses_and_fails(cli):
    files = (CASES / f"{name}.csv" for name in ("base", "live", "outlier"))
    completed = cli("score", *files, "--gate", "outlier", "--json")
    result = json.loads(completed.out)
    assert completed.status == 1 and result["verdict"].startswith("live beats outlier")
    assert result["gate"]["reasons"] == ["it is clearly worse than live (RMSE 68.4238 against 0.7150)"]


@pytest.mark.parametrize(
    ("factor", "margin", "expected"), [(1, 0, True), (1.01, 0.02, True), (1.03, 0.02, False), (1.03, 0.05, True)]
)
@pytest.mark.parametrize("loss", ["rmse", "mae"])
def test_margin_is_relative_to_baseline_error(factor, margin, expected, loss):
    assert run_gate(factor * ERRORS, margin=margin, loss=loss).passed is expected


def test_single_outlier_fails_otherwise_better_model():
    errors = np.append(999, 0.99 * ERRORS[1:])
    assert not run_gate(errors)


def test_verdict_reports_single_outlier():
    result = hs.score(
        TRUTH, {"live": predict_with_errors(ERRORS), "new": predict_with_errors(np.append(999, ERRORS[1:]))}
    )
    assert "most of it from one outlying error of new" in result.verdict


@pytest.mark.parametrize("row_count", [9, 40])
def test_insufficient_evidence_fails_with_reason(row_count):
    errors = np.where(np.arange(len(ERRORS)) % (len(ERRORS) // row_count + 1) == 0, ERRORS, np.nan)
    shuffled = errors.copy()
    shuffled[~np.isnan(errors)] = errors[~np.isnan(errors)][::-1]
    assert "too little evidence" in str(run_gate(shuffled, {"live": errors}))


@pytest.mark.parametrize("factor", [0.9, 1.31, 3])
def test_additional_models_do_not_change_outcome_against_live(factor):
    sparse_errors = np.where(np.arange(len(ERRORS)) < 9, ERRORS, np.nan)
    expected = run_gate(factor * ERRORS).reasons
    for other_errors in (sparse_errors, 5 * ERRORS[::-1]):
        reasons = run_gate(factor * ERRORS, {"other": other_errors}).reasons
        assert tuple(reason for reason in reasons if "live" in reason) == expected


@pytest.mark.parametrize("train", [None, TRAIN], ids=["without train", "with train"])
@pytest.mark.parametrize("slice_column", [None, "country"])
def test_abstaining_on_one_country_fails(train, slice_column):
    assert run_gate(0.5 * ERRORS, train=train, slice=slice_column)
    gate = run_gate(np.where(IS_NZ, np.nan, 0.5 * ERRORS), train=train, slice=slice_column)
    assert not gate and "it predicts clearly fewer ratings than live" in str(gate)


def test_abstaining_on_one_slice_fails_against_reference():
    predictions = {"new": predict_with_errors(np.where(IS_NZ, np.nan, ERRORS))}
    gate = hs.score(TRUTH, predictions, train=TRAIN, slice="country").gate("new")
    assert "fewer ratings than bias where country is NZ" in str(gate)


def test_regression_in_requested_slice_fails():
    errors = np.where(IS_NZ, 1.5, 0.7) * ERRORS
    assert run_gate(errors)
    assert "clearly worse than live where country is NZ" in str(run_gate(errors, slice="country"))


@pytest.mark.parametrize("shape", ["normal", "dominant users, heavy tails"])
def test_model_at_margin_passes_at_most_six_percent(shape):
    rng = np.random.default_rng(0)
    outcomes = []
    for _ in range(400):
        users, items, live_errors, new_errors = simulate_errors(rng, **SHAPES[shape])
        ratings = items % 5
        outcomes.append(
            build_result(users, items, ratings, {"live": ratings + live_errors, "new": ratings + 1.02 * new_errors})
            .gate("new")
            .passed
        )
    assert np.mean(outcomes) <= 0.06


@pytest.mark.parametrize(
    "flags", [["--gate", "live", "--margin", "2"], ["--gate", "live", "--margin", "nan"], ["--margin", "0.1"]]
)
def test_invalid_margin_is_rejected(cli, flags):
    completed = cli("score", *(CASES / f"{name}.csv" for name in ("base", "live", "outlier")), *flags)
    assert completed.status == 2 and "--margin" in completed.err


def test_verdict_names_no_best_model_if_reference_is_better():
    verdict = hs.evaluate(simulate_ratings(), ["mean", "user-mean"], "holdout:0.3", lists=5).verdict
    assert "the bias reference beats user-mean" in verdict
    assert "user-mean is best" not in verdict.partition("By top-5")[0] and "the best by error" not in verdict
