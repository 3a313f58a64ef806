"""Decompressing a file and dispatching its content to a reader by magic number."""

import bz2
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from compression import zstd
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import PurePath
from typing import IO, Any

from halfstar.io.parsing.limits import DecompressionLimit
from halfstar.io.parsing.options import ReadOptions
from halfstar.io.parsing.raw_table import EmptySourceError, RawTable
from halfstar.io.readers.columnar import ARROW_FILE_MAGIC, ARROW_STREAM_MAGIC, read_arrow_ipc
from halfstar.io.readers.data_lakes import add_partition_columns, check_archive_without_tables
from halfstar.io.readers.paths import select_data_files
from halfstar.io.readers.signatures import check_supported_format
from halfstar.io.readers.text import chunking
from halfstar.io.readers.text.delimited import read_delimited
from halfstar.io.readers.text.dialects import DialectDetector
from halfstar.io.readers.text.json_records import is_json_array, read_json_array, read_json_lines
from halfstar.io.readers.text.matrix_market import MATRIX_MARKET_BANNER, read_matrix_market
from halfstar.io.readers.text.netflix import NETFLIX_PREAMBLE, read_netflix
from halfstar.utils.errors import HalfstarError, format_option
lazy from halfstar.io.readers.parquet import read_parquet
lazy from halfstar.io.readers.workbooks import read_workbook

_DECOMPRESSORS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7z": lzma.open,
    b"\x28\xb5\x2f\xfd": zstd.open,
    # Zstandard's skippable frames, one of which starts the output of pzstd.
    **{bytes([first_byte]) + b"*M\x18": zstd.open for first_byte in range(0x50, 0x60)},
}
_BINARY_MAGIC = re.compile(
    rb"\x1f\x8b|BZh(?=\d(?:1AY|\x17rE))|\xfd7z|\x28\xb5\x2f\xfd|PK\x03\x04|PK\x05\x06|PAR1(?=\x15)|ARROW1(?=\0)|\xff{4}"
    rb"|\xd0\xcf\x11\xe0|[\x50-\x5f]\*M\x18"
)
_WORKBOOK_ENTRIES = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}  # xlsx, xlsb and ods
_MAX_NESTING_DEPTH = 2
_READ_ERRORS = (
    OSError,
    EOFError,
    zlib.error,
    lzma.LZMAError,
    zstd.ZstdError,
    zipfile.BadZipFile,
    RuntimeError,
    ValueError,
)


