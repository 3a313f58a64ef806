"""Parallel parsing of a source's chunks, concatenated in source order."""

import logging
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from pathlib import PurePath
from typing import Any

import numpy as np
import pyarrow as pa

from halfstar.data.duplicates import find_superseded_rows
from halfstar.data.id_encoding import IdEncoder
from halfstar.data.ratings import Pairs
from halfstar.io.parsing.column_names import is_summary_label
from halfstar.io.parsing.id_text import restore_numeric_ids
from halfstar.io.parsing.options import ReadOptions
from halfstar.io.parsing.permissions import UNRESTRICTED_MODE
from halfstar.io.parsing.raw_table import ColumnBatch, RawTable
from halfstar.io.parsing.timeline import TimeReader
from halfstar.io.readers.sources import get_source_name, iter_raw_tables
from halfstar.io.schema.column_numbers import drop_column_numbers
from halfstar.io.schema.guesses import validate_guesses
from halfstar.io.schema.layouts import Layout, ParsedBatch, ReadMode
from halfstar.io.schema.matrix_detection import detect_matrix_layout
from halfstar.io.schema.metadata import MetadataRequest, RowMetadata
from halfstar.io.schema.predictions import add_surprise_header
from halfstar.io.schema.single_column import detect_single_column_layout
from halfstar.io.schema.tables import LongLayout
from halfstar.io.schema.value_checks import Extremum, check_outliers, check_size_line
from halfstar.utils.arrays import Array, ArrayBuilder
from halfstar.utils.errors import HalfstarError, format_option, logger
from halfstar.utils.threads import ThreadPool

# These select the ratings in a directory or archive.
_RATING_FILE_PATTERNS = ("combined_data_*", "mv_*.txt", "u.data", "ratings.*", "rating.*", "part-*", "*[-_ ]ratings.*")
_MAX_PARSER_THREADS = 8  # beyond this, the thread that reads and concatenates is the bottleneck

type _NamedChunk = tuple[str, ParsedBatch]  # with the name of its file
type _ParseJob = Callable[[], _NamedChunk]


