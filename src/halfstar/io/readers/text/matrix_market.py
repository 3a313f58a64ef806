"""Reader of Matrix Market coordinate files."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain

from halfstar.io.parsing.raw_table import BatchLoaders, RawTable
from halfstar.io.readers.text.chunking import TextChunk
from halfstar.io.readers.text.delimited import DelimitedParser
from halfstar.io.readers.text.dialects import Dialect
from halfstar.utils.errors import HalfstarError

MATRIX_MARKET_BANNER = b"%%matrixmarket"

# The banner line, any comments, and the size line.
_PREAMBLE = re.compile(
    MATRIX_MARKET_BANNER
    + rb"\s+matrix\s+coordinate\s+(?P<value_type>real|double|(?:unsigned-)?integer|pattern)\s+general *\n"
    rb"(?:[ \t]*(?:%.*)?\n)*[ \t]*\d+[ \t]+\d+[ \t]+(?P<entry_count>\d{1,18})[ \t]*\n",
    re.IGNORECASE,
)


def read_matrix_market(
    name: str, first_chunk: TextChunk, remaining_chunks: Iterator[TextChunk], row_entity: str | None
) -> RawTable:
    """Read entries whose ids are the file's 1-based indices. Rows are users unless `row_entity` is "items"."""
    preamble = _PREAMBLE.match(first_chunk.text)
    if preamble is None:
        raise HalfstarError(
            f"{name}, line 1: of Matrix Market files, only 'matrix coordinate real general' and its "
            "integer and pattern forms can be read. Save a sparse matrix with symmetry='general'."
        )
    header = ["item", "user"] if row_entity == "items" else ["user", "item"]
    if preamble["value_type"].lower() != b"pattern":
        header.append("rating")
    expected_count = int(preamble["entry_count"])
    body = first_chunk.slice_from(first_chunk.first_line + preamble[0].count(b"\n"))
    parser = DelimitedParser(name, Dialect(" "), len(header), len(header))

    def iter_batches(column_indices: Sequence[int]) -> BatchLoaders:
        entry_count = 0
        for chunk in chain([body], remaining_chunks):
            entry_count += sum(1 for line in chunk.text.splitlines() if line.strip())
            yield partial(parser.parse_chunk, chunk, column_indices)
        if entry_count != expected_count:
            raise HalfstarError(
                f"{name}, line {body.first_line - 1}: {expected_count:,} entries are announced, but {entry_count:,} "
                "follow. Save or download the file again."
            )

    sample = [["1"] * len(header)] if body.line_count else []
    notes = [f"Matrix Market with {header[0]}s as rows"]
    return RawTable(
        name=name, header=header, sample=sample, iter_batches=iter_batches, has_fixed_schema=True, notes=notes
    )
