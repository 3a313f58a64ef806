"""Train models and compare them on held-out ratings.

examples:
  halfstar evaluate ratings.csv
  halfstar evaluate ratings.csv --model funk --model sgd:features=64
  halfstar evaluate train.csv --test test.csv --model bayes --report out.html
  halfstar evaluate ratings.csv --split time:0.2 --update 1d --update instant
"""

from argparse import Namespace

from halfstar.api.options import DEFAULT_MODELS, MAX_RATINGS_FOR_BAYES
from halfstar.cli import options
from halfstar.cli.outputs import check_result_outputs, emit_result
from halfstar.cli.parser import CommandParser
lazy from halfstar.api.training import evaluate


def configure_parser(parser: CommandParser) -> None:
    options.add_ratings_argument(parser)
    default_models = f"{', '.join(DEFAULT_MODELS)} and, up to {MAX_RATINGS_FOR_BAYES:,} ratings, bayes"
    options.add_model_option(parser, f"a model to evaluate; repeatable (default: {default_models})", action="append")
    options.add_split_options(parser)
    parser.add_argument(
        "--test", metavar="FILE", help="the test set: ratings, or pairs (as in probe.txt) to hold out from RATINGS"
    )
    parser.add_argument(
        "--update",
        action="append",
        metavar="POLICY",
        help="the online update policy after a temporal split: never (default), instant, a period such as 1d, or "
        "refit:30d; repeatable",
    )
    parser.add_argument(
        "--lists", type=options.parse_positive_integer, metavar="N", help="also evaluate top-N lists over all items"
    )
    parser.add_argument(
        "--repeats", type=int, default=1, metavar="N", help="repeat N times, with different splits and model seeds"
    )
    options.add_fallback_option(parser)
    parser.add_argument(
        "--tune", type=int, default=0, metavar="N", help="tune each model inside each fold, for N trials"
    )
    parser.add_argument("--predictions", metavar="FILE", help="write every held-out rating with its predictions")
    options.add_slice_option(parser)
    options.add_result_options(parser)
    options.add_seed_option(parser)
    options.add_threads_option(parser)
    options.add_checkpoint_option(parser)
    options.add_scheduler_option(parser)
    options.add_read_options(parser, include_attributes=True)


def run_command(args: Namespace) -> None:
    check_result_outputs(args, [args.ratings, args.test, args.user_features, args.item_features], args.predictions)
    result = evaluate(
        args.ratings,
        args.model,
        args.split,
        test=args.test,
        core=args.core,
        repeats=args.repeats,
        fallback=args.fallback,
        missing=args.missing,
        loss=args.loss,
        tune=args.tune,
        update=args.update,
        lists=args.lists,
        slice=args.slice,
        seed=args.seed,
        threads=args.threads,
        checkpoint=args.checkpoint,
        scheduler=args.scheduler,
        **options.get_read_options(args),
    )
    emit_result(result, args, args.predictions)
