"""Reader of the Netflix Prize layout: a heading line `item:`, then one line for each user of that item."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from halfstar.data.arrow import from_numpy, from_strings, to_numpy
from halfstar.io.parsing.cells import is_number
from halfstar.io.parsing.raw_table import BatchLoaders, ColumnBatch, RawTable
from halfstar.io.readers.text.chunking import TextChunk
from halfstar.io.readers.text.delimited import DelimitedParser
from halfstar.io.readers.text.dialects import Dialect
from halfstar.utils.errors import HalfstarError

NETFLIX_PREAMBLE = re.compile(rb"\s*(?P<first_item>\d+):[ \t]*\n(?:\s*\d+:[ \t]*\n)*\s*(?P<first_row>.*)")


def read_netflix(
    name: str, first_chunk: TextChunk, remaining_chunks: Iterator[TextChunk], preamble: re.Match[bytes]
) -> RawTable:
    """Read lines of `user,rating,date` (training files), `user,date` (qualifying.txt) or `user` (probe.txt).

    `preamble` is the match of `NETFLIX_PREAMBLE` on `first_chunk`.
    """
    first_item = preamble["first_item"].decode()
    first_row = [cell.strip() for cell in preamble["first_row"].decode().split(",")][:3]
    if len(first_row) == 1 and "." in first_row[0]:
        raise HalfstarError(f"{name} is a Netflix submission, which names no users. Write predictions as CSV.")
    is_qualifying_file = len(first_row) == 2 and not is_number(first_row[1])
    header = ["user", "time"] if is_qualifying_file else ["user", "rating", "time"][: len(first_row)]
    parser = DelimitedParser(name, Dialect(",", has_quoting=False), len(first_row), len(first_row))

    def iter_batches(column_indices: Sequence[int]) -> BatchLoaders:
        current_item = first_item
        for chunk in chain([first_chunk], remaining_chunks):
            text = chunk.text
            if b" " in text or b"\t" in text:
                text = re.sub(rb"[ \t]+\n", b"\n", text)
            yield partial(_parse_chunk, parser, chunk._replace(text=text), current_item)
            if (colon_offset := text.rfind(b":\n")) >= 0:
                current_item = text[text.rfind(b"\n", 0, colon_offset) + 1 : colon_offset].decode()

    return RawTable(
        name=name,
        header=[*header, "item"],
        sample=[[*first_row, first_item]] if first_row[0] else [],
        iter_batches=iter_batches,
        has_fixed_schema=True,
        notes=["the Netflix layout"],
    )


def _parse_chunk(parser: DelimitedParser, chunk: TextChunk, initial_item: str) -> ColumnBatch:
    """Parse all columns and append the item column. `initial_item` applies to the rows above the first heading."""
    padded_text = chunk.text.replace(b":\n", b":" + b"," * (parser.column_count - 1) + b"\n")
    batch = parser.parse_chunk(chunk._replace(text=padded_text), range(parser.column_count))
    is_heading = to_numpy(pc.ends_with(batch.columns[0], ":"))
    heading_rows = np.flatnonzero(is_heading)
    heading_items = pc.utf8_rtrim(batch.columns[0].filter(from_numpy(is_heading)), ":")
    is_invalid = ~to_numpy(pc.ascii_is_decimal(pc.utf8_trim_whitespace(heading_items)))
    if is_invalid.any():
        raise batch.make_error(
            heading_rows[is_invalid.argmax()], "there is no item number before the colon. Fill it in."
        )
    run_lengths = np.diff(heading_rows, prepend=0, append=len(is_heading))
    item_indices = np.repeat(np.arange(len(run_lengths), dtype=np.int32), run_lengths)
    is_data_row = ~is_heading & np.logical_or.reduce([to_numpy(column.is_valid()) for column in batch.columns.values()])
    batch = batch.filter_rows(is_data_row)
    items = pa.concat_arrays([from_strings([initial_item]), heading_items])
    batch.columns[parser.column_count] = pa.DictionaryArray.from_arrays(from_numpy(item_indices[is_data_row]), items)
    return batch
