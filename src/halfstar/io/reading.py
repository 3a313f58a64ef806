"""Reading ratings, pairs and query times from files, data frames and arrays."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Unpack, cast

import numpy as np

from halfstar.data.arrow import to_arrow
from halfstar.data.ratings import Pairs, Ratings
from halfstar.io.arguments import ReadKeywords, drop_feature_keywords
from halfstar.io.attributes import attach_attributes
from halfstar.io.batch_reader import BatchReader
from halfstar.io.in_memory import apply_read_options, warn_unused_options
from halfstar.io.parsing.options import ReadOptions
from halfstar.io.parsing.scales import check_scale_resolution
from halfstar.io.parsing.time_units import ColumnHint
from halfstar.io.parsing.timeline import Timeline
from halfstar.io.parsing.times import parse_times
from halfstar.io.schema.layouts import ReadMode
from halfstar.io.schema.metadata import MetadataRequest, RowMetadata
from halfstar.io.schema.value_checks import check_sentinel_values
from halfstar.utils.arrays import Array
from halfstar.utils.errors import HalfstarError
from halfstar.utils.signatures import validate_arguments

STREAM_ROWS = 1 << 20  # per batch of `stream_pairs`


@validate_arguments
def read(
    source: Any, *, times: bool | None = None, threads: int | None = None, **keywords: Unpack[ReadKeywords]
) -> Ratings:
    """Read ratings. A pair that was rated more than once keeps its latest rating.

    `source` is a path, directory, glob pattern, list of paths, "-" for standard input, or a dataset name such as
    "ml-100k"; a pandas, Polars or Arrow table; a dict of columns; a list of rows; a SciPy sparse matrix; or `Ratings`.
    The keywords override what is inferred from the source:

    - `columns`: the user, item, rating and optional time columns, by name or by position from 1; or some of
      them by role, as in `{"rating": "stars"}`. The role "prediction" is for files of predictions.
    - `matrix`: "users" or "items", whichever the rows of a matrix are.
    - `unrated`: a value that means no rating, or "none" if every value is a rating.
    - `scale`: the minimum and maximum rating. A rating outside it is an error.
    - `sheet`: the sheet of a workbook, or the member of a zip archive.
    - `encoding`: the encoding of text that is not UTF-8, UTF-16 or Windows-1252.
    - `day_first`: whether 01/02/2024 is 1 February (True) or 2 January (False).
    - `year_first`: True if 24-03-01 is 1 March 2024.
    - `time_unit`: the unit of numeric times: "s", "ms", "us", "ns" or "days" since 1970, .NET "ticks", a spreadsheet's
      "serial" days, "compact" as in 20240131, "years", or "order" for a counter.
    - `column_numbers`: whether a first line of 0,1,2 is a pandas "header" or "data".
    - `user_features`, `item_features`: tables of attributes, with the id in the first column.
    - `times`: True if times are required, so that a missing time is an error. False if they are not used, so that
      ambiguous times are dropped.

    For `Ratings`, only `unrated`, `scale` and the features apply; a warning names any parsing option.
    """
    options = ReadOptions.from_keywords({**drop_feature_keywords(keywords), "times": times})
    user_features = keywords.get("user_features")
    item_features = keywords.get("item_features")
    if isinstance(source, Ratings):
        if user_features is not None or item_features is not None:  # `encoding` is then used, for those tables
            options = replace(options, encoding=None)
        ratings = apply_read_options(source, options)
    else:
        ratings = cast(Ratings, collect_rows(BatchReader(source, options, "ratings", threads)))
    return attach_attributes(ratings, user_features, item_features, keywords.get("encoding"))


def read_update_ratings(source: Any, *, threads: int | None = None, **options: Any) -> Ratings:
    """`read` for an update, without outlier checks: the caller validates the values against the model's scale."""
    if isinstance(source, Ratings):
        return read(source, times=True, threads=threads, **options)
    reader = BatchReader(
        source, ReadOptions.from_keywords(options | {"times": True, "has_model_scale": True}), "ratings", threads
    )
    return cast(Ratings, collect_rows(reader))


def read_with_context(
    source: Any,
    column_request: MetadataRequest,
    read_mode: ReadMode = "ratings",
    *,
    threads: int | None = None,
    **options: Any,
) -> tuple[Any, RowMetadata]:
    """The result of `read`, or of `read_test_set` if `read_mode` is "test", and the requested extra columns."""
    if isinstance(source, Pairs) or column_request == MetadataRequest():
        read_source = read if read_mode == "ratings" else read_test_set
        return read_source(source, threads=threads, **options), RowMetadata()
    user_features = options.pop("user_features", None)
    item_features = options.pop("item_features", None)
    reader = BatchReader(source, ReadOptions.from_keywords(options), read_mode, threads, column_request=column_request)
    rows = collect_rows(reader)
    if isinstance(rows, Ratings):
        rows = attach_attributes(rows, user_features, item_features, options.get("encoding"))
    return rows, reader.context


