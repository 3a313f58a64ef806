"""The interface of a table's layout, and the parsed batches that it produces."""

from dataclasses import dataclass, field
from typing import Literal, Protocol

import pyarrow as pa

from halfstar.io.parsing.raw_table import ColumnBatch
from halfstar.io.parsing.times import Times
from halfstar.io.schema.metadata import RowMetadata
from halfstar.io.schema.value_checks import Extremum
from halfstar.utils.arrays import Array

# "test" reads ratings if the source has any, and otherwise pairs.
type ReadMode = Literal["ratings", "test", "pairs", "predictions"]


@dataclass(frozen=True)
class ParsedBatch:
    """The ids, values and times of a `ColumnBatch`, with one entry for each user-item pair."""

    users: pa.Array
    items: pa.Array
    values: dict[str, Array]  # "rating" if there is one, and every value column of a prediction file
    has_integer_ids: tuple[bool, bool]  # whether the user ids, and the item ids, have an integer type in the source
    times: Times | None = None
    blank_count: int = 0  # rows skipped because the rating is blank
    unrated_count: int = 0  # ratings skipped because they equal the `unrated` option
    extrema: tuple[Extremum, ...] = ()  # the minimum and maximum rating
    metadata: RowMetadata = field(default_factory=RowMetadata)
    serving_times: Times | None = None  # of the predictions, if they have a column other than `times`


class Layout(Protocol):
    """How a raw table stores its values: in long format, as a matrix, or as a single column."""

    @property
    def required_columns(self) -> list[int]:
        """The indices of the columns that `parse_batch` reads."""

    @property
    def guessed_roles(self) -> list[str]:
        """The roles that neither a known name nor an option determined."""

    def describe_schema(self) -> list[str]:
        """Phrases for the log message that reports the inferred schema."""

    def parse_batch(self, batch: ColumnBatch) -> ParsedBatch:
        """Parse and validate one batch. May be called from any thread."""
