"""Validating output paths before any input is read, and writing tables with the permissions of their inputs.

`halfstar --help` imports this module, so everything that loads NumPy or Arrow is imported lazily.
"""

import os
import sys
from collections.abc import Iterable, Sequence
from typing import Literal

lazy import pyarrow as pa

from halfstar.io.writers.streams import make_blocking_stream
from halfstar.utils.errors import HalfstarError, format_option
lazy from halfstar.io.readers.paths import expand_user_path
lazy from halfstar.io.writers.files import check_output
lazy from halfstar.io.writers.formats import check_report_suffix, infer_table_format
lazy from halfstar.io.writers.inputs import get_input_mode
lazy from halfstar.io.writers.tables import write_table
lazy from halfstar.reporting.plots import get_image_format
lazy from halfstar.reporting.result import Result


def make_standard_streams_blocking() -> None:
    """Replace standard output and standard error with streams that lose no data on a non-blocking pipe."""
    sys.stdout = sys.stdout and make_blocking_stream(sys.stdout)
    sys.stderr = sys.stderr and make_blocking_stream(sys.stderr)


def check_file_outputs(
    inputs: Sequence[object],
    *,
    table_paths: Sequence[str | None] = (),
    image_path: str | None = None,
    report_path: str | None = None,
) -> None:
    """Validate the optional files of a command that prints its result. An empty path requests no file.

    Raises `HalfstarError` if a path is "-", is unwritable, has an unsupported suffix, or would overwrite one of
    `inputs` or another output.
    """
    paths = [path for path in (*table_paths, image_path, report_path) if path]
    if "-" in paths:
        raise HalfstarError("The result is printed to standard output, so no other output can be -. Name a file.")
    resolved_paths = set()
    for path in paths:
        check_output(path, inputs)
        resolved_path = os.path.realpath(expand_user_path(path))
        if resolved_path in resolved_paths:
            raise HalfstarError(f"Two outputs would both be written to {path}. Use a different path for each.")
        resolved_paths.add(resolved_path)
    for table_path in table_paths:
        infer_table_format(table_path)
    if image_path:
        get_image_format(image_path)
    if report_path:
        check_report_suffix(report_path)


def check_table_output(path: str | None, inputs: Sequence[object], layout: str | None = None) -> None:
    """Validate the path and suffix of a command's only output, a table. None and "-" are standard output."""
    check_output(path, inputs)
    infer_table_format(path, layout)


def check_model_output(path: str, inputs: Sequence[object]) -> None:
    """Validate the path of a command's only output, a model file."""
    if path == "-":
        raise HalfstarError(f"A model cannot be written to standard output. Name a file for {format_option('path')}.")
    check_output(path, inputs)


def write_derived_table(
    batches: Iterable[pa.Table], path: str | None, inputs: Sequence[object], layout: str | None = None
) -> None:
    """Write `batches` as one table, with permissions no wider than those of any of `inputs`."""
    write_table(batches, path, layout, get_input_mode(*inputs))


def write_entity_errors(result: Result, entity: Literal["user", "item"], path: str) -> None:
    """Write each user's or item's errors, with permissions no wider than those of the evaluated data."""
    table = result.per_user("arrow") if entity == "user" else result.per_item("arrow")
    write_table([table], path, mode=result.table.truth.mode)