def read_pairs(source: Any, *, threads: int | None = None, **options: Any) -> Pairs:
    """Every row in source order, including duplicates. Ratings are ignored; a matrix yields its nonblank cells."""
    if isinstance(source, Pairs):
        warn_unused_options(ReadOptions.from_keywords(options), "the pairs")
        return source
    return collect_rows(BatchReader(source, ReadOptions.from_keywords(options), "pairs", threads))


def stream_pairs(source: Any, *, threads: int | None = None, **options: Any) -> Iterator[Pairs]:
    """The rows of `read_pairs` in batches, each of which may have its own vocabularies."""
    if isinstance(source, Pairs):
        pairs = read_pairs(source, **options)
        yield from (pairs.take(slice(start, start + STREAM_ROWS)) for start in range(0, len(pairs), STREAM_ROWS))
        return
    reader = BatchReader(source, ReadOptions.from_keywords(options), "pairs", threads)
    yield from (batch for batch, _ in reader.iter_batches(STREAM_ROWS))
    reader.log_summary(lambda: f"{reader.row_count:,} pairs")


def read_test_set(source: Any, *, threads: int | None = None, **options: Any) -> Ratings | Pairs:
    """`Ratings` if the source has a rating column, else `Pairs`."""
    if isinstance(source, Pairs):
        return read(source, **options) if isinstance(source, Ratings) else read_pairs(source, **options)
    return collect_rows(BatchReader(source, ReadOptions.from_keywords(options), "test", threads))


def parse_query_times(times: Any) -> Array:
    """Epoch seconds from one time or a sequence of times: date objects, or any format that a file may use."""

    def make_entry_error(row: int, problem: str) -> HalfstarError:
        return HalfstarError(f"Entry {row + 1:,} of times: {problem.partition('. ')[0]}. Write it as 2024-01-31.")

    column = times if hasattr(times, "__len__") and np.ndim(times) == 1 else np.ravel(times)
    timeline = Timeline()
    if len(column):
        timeline.add(parse_times(to_arrow(column), make_entry_error, ColumnHint.ARGUMENT))
    return timeline.resolve_query()


def create_ratings(pairs: Pairs, values: Array, mode: int) -> Ratings:
    """`Ratings` that share the arrays of `pairs`. Duplicate pairs are not removed."""
    return Ratings(
        user_ids=pairs.user_ids,
        item_ids=pairs.item_ids,
        users=pairs.users,
        items=pairs.items,
        times=pairs.times,
        time_fractions=pairs.time_fractions,
        dated=pairs.dated,
        values=values,
        mode=mode,
    )


def collect_rows(reader: BatchReader) -> Ratings | Pairs:
    """All rows of `reader`: validated and deduplicated `Ratings` if it has a rating column, else `Pairs`."""
    options = reader.options
    pairs, values = reader.read_all()
    if not values:
        reader.log_summary(lambda: f"{reader.row_count:,} pairs")
        return pairs
    if options.unrated is None and not options.is_scale_known and not reader.skips_plausibility_checks:
        check_sentinel_values(reader.name, values["rating"])
    if options.scale_bounds:
        check_scale_resolution(reader.name, values["rating"], options.scale_bounds)
    outdated_rows = reader.find_outdated_rows(pairs, values["rating"])
    duplicate_count = len(outdated_rows)
    ratings = create_ratings(pairs, values.pop("rating"), reader.mode)
    del pairs
    if duplicate_count:
        if ratings.times is not None:
            ratings = replace(ratings, previous_versions=ratings.take(outdated_rows))
        is_latest = np.ones(reader.row_count, bool)
        is_latest[outdated_rows] = False
        reader.context = reader.context.take(is_latest)
        # Unlike `take`, this frees each column as soon as it has been copied, which lowers the peak memory.
        ratings = replace(ratings, users=ratings.users[is_latest])
        ratings = replace(ratings, items=ratings.items[is_latest])
        ratings = replace(ratings, values=ratings.values[is_latest])
        if ratings.times is not None:
            ratings = replace(ratings, times=ratings.times[is_latest])
        if ratings.time_fractions is not None:
            ratings = replace(ratings, time_fractions=ratings.time_fractions[is_latest])
    ratings = replace(ratings, explicit_scale=options.scale_bounds, name=reader.name, duplicate_count=duplicate_count)
    reader.log_summary(
        lambda: (
            f"{len(ratings):,} ratings from {ratings.scale[0]:g} to {ratings.scale[1]:g}, "
            f"by {len(ratings.user_ids):,} users of {len(ratings.item_ids):,} items"
        ),
        f"kept the latest rating of repeated pairs, dropping {duplicate_count:,}" if duplicate_count else "",
    )
    return ratings
