"""Compare four fast models on simulated ratings, and write a report.

It needs no network access.

example:
  halfstar demo
"""

import os
import tempfile
from argparse import Namespace
from itertools import count
from pathlib import Path

from halfstar.cli import options
from halfstar.cli.outputs import check_result_outputs, emit_result
from halfstar.cli.parser import CommandParser
from halfstar.utils.errors import logger
lazy from halfstar.api.datasets import simulate
lazy from halfstar.api.options import DEFAULT_MODELS
lazy from halfstar.api.training import evaluate


def configure_parser(parser: CommandParser) -> None:
    options.add_result_options(parser)
    options.add_seed_option(parser)
    options.add_threads_option(parser)


def run_command(args: Namespace) -> None:
    args.report = args.report or _find_unused_report_path()
    check_result_outputs(args, inputs=[])
    logger.info("The demo runs on simulated ratings. For your own: halfstar evaluate FILE")
    ratings = simulate(seed=args.seed, threads=args.threads)
    result = evaluate(
        ratings, DEFAULT_MODELS, missing=args.missing, loss=args.loss, seed=args.seed, threads=args.threads
    )
    emit_result(result, args)


def _find_unused_report_path() -> str:
    """Return a new path in the working directory or, if that is not writable, in a temporary directory."""
    directory = Path() if os.access(".", os.W_OK) else Path(tempfile.mkdtemp())
    names = ("halfstar-demo.html" if attempt == 1 else f"halfstar-demo-{attempt}.html" for attempt in count(1))
    return next(str(directory / name) for name in names if not (directory / name).exists())
