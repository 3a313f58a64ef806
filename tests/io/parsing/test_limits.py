import gzip
import io
import json

import numpy as np
import openpyxl
import pyarrow as pa
import pytest
from pyarrow import parquet

from halfstar.io.parsing import limits
from halfstar.io.parsing.limits import MAX_FIELD_LENGTH
from halfstar.io.readers.text.chunking import MAX_LINE_BYTES
from halfstar.io.reading import read
from halfstar.utils.errors import HalfstarError

COLUMN_NAMES = ["user", "item", "rating", "note"]
ROWS = [[f"u{index}", f"i{index}", 1 + index % 5, "fine"] for index in range(300)]  # exceeds SAMPLE_ROW_COUNT


def to_parquet(columns, **options):
    buffer = io.BytesIO()
    parquet.write_table(pa.table(columns), buffer, compression="zstd", **options)
    return buffer.getvalue()


def to_columns(rows):
    return {name: pa.array(column) for name, column in zip(COLUMN_NAMES, zip(*rows, strict=True), strict=True)}


def to_delimited_text(rows, delimiter=",", quote=""):
    return "".join(delimiter.join(f"{quote}{cell}{quote}" for cell in row) + "\n" for row in [COLUMN_NAMES, *rows])


def to_json_lines(rows, line_ending="\n"):
    return "".join(json.dumps(dict(zip(COLUMN_NAMES, row, strict=True))) + line_ending for row in rows)


def to_workbook(rows):
    workbook = openpyxl.Workbook()
    buffer = io.BytesIO()
    for row_number, row in enumerate([COLUMN_NAMES, *rows], 1):
        for column_number, cell in enumerate(row, 1):
            workbook.active.cell(row_number, column_number, cell)._value = cell  # openpyxl would truncate a long string
    workbook.save(buffer)
    return buffer.getvalue()


def to_typed_parquet(rows, item_type):
    columns = to_columns(rows)
    return to_parquet(columns | {"item": columns["item"].cast(item_type)})


TEXT_FORMATS = {
    "csv": (to_delimited_text, "line 302"),
    "quoted": (lambda rows: to_delimited_text(rows, quote='"'), "line 302"),
    "spaces": (lambda rows: to_delimited_text(rows, " "), "line 302"),
    "colons": (lambda rows: to_delimited_text(rows, "::"), "line 302"),
    "json": (to_json_lines, "line 301"),
    "json with blank lines": (lambda rows: to_json_lines(rows, "\n\n"), "line 601"),
}
FILE_FORMATS = TEXT_FORMATS | {
    "workbook": (to_workbook, "row 302"),
    "parquet": (lambda rows: to_parquet(to_columns(rows)), "row 301"),
    "parquet views": (lambda rows: to_typed_parquet(rows, pa.string_view()), "row 301"),
    "parquet categories": (lambda rows: to_typed_parquet(rows, pa.dictionary(pa.int32(), pa.string())), "row 301"),
}


@pytest.mark.parametrize("file_format", FILE_FORMATS)
def test_field_is_accepted_at_length_limit_and_rejected_above(create_file, file_format):
    serialize, location = FILE_FORMATS[file_format]
    assert len(read(create_file(serialize([*ROWS, ["u", "é" * MAX_FIELD_LENGTH, 3, "fine"]])))) == 301
    with pytest.raises(HalfstarError, match=f"{location}: a field is longer than the limit"):
        read(create_file(serialize([*ROWS, ["u", "x" * (MAX_FIELD_LENGTH + 1), 3, "fine"]])))


@pytest.mark.parametrize("file_format", TEXT_FORMATS)
def test_field_length_limit_applies_to_unused_text_column(create_file, file_format):
    serialize, location = TEXT_FORMATS[file_format]
    with pytest.raises(HalfstarError, match=f"{location}: a field is longer than the limit"):
        read(create_file(serialize([*ROWS, ["u", "i", 3, "x" * (MAX_FIELD_LENGTH + 1)]])))


