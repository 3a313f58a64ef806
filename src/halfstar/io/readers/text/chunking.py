"""Transcoding a byte stream to UTF-8 and splitting it into chunks of complete lines."""

import codecs
import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
lazy from charset_normalizer import from_bytes

from halfstar.utils.errors import HalfstarError, format_option

CHUNK_BYTES = 1 << 21
MAX_LINE_BYTES = 1 << 24

_DETECTED_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_MAX_QUOTE_LOOKBACK_LINES = 1000
_NONBLANK_LINE = re.compile(rb'[^\s,;|"].*\n')


class TextChunk(NamedTuple):
    """Consecutive lines in UTF-8, each terminated by a line feed."""

    text: bytes
    first_line: int  # 1-based line number in the file
    line_count: int

    def decode_lines(self) -> list[str]:
        """Return all lines without their terminators."""
        return self.text.decode().split("\n")[:-1]

    def decode_head(self, nonblank_count: int) -> list[str]:
        """Return the leading lines, until `nonblank_count` of them contain more than whitespace and delimiters."""
        matches = islice(_NONBLANK_LINE.finditer(self.text), nonblank_count)
        stop = max((match.end() for match in matches), default=None)
        return self.text[:stop].decode().split("\n")[:-1]

    def slice_from(self, line_number: int) -> TextChunk:
        """Return the part of the chunk that starts at `line_number`."""
        skipped_count = line_number - self.first_line
        return TextChunk(self.text.split(b"\n", skipped_count)[-1], line_number, self.line_count - skipped_count)


def iter_text_chunks(name: str, byte_chunks: Iterator[bytes], encoding: str | None) -> Iterator[TextChunk]:
    """Transcode `byte_chunks`, normalize line endings, and split at row boundaries. `encoding=None` detects it."""
    line_number = 1
    remainder = b""
    try:
        # The empty chunk at the end flushes the remainder.
        for chunk in chain(filter(None, _transcode_to_utf8(byte_chunks, encoding)), [b""]):
            text = remainder + chunk
            if b"\r" in text:
                pending_cr = b"\r" if chunk.endswith(b"\r") else b""  # may be the first half of a CRLF
                text = text.removesuffix(pending_cr).replace(b"\r\n", b"\n").replace(b"\r", b"\n") + pending_cr
            if not chunk and text and not text.endswith(b"\n"):
                text += b"\n"
            for line_offset, _ in find_long_lines(text.removesuffix(b"\r"), MAX_LINE_BYTES):
                raise HalfstarError(
                    f"{name}, line {line_number + line_offset}: the line is longer than the limit of "
                    f"{MAX_LINE_BYTES >> 20} MB. Save one rating to a row."
                )
            stop = _find_last_row_end(text) if chunk else len(text)
            text, remainder = text[:stop], text[stop:]
            if text:
                line_count = int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord("\n")))
                yield TextChunk(text.removeprefix(codecs.BOM_UTF8), line_number, line_count)
                line_number += line_count
    except UnicodeError as error:
        if isinstance(error, UnicodeDecodeError):
            line_number += remainder.count(b"\n") + error.object[: error.start].count(b"\n")
            location = f"line {line_number}"
        else:
            location = f"line {line_number} or later"
        expected = encoding or "just one of UTF-8, UTF-16 and Windows-1252"
        raise HalfstarError(
            f"{name}, {location}: this is not text in {expected}. Name its encoding with {format_option('encoding')}."
        ) from None


def read_first_chunk(chunks: Iterator[TextChunk]) -> TextChunk | None:
    """Return the first nonblank chunk, extended until it is large enough to sample; None if there is none.

    A chunk can end after a few lines, before an unbalanced quote or a very long line.
    """
    first_chunk = next((chunk for chunk in chunks if chunk.text.strip()), None)
    while first_chunk and (len(first_chunk.text) < CHUNK_BYTES // 2 or first_chunk.line_count < 2):
        if (next_chunk := next(chunks, None)) is None:
            break
        line_count = first_chunk.line_count + next_chunk.line_count
        first_chunk = TextChunk(first_chunk.text + next_chunk.text, first_chunk.first_line, line_count)
    return first_chunk


def find_long_lines(text: bytes, max_bytes: int) -> Iterator[tuple[int, bytes]]:
    """Yield the 0-based index and the content of each line longer than `max_bytes`."""
    start = 0
    counted_until = 0
    line_index = 0
    while len(text) - start > max_bytes:
        stop = text.rfind(b"\n", start, start + max_bytes + 1)
        if stop < 0:
            stop = text.index(b"\n", start) if text.rfind(b"\n") > start else len(text)
            line_index += text.count(b"\n", counted_until, start)
            counted_until = start
            yield line_index, text[start:stop]
        start = stop + 1


def _transcode_to_utf8(byte_chunks: Iterator[bytes], encoding: str | None) -> Iterator[bytes]:
    """Decode strictly with one codec. Without `encoding`, the first non-ASCII chunk determines it."""
    for chunk in byte_chunks:
        if encoding is None and chunk.isascii():  # identical in UTF-8 and Windows-1252
            yield chunk
            continue
        decoder = codecs.getincrementaldecoder(encoding or _detect_encoding(_trim_partial_line(chunk)))()
        for encoded_chunk in chain([chunk], byte_chunks):
            yield decoder.decode(encoded_chunk).encode()
        yield decoder.decode(b"", final=True).encode()


def _detect_encoding(sample: bytes) -> str:
    # chunk_size=0 disables the natural-language scoring, which ranks Windows-1252 above valid UTF-8 for some ids.
    match = from_bytes(sample, chunk_size=0, cp_isolation=_DETECTED_ENCODINGS, preemptive_behaviour=False).best()
    # If the sample is invalid in every encoding, or contradicts its BOM, decoding it as UTF-8 reports the line.
    return "utf_8" if match is None or sample.startswith(codecs.BOM_UTF8) else match.encoding


def _trim_partial_line(chunk: bytes) -> bytes:
    """Cut a full-size chunk at its last line terminator, so that it does not end inside a multibyte character."""
    if len(chunk) == CHUNK_BYTES and (stop := max(chunk.rfind(b"\n"), chunk.rfind(b"\r"))) > 0:
        return chunk[: stop + stop % 2]  # UTF-16 needs an even length
    return chunk


def _find_last_row_end(text: bytes) -> int:
    """Return the offset after the last line feed outside quotes, or after the last line feed if none is nearby."""
    last_line_end = text.rfind(b"\n") + 1
    stop = last_line_end
    quote_count = text.count(b'"', 0, stop) if b'"' in text else 0
    for _ in range(_MAX_QUOTE_LOOKBACK_LINES):
        if quote_count % 2 == 0:
            return stop or last_line_end
        start = text.rfind(b"\n", 0, stop - 1) + 1
        quote_count -= text.count(b'"', start, stop)
        stop = start
    return last_line_end
