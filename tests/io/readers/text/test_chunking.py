"""Detection of the text encoding, and decoding across chunk boundaries."""

import pytest

from halfstar.io.reading import read
from halfstar.utils.errors import HalfstarError

HEADER = "user,item,rating\n"
ASCII_ROWS = "".join(f"u{index},i{index},3\n" for index in range(40))


@pytest.mark.parametrize(
    ("user", "encoding"),
    [
        # The default scoring of charset-normalizer misreads or rejects these ids.
        ("°映±本", "utf-8"),
        ("®Я±в", "utf-8-sig"),
        ("§©®°±", "cp1252"),
        ("°映±本", "utf-16"),
    ],
)
def test_encoding_is_detected_for_ids_that_are_not_words(create_file, get_rows, user, encoding):
    assert get_rows(read(create_file(f"{HEADER}{user},i,3\n".encode(encoding)))) == [(user, "i", 3)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
@pytest.mark.parametrize("padding_length", range(4))
def test_characters_may_span_chunk_boundaries(create_file, get_rows, small_chunks, encoding, padding_length):
    expected = [("u" * (1 + padding_length), "i", 3), *(("€" * 9, f"€{index}", 3) for index in range(30))]
    text = HEADER + "".join(f"{user},{item},{rating}\n" for user, item, rating in expected)
    assert get_rows(read(create_file(text.encode(encoding)))) == expected


def test_explicit_encoding_overrides_detection(create_file, get_rows):
    path = create_file(f"{HEADER}Женя,i,3\n".encode("cp1251"))
    assert get_rows(read(path, encoding="cp1251")) == [("Женя", "i", 3)]


def test_bytes_invalid_in_every_detected_encoding_are_rejected(create_file):
    with pytest.raises(HalfstarError, match=r"line 2: this is not text .* encoding="):
        read(create_file(HEADER.encode() + b"\x81,i,3\n"))


def test_invalid_byte_after_utf8_bom_is_rejected(create_file):
    content = f"{HEADER}Zoë,i,3\n".encode("utf-8-sig") + b"\xff,j,3\n"
    with pytest.raises(HalfstarError, match="line 3: this is not text"):
        read(create_file(content))


def test_encoding_change_in_later_chunk_is_rejected(create_file, small_chunks):
    content = f"{HEADER}Zoë,i,3\n{ASCII_ROWS}".encode() + "Zoë,j,3\n".encode("cp1252")
    with pytest.raises(HalfstarError, match="line 43: this is not text"):
        read(create_file(content))
