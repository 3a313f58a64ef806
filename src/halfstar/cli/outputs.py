"""Printing a command's result and writing its files, so that one failed output does not prevent the others."""

import json
from argparse import Namespace
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial

from halfstar.api.outputs import check_file_outputs, write_entity_errors
from halfstar.utils.errors import HalfstarError, logger
lazy from halfstar.reporting.result import ListResult, Result

type WritersByPath = Mapping[str | None, Callable[[str], object]]


def format_json(value: object) -> str:
    return json.dumps(value, indent=2, allow_nan=False)


@contextmanager
def write_outputs(writers: WritersByPath) -> Iterator[None]:
    """Call each writer with its path, run the block that prints the result, and then raise any writer's error.

    A path of None is an output that was not requested. Files are written first, so none is lost if the reader closes
    standard output early.
    """
    written_paths = []
    error_messages = []
    for path in filter(None, writers):
        try:
            writers[path](path)
            written_paths.append(path)
        except BrokenPipeError:  # this output is a pipe that its reader closed early
            continue
        except HalfstarError as error:
            error_messages.append(str(error))
        except Exception as error:  # such as `MemoryError`; the other outputs may still succeed
            error_messages.append(f"Cannot write {path}: {error!r}.")
    try:
        yield
    except BrokenPipeError:
        if not error_messages:  # a closed pipe gives status 0, which must not hide an error
            raise
    for path in written_paths:
        logger.info("Wrote %s.", path)
    if error_messages:
        raise HalfstarError("\n".join(error_messages))


def check_result_outputs(args: Namespace, inputs: Sequence[object], predictions_path: str | None = None) -> None:
    """Validate the paths that `emit_result` will write, before any input is read."""
    check_file_outputs(inputs, table_paths=[predictions_path, args.per_user, args.per_item], report_path=args.report)


def emit_result(result: Result | ListResult, args: Namespace, predictions_path: str | None = None) -> None:
    """Write the files that the options of `add_result_options` request, and print `result`."""
    if isinstance(result, ListResult):
        with write_outputs({args.report: lambda path: result.report(path, args.command_line)}):
            print(format_json(result.to_dict()) if args.json else result.text())
        return
    writers: WritersByPath = {
        predictions_path: result.save_predictions,
        args.per_user: partial(write_entity_errors, result, "user"),
        args.per_item: partial(write_entity_errors, result, "item"),
        args.report: lambda path: result.report(path, args.command_line, args.top),
    }
    with write_outputs(writers):
        print(format_json(result.to_dict(args.top)) if args.json else result.text(args.details, args.top))