@dataclass
class FileReader:
    """Reads one open file, including the compressed streams and archive members nested in it."""

    options: ReadOptions
    file_patterns: Sequence[str]
    validate_sheet: Callable[[RawTable], object]
    dialect_detector: DialectDetector
    file: IO[bytes]
    decompression_limit: DecompressionLimit
    advance_progress: Callable[[float], None]  # takes bytes of `file`
    reported_bytes: int = 0

    def read_tables(self, name: str, stream: IO[bytes], depth: int) -> Iterator[RawTable]:
        """Yield the tables in `stream`, which is nested in `depth` containers."""
        byte_chunks = self._iter_byte_chunks(name, stream, depth)
        prefix = next(byte_chunks, b"")
        check_supported_format(name, prefix)
        magic_match = _BINARY_MAGIC.match(prefix)
        if magic_match is None:
            if is_json_array(prefix):
                yield read_json_array(name, b"".join([prefix, *byte_chunks]), self.options.encoding)
            else:
                yield self._read_text(name, chain([prefix], byte_chunks))
            return
        if depth > _MAX_NESTING_DEPTH:
            raise HalfstarError(f"{name} is nested in more than {_MAX_NESTING_DEPTH} archives. Unpack it first.")
        if (
            depth or not self.decompression_limit.compressed_size
        ):  # buffer a nested stream or a pipe, to make it seekable
            stream = io.BytesIO(b"".join([prefix, *byte_chunks]))
            self.decompression_limit.compressed_size = self.decompression_limit.compressed_size or len(
                stream.getbuffer()
            )
        stream.seek(0)
        magic = magic_match[0]
        if magic in _DECOMPRESSORS:
            yield from self.read_tables(name, _DECOMPRESSORS[magic](stream), depth + 1)
        elif magic == b"PAR1":
            yield self._read_parquet(name, stream)
        elif magic in (ARROW_FILE_MAGIC, ARROW_STREAM_MAGIC):
            yield read_arrow_ipc(name, stream, magic, self.decompression_limit)
        elif magic.startswith(b"PK"):
            yield from self._read_zip(name, stream, depth)
        else:
            yield self._read_workbook(name, stream)

    def _read_text(self, name: str, byte_chunks: Iterator[bytes]) -> RawTable:
        chunks = chunking.iter_text_chunks(name, byte_chunks, self.options.encoding)
        first_chunk = chunking.read_first_chunk(chunks)
        if first_chunk is None:
            raise EmptySourceError(f"{name} is empty. Check how it was exported.")
        prefix = first_chunk.text[:4096]
        if 20 * prefix.count(b"\0") > len(prefix) + 100:
            raise HalfstarError(
                f"{name} is not text in a known format. If it is UTF-16 without a byte-order mark, "
                f"add {format_option('encoding', 'utf-16-le')}."
            )
        blank_line_count = first_chunk.text[: -len(first_chunk.text.lstrip())].count(b"\n")
        first_chunk = first_chunk.slice_from(first_chunk.first_line + blank_line_count)
        if re.match(rb'\s*(\[\s*|[#/`].*\s+)?\{\s*["\']', prefix):
            return read_json_lines(name, first_chunk, chunks)
        if prefix.lower().startswith(MATRIX_MARKET_BANNER):
            return read_matrix_market(name, first_chunk, chunks, self.options.matrix)
        if preamble := NETFLIX_PREAMBLE.match(first_chunk.text):
            return read_netflix(name, first_chunk, chunks, preamble)
        return read_delimited(name, first_chunk, chunks, self.dialect_detector)

    def _read_zip(self, name: str, stream: IO[bytes], depth: int) -> Iterator[RawTable]:
        with translate_read_errors(name):
            archive = zipfile.ZipFile(stream)
        entries = [entry for entry in archive.namelist() if not entry.endswith("/")]
        if _WORKBOOK_ENTRIES.intersection(entries):
            self.decompression_limit.consume_bytes(name, sum(entry.file_size for entry in archive.infolist()))
            yield self._read_workbook(name, stream)
            return
        check_archive_without_tables(name, entries)
        selected_entries = [entry for entry in entries if self.options.sheet in (entry, PurePath(entry).name)]
        if all(entry.endswith(".npy") for entry in entries):  # from numpy.savez; any entry triggers the format error
            selected_entries = entries[:1]
        if not selected_entries:
            hint = f"Choose with {format_option('sheet')}."
            selected_entries = select_data_files(name, entries, self.file_patterns, hint)

        def read_entry(entry: str) -> Iterator[RawTable]:
            with translate_read_errors(name):
                entry_stream = archive.open(entry)
            tables = self.read_tables(f"{name}/{entry}", entry_stream, depth + 1)
            return (add_partition_columns(table, entry) for table in tables)

        yield from chain_nonempty_files(map(read_entry, selected_entries))

    def _read_parquet(self, name: str, stream: IO[bytes]) -> RawTable:
        unreported_bytes = self.decompression_limit.compressed_size - self.reported_bytes
        return read_parquet(
            name, stream, self.decompression_limit, lambda fraction: self.advance_progress(fraction * unreported_bytes)
        )

    def _read_workbook(self, name: str, stream: IO[bytes]) -> RawTable:
        stream.seek(0)
        return read_workbook(name, stream.read(), self.options.sheet, self.validate_sheet)

    def _iter_byte_chunks(self, name: str, stream: IO[bytes], depth: int) -> Iterator[bytes]:
        while True:
            with translate_read_errors(name):
                chunk = stream.read(chunking.CHUNK_BYTES)
            if not chunk:
                return
            if depth:
                self.decompression_limit.consume_bytes(name, len(chunk))
            if self.file.seekable():
                self.advance_progress(self.file.tell() - self.reported_bytes)
                self.reported_bytes = self.file.tell()
            yield chunk


def chain_nonempty_files(tables_by_file: Iterable[Iterator[RawTable]]) -> Iterator[RawTable]:
    """Yield the tables of the files that have rows. If all files are empty, raise the error of the first."""
    first_error = None
    has_rows = False
    for tables in tables_by_file:
        try:
            yield from tables
            has_rows = True
        except EmptySourceError as error:
            first_error = first_error or error
    if first_error and not has_rows:
        raise first_error


@contextmanager
def translate_read_errors(name: str) -> Iterator[None]:
    """Convert I/O and decompression errors to a `HalfstarError` about the file `name`."""
    try:
        yield
    except HalfstarError:
        raise
    except _READ_ERRORS as error:
        if isinstance(error, OSError) and error.strerror:
            raise HalfstarError(f"Cannot read {name}: {error.strerror}.") from None
        raise HalfstarError(f"Cannot unpack {name} ({str(error)[:120]}). Save or download it again.") from None
