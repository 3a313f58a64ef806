"""Train a model on all the ratings, save it, and print its expected error.

example:
  halfstar fit ratings.csv -o movies.halfstar
"""

from argparse import Namespace

from halfstar.cli import options
from halfstar.cli.outputs import format_json
from halfstar.cli.parser import CommandParser
lazy from halfstar.api.serving import FitSummary, fit_model_file


def configure_parser(parser: CommandParser) -> None:
    options.add_ratings_argument(parser)
    options.add_model_option(parser, "the model to train (default: bayes)", default="bayes")
    options.add_model_output_option(parser)
    parser.add_argument(
        "--split", help="draw the validation set like this split, such as holdout (default: the latest ratings)"
    )
    options.add_probe_option(parser)
    options.add_fallback_option(parser)
    options.add_loss_option(parser)
    options.add_json_option(parser)
    options.add_seed_option(parser)
    options.add_threads_option(parser)
    options.add_checkpoint_option(parser)
    options.add_read_options(parser, include_attributes=True)


def run_command(args: Namespace) -> None:
    def print_summary(summary: FitSummary) -> None:
        print(format_json(summary.to_dict()) if args.json else summary)

    fit_model_file(
        args.ratings,
        args.output,
        model_spec=args.model,
        fallback_spec=args.fallback,
        split_spec=args.split,
        validation_path=args.probe,
        loss=args.loss,
        seed=args.seed,
        threads=args.threads,
        checkpoint_directory=args.checkpoint,
        on_fitted=print_summary,
        **options.get_read_options(args),
    )
