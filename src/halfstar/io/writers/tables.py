"""Writing Arrow tables to a file or standard output, as text, Parquet or Feather."""

import bz2
import gzip
import lzma
import sys
from collections.abc import Callable, Iterable, Iterator
from compression import zstd
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from itertools import chain
from typing import Any, BinaryIO

import pyarrow as pa
lazy from pyarrow import parquet

from halfstar.io.parsing.formulas import escape_formulas
from halfstar.io.readers.paths import PathName
from halfstar.io.writers.files import atomic_write
from halfstar.io.writers.formats import infer_table_format
from halfstar.io.writers.serialization import FormulaEscaper, serialize_delimited, serialize_netflix
from halfstar.io.writers.streams import BlockingWriter
from halfstar.utils.errors import HalfstarError

_COMPRESSORS: dict[str | None, Callable[[BinaryIO], AbstractContextManager[Any]]] = {
    None: nullcontext,
    ".gz": lambda file: gzip.GzipFile("", "wb", compresslevel=3, fileobj=file, mtime=0),
    ".bz2": lambda file: bz2.BZ2File(file, "wb"),
    ".xz": partial(lzma.LZMAFile, mode="wb", preset=1),
    ".zst": partial(zstd.ZstdFile, mode="wb", level=1),
}


def write_table(
    batches: Iterable[pa.Table],
    path: PathName | None,
    layout: str | None = None,
    mode: int = 0o666,
    formula_escaper: FormulaEscaper = escape_formulas,
) -> None:
    """Write `batches`, which have the same columns, as one file in the format of its suffix (CSV by default).

    A `path` of None or "-" writes UTF-8 to standard output. `layout="netflix"` selects the Netflix Prize layout.
    `mode` is as for `atomic_write`. `formula_escaper` applies to the strings of CSV and TSV.
    """
    format_name, compression_suffix = infer_table_format(path, layout)
    if path is None or path == "-":
        for buffer in _serialize_text(batches, format_name, sys.stdout.isatty(), formula_escaper):
            _write_stdout(buffer)
        return
    with atomic_write(path, mode) as file:
        if format_name in ("parquet", "feather"):
            _write_columnar(iter(batches), format_name, file)
            return
        with _COMPRESSORS[compression_suffix](file) as sink:
            for buffer in _serialize_text(batches, format_name, file.isatty(), formula_escaper):
                sink.write(buffer)


def _serialize_text(
    batches: Iterable[pa.Table], format_name: str, is_terminal: bool, formula_escaper: FormulaEscaper
) -> Iterator[pa.Buffer]:
    if format_name == "netflix":
        return serialize_netflix(batches)
    return serialize_delimited(batches, "\t" if format_name == "tsv" else ",", is_terminal, formula_escaper)


def _write_stdout(buffer: pa.Buffer) -> None:
    if hasattr(sys.stdout, "buffer"):
        BlockingWriter(sys.stdout).write(buffer)
    else:  # a notebook's standard output accepts only `str`
        sys.stdout.write(buffer.to_pybytes().decode())


def _write_columnar(batches: Iterator[pa.Table], format_name: str, file: BinaryIO) -> None:
    first_batch = next(batches, None)
    if first_batch is None:
        raise HalfstarError("There are no rows to write.")
    create_writer = parquet.ParquetWriter if format_name == "parquet" else pa.ipc.new_file
    with create_writer(file, first_batch.schema) as writer:
        for batch in chain([first_batch], batches):
            writer.write_table(batch.cast(first_batch.schema))
