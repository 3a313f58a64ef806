"""The signatures of files that are not readable tables, including halfstar's model files."""

import re
from contextlib import suppress

from halfstar.io.readers.paths import PathName, expand_user_path
from halfstar.utils.errors import HalfstarError

# A zip archive whose first entry, after the 30-byte local header, is the uncompressed model.json.
_MODEL_SIGNATURE = rb'(?s)PK\x03\x04.{26}model\.json\{"format": "halfstar-model"'

_EXPORT_HINT = "Export the ratings as CSV or Parquet."
_UNPACK_HINT = "Unpack it first."
# Maps a signature to the format's description and a hint.
_UNSUPPORTED_FORMATS = {
    _MODEL_SIGNATURE: ("a halfstar model file, not a table", "Check the order of the arguments."),
    rb"MATLAB \d\.\d MAT-file": ("a MATLAB file", "Load it with scipy.io.loadmat, and give halfstar.read the matrix."),
    rb"\x80[\x02\x03][\]}c(]|\x80[\x04\x05]\x95": ("a Python pickle, which could run code when loaded", _EXPORT_HINT),
    rb"SQLite format 3\x00": ("an SQLite database", _EXPORT_HINT),
    rb"version https://git-lfs": ("a Git LFS pointer, not the data", "Fetch the data with 'git lfs pull'."),
    rb"\x93NUMPY": ("a NumPy file", "Load it with numpy.load or scipy.sparse.load_npz, and give halfstar.read that."),
    rb"\x89HDF\r\n": ("an HDF5 file", _EXPORT_HINT),
    rb"RDX\d\n|X\n\x00\x00\x00": ("an R data file", _EXPORT_HINT),
    rb"Obj\x01": ("an Avro file", _EXPORT_HINT),
    rb"ORC[\x00-\x08\n\x11]": ("an ORC file", _EXPORT_HINT),
    rb"FEA1\x00": ("a Feather file of version 1", "Save it as version 2, or as Parquet."),
    rb"%PDF-\d": ("a PDF document", _EXPORT_HINT),
    rb"(?i)\s*<(!doctype html|html)": ("a web page, not the data", "Download the raw file."),
    rb"7z\xbc\xaf": ("a 7z archive", _UNPACK_HINT),
    rb"Rar!\x1a": ("a RAR archive", _UNPACK_HINT),
    rb"(?s).{257}ustar[ \x00]": ("a tar archive", _UNPACK_HINT),
}


def check_supported_format(name: str, prefix: bytes) -> None:
    """Reject a file whose leading bytes, `prefix`, match an unsupported format."""
    for signature, (description, hint) in _UNSUPPORTED_FORMATS.items():
        if re.match(signature, prefix):
            raise HalfstarError(f"{name} is {description}. {hint}")


def is_model_file(name: PathName) -> bool:
    """Whether `name` is a regular file with the signature of a model file. A pipe is not read."""
    with suppress(OSError):
        if (path := expand_user_path(name)).is_file():
            with path.open("rb") as file:
                return re.match(_MODEL_SIGNATURE, file.read(128)) is not None
    return False
