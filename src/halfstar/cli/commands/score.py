"""Compare prediction files with the true ratings, and rank the systems.

Files are joined on user and item, in any order. A blank, NaN or absent
prediction is an abstention. With --train, a fallback model replaces those;
without it, systems are ranked on the ratings that all of them predicted.

examples:
  halfstar score truth.csv live.csv new.csv --train train.csv
  halfstar score predictions.csv     (a rating column and one for each model)
  halfstar score truth.csv live.csv new.csv --slice country --gate new
  halfstar score truth.csv top.csv --lists 10 --train train.csv
"""

from argparse import Namespace
from contextlib import suppress

from halfstar.api.options import DEFAULT_MARGIN
from halfstar.cli import options
from halfstar.cli.outputs import check_result_outputs, emit_result
from halfstar.cli.parser import CommandParser
from halfstar.utils.errors import HalfstarError
lazy from halfstar.api.scoring import score
lazy from halfstar.reporting.result import Result


def configure_parser(parser: CommandParser) -> None:
    parser.add_argument("truth", metavar="TRUTH", help="the true ratings")
    parser.add_argument(
        "predictions", metavar="PREDICTIONS", nargs="*", default=[], help="files of user, item and prediction"
    )
    parser.add_argument("--train", metavar="FILE", help="training ratings, for the fallback and the bias reference")
    parser.add_argument(
        "--lists",
        type=options.parse_positive_integer,
        metavar="N",
        help="evaluate top-N lists, from files of user, item and rank or score",
    )
    options.add_slice_option(parser)
    parser.add_argument("--weight", metavar="COLUMN", help="sample weights, such as inverse propensities")
    parser.add_argument(
        "--gate", metavar="NAME", help="exit 1 unless this model passes a non-inferiority test against every other"
    )
    parser.add_argument(
        "--margin",
        type=float,
        metavar="SHARE",
        help=f"the non-inferiority margin of --gate, as a fraction of the other error (default: {DEFAULT_MARGIN})",
    )
    parser.add_argument(
        "--backtest", action="store_true", help="include predictions that were served after their ratings"
    )
    options.add_fallback_option(parser)
    options.add_result_options(parser)
    options.add_seed_option(parser)
    options.add_threads_option(parser)
    options.add_read_options(parser, include_attributes=True)


def run_command(args: Namespace) -> int:
    if args.lists and (args.per_user or args.per_item):
        raise HalfstarError("Top-N lists have no errors to write, so --lists excludes --per-user and --per-item.")
    if args.margin is not None and args.gate is None:
        raise HalfstarError("--margin requires --gate NAME.")
    check_result_outputs(args, [args.truth, args.predictions, args.train, args.user_features, args.item_features])
    result = score(
        args.truth,
        args.predictions or None,
        train=args.train,
        fallback=args.fallback,
        missing=args.missing,
        loss=args.loss,
        lists=args.lists,
        slice=args.slice,
        weight=args.weight,
        gate=args.gate,
        margin=DEFAULT_MARGIN if args.margin is None else args.margin,
        backtest=args.backtest,
        seed=args.seed,
        threads=args.threads,
        **options.get_read_options(args),
    )
    with suppress(BrokenPipeError):  # a closed pipe must not turn a failed gate into status 0
        emit_result(result, args)
    return int(isinstance(result, Result) and result.passed is False)
