"""Data sets of different shapes, so that automatic settings take different branches."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

DAY_SECONDS = 86_400
_START_TIME = 1_600_000_000
_FACTOR_COUNT = 3
_REAL_FILES = {
    "filmtrust": "filmtrust/ratings.txt",
    "ml-100k": "ml-100k/u.data",
    "ml-latest-small": "ml-latest-small/ratings.csv",
}


class Dataset(NamedTuple):
    name: str
    ratings_path: Path
    item_features_path: Path | None = None


class Shape(NamedTuple):
    """Parameters of a synthetic data set. Standard deviations are on a scale from 1 to 5."""

    rating_count: int
    user_count: int
    item_count: int
    interaction_std: float = 0.6
    noise_std: float = 0.6
    mean: float = 3.5
    scale: tuple[float, float] = (1, 5)
    step: float = 1
    has_times: bool = True
    has_text_ids: bool = False
    has_attributes: bool = False
    seed: int = 0


SHAPES = {
    "tiny": Shape(40, 9, 8, has_times=False),
    "small": Shape(900, 50, 40, has_attributes=True),
    "dense": Shape(5000, 100, 60, interaction_std=1, noise_std=0.3, scale=(-10, 10), step=0.01, has_times=False),
    "sparse": Shape(3000, 900, 600, interaction_std=0.2, scale=(0, 10), has_text_ids=True),
    "skewed": Shape(4000, 150, 80, mean=4.6, scale=(0.5, 4), step=0.5, has_times=False),
    "large": Shape(24_000, 400, 250),
}


def list_datasets(output_directory: Path) -> Iterator[Dataset]:
    """The synthetic data sets, written to `output_directory`, then the real ones if HALFSTAR_DATA is set."""
    for name, shape in SHAPES.items():
        yield write_dataset(name, shape, output_directory)
    if data_directory := os.environ.get("HALFSTAR_DATA"):
        for name, relative_path in _REAL_FILES.items():
            yield Dataset(name, Path(data_directory, relative_path).absolute())


def write_dataset(name: str, shape: Shape, output_directory: Path) -> Dataset:
    """Sample ratings from a factor model and write them as CSV."""
    rng = np.random.RandomState(shape.seed)  # its stream is frozen, so cached outputs survive NumPy upgrades
    weights = np.outer(rng.lognormal(size=shape.user_count), rng.lognormal(size=shape.item_count)).ravel()
    cells = rng.choice(len(weights), shape.rating_count, replace=False, p=weights / weights.sum())
    users, items = np.divmod(cells, shape.item_count)
    user_factors = rng.normal(size=(shape.user_count, 1 + _FACTOR_COUNT))
    item_factors = rng.normal(size=(shape.item_count, 1 + _FACTOR_COUNT))
    interactions = (user_factors[users, 1:] * item_factors[items, 1:]).sum(axis=1) / np.sqrt(_FACTOR_COUNT)
    scores = shape.mean + 0.5 * (user_factors[users, 0] + item_factors[items, 0]) + shape.interaction_std * interactions
    scores += rng.normal(0, shape.noise_std, shape.rating_count)
    ratings = np.round(np.interp(scores, (1, 5), shape.scale) / shape.step) * shape.step
    user_prefix, item_prefix = ("user-", "item-") if shape.has_text_ids else ("", "")
    columns = {
        "user": [f"{user_prefix}{user + 1}" for user in users],
        "item": [f"{item_prefix}{item + 1}" for item in items],
        "rating": [f"{rating:g}" for rating in ratings],
    }
    if shape.has_times:  # each user has three sessions of up to an hour
        session_days = rng.randint(700, size=(shape.user_count, 3))[users, rng.randint(3, size=len(users))]
        columns["time"] = _START_TIME + session_days * DAY_SECONDS + rng.randint(3600, size=len(users))
    dataset = Dataset(name, _write_csv(output_directory / f"{name}.csv", columns))
    if not shape.has_attributes:
        return dataset
    attributes = {
        "item": [f"{item_prefix}{item + 1}" for item in range(shape.item_count)],
        "genre": np.where(item_factors[:, 1] > 0, "drama", "comedy"),
    }
    return dataset._replace(item_features_path=_write_csv(output_directory / f"{name}-items.csv", attributes))


def _write_csv(path: Path, columns: dict) -> Path:
    rows = [columns, *zip(*columns.values(), strict=True)]
    path.write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
    return path
