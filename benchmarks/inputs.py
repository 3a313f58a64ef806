"""The benchmarks' inputs: real data sets, simulated ones, and the files that commands and peers read."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

import halfstar as hs
from benchmarks.harness import CACHE_DIRECTORY
from halfstar.data.splits import Split
from halfstar.data.vocabulary import Vocabulary
from halfstar.io.writers.ratings import iter_rating_tables
from halfstar.io.writers.tables import write_table


class Shape(NamedTuple):
    rating_count: int
    user_count: int
    item_count: int

    def build_arguments(self) -> list[object]:
        """The flags of `halfstar simulate` for this shape."""
        return ["--ratings", self.rating_count, "--users", self.user_count, "--items", self.item_count]


# Paths are relative to HALFSTAR_DATA.
PRESPLIT_DATASETS = {"u1": ("ml-100k/u1.base", "ml-100k/u1.test"), "ml-1m": ("ml-1m/train.tsv", "ml-1m/test.tsv")}
UNSPLIT_DATASETS = {
    "MovieTweetings": "movietweetings/ratings.dat",
    "FilmTrust": "filmtrust/ratings.txt",
    "Amazon": "amazon/amazon_digital_music_rating.txt",
    "Jester": "jester/jester-data-1.csv.gz",
    "Book-Crossing": "book-crossing/BX-slice-quoted.csv",
    "Coursera": "coursera/capstone-ratings.csv",
    "Netflix sample": "netflix/combined_data_1.txt",
}
TIMESTAMPED_DATASETS = {
    "ml-100k": "ml-100k/u.data",
    "ml-latest-small": "ml-latest-small/ratings.csv",
    "MovieTweetings": UNSPLIT_DATASETS["MovieTweetings"],
    "Amazon": UNSPLIT_DATASETS["Amazon"],
}
READ_OPTIONS: dict[str, dict[str, Any]] = {
    "Jester": {"matrix": "users", "unrated": 99},
    "Book-Crossing": {"unrated": 0},
}
SIMULATED_SHAPES = {
    "100k": Shape(100_000, 1_000, 1_700),
    "1M": Shape(1_000_000, 8_000, 4_000),
    "10M": Shape(10_000_000, 70_000, 10_000),
    "sparse": Shape(1_000_000, 200_000, 300_000),
    "dense": Shape(1_000_000, 14_000, 100),
    "heavy": Shape(1_000_000, 20_000, 100_000),
}
DEFAULT_SPLIT = "holdout:0.2"


def get_data_path(relative_path: str) -> Path:
    if "HALFSTAR_DATA" not in os.environ:
        raise SystemExit("HALFSTAR_DATA must be the directory of the real data sets; docs/benchmarks.md lists them.")
    return Path(os.environ["HALFSTAR_DATA"]) / relative_path


@cache
def simulate_ratings(dataset_name: str) -> hs.Ratings:
    """Simulate one of `SIMULATED_SHAPES`, sorted by user, or by time if `dataset_name` ends in " by time".

    "sparse" has long string ids. In "heavy", user 0 rated all 100,000 items.
    """
    if dataset_name.endswith(" by time"):
        ratings = simulate_ratings(dataset_name.removesuffix(" by time"))
        return ratings.take(np.argsort(get_times(ratings)))
    ratings = hs.simulate(*SIMULATED_SHAPES[dataset_name], seed=1)
    if dataset_name == "sparse":
        user_ids = _create_string_ids(len(ratings.user_ids))
        item_ids = _create_string_ids(len(ratings.item_ids))
        return replace(ratings, user_ids=user_ids, item_ids=item_ids)
    if dataset_name == "heavy":
        is_first_of_item = np.zeros(len(ratings), bool)
        is_first_of_item[np.unique(ratings.items, return_index=True)[1]] = True
        reassigned = replace(ratings, users=np.where(is_first_of_item, 0, ratings.users))
        return reassigned.take(is_first_of_item | (ratings.users != 0))
    return ratings


def _create_string_ids(id_count: int) -> Vocabulary:
    return Vocabulary(pa.array([f"A{index * 2654435761 % 16**12:012X}" for index in range(id_count)]))


def get_times(ratings: hs.Ratings) -> np.ndarray:
    assert ratings.times is not None
    return ratings.times


@cache
def load_split(
    dataset_name: str, split: str = DEFAULT_SPLIT, max_item_count: int | None = None
) -> tuple[hs.Ratings, hs.Ratings]:
    """Return the training and test set of a real or simulated data set.

    `max_item_count` keeps only the most rated items. `PRESPLIT_DATASETS` ignore both it and `split`.
    """
    if dataset_name in PRESPLIT_DATASETS:
        train_path, test_path = map(get_data_path, PRESPLIT_DATASETS[dataset_name])
        return hs.read(train_path), hs.read(test_path)
    if relative_path := (UNSPLIT_DATASETS | TIMESTAMPED_DATASETS).get(dataset_name):
        ratings = hs.read(get_data_path(relative_path), **READ_OPTIONS.get(dataset_name, {}))
    else:
        ratings = simulate_ratings(dataset_name)
    if max_item_count:
        top_items = np.argsort(-ratings.item_counts, kind="stable")[:max_item_count]
        ratings = ratings.take(np.isin(ratings.items, top_items))
    is_test = np.zeros(len(ratings), bool)
    is_test[Split.parse(split).select_test_rows(ratings, np.random.default_rng(0))[0]] = True
    return ratings.take(~is_test), ratings.take(is_test)


def write_cached_file(
    file_name: str, create_batches: Callable[[], Iterable[pa.Table]], layout: str | None = None
) -> Path:
    """Write `create_batches()` to a file in `CACHE_DIRECTORY`, unless it exists, and return its path."""
    path = CACHE_DIRECTORY / file_name.replace(":", "-").replace(" ", "-")
    if not path.exists():
        CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
        write_table(create_batches(), path, layout)
    return path


def write_rating_file(dataset_name: str, suffix: str, layout: str | None = None) -> Path:
    """Write a simulated data set in the format that `suffix` and `layout` select."""
    return write_cached_file(
        dataset_name + suffix,
        lambda: iter_rating_tables(simulate_ratings(dataset_name), by_item=layout == "netflix"),
        layout,
    )


def write_split_files(
    dataset_name: str, split: str = DEFAULT_SPLIT, max_item_count: int | None = None
) -> tuple[Path, Path]:
    """Write the training and test set of `load_split` as CSV."""
    train_set, test_set = load_split(dataset_name, split, max_item_count)
    stem = f"{dataset_name}-{split}" + (f"-{max_item_count}" if max_item_count else "")
    train_path = write_cached_file(f"{stem}-train.csv", partial(iter_rating_tables, train_set))
    test_path = write_cached_file(f"{stem}-test.csv", partial(iter_rating_tables, test_set))
    return train_path, test_path


def write_movielens_file(dataset_name: str) -> Path:
    """Write a simulated data set in MovieLens's `::` layout."""
    path = CACHE_DIRECTORY / f"{dataset_name}.dat"
    if not path.exists():
        _, _, csv_rows = write_rating_file(dataset_name, ".csv").read_bytes().partition(b"\n")
        path.write_bytes(csv_rows.replace(b",", b"::"))
    return path


