"""Search a model's hyperparameters on a validation set, and print the best SPEC.

Parameters that --model sets stay fixed. After an interruption, the same
command resumes.

example:
  halfstar tune ratings.csv --model sgd --trials 60
"""

from argparse import Namespace

from halfstar.api.options import DEFAULT_SPLIT, DEFAULT_TRIAL_COUNT
from halfstar.cli import options
from halfstar.cli.outputs import format_json
from halfstar.cli.parser import CommandParser
from halfstar.utils.errors import logger
lazy from halfstar.api.training import ensure_tuning_cache_directory, tune


def configure_parser(parser: CommandParser) -> None:
    options.add_ratings_argument(parser)
    options.add_model_option(parser, "the model to tune", required=True)
    parser.add_argument(
        "--trials", type=int, metavar="N", help=f"the trial count (default: {DEFAULT_TRIAL_COUNT}, without --seconds)"
    )
    parser.add_argument("--seconds", type=float, metavar="N", help="the time limit, after which no trial starts")
    parser.add_argument(
        "--split", default=DEFAULT_SPLIT, help="draw the validation set like this split, such as time:0.2"
    )
    options.add_loss_option(parser)
    options.add_json_option(parser)
    options.add_seed_option(parser)
    options.add_threads_option(parser)
    options.add_checkpoint_option(parser)
    options.add_scheduler_option(parser)
    options.add_read_options(parser, include_attributes=True)


def run_command(args: Namespace) -> None:
    tuning = tune(
        args.ratings,
        args.model,
        args.trials,
        args.seconds,
        split=args.split,
        loss=args.loss,
        seed=args.seed,
        threads=args.threads,
        checkpoint=args.checkpoint or ensure_tuning_cache_directory(),
        scheduler=args.scheduler,
        **options.get_read_options(args),
    )
    untuned_trial = tuning.trials[0]
    logger.info(
        "Best of %d trials: validation %s %.4f, against %.4f untuned.",
        len(tuning.trials),
        tuning.loss.upper(),
        tuning.best.probe,
        untuned_trial.probe,
    )
    logger.info(
        "On held-out ratings not used for selection: %.4f, against %.4f.", tuning.best.check, untuned_trial.check
    )
    for name, bound in tuning.edges.items():
        logger.warning(
            "%s=%g is at the %s end of its search range; try a value outside it.", name, tuning.params[name], bound
        )
    print(format_json(tuning.to_dict()) if args.json else tuning.spec)
