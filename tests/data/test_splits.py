from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import make_training_set, simulate_ratings

import halfstar as hs
from halfstar.data.splits import VALIDATION_METHODS, Split


def select_test_rows(split_spec, ratings=None, seed=0):
    return Split.parse(split_spec).select_test_rows(ratings or simulate_ratings(), np.random.default_rng(seed))


@given(st.integers(2, 30), st.integers(0, 9))
def test_folds_partition_ratings_evenly(fold_count, seed):
    folds = select_test_rows(f"kfold:{fold_count}", seed=seed)
    assert np.array_equal(np.sort(np.concatenate(folds)), np.arange(8000))
    assert len(folds) == fold_count and np.ptp([len(fold) for fold in folds]) <= 1


def test_time_split_does_not_separate_equal_times():
    ratings = replace(simulate_ratings(), times=simulate_ratings().times // 10**7)
    (rows,) = select_test_rows("time:0.2", ratings)
    assert ratings.times[rows].min() > np.delete(ratings.times, rows).max()
    assert len(rows) == pytest.approx(1600, rel=0.3)
    assert len(select_test_rows("holdout:0.2")[0]) == 1600


def make_daily_ratings():
    """Return one rating per day of January 2024, at midnight UTC."""
    days = np.arange(31)
    return hs.read({"user": days % 3, "item": days, "rating": days % 5 + 1, "time": 1_704_067_200 + 86_400 * days})


@pytest.mark.parametrize(
    ("cutoff", "expected_count"),
    [
        ("2024-01-31", 1),
        ("2024-01-22", 10),
        ("2024-01-22T00:00:01", 9),
        ("2024-01-22 01:00+02:00", 10),
        ("2024-01-22T00:00Z", 10),
        ("10d", 10),
        ("1w", 7),
        ("25h", 2),
        ("1s", 1),
    ],
)
def test_cutoff_accepts_date_or_period(cutoff, expected_count):
    assert select_test_rows(f"time:{cutoff}", make_daily_ratings())[0].tolist() == list(range(31 - expected_count, 31))
    assert Split.parse(str(split := Split.parse(f"time:{cutoff}"))) == split


@pytest.mark.parametrize("cutoff", ["2024-01-01", "2024-02-01", "1900-01-01", "9999-01-01", "31d", "999999y"])
def test_out_of_range_cutoff_error_gives_date_range(cutoff):
    with pytest.raises(hs.HalfstarError, match=r"both sides.*2024-01-01 to 2024-01-31"):
        select_test_rows(f"time:{cutoff}", make_daily_ratings())


@pytest.mark.parametrize("cutoff", ["2024", "2024-01", "2024-02-30", "31/01/2024", "20240131", "1m", "0d", "1.5d", ""])
def test_invalid_cutoff_error_lists_accepted_formats(cutoff):
    with pytest.raises(hs.HalfstarError, match="2024-01-31, a period such as 30d, or a share"):
        Split.parse(f"time:{cutoff}")


@pytest.mark.parametrize("method", ["last", "per-user"])
def test_per_user_splits_keep_training_ratings_for_every_user(method):
    ratings = simulate_ratings(3000, 600, 100)
    (rows,) = select_test_rows(f"{method}:3", ratings)
    test = ratings.take(rows)
    train = ratings.take(np.delete(np.arange(3000), rows))
    assert np.array_equal(test.user_counts, np.where(ratings.user_counts > 3, 3, 0))
    is_test_later = [
        test.times[test.users == user].min() >= train.times[train.users == user].max() for user in set(test.users)
    ]
    assert all(is_test_later) == (method == "last")


@pytest.mark.parametrize(
    ("split_spec", "message"),
    [
        ("kfld", "'kfold'"),
        ("kfold:1", "2 to"),
        ("holdout:20", "between 0 and 1"),
        ("last:0.5", "whole"),
        ("loo:0", "1 or more"),
        ("time", "needs times"),
        ("per-user:999", "leaves 0"),
        ("loo:9000", "needs 9,000"),
    ],
)
def test_invalid_split_error_names_cause(split_spec, message):
    with pytest.raises(hs.HalfstarError, match=message):
        select_test_rows(split_spec, replace(simulate_ratings(), times=None))


@pytest.mark.parametrize("method", VALIDATION_METHODS)
def test_nested_validation_splits_partition_ratings(method):
    ratings = simulate_ratings()
    outer_split = make_training_set(ratings, validation_strategy=method).split_validation()
    inner_split = outer_split.train_set.split_validation()
    index_pairs = [block[:2] for block in inner_split.train_set.iterate_blocks()] + [
        sample.pairs[:2] for sample in (*outer_split[1:], *inner_split[1:])
    ]
    keys = np.concatenate([users * 120 + items for users, items in index_pairs])
    assert np.array_equal(np.sort(keys), np.sort(ratings.compute_pair_keys()))
    assert (outer_split.validation_set.pairs.times.min() > outer_split.train_set.apply_mask(ratings.times).max()) == (
        method == "time"
    )


def test_small_dataset_has_no_validation_split():
    assert make_training_set(simulate_ratings(150, 20, 20)).split_validation() is None