@pytest.mark.parametrize("line_ending", ["", "\n", "\r\nu,i,3,fine\r\n"])
def test_line_above_byte_limit_is_rejected_for_every_line_ending(create_file, line_ending):
    with pytest.raises(HalfstarError, match="line 302: the line is longer than the limit"):
        read(create_file(to_delimited_text(ROWS) + "x" * (MAX_LINE_BYTES + 1) + line_ending))


def test_column_count_above_limit_is_rejected(create_file):
    with pytest.raises(HalfstarError, match="columns, and the limit"):
        read(create_file(b"1," * 100_001 + b"1\n"))


def make_constant_dictionary_array(text, row_count):
    return pa.DictionaryArray.from_arrays(np.zeros(row_count, np.int32), [text])


def make_parquet_with_items(items, **options):
    return to_parquet({"user": np.ones(len(items), int), "item": items, "rating": np.ones(len(items))}, **options)


def make_parquet_with_list_column(values):
    lists = pa.ListArray.from_arrays([0] * 500 + [len(values)], values)
    return to_parquet({"user": range(500), "item": range(500), "rating": [1] * 500, "tags": lists}, store_schema=False)


DECOMPRESSION_BOMBS = {
    "gzip": lambda: gzip.compress(b"\n" * 3_000_000),
    "runs": lambda: make_parquet_with_items(np.ones(300_000, int)),
    "dictionary": lambda: make_parquet_with_items(
        make_constant_dictionary_array("x" * 100_000, 5000), store_schema=False
    ),
    "categories": lambda: make_parquet_with_items(make_constant_dictionary_array("x" * 100_000, 5000)),
    "page": lambda: make_parquet_with_items(["x" * 100_000] * 100, use_dictionary=False),
    "prefixes": lambda: make_parquet_with_items(
        ["x" * 100_000] * 300, use_dictionary=False, column_encoding={"item": "DELTA_BYTE_ARRAY"}
    ),
    "list": lambda: make_parquet_with_list_column(pa.array(np.ones(1_000_000))),
    "list of strings": lambda: make_parquet_with_list_column(make_constant_dictionary_array("x" * 100_000, 5000)),
}


@pytest.mark.parametrize("bomb_name", DECOMPRESSION_BOMBS)
def test_decompression_bomb_is_rejected_before_large_allocation(create_file, monkeypatch, bomb_name):
    monkeypatch.setattr(limits, "BASE_DECOMPRESSION_LIMIT", 2_000_000)
    path = create_file(DECOMPRESSION_BOMBS[bomb_name]())
    byte_counts = [0]
    consume_bytes = limits.DecompressionLimit.consume_bytes

    def record_and_consume_bytes(self, name, byte_count):
        byte_counts.append(byte_count)
        consume_bytes(self, name, byte_count)

    monkeypatch.setattr(limits.DecompressionLimit, "consume_bytes", record_and_consume_bytes)
    with pytest.raises(HalfstarError, match=r"^\S+ unpacks to more"):
        read(path)
    assert max(byte_counts) < 3_000_000


@pytest.mark.parametrize("options", [{}, {"row_group_size": 150}, {"use_dictionary": False}])
def test_sorted_compressed_parquet_is_within_compression_ratio(create_file, monkeypatch, options):
    monkeypatch.setattr(limits, "BASE_DECOMPRESSION_LIMIT", 0)
    users, items = np.divmod(np.arange(30_000), 100)
    ratings = np.random.default_rng(0).integers(1, 6, len(users))
    columns = {
        "user": [f"user-{index}" for index in users],
        "item": items,
        "rating": ratings,
        "tags": [["a", "b"]] * 30_000,
    }
    assert read(create_file(to_parquet(columns, **options))).values.tolist() == ratings.tolist()


@pytest.mark.parametrize("source", ["part-2.csv", "part-*.csv", "."])
def test_symlink_loop_is_rejected(create_file, tmp_path, source):
    create_file("a,b,1\n", "part-1.csv")
    (tmp_path / "part-2.csv").symlink_to("part-2.csv")
    with pytest.raises(HalfstarError, match=r"Cannot read .*symbolic links"):
        read(tmp_path / source)
