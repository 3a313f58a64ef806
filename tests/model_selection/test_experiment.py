from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from samples import QUICK_SPECS, draw_tiny_ratings, get_id_columns, simulate_ratings, split_train_test

import halfstar as hs
from halfstar.data.overlap import infer_validation_method


class Spy:
    """Records its training pairs, and abstains on odd item ids."""

    training_pairs = ()

    def fit(self, ratings):
        assert not self.training_pairs
        self.training_pairs = set(zip(*get_id_columns(ratings), strict=True))

    def predict(self, users, items):
        assert not self.training_pairs & set(zip(users, items, strict=True))
        return np.where(items.astype(int) % 2, np.nan, 7.0)


@pytest.mark.parametrize("name", QUICK_SPECS)
def test_test_ratings_do_not_affect_predictions(name):
    train, test = split_train_test()
    modified_test = replace(test, values=100 - test.values[::-1])
    original, modified = (
        hs.evaluate(train, {"model": QUICK_SPECS[name]}, test=truth).table for truth in (test, modified_test)
    )
    np.testing.assert_array_equal(original.predictions["model"], modified.predictions["model"])
    np.testing.assert_array_equal(original.fallback, modified.fallback)
    expected = hs.as_model(QUICK_SPECS[name]).fit(train).predict(*get_id_columns(test), test.times)
    np.testing.assert_array_equal(
        np.where(np.isnan(original.predictions["model"]), original.fallback, original.predictions["model"]), expected
    )


def test_fold_test_ratings_do_not_affect_fold_predictions():
    ratings = simulate_ratings()
    before = hs.evaluate(ratings, "funk", tune=4).table
    is_in_first_fold = np.isin(ratings.compute_pair_keys(), before.truth.compute_pair_keys()[before.folds == 0])
    after = hs.evaluate(replace(ratings, values=np.where(is_in_first_fold, 50, ratings.values)), "funk", tune=4).table
    np.testing.assert_array_equal(*(table.predictions["funk"][table.folds == 0] for table in (before, after)))


@pytest.mark.parametrize("split", ["kfold:3", "holdout:0.3", "time:0.2", "last:2", "per-user:2", "loo:5"])
def test_custom_model_is_evaluated_unmodified_on_held_out_pairs(split):
    spy = Spy()
    result = hs.evaluate(simulate_ratings(), spy, split, repeats=2)
    table = result.table
    assert list(result) == ["Spy", "bias"] and not spy.training_pairs
    assert result["Spy"]["coverage"] == pytest.approx(np.mean(get_id_columns(table.truth)[1].astype(int) % 2 == 0))
    assert np.nanmin(table.predictions["Spy"], initial=7) == 7


def test_training_counts_are_per_fold():
    ratings = simulate_ratings()
    table = hs.evaluate(ratings, "mean", "kfold:3").table
    test = table.truth.take(table.folds == 1)
    np.testing.assert_array_equal(
        table.user_counts[table.folds == 1], (ratings.user_counts - test.user_counts)[test.users]
    )


def test_test_pairs_are_removed_from_training():
    train, test = split_train_test()
    test_pairs = dict(zip(("user", "item"), get_id_columns(test), strict=True))
    disjoint = hs.evaluate(train, "bias", test=test)
    overlapping = hs.evaluate(simulate_ratings(), "bias", test=test)
    pairs_only = hs.evaluate(simulate_ratings(), "bias", test=test_pairs)
    assert disjoint["bias"]["rmse"] == overlapping["bias"]["rmse"] == pairs_only["bias"]["rmse"]
    assert f"{len(test):,} test pairs" in str(overlapping)


def test_unrelated_test_files_are_rejected():
    with pytest.raises(hs.HalfstarError, match=r"'u1'.*'1'"):
        hs.evaluate(simulate_ratings(), "bias", test={"user": ["u1"], "item": ["1"], "rating": [3]})
    with pytest.raises(hs.HalfstarError, match="none of the ratings"):
        hs.evaluate(simulate_ratings(), "bias", test={"user": ["u1"], "item": ["1"]})


@pytest.mark.parametrize(("split", "expected"), [("time:0.2", "time"), ("last:1", "last"), ("holdout:0.2", "random")])
def test_validation_method_is_inferred_from_test_set(split, expected):
    ratings = replace(
        simulate_ratings(), times=simulate_ratings().users * 1000 + np.random.default_rng(0).integers(0, 999, 8000)
    )
    test = hs.evaluate(ratings, "mean", split).table.truth
    assert (
        infer_validation_method(ratings.take(~np.isin(ratings.compute_pair_keys(), test.compute_pair_keys())), test)
        == expected
    )


def test_fallback_is_configurable():
    ratings = simulate_ratings(3000, 1500, 100)
    table = hs.evaluate(ratings, ["user-mean", "mean"], fallback="mean").table
    np.testing.assert_array_equal(table.fallback, table.predictions["mean"])
    np.testing.assert_array_equal(table.fallback, hs.evaluate(ratings, "user-mean", fallback="mean").table.fallback)


def test_experiment_depends_on_seed_but_not_thread_count():
    single_threaded, multithreaded, other_seed = (
        hs.evaluate(simulate_ratings(), ["bias", "funk", "sgd", "item-knn"], threads=threads, seed=seed).predictions(
            "arrow"
        )
        for threads, seed in ((1, 0), (4, 0), (4, 1))
    )
    assert single_threaded == multithreaded != other_seed


@pytest.mark.parametrize(
    "spec",
    ["mean", "user-mean", "item-mean:damping=2", "bias:damping=0", "bias:user_damping=3,item_damping=1.5", "slope-one"],
)
@given(draw_tiny_ratings(max_id=5))
def test_exact_leave_one_out_equals_refitting(spec, ratings):
    exact, refitted = (
        hs.evaluate(ratings, spec, split, fallback="item-mean").table for split in ("loo", f"loo:{len(ratings)}")
    )
    np.testing.assert_allclose(
        exact.predictions[spec], refitted.predictions[spec], atol=1e-6 if spec == "slope-one" else 1e-9
    )
    np.testing.assert_allclose(exact.fallback, refitted.fallback, atol=1e-9)
    np.testing.assert_array_equal(exact.item_counts, refitted.item_counts)


def test_leave_one_out_reports_damping_or_estimated_cost():
    assert "user_damping=" in str(hs.evaluate(simulate_ratings(), "bias", "loo"))
    with pytest.raises(hs.HalfstarError, match=r"would take roughly \d.*loo:1000"):
        hs.evaluate(simulate_ratings(), "sgd", "loo")


def test_subclass_is_evaluated_with_overridden_predict(tmp_path):
    class ShiftedBias(hs.Bias):
        def predict(self, users, items):
            return super().predict(users, items) + 1

    result = hs.evaluate(simulate_ratings(), [ShiftedBias()], seed=np.int64(1), checkpoint=tmp_path)
    np.testing.assert_allclose(result.table.predictions["ShiftedBias"], result.table.predictions["bias"] + 1)
    assert type(result.run.seed) is int
    with pytest.raises(hs.HalfstarError, match="cannot be saved"):
        ShiftedBias().fit(simulate_ratings()).save(tmp_path / "model")
