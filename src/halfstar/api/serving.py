"""Operations on model files: fitting, updating, summarizing, predicting and recommending."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Unpack

import pyarrow as pa

from halfstar.api.models import as_model, load
from halfstar.api.outputs import check_model_output, check_table_output, write_derived_table
from halfstar.data.ratings import Ratings
from halfstar.data.splits import Split
from halfstar.estimator.model import Model
from halfstar.io.arguments import ReadKeywords
from halfstar.io.reading import read
from halfstar.online.updates import UpdateSummary, read_update_batch, update_predictor
from halfstar.persistence.model_files import WriteConflictError
from halfstar.recommendation.request import ListRequest
from halfstar.recommendation.tables import add_titles, build_user_list, stream_all_lists
from halfstar.training.training_set import ITEMS
from halfstar.utils.errors import HalfstarError, format_option, logger
from halfstar.utils.threads import ThreadPool
lazy from halfstar.io.filters import read_filter
lazy from halfstar.io.new_user import read_new_user_ratings
lazy from halfstar.io.titles import read_titles
lazy from halfstar.reporting.model_summary import format_expected_error
lazy from halfstar.reporting.serialization import serialize_model_summary
lazy from halfstar.reporting.verdict import format_no_feature_note


@dataclass(frozen=True)
class FitSummary:
    """A fitted model and its training ratings. `saved_path` is None if saving failed."""

    model: Model
    ratings: Ratings
    saved_path: str | None

    def to_dict(self) -> dict[str, Any]:
        """The `--json` object."""
        return {
            "data": self.ratings.summary(),
            "model": self.model.spec,
            "settings": self.model._state.settings,
            "expected_error": self.model.expected_error,
        }

    def __str__(self) -> str:
        spec = self.model.spec
        if self.saved_path:
            lines = [f"Saved {spec}, trained on {len(self.ratings):,} ratings, as {self.saved_path}."]
        else:
            lines = [f"Trained {spec}."]
        if self.model._state.settings.get("features") == 0:
            lines.append(format_no_feature_note(spec))
        lines.append(format_expected_error(self.model.expected_error, self.ratings.times is not None))
        return "\n".join(lines)


def fit_model_file(
    rating_paths: Sequence[str],
    output_path: str,
    *,
    model_spec: str,
    fallback_spec: str,
    split_spec: str | None,
    validation_path: str | None,
    loss: str,
    seed: int,
    threads: int | None,
    checkpoint_directory: str | None,
    on_fitted: Callable[[FitSummary], object],
    **read_options: Unpack[ReadKeywords],
) -> None:
    """Fit a model with prediction intervals and save it. `on_fitted` is called even if saving then raises an error."""
    if validation_path and split_spec:
        raise HalfstarError(
            f"{format_option('probe')} and {format_option('split')} are mutually exclusive: both define the "
            "validation set."
        )
    check_model_output(output_path, [rating_paths, validation_path, *_get_attribute_sources(read_options)])
    model = as_model(model_spec)
    fallback = as_model(fallback_spec)
    split = Split.parse(split_spec) if split_spec else None
    needs_times = model.uses_times or fallback.uses_times or bool(split and split.is_temporal)
    ratings = read(rating_paths, times=needs_times, threads=threads, **read_options)
    saved_path = None
    try:
        model.fit(
            ratings,
            seed=seed,
            threads=threads,
            intervals=True,
            fallback=fallback,
            # In a list, a file named "time" is not mistaken for a validation method.
            probe=split.validation_method if split else validation_path and [validation_path],
            loss=loss,
            checkpoint=checkpoint_directory,
            save_to=output_path,
        )
        saved_path = output_path
    finally:
        if model.__sklearn_is_fitted__():
            on_fitted(FitSummary(model, ratings, saved_path))


def update_model_file(
    model_path: str,
    rating_paths: Sequence[str],
    output_path: str,
    *,
    trust_ids: bool,
    threads: int | None,
    **read_options: Unpack[ReadKeywords],
) -> tuple[Model, UpdateSummary]:
    """Load, update and save a model. If another process replaces the file first, retry on the new file."""
    check_model_output(output_path, [rating_paths, *_get_attribute_sources(read_options)])
    model = load(model_path)
    model._predictor.get_models()  # raises for a file of format 1 before any ratings are read
    ratings = read_update_batch(rating_paths, threads, read_options)
    while True:
        summary = update_predictor(model._predictor, ratings, ThreadPool(threads), " ".join(rating_paths), trust_ids)
        try:
            model.save(output_path)
        except WriteConflictError:
            logger.info("%s changed meanwhile; updating the new file.", model_path)
            model = load(model_path)
        else:
            return model, summary


def summarize_model_file(model_path: str) -> dict[str, Any]:
    """Return a model file's SPEC, settings, counts and expected error, as JSON-serializable values."""
    return serialize_model_summary(load(model_path))


def write_predictions(
    model_path: str,
    pair_paths: Sequence[str],
    output_path: str | None,
    *,
    interval_level: float | None,
    layout: str | None,
    threads: int | None,
    **read_options: Unpack[ReadKeywords],
) -> None:
    """Write a prediction for each pair, in input order. An `output_path` of None or "-" is standard output."""
    if layout == "netflix" and interval_level is not None:
        raise HalfstarError(
            f"{format_option('layout', layout)} and {format_option('interval')} are mutually exclusive: the Netflix "
            "layout has no columns for an interval."
        )
    inputs = [model_path, pair_paths]
    check_table_output(output_path, inputs, layout)
    batches = load(model_path).stream_predictions(pair_paths, level=interval_level, threads=threads, **read_options)
    write_derived_table(batches, output_path, inputs, layout)


def stream_titled_lists(
    model_path: str,
    *,
    all_users: bool,
    user: str | None,
    ratings_path: str | None,
    n: int,
    rank: str,
    min_ratings: int | None,
    among_path: str | None,
    exclude_path: str | None,
    titles_path: str | None,
    explain: bool,
    threads: int | None,
    **read_options: Unpack[ReadKeywords],
) -> Iterator[pa.Table]:
    """`Model.stream_recommendations` from files, with a `title` column and, with `explain`, a `because` column."""
    encoding = read_options.get("encoding")
    among, exclude = (None if path is None else read_filter(path, encoding) for path in (among_path, exclude_path))
    request = ListRequest.from_arguments(n, rank, min_ratings, among, exclude)
    recommender = load(model_path)._recommender
    titles = read_titles(titles_path, encoding) if titles_path else None
    if all_users:
        tables = stream_all_lists(recommender, request, ThreadPool(threads), explain)
    else:
        ratings = None
        if ratings_path is not None:
            item_ids = recommender.predictor.history.ids[ITEMS].get_all_ids()
            scale = recommender.predictor.pipeline.scale
            ratings = read_new_user_ratings(
                ratings_path, item_ids, (scale.low, scale.high), titles=titles_path, threads=threads, **read_options
            )
        tables = iter([build_user_list(recommender, user, ratings, request, explain)])
    return (add_titles(table, titles) for table in tables)


def _get_attribute_sources(read_options: ReadKeywords) -> list[object]:
    return [read_options.get("user_features"), read_options.get("item_features")]
