"""Predict a rating for each pair of user and item, in input order.

Writes user,item,prediction,source, where source is model or fallback.

examples:
  halfstar predict movies.halfstar pairs.csv --interval 0.9 -o out.csv
  halfstar predict movies.halfstar qualifying.txt --layout netflix -o out.txt
"""

from argparse import Namespace

from halfstar.cli import options
from halfstar.cli.parser import CommandParser
lazy from halfstar.api.serving import write_predictions


def configure_parser(parser: CommandParser) -> None:
    options.add_model_file_argument(parser)
    parser.add_argument(
        "pairs", metavar="PAIRS", nargs="+", help="files of users, items and optional times, or - for standard input"
    )
    options.add_table_output_option(parser)
    parser.add_argument(
        "--interval", type=float, metavar="LEVEL", help="add a prediction interval with this coverage, such as 0.9"
    )
    parser.add_argument("--layout", choices=["csv", "netflix"], help="netflix writes a Netflix Prize submission")
    options.add_threads_option(parser)
    options.add_read_options(parser)


def run_command(args: Namespace) -> None:
    write_predictions(
        args.model,
        args.pairs,
        args.output,
        interval_level=args.interval,
        layout=args.layout,
        threads=args.threads,
        **options.get_read_options(args),
    )
