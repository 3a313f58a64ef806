import numpy as np
import pytest
from samples import compute_rmse, get_id_columns, rescale_ratings, split_train_test

import halfstar as hs


@pytest.fixture
def significant_curves(monkeypatch):
    monkeypatch.setattr("halfstar.calibration.error_curve.ErrorCurve.is_significant", True)


@pytest.mark.parametrize(
    ("schedule", "expected_features"),
    [(None, [*range(1, 21), 40]), ("all", list(range(1, 42))), (3, [1, 2, 3]), ("0/15", [15, 30])],
)
def test_curves_are_applied_on_schedule(significant_curves, schedule, expected_features):
    history = hs.Funk(features=41, epochs=5, schedule=schedule).fit(split_train_test()[0]).history
    assert [record.feature for record in history if record.applied] == expected_features
    assert all(record.probe.curve.counts.sum() and record.train.curve.counts.sum() for record in history)


def test_validation_curves_are_stored_and_reused_in_refit(significant_curves):
    model = hs.Funk(features=3).fit(split_train_test()[0])
    corrections = model._state["corrections"]
    np.testing.assert_allclose(corrections, [record.probe.curve.corrections for record in model.history], atol=1e-6)
    assert corrections.any()


def test_no_validation_set_is_held_out_with_fixed_features_and_no_curves():
    train = split_train_test()[0]
    model = hs.Funk(features=2, curves="off").fit(train)
    assert [(record.applied, record.probe, record.train.curve.counts.sum()) for record in model.history] == [
        (False, None, len(train))
    ] * 2
    assert model.history[-1].train.rmse_after == pytest.approx(
        compute_rmse(model.predict(*get_id_columns(train)), train), abs=1e-5
    )


def test_history_uses_original_rating_scale():
    original_record, scaled_record = (
        hs.Funk(features=1).fit(rescale_ratings(split_train_test()[0], factor)).history[0].probe for factor in (1, 100)
    )
    assert scaled_record.rmse_before == pytest.approx(100 * original_record.rmse_before)
    np.testing.assert_allclose(scaled_record.curve.adjusted, 100 * original_record.curve.adjusted)


def test_curves_reduce_rmse_on_nonlinear_ratings():
    train, test = (
        hs.read(subset.columns() | {"rating": np.exp(subset.values)}) for subset in split_train_test(150_000, 3000, 600)
    )
    uncorrected_rmse, corrected_rmse = (
        compute_rmse(hs.Funk(features=2, curves=curves).fit(train).predict(*get_id_columns(test)), test)
        for curves in ("off", "probe")
    )
    assert corrected_rmse < 0.999 * uncorrected_rmse


def test_mae_loss_lowers_mae_and_raises_rmse():
    train, test = split_train_test(150_000, 3000, 600)
    rmse_fit, mae_fit = (hs.evaluate(train, "funk", test=test, loss=loss)["funk"] for loss in ("rmse", "mae"))
    assert mae_fit["mae"] < rmse_fit["mae"] - 0.01 and mae_fit["rmse"] > rmse_fit["rmse"]


def test_fit_without_factors_is_reported(cli, tmp_path):
    users, items = np.indices((40, 40)).reshape(2, -1)
    noise = np.random.default_rng(0).integers(1, 6, len(users))
    path = tmp_path / "noise.csv"
    np.savetxt(path, np.column_stack([users, items, noise]), "%d", ",", header="user,item,rating", comments="")
    assert "funk kept no feature" in cli("fit", path, "--model", "funk", "-o", tmp_path / "model").out
    assert "funk kept no feature in" in hs.evaluate(path, "funk").text()
    assert "kept no" not in hs.evaluate(path, "funk:features=1").text()
