"""The entry point: command dispatch, logging, signals and exit statuses."""

import gc
import importlib
import logging
import os
import shlex
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from halfstar.api.outputs import make_standard_streams_blocking
from halfstar.cli.parser import CommandParser
from halfstar.utils.errors import (
    HalfstarError,
    escape_control_characters,
    logger,
    make_unknown_name_error,
    use_flag_syntax,
)
from halfstar.version import __version__

COMMANDS = {
    "demo": "compare models on simulated ratings, and write a report",
    "inspect": "summarize a ratings file or a model file",
    "models": "list the models and their parameters",
    "evaluate": "train models and compare them on held-out ratings",
    "split": "write the folds that evaluate would use",
    "score": "compare prediction files with the true ratings",
    "curves": "show Funk SVD's error curve for each feature",
    "calibrate": "correct predictions with an error curve",
    "tune": "search a model's hyperparameters",
    "fit": "train a model and save it",
    "update": "update a saved model with new ratings",
    "predict": "predict ratings with a saved model",
    "recommend": "list top-N recommendations for users",
    "simulate": "write simulated ratings",
}

_TERMINATION_SIGNAL_NAMES = ("SIGTERM", "SIGHUP")


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        _print_to_stderr(record.getMessage())


def start() -> int:
    """Run `main` as a process, with its streams and signals. After a signal, the status is 128 plus its number."""
    # The imports create 200,000 to 300,000 objects, and one collection over them takes a tenth of a short run.
    gc.set_threshold(500_000)
    make_standard_streams_blocking()
    with _interrupt_on_termination() as received_signals:
        status = main(sys.argv[1:])
    gc.freeze()
    return 128 + received_signals[0] if received_signals else status


@use_flag_syntax()
def main(argv: Sequence[str]) -> int:
    """Run one command and return its status: 0, 1 for a failed gate, 2 for invalid input or usage, 130 after Ctrl-C."""
    handler = _StderrHandler()
    original_level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    status = 0
    try:
        status = _dispatch_command(argv)
        sys.stdout.flush()
    except BrokenPipeError:  # the reader, such as `head`, closed the pipe early
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (HalfstarError, OSError) as error:
        _print_to_stderr(f"halfstar: {error}")
        return 2
    except MemoryError:
        _print_to_stderr("halfstar: Out of memory. Use fewer ratings, features or --threads.")
        return 2
    except KeyboardInterrupt:
        _print_to_stderr("halfstar: Interrupted.")
        return 130
    finally:
        logger.removeHandler(handler)
        logger.setLevel(original_level)
    return status


@contextmanager
def _interrupt_on_termination() -> Iterator[list[int]]:
    """Make SIGTERM and SIGHUP raise `KeyboardInterrupt`, so that temporary files are removed.

    Yields a list that collects the numbers of the signals received.
    """
    received_signals: list[int] = []

    def handle_signal(signal_number: int, _frame: object) -> None:
        received_signals.append(signal_number)
        if len(received_signals) == 1:  # a second signal often follows, and must not interrupt the cleanup
            raise KeyboardInterrupt

    # A signal that is ignored, as under nohup, stays ignored.
    handled_signals = [
        candidate
        for candidate in signal.Signals
        if candidate.name in _TERMINATION_SIGNAL_NAMES and signal.getsignal(candidate) is signal.SIG_DFL
    ]
    for handled_signal in handled_signals:
        signal.signal(handled_signal, handle_signal)
    try:
        yield received_signals
    finally:
        for handled_signal in handled_signals:
            signal.signal(handled_signal, signal.SIG_DFL)


def _print_to_stderr(message: str) -> None:
    with suppress(OSError):  # a disconnected terminal must not change the exit status
        print("\n".join(map(escape_control_characters, message.split("\n"))), file=sys.stderr)


def _dispatch_command(argv: Sequence[str]) -> int:
    if not argv or argv[0] in ("-h", "--help", "help"):
        print(_format_help())
        return 0
    command_name, *arguments = argv
    if command_name == "--version":
        print(f"halfstar {__version__}")
        return 0
    if command_name not in COMMANDS:
        raise make_unknown_name_error("command", command_name, COMMANDS)
    command = importlib.import_module(f"halfstar.cli.commands.{command_name}")
    parser = CommandParser(f"halfstar {command_name}", command.__doc__)
    command.configure_parser(parser)
    args = parser.parse_arguments(arguments)
    args.command_line = shlex.join(["halfstar", *argv])
    return command.run_command(args) or 0


def _format_help() -> str:
    # Not `align_columns`, whose module loads Arrow and NumPy.
    command_list = "\n".join(f"  {name:<11}{summary}" for name, summary in COMMANDS.items())
    return (
        "usage: halfstar COMMAND [ARGUMENTS]\n\n"
        "Predict ratings, and know how wrong the predictions are.\n\n"
        f"commands:\n{command_list}\n\n"
        "example:\n  halfstar evaluate ratings.csv --model funk --model bayes\n\n"
        "'halfstar COMMAND --help' describes a command.\n"
        "'halfstar --version' prints the version."
    )
