"""The cases: how a release builds each model file, and which calls on it must give the same output later."""

import csv
import hashlib
import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import halfstar as hs
from compatibility.datasets import DAY_SECONDS, Dataset
from compatibility.releases import Release

# Fitted on every data set. A release that adds a model gets a condition in `_list_fits`.
_DEFAULT_SPECS = [
    *("mean", "user-mean", "item-mean", "bias", "funk", "sgd", "svd++", "als"),
    *("item-knn", "user-knn", "slope-one", "bayes", "blend", "calibrated"),
]
# Fitted on the data sets below: a SPEC and keywords for `fit`, by case name.
_VARIANTS: dict[str, tuple[str, dict]] = {
    "bias-scaled": ("bias:scaled=true", {}),
    "bias-mae": ("bias", {"loss": "mae"}),
    "funk-mae": ("funk", {"loss": "mae"}),
    "funk-fixed": ("funk:features=3,epochs=30,rate=0.01,prior=0,damping=5", {}),
    "funk-probe-curves": ("funk:curves=probe", {}),
    "funk-train-curves": ("funk:curves=train", {}),
    "funk-fallback": ("slope-one", {"fallback": "funk"}),
    "funk-calibrated": ("calibrated:model=funk", {}),
    "funk-blend": ("blend:members=funk+bias", {}),
    "knn-pearson": ("item-knn:similarity=pearson", {}),
    "knn-fixed": ("user-knn:keep=5000,neighbours=2000", {}),
    "sgd-fixed": ("sgd:features=4,epochs=5,rate=0.05,regularisation=0.1", {}),
    "bias-fixed": ("bias:damping=5", {}),
    "bayes-fixed": ("bayes:features=12,epochs=10,implicit=200", {}),
    "bayes-continuous": ("bayes:ordinal=false,times=false", {}),
}
_FORMAT_2_VARIANTS: dict[str, tuple[str, dict]] = {
    "sgd-no-offsets": ("sgd:offsets=false", {}),
    "als-non-negative": ("als:non_negative=true", {}),
    "knn-z-score": ("user-knn:centre=z-score", {}),
}
_VARIANT_DATASETS = {"tiny", "small", "dense", "skewed"}
_UPDATED_FITS = {"user-mean", "bias", "sgd", "bayes", "bayes-attributes"}
_SAMPLE_SIZE = 30
_NEW_ID = "9000001"  # in no data set; an integer, so that integer ids stay integers


def list_cases(release: Release, dataset: Dataset) -> Iterator[dict]:
    """JSON-serializable cases. One with updates follows its `base`, whose model file it starts from."""
    columns = hs.read(dataset.ratings_path).columns()
    indices = np.linspace(0, len(columns["rating"]) - 1, _SAMPLE_SIZE).astype(int)
    sample = {name: np.asarray(column)[indices].tolist() for name, column in columns.items()}
    sample |= {name: list(map(str, sample[name])) for name in ("user", "item")}
    latest_time = int(np.max(columns["time"])) if "time" in columns else None
    calls = _list_calls(release, sample, latest_time)
    for name, spec, options in _list_fits(release, dataset):
        fit = {"ratings": str(dataset.ratings_path), "spec": spec, "options": options, "calls": calls}
        base = _name_case(f"{dataset.name}-{name}", fit)
        yield base
        if release.format_version >= 2 and name in _UPDATED_FITS:
            for scenario, updates in _build_updates(sample, latest_time, options.get("item_features")).items():
                case = {"base": base["name"], "updates": updates, "calls": calls}
                yield _name_case(f"{dataset.name}-{name}-{scenario}", case)


def _list_fits(release: Release, dataset: Dataset) -> Iterator[tuple[str, str, dict]]:
    for spec in _DEFAULT_SPECS:
        yield spec, spec, {}
    if dataset.name in _VARIANT_DATASETS:
        variants = _VARIANTS | _FORMAT_2_VARIANTS if release.format_version >= 2 else _VARIANTS
        for name, (spec, options) in variants.items():
            yield name, spec, options
    if dataset.item_features_path:
        yield "bayes-attributes", "bayes", {"item_features": str(dataset.item_features_path)}


def _name_case(label: str, case: dict) -> dict:
    """Add a `name` that ends in a digest of the case and its input files, and so serves as the cache key."""
    content = case | case.get("options", {}) | {"options": None}
    for key in content.keys() & {"ratings", "item_features"}:
        content[key] = hashlib.sha256(Path(content[key]).read_bytes()).hexdigest()
    return case | {"name": f"{label}-{hashlib.sha256(json.dumps(content).encode()).hexdigest()[:8]}"}


def _list_calls(release: Release, sample: dict, latest_time: int | None) -> list[tuple[str, dict]]:
    """Method names with their keywords: for rated and unrated pairs, and for new users and items."""
    users, items = sample["user"], sample["item"]
    pairs = {"users": [*users, *users, _NEW_ID, _NEW_ID, users[0]], "items": [*items, *items[::-1], items[0]]}
    pairs["items"] += [_NEW_ID, _NEW_ID]
    new_ratings = dict(zip(items[:4], sample["rating"], strict=False))
    calls: list[tuple[str, dict]] = [("predict", pairs), ("predict_interval", pairs)]
    calls.append(("predict_newcomer", {"ratings": new_ratings, "items": items}))
    if latest_time is not None:
        times = [*sample["time"], *[latest_time + 2 * DAY_SECONDS] * (len(users) + 3)]
        calls.append(("predict_interval", pairs | {"times": times}))
    if release.format_version >= 2:
        for audience in ({"user": users[0]}, {"user": _NEW_ID}, {"ratings": new_ratings}, {}):
            calls += [("recommend", audience | {"n": 5, "rank": rank}) for rank in ("liked", "rating")]
    return calls


def _build_updates(sample: dict, latest_time: int | None, item_features_path: str | None) -> dict[str, list[dict]]:
    """The keywords of successive `update` calls, by scenario."""
    users, items, ratings = sample["user"], sample["item"], sample["rating"]

    def build_update(users: list, items: list, ratings: list, day_offset: int | None) -> dict:
        columns = {"user": users, "item": items, "rating": ratings}
        if latest_time is not None and day_offset is not None:
            columns["time"] = [latest_time + day_offset * DAY_SECONDS + 60 * index for index in range(len(users))]
        return {"ratings": columns}

    new_ids, other_items = [_NEW_ID] * 8, items[::-1]
    new_id_update = build_update(new_ids + users[:8], items[:8] + new_ids, ratings[:16], 1)
    scenarios = {
        "new-ids": [new_id_update],
        "revisions": [build_update(users, items, ratings[day:] + ratings[:day], day) for day in (1, 2, 3)],
    }
    if latest_time is not None:
        scenarios["backfilled"] = [new_id_update, build_update(users, other_items, ratings, -300)]
        scenarios["untimed"] = [new_id_update, build_update(users, other_items, ratings, None)]
    if item_features_path is not None:
        header, *rows = csv.reader(Path(item_features_path).read_text().splitlines())
        table = dict(zip(header, zip(*rows, [_NEW_ID, *rows[0][1:]], strict=True), strict=True))
        scenarios["new-attributes"] = [build_update(users, other_items, ratings, 1) | {"item_features": table}]
    return scenarios