class BatchReader:
    """Reads one source, entirely or in batches. `adapt_table` transforms each table before schema inference."""

    def __init__(
        self,
        source: Any,
        options: ReadOptions,
        read_mode: ReadMode,
        threads: int | None,
        adapt_table: Callable[[RawTable], RawTable] = lambda table: table,
        column_request: MetadataRequest | None = None,
    ) -> None:
        self.name = get_source_name(source, "predictions" if read_mode == "predictions" else "ratings")
        self.options = options
        self.context = RowMetadata()  # the requested extra columns of the last batch
        self.served_times: Array | None = None  # of the last batch, in epoch seconds, if a separate column holds them
        self.skips_plausibility_checks = True  # true while every table is exempt from them
        self.row_count = 0
        self.mode = UNRESTRICTED_MODE  # the intersection of the permission bits of the files read
        self._source = source
        self._read_mode = read_mode
        self._threads = threads if threads is None else ThreadPool(threads).threads  # validates `threads`
        self._adapt_table = adapt_table
        self._column_request = column_request or MetadataRequest()
        self._first_table_and_layout: tuple[RawTable, Layout] | None = None
        self._table_count = 0
        self._empty_count = 0
        self._unrated_count = 0
        self._extremes: list[Extremum] = []
        self._time_reader = TimeReader(
            self.name, "Times", options, bool(options.times or options.columns_by_role.get("time"))
        )
        self._served_time_reader = TimeReader(self.name, "The times of serving", options, required=False)

    @property
    def layout(self) -> Layout:
        """The layout of the first table."""
        assert self._first_table_and_layout is not None
        return self._first_table_and_layout[1]

    def iter_batches(self, min_row_count: float = np.inf) -> Iterator[tuple[Pairs, dict[str, Array]]]:
        """Yield pairs and their value columns by name. Only the last batch may have fewer than `min_row_count` rows.

        Raises if the source has no rows.
        """
        builder = _BatchBuilder()
        for file_name, chunk in self._iter_chunks():
            self._empty_count += chunk.blank_count
            self._unrated_count += chunk.unrated_count
            if len(chunk.users):
                self.row_count += len(chunk.users)
                self._extremes += chunk.extrema
                builder.add_chunk(file_name, chunk)
                self._time_reader.add(chunk.times)
                self._served_time_reader.add(chunk.serving_times)
            if builder.row_count >= min_row_count:
                yield self._build_batch(builder)
                builder = _BatchBuilder()
        if not self.row_count:
            raise HalfstarError(
                f"{self.name} has no row with a value in it. Check {format_option('columns')} and "
                f"{format_option('unrated')}."
            )
        if builder.row_count:
            last_batch = self._build_batch(builder)
            del builder  # so that the caller can free the columns one by one
            if not self.skips_plausibility_checks:
                pa.default_memory_pool().release_unused()
            yield last_batch

    def read_all(self) -> tuple[Pairs, dict[str, Array]]:
        """All rows as one batch. Raises for a row of totals, a header read as data, or outlying ratings."""
        ((pairs, values),) = self.iter_batches()
        if self.skips_plausibility_checks:
            return pairs, values
        for ids, indices in ((pairs.user_ids, pairs.users), (pairs.item_ids, pairs.items)):
            last_id = ids.strings[int(indices[-1])].as_py()
            if is_summary_label(last_id) and np.count_nonzero(indices == indices[-1]) == 1:
                raise HalfstarError(f"{self.name}: the last row, {last_id!r}, looks like a row of totals. Remove it.")
        if "rating" in values and not self._column_request.has_external_truth:
            assert self._first_table_and_layout is not None
            first_table, _ = self._first_table_and_layout
            if not first_table.header and not self.options.is_scale_known:
                check_size_line(first_table, pairs, values["rating"])
            check_outliers(values["rating"], self._extremes, self.options)
        return pairs, values

    def find_outdated_rows(self, pairs: Pairs, ratings: Array) -> Array:
        """The indices of the rows that a later rating of the same pair replaces.

        Raises if the data contradicts the inferred column roles, or if duplicates need times that are invalid.
        """
        outdated_rows = find_superseded_rows(pairs)
        layout = self.layout
        if isinstance(layout, LongLayout) and not self.skips_plausibility_checks:
            validate_guesses(layout.raw_table, layout.roles, layout.guesses, pairs, ratings, len(outdated_rows))
        if len(outdated_rows) and self._time_reader.error:
            raise self._time_reader.error
        return outdated_rows

    def log_summary(self, describe_content: Callable[[], str], dropped_clause: str = "") -> None:
        """Log the inferred schema and the content in one line; as a warning if a role was guessed or a row dropped."""
        assert self._first_table_and_layout is not None
        table, layout = self._first_table_and_layout
        skipped_counts = {f"with an empty {table.value_name}": self._empty_count, "unrated": self._unrated_count}
        skipped_text = " and ".join(f"{count:,} {reason}" for reason, count in skipped_counts.items() if count)
        clauses = [f"skipped {skipped_text}"] if skipped_text else []
        if dropped_clause:
            clauses.append(dropped_clause)
        if table.header and layout.guessed_roles:
            clauses.append(f"guessed the {' and the '.join(layout.guessed_roles)} (see {format_option('columns')})")
        level = logging.WARNING if clauses or layout.guessed_roles else logging.INFO
        if not logger.isEnabledFor(level):
            return
        details = table.notes + layout.describe_schema()
        if self._table_count > 1:
            details.append(f"{self._table_count:,} files")
        elif f"{self.name}/" in PurePath(table.name).as_posix():  # one member of a directory or archive
            details.insert(0, PurePath(table.name).name)
        summary = f"Read {self.name} ({'; '.join(details)}): {describe_content()}"
        logger.log(level, "%s.", "; ".join([summary, *clauses]))

    def _build_batch(self, builder: _BatchBuilder) -> tuple[Pairs, dict[str, Array]]:
        rating_times = self._time_reader.resolve(builder.row_count)
        served_times = self._served_time_reader.resolve(builder.row_count)
        self.context = RowMetadata.from_chunks(builder.contexts)
        # A query's result must not depend on the other rows, so its id "1.0" is left for the vocabulary to resolve.
        shortens_ids = self._read_mode != "pairs"
        user_ids, user_indices = restore_numeric_ids(*builder.user_encoder.finish(), self.name, "user", shortens_ids)
        item_ids, item_indices = restore_numeric_ids(*builder.item_encoder.finish(), self.name, "item", shortens_ids)
        pairs = Pairs(
            user_ids=user_ids,
            item_ids=item_ids,
            users=user_indices,
            items=item_indices,
            times=rating_times.times,
            time_fractions=rating_times.time_fractions,
            dated=rating_times.dated,
        )
        served_pairs = replace(pairs, times=served_times.times, time_fractions=served_times.time_fractions)
        self.served_times = served_pairs.exact_times
        return pairs, {name: column.to_array() for name, column in builder.value_columns.items()}

    def _prepare_table(self, table: RawTable) -> RawTable:
        if self._read_mode == "predictions":
            table = add_surprise_header(table)
        return self._adapt_table(drop_column_numbers(table, self.options))

    def _infer_layout(self, table: RawTable) -> Layout:
        """A single column of predictions, a matrix, or else one pair per row."""
        layout: Layout | None = (
            detect_single_column_layout(table, self.options) if self._read_mode == "predictions" else None
        )
        if self._column_request.find_fold_column(table) is not None and self.options.matrix is None:
            layout = None  # a fold column implies one pair per row
        elif layout is None:
            layout = detect_matrix_layout(table, self.options, self._read_mode)
        return layout or LongLayout.from_table(table, self.options, self._read_mode, self._column_request)

    def _iter_jobs(self) -> Generator[_ParseJob]:
        raw_tables = iter_raw_tables(
            self._source,
            self.options,
            _RATING_FILE_PATTERNS,
            lambda table: self._infer_layout(self._prepare_table(table)),
        )
        for table in map(self._prepare_table, raw_tables):
            layout = self._infer_layout(table)
            self._first_table_and_layout = self._first_table_and_layout or (table, layout)
            self.skips_plausibility_checks &= table.is_inline_records
            self._table_count += 1
            self.mode &= table.mode
            for parse_columns in table.iter_batches(layout.required_columns):
                yield partial(_parse_chunk, table.name, layout, parse_columns)

    def _iter_chunks(self) -> Iterator[_NamedChunk]:
        with closing(self._iter_jobs()) as jobs:
            yield from (job() for job in islice(jobs, 1))  # a source of one chunk starts no threads
            if (second_job := next(jobs, None)) is not None:
                yield from self._run_jobs(chain([second_job], jobs))

    def _run_jobs(self, jobs: Iterator[_ParseJob]) -> Iterator[_NamedChunk]:
        """Yield results in the order of `jobs`, with about two pending jobs per thread."""
        thread_count = min(ThreadPool(self._threads).threads, _MAX_PARSER_THREADS)
        if thread_count == 1:
            yield from (job() for job in jobs)
            return
        futures: deque[Future[_NamedChunk]] = deque()
        with ThreadPoolExecutor(thread_count, "halfstar-read") as executor:
            for job in jobs:
                futures.append(executor.submit(job))
                if len(futures) > 2 * thread_count:
                    yield futures.popleft().result()
            while futures:
                yield futures.popleft().result()


