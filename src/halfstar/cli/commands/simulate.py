"""Write simulated integer ratings, with dates and skewed activity and popularity.

example:
  halfstar simulate --ratings 1000000 --users 6000 --items 4000 -o ratings.csv
"""

from argparse import Namespace

from halfstar.api.datasets import write_simulated_ratings
from halfstar.cli import options
from halfstar.cli.parser import CommandParser


def configure_parser(parser: CommandParser) -> None:
    parser.add_argument("--ratings", type=int, default=100_000, metavar="N", help="the rating count (default: 100000)")
    parser.add_argument("--users", type=int, metavar="N", help="the user count (default: scaled to --ratings)")
    parser.add_argument("--items", type=int, metavar="N", help="the item count (default: scaled to --ratings)")
    options.add_table_output_option(parser)
    parser.add_argument("--layout", choices=["csv", "netflix"], help="netflix writes the layout of combined_data_1.txt")
    options.add_seed_option(parser)
    options.add_threads_option(parser)


def run_command(args: Namespace) -> None:
    write_simulated_ratings(
        args.output,
        rating_count=args.ratings,
        user_count=args.users,
        item_count=args.items,
        layout=args.layout,
        seed=args.seed,
        threads=args.threads,
    )
