"""Update a saved model with new ratings, without refitting it.

A changed rating replaces the old one, and repeating an update has no effect.
-o may be the input model file.

example:
  halfstar update movies.halfstar today.csv -o movies.halfstar
"""

from argparse import Namespace

from halfstar.cli import options
from halfstar.cli.parser import CommandParser
lazy from halfstar.api.serving import update_model_file


def configure_parser(parser: CommandParser) -> None:
    options.add_model_file_argument(parser)
    options.add_ratings_argument(parser)
    options.add_model_output_option(parser)
    parser.add_argument(
        "--trust-ids",
        action="store_true",
        help="accept new ids even if they look like errors, such as known ids without their leading zeros",
    )
    options.add_threads_option(parser)
    options.add_read_options(parser, include_attributes=True)


def run_command(args: Namespace) -> None:
    model, summary = update_model_file(
        args.model,
        args.ratings,
        args.output,
        trust_ids=args.trust_ids,
        threads=args.threads,
        **options.get_read_options(args),
    )
    print(f"{summary}, and saved {model.spec} as {args.output}.")
