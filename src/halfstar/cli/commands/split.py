"""Write the folds that evaluate would use: train-0.csv, test-0.csv, and so on.

Any tool can then train on them, and score can evaluate its predictions.

examples:
  halfstar split ratings.csv -o folds
  halfstar split ratings.csv --split time:0.2 --core 5 -o latest
"""

from argparse import Namespace

from halfstar.api.options import FOLD_FORMATS
from halfstar.cli import options
from halfstar.cli.parser import CommandParser
lazy from halfstar.api.splitting import write_fold_files


def configure_parser(parser: CommandParser) -> None:
    options.add_ratings_argument(parser)
    parser.add_argument("-o", "--output", metavar="DIR", required=True, help="the output directory, created if needed")
    parser.add_argument(
        "--format", choices=FOLD_FORMATS, help="default: csv, or parquet if CSV would have to escape an id"
    )
    options.add_split_options(parser)
    parser.add_argument("--repeats", type=int, default=1, metavar="N", help="draw N different splits")
    options.add_seed_option(parser)
    options.add_threads_option(parser)
    options.add_read_options(parser)


def run_command(args: Namespace) -> None:
    write_fold_files(
        args.ratings,
        args.output,
        split_spec=args.split,
        file_format=args.format,
        core=args.core,
        repeats=args.repeats,
        seed=args.seed,
        threads=args.threads,
        **options.get_read_options(args),
    )
