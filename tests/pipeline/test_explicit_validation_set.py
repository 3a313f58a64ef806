import numpy as np
import pytest
from samples import compute_rmse, get_id_columns, simulate_ratings, split_train_test

import halfstar as hs
from halfstar.io.writers.ratings import iter_rating_tables
from halfstar.io.writers.tables import write_table


def to_pair_columns(ratings):
    return dict(zip(("user", "item"), get_id_columns(ratings), strict=True))


def test_curves_use_entire_validation_set_and_exclude_it_from_training():
    train, validation_set = split_train_test()
    spec = "funk:features=2,epochs=60,curves=off"
    for curves in (
        hs.curves(train, spec, probe=validation_set),
        hs.curves(simulate_ratings(), spec, probe=to_pair_columns(validation_set)),
    ):
        record = curves.records[-1]
        assert (record.train.curve.counts.sum(), record.probe.curve.counts.sum()) == (len(train), len(validation_set))
        assert record.probe.rmse_after == pytest.approx(
            compute_rmse(hs.as_model(spec).fit(train).predict(*get_id_columns(validation_set)), validation_set),
            abs=1e-4,
        )


def test_validation_set_selects_hyperparameters_and_is_not_added_to_refit():
    train, validation_set = split_train_test()
    baseline_targets = hs.read(
        validation_set.columns() | {"rating": hs.Bias().fit(train).predict(*get_id_columns(validation_set))}
    )
    model = hs.SGD().fit(train, probe=validation_set)
    baseline_selected_model = hs.SGD().fit(train, probe=baseline_targets)
    assert baseline_selected_model.settings["regularisation"] > 1.5 * model.settings["regularisation"]
    assert model._pipeline.user_counts.sum() == len(train) and model.expected_error["ratings"] < len(train) / 5
    assert hs.SGD().fit(simulate_ratings(), probe=to_pair_columns(validation_set))._pipeline.user_counts.sum() == len(
        simulate_ratings()
    )


@pytest.mark.parametrize("spec", ["funk", "als", "blend:members=bias+item-knn", "calibrated:model=bias"])
def test_fit_command_accepts_validation_file(cli, tmp_path, spec):
    for name, ratings in zip(("train.csv", "probe.csv"), split_train_test(), strict=True):
        write_table(iter_rating_tables(ratings), tmp_path / name)
    arguments = tmp_path / "train.csv", "--probe", tmp_path / "probe.csv"
    assert cli("fit", *arguments, "--model", spec, "-o", tmp_path / "model").status == 0
    expected_model = hs.as_model(spec).fit(tmp_path / "train.csv", probe=tmp_path / "probe.csv")
    np.testing.assert_array_equal(
        *(model.predict(tmp_path / "probe.csv") for model in (hs.load(tmp_path / "model"), expected_model))
    )
    assert cli("fit", *arguments, "-o", tmp_path / "probe.csv").status == 2


def test_invalid_validation_set_is_rejected():
    train = split_train_test()[0]
    with pytest.raises(hs.HalfstarError, match="has no pair that fits"):
        hs.Funk().fit(train, probe={"user": ["x"], "item": ["y"]})
    with pytest.raises(hs.HalfstarError, match="holds every one"):
        hs.Funk().fit(train, probe=train)
    with pytest.raises(hs.HalfstarError, match="Did you mean 'time'"):
        hs.Funk().fit(train, probe="tiem")
