"""Operations on rating files that need no model: profiling and simulation."""

from collections.abc import Sequence
from typing import Any, Unpack

from halfstar.api.outputs import check_table_output
from halfstar.utils.errors import logger
lazy from halfstar.data.profile import profile_ratings
lazy from halfstar.data.simulation import simulate
lazy from halfstar.io.arguments import ReadKeywords
lazy from halfstar.io.readers.signatures import is_model_file
lazy from halfstar.io.reading import read
lazy from halfstar.io.writers.ratings import iter_rating_tables
lazy from halfstar.io.writers.tables import write_table

__all__ = ["is_model_file", "profile_rating_files", "simulate", "write_simulated_ratings"]


def profile_rating_files(
    rating_paths: Sequence[str], *, threads: int | None, **read_options: Unpack[ReadKeywords]
) -> dict[str, Any]:
    """Return the counts, density, histogram and date range of the ratings, as JSON-serializable values."""
    return profile_ratings(read(rating_paths, threads=threads, **read_options))


def write_simulated_ratings(
    output_path: str | None,
    *,
    rating_count: int,
    user_count: int | None,
    item_count: int | None,
    layout: str | None,
    seed: int,
    threads: int | None,
) -> None:
    """Write the result of `simulate` as a table. An `output_path` of None or "-" is standard output."""
    check_table_output(output_path, [], layout)
    ratings = simulate(rating_count, user_count, item_count, seed=seed, threads=threads)
    write_table(iter_rating_tables(ratings, by_item=layout == "netflix"), output_path, layout)
    logger.info("Wrote %s simulated ratings.", f"{len(ratings):,}")
