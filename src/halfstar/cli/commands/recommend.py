"""List a user's top-N unrated items: user,rank,item,prediction.

Without --user, --ratings or --all, the list is for an anonymous user with no
ratings.

examples:
  halfstar recommend movies.halfstar --user 42 --titles movies.csv --why
  halfstar recommend movies.halfstar --ratings five.csv --among in-stock.txt
  halfstar recommend movies.halfstar --all -n 20 -o lists.parquet
"""

import shutil
import sys
from argparse import Namespace

from halfstar.api.options import DEFAULT_MIN_RATINGS, RANKINGS
from halfstar.api.outputs import check_table_output, write_derived_table
from halfstar.cli import options
from halfstar.cli.outputs import format_json
from halfstar.cli.parser import CommandParser
from halfstar.utils.errors import HalfstarError
lazy from halfstar.api.serving import stream_titled_lists
lazy from halfstar.reporting.text import render_recommendations


def configure_parser(parser: CommandParser) -> None:
    options.add_model_file_argument(parser)
    parser.add_argument("--user", metavar="ID", help="a user in the model")
    parser.add_argument(
        "--ratings",
        metavar="FILE",
        help="a new user's items and ratings, or additional ones of --user, for this list only. An export from "
        "Letterboxd, IMDb or Goodreads is matched through --titles and mapped onto the model's scale",
    )
    parser.add_argument("--all", action="store_true", help="every user in the model")
    parser.add_argument("-n", type=int, default=10, help="the number of items for each user (default: 10)")
    parser.add_argument(
        "--rank",
        choices=RANKINGS,
        default=RANKINGS[0],
        help="by the probability that the user rates the item and likes it (default), or by the predicted rating",
    )
    parser.add_argument(
        "--among",
        metavar="FILE",
        help="the candidate items: one id per line, a table of items, or a table of user and item",
    )
    parser.add_argument("--exclude", metavar="FILE", help="items to exclude, in any format of --among")
    parser.add_argument(
        "--why", action="store_true", help="add the user's rated items that contribute most to each recommendation"
    )
    parser.add_argument(
        "--titles", metavar="FILE", help="add a title column from a file such as movies.csv, movies.dat or u.item"
    )
    default_min_ratings = "{liked}, or {rating} with --rank rating".format(**DEFAULT_MIN_RATINGS)
    parser.add_argument(
        "--min-ratings",
        type=int,
        metavar="N",
        help=f"recommend only items with at least N ratings (default: {default_min_ratings}; lower on small data)",
    )
    options.add_table_output_option(parser)
    options.add_json_option(parser)
    options.add_threads_option(parser)
    options.add_read_options(parser)


def run_command(args: Namespace) -> None:
    if args.json and args.output:
        raise HalfstarError("--json and -o are mutually exclusive: --json prints the lists, and -o writes a table.")
    if args.all and (args.user is not None or args.ratings is not None):
        raise HalfstarError("--all selects every user, so it cannot be combined with --user or --ratings.")
    inputs = [args.model, args.ratings, args.titles, args.among, args.exclude]
    check_table_output(args.output, inputs)
    tables = stream_titled_lists(
        args.model,
        all_users=args.all,
        user=args.user,
        ratings_path=args.ratings,
        n=args.n,
        rank=args.rank,
        min_ratings=args.min_ratings,
        among_path=args.among,
        exclude_path=args.exclude,
        titles_path=args.titles,
        explain=args.why,
        threads=args.threads,
        **options.get_read_options(args),
    )
    if args.json:
        print(format_json([row for table in tables for row in table.to_pylist()]))
    elif args.output is None and sys.stdout.isatty():
        for table in tables:
            print(render_recommendations(table, shutil.get_terminal_size().columns))
    else:
        write_derived_table(tables, args.output, inputs)
