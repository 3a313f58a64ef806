"""Fit an error curve on predictions of known ratings, and correct others with it.

The reported gain is cross-validated. Without --apply-to, the command only
prints the curve and that gain.

example:
  halfstar calibrate may.csv may-predicted.csv --apply-to june.csv -o fixed.csv
"""

from argparse import Namespace
from functools import partial

from halfstar.api.outputs import check_table_output
from halfstar.cli import options
from halfstar.cli.outputs import format_json, write_outputs
from halfstar.cli.parser import CommandParser
from halfstar.utils.errors import HalfstarError, logger
lazy from halfstar.api.calibration import calibrate


def configure_parser(parser: CommandParser) -> None:
    parser.add_argument("truth", metavar="TRUTH", help="the true ratings")
    parser.add_argument("predictions", metavar="PREDICTIONS", help="out-of-sample predictions of those ratings")
    parser.add_argument("--apply-to", metavar="FILE", help="other predictions of the same system, to be corrected")
    parser.add_argument("-o", "--output", metavar="FILE", help="the file for the corrected predictions")
    parser.add_argument("--model", metavar="NAME", help="the column to use, if PREDICTIONS has several models")
    parser.add_argument("--fold", type=int, metavar="N", help="the fold to use, if it has several (default: the first)")
    options.add_json_option(parser)
    options.add_loss_option(parser)
    options.add_seed_option(parser)
    options.add_threads_option(parser)
    options.add_read_options(parser)


def run_command(args: Namespace) -> None:
    if (args.apply_to is None) != (args.output is None):
        raise HalfstarError("--apply-to and -o require each other. Omit both to print only the curve.")
    if args.output == "-" and args.json:
        raise HalfstarError("--json and -o - would both write to standard output. Name a file for -o.")
    check_table_output(args.output, [args.truth, args.predictions, args.apply_to])
    calibration = calibrate(
        args.truth,
        args.predictions,
        model=args.model,
        fold=args.fold,
        loss=args.loss,
        seed=args.seed,
        threads=args.threads,
        **options.get_read_options(args),
    )
    if args.output == "-":
        logger.info("%s", calibration.verdict)
        calibration.save(args.apply_to, args.output)
        return
    with write_outputs({args.output: partial(calibration.save, args.apply_to)}):
        print(format_json(calibration.to_dict()) if args.json else calibration)