def write_prediction_files(dataset_name: str) -> tuple[Path, Path, Path]:
    """Write a simulated data set, and two files of noisy predictions of it, each in a different row order."""

    def iter_truth_batches() -> Iterator[pa.Table]:
        return iter_rating_tables(replace(simulate_ratings(dataset_name), times=None))

    def iter_prediction_batches(seed: int) -> Iterator[pa.Table]:
        ratings = simulate_ratings(dataset_name)
        rng = np.random.default_rng(seed)
        shuffled = ratings.take(rng.permutation(len(ratings)))
        predictions = replace(shuffled, times=None, values=shuffled.values + rng.normal(0, 0.9, len(ratings)))
        return (batch.rename_columns(["user", "item", "prediction"]) for batch in iter_rating_tables(predictions))

    return (
        write_cached_file(f"{dataset_name}-truth.csv", iter_truth_batches),
        write_cached_file(f"{dataset_name}-live.csv", partial(iter_prediction_batches, seed=1)),
        write_cached_file(f"{dataset_name}-new.csv", partial(iter_prediction_batches, seed=2)),
    )


def compute_rmse(predictions: np.ndarray, test_set: hs.Ratings) -> float:
    return float(np.sqrt(np.mean(np.square(predictions - test_set.values))))


def compute_model_rmse(model: hs.Model, test_set: hs.Ratings) -> float:
    return compute_rmse(model.predict_pairs(test_set).values, test_set)