def _parse_chunk(file_name: str, layout: Layout, parse_columns: Callable[[], ColumnBatch]) -> _NamedChunk:
    return file_name, layout.parse_batch(parse_columns())


class _BatchBuilder:
    """Accumulates chunks that have the same columns."""

    def __init__(self) -> None:
        self.user_encoder = IdEncoder()
        self.item_encoder = IdEncoder()
        self.value_columns: dict[str, ArrayBuilder] = {}
        self.contexts: list[RowMetadata] = []
        self.row_count = 0

    def add_chunk(self, file_name: str, chunk: ParsedBatch) -> None:
        if not self.row_count:
            self.value_columns = {name: ArrayBuilder(column.dtype) for name, column in chunk.values.items()}
        self.contexts.append(chunk.metadata)
        if self.value_columns.keys() != chunk.values.keys() or chunk.metadata.schema_key != self.contexts[0].schema_key:
            raise HalfstarError(f"{file_name} has other columns than the files before it. Read it on its own.")
        self.row_count += len(chunk.users)
        has_integer_users, has_integer_items = chunk.has_integer_ids
        self.user_encoder.add_chunk(chunk.users, has_integer_users)
        self.item_encoder.add_chunk(chunk.items, has_integer_items)
        for name, column in chunk.values.items():
            self.value_columns[name].append(column)
