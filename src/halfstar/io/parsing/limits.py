"""Resource limits on input: the length of a field and the decompressed size of a file."""

from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from halfstar.data.arrow import to_numpy
from halfstar.io.parsing.cells import CellErrorFactory
from halfstar.utils.errors import HalfstarError

MAX_FIELD_LENGTH = 1 << 17  # characters; equal to the limit of Python's `csv` module
BASE_DECOMPRESSION_LIMIT = 1 << 28  # bytes, allowed at any compression ratio
MAX_COMPRESSION_RATIO = 200  # applies above `BASE_DECOMPRESSION_LIMIT`

FIELD_TOO_LONG_MESSAGE = f"a field is longer than the limit of {MAX_FIELD_LENGTH:,} characters. Shorten or remove it."


@dataclass
class DecompressionLimit:
    """Counts the decompressed bytes of one file, including nested archives, against its limit."""

    compressed_size: int  # 0 for a pipe until it has been read
    decompressed_size: int = 0

    @property
    def max_size(self) -> int:
        return max(BASE_DECOMPRESSION_LIMIT, MAX_COMPRESSION_RATIO * self.compressed_size)

    def check_bytes(self, name: str, byte_count: int) -> None:
        """Raise if `byte_count` more bytes from the file `name` would exceed `max_size`."""
        if self.decompressed_size + byte_count > self.max_size:
            raise HalfstarError(
                f"{name} unpacks to more than {MAX_COMPRESSION_RATIO} times its size, which is the limit. If "
                "you trust it, unpack it first or save it as plain CSV."
            )

    def consume_bytes(self, name: str, byte_count: int) -> None:
        """Check `byte_count` against the limit, and add it to `decompressed_size`."""
        self.check_bytes(name, byte_count)
        self.decompressed_size += byte_count


def check_field_lengths(column: pa.Array, make_cell_error: CellErrorFactory) -> None:
    """Raise if a string or binary column has a cell longer than `MAX_FIELD_LENGTH`. Other types are not checked."""
    is_text = column.type in (pa.string(), pa.large_string())
    if not is_text and column.type not in (pa.binary(), pa.large_binary()):
        return
    lengths = to_numpy(pc.binary_length(column), 0)
    if is_text and lengths.max(initial=0) > MAX_FIELD_LENGTH:  # characters are slower to count than bytes
        lengths = to_numpy(pc.utf8_length(column), 0)
    if (is_too_long := lengths > MAX_FIELD_LENGTH).any():
        raise make_cell_error(int(is_too_long.argmax()), FIELD_TOO_LONG_MESSAGE)
