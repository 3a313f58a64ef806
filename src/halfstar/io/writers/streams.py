"""Wrappers that make a standard stream write every byte, even when it is unbuffered or non-blocking."""

import io
import select
from typing import Any, BinaryIO, TextIO, cast


class BlockingWriter(io.BufferedIOBase):
    """Writes to the raw file of a text stream, and blocks until all bytes are written.

    An unbuffered Python stream drops the remainder of a short write, and a buffered one raises `BlockingIOError` on a
    full non-blocking pipe.
    """

    def __init__(self, stream: TextIO) -> None:
        stream.flush()
        self._raw_file = getattr(stream.buffer, "raw", stream.buffer)

    def write(self, data: Any) -> int:
        remainder = memoryview(data)
        byte_count = len(remainder)
        while remainder:
            written_count = self._raw_file.write(remainder)
            if written_count is None:
                select.select([], [self._raw_file], [])
            else:
                remainder = remainder[written_count:]
        return byte_count

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._raw_file.fileno()

    def isatty(self) -> bool:
        return self._raw_file.isatty()


def make_blocking_stream(stream: TextIO) -> TextIO:
    """Wrap `stream` in a `BlockingWriter`, with backslash escapes for characters that its encoding lacks."""
    writer = cast(BinaryIO, BlockingWriter(stream))
    return io.TextIOWrapper(writer, stream.encoding, "backslashreplace", write_through=True)
