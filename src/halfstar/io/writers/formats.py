"""Inferring an output's format from its suffix. A suffix of a format that cannot be written is rejected."""

from pathlib import PurePath
from typing import NamedTuple

from halfstar.io.readers.paths import PathName
from halfstar.utils.errors import HalfstarError, make_unknown_name_error

_TEXT_FORMATS = {".csv": "csv", ".tsv": "tsv", ".tab": "tsv"}
_COLUMNAR_FORMATS = {
    **dict.fromkeys((".parquet", ".parq", ".pq"), "parquet"),
    **dict.fromkeys((".feather", ".arrow", ".ipc"), "feather"),
}
_COMPRESSION_SUFFIXES = (".gz", ".bz2", ".xz", ".zst")
_HTML_SUFFIXES = (".html", ".htm")
_UNSUPPORTED_SUFFIXES = (
    *(".7z", ".br", ".bz", ".bzip2", ".gzip", ".lz", ".lz4", ".lzma", ".lzo", ".snappy", ".sz", ".z", ".zstd"),
    *(".rar", ".tar", ".tbz2", ".tgz", ".txz", ".zip"),
    *(".numbers", ".ods", ".xls", ".xlsb", ".xlsm", ".xlsx"),
    *(".arff", ".json", ".jsonl", ".mtx", ".ndjson", ".psv", ".sql", ".toml", ".xml", ".yaml", ".yml"),
    *(".arrows", ".avro", ".db", ".duckdb", ".h5", ".hdf", ".hdf5", ".msgpack", ".nc", ".orc", ".sqlite", ".sqlite3"),
    *(".dta", ".fst", ".mat", ".rda", ".rdata", ".rds", ".sas7bdat", ".sav"),
    *(".halfstar", ".joblib", ".npy", ".npz", ".pickle", ".pkl", ".pt"),
    *(".doc", ".docx", ".ipynb", ".md", ".odt", ".pdf", ".pptx", ".rtf", ".tex"),
    *(".eps", ".gif", ".jpeg", ".jpg", ".png", ".svg", ".webp"),
)
# Any other suffix, such as .txt, .out or .2024, implies no format.
_KNOWN_SUFFIXES = {*_TEXT_FORMATS, *_COLUMNAR_FORMATS, *_COMPRESSION_SUFFIXES, *_HTML_SUFFIXES, *_UNSUPPORTED_SUFFIXES}


class TableFormat(NamedTuple):
    """The file format of an output table."""

    name: str  # csv, tsv, netflix, parquet or feather
    compression_suffix: str | None = None  # for text formats only


def infer_table_format(path: PathName | None, layout: str | None = None) -> TableFormat:
    """Return the format for `path` and `layout`. Commands call this early to reject an unsupported suffix."""
    if layout not in (None, "csv", "netflix"):
        raise make_unknown_name_error("layout", str(layout), ["csv", "netflix"])
    suffixes = ["", "", *(suffix.lower() for suffix in PurePath(path or "").suffixes)]
    inner_suffix, outer_suffix = suffixes[-2:]
    compression_suffix = outer_suffix if outer_suffix in _COMPRESSION_SUFFIXES else None
    format_suffix = inner_suffix if compression_suffix else outer_suffix
    if format_suffix in _COLUMNAR_FORMATS and compression_suffix is None:
        if layout == "netflix":
            raise HalfstarError(f"The Netflix layout is text, which {path} cannot hold. Name a .txt file.")
        return TableFormat(_COLUMNAR_FORMATS[format_suffix])
    if format_suffix in _KNOWN_SUFFIXES and format_suffix not in _TEXT_FORMATS:
        raise HalfstarError(
            f"Cannot write a table as a {format_suffix}{compression_suffix or ''} file. Name a .parquet or .feather "
            f"file, or a .csv or .tsv file, which may end in one of {', '.join(_COMPRESSION_SUFFIXES)}."
        )
    text_format = _TEXT_FORMATS.get(outer_suffix) or _TEXT_FORMATS.get(inner_suffix, "csv")
    return TableFormat("netflix" if layout == "netflix" else text_format, compression_suffix)


def check_report_suffix(path: PathName) -> None:
    """Reject a `path` whose suffix implies a format other than HTML."""
    suffix = PurePath(path).suffix.lower()
    if suffix in _KNOWN_SUFFIXES and suffix not in _HTML_SUFFIXES:
        raise HalfstarError(f"Cannot write a report as a {suffix} file. End its name with .html.")
