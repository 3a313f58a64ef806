"""Arguments that several commands share."""

from argparse import ArgumentTypeError, Namespace
from typing import Any, cast

from halfstar.cli.parser import CommandParser
lazy from halfstar.api.options import DEFAULT_TOP_COUNT, MISSING_STRATEGIES, TIME_UNITS, ReadKeywords


def parse_positive_integer(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"must be an integer of 1 or more; got {text!r}")
    return int(text)


def add_ratings_argument(parser: CommandParser) -> None:
    parser.add_argument(
        "ratings",
        metavar="RATINGS",
        nargs="+",
        help="files, a directory, a named data set such as ml-1m, or - for standard input",
    )


def add_model_file_argument(parser: CommandParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a file written by 'halfstar fit' or 'halfstar update'")


def add_model_option(parser: CommandParser, description: str, **keywords: Any) -> None:
    help_text = f"{description}. SPEC is name or name:key=value,key=value; see 'halfstar models'"
    parser.add_argument("--model", metavar="SPEC", help=help_text, **keywords)


def add_split_options(parser: CommandParser) -> None:
    parser.add_argument(
        "--split",
        help="kfold:5 (default), holdout:0.2, time:0.2, time:30d, time:2024-01-31, last:1, per-user:5, per-user:20%%, "
        "users:0.2, items:0.2, column:NAME, loo or loo:1000",
    )
    parser.add_argument(
        "--core",
        type=parse_positive_integer,
        metavar="K",
        help="k-core filter: first drop users and items until each has at least K ratings",
    )


def add_table_output_option(parser: CommandParser) -> None:
    parser.add_argument(
        "-o", "--output", metavar="FILE", help=".csv, .tsv, .csv.gz, .parquet, .feather and more (default: print CSV)"
    )


def add_model_output_option(parser: CommandParser) -> None:
    parser.add_argument("-o", "--output", required=True, metavar="MODEL", help="the model file to write")


def add_fallback_option(parser: CommandParser) -> None:
    parser.add_argument(
        "--fallback", default="bias", metavar="SPEC", help="the model that replaces missing predictions (default: bias)"
    )


def add_probe_option(parser: CommandParser) -> None:
    parser.add_argument(
        "--probe",
        metavar="FILE",
        help="the validation set: ratings, or pairs (as in probe.txt) to hold out from RATINGS",
    )


def add_json_option(parser: CommandParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")


def add_report_option(parser: CommandParser) -> None:
    parser.add_argument("--report", metavar="FILE.html", help="also write a self-contained HTML report")


def add_seed_option(parser: CommandParser) -> None:
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="the random seed (default: 0)")


def add_threads_option(parser: CommandParser) -> None:
    parser.add_argument(
        "--threads", type=int, metavar="N", help="the thread count, which does not affect results (default: all cores)"
    )


def add_loss_option(parser: CommandParser) -> None:
    parser.add_argument(
        "--loss", choices=["rmse", "mae"], default="rmse", help="the error metric to minimize (default: rmse)"
    )


def add_checkpoint_option(parser: CommandParser) -> None:
    parser.add_argument(
        "--checkpoint", metavar="DIR", help="save progress in this directory, so that the same command resumes"
    )


def add_scheduler_option(parser: CommandParser) -> None:
    parser.add_argument("--scheduler", metavar="ADDRESS", help="distribute the work over this Dask cluster")


def add_slice_option(parser: CommandParser) -> None:
    parser.add_argument(
        "--slice", action="append", metavar="COLUMN", help="group the errors by a column or attribute; repeatable"
    )


def add_result_options(parser: CommandParser) -> None:
    """Add the options of the commands that print an evaluation: `evaluate`, `score` and `demo`."""
    add_json_option(parser)
    add_report_option(parser)
    add_loss_option(parser)
    parser.add_argument(
        "--missing",
        choices=MISSING_STRATEGIES,
        help="rank models on all ratings, with the fallback replacing missing predictions (the default, given "
        "training ratings), or on those that every model predicted",
    )
    parser.add_argument("--details", action="store_true", help="also print error distributions, slices and more")
    parser.add_argument(
        "--top",
        type=parse_positive_integer,
        default=DEFAULT_TOP_COUNT,
        metavar="N",
        help=f"evaluate each user's N highest predictions of held-out items (default: {DEFAULT_TOP_COUNT})",
    )
    parser.add_argument("--per-user", metavar="FILE", help="write each user's errors")
    parser.add_argument("--per-item", metavar="FILE", help="write each item's errors")


def add_read_options(parser: CommandParser, include_attributes: bool = False) -> None:
    """Add the options that override schema inference and, with `include_attributes`, the attribute tables."""
    add_argument = parser.add_section("reading files (rarely needed)")
    add_argument(
        "--columns",
        metavar="USER,ITEM,RATING[,TIME]",
        help="by name, or by position from 1; or by role, as in prediction=NAME",
    )
    add_argument("--matrix", choices=["users", "items"], help="what the rows of a rating matrix represent")
    add_argument("--unrated", metavar="VALUE", help="the value of a missing rating, such as 99 or 0; or none")
    add_argument("--scale", metavar="LOW,HIGH", help="the rating scale (default: the minimum and maximum rating)")
    add_argument("--sheet", metavar="NAME", help="the sheet of a workbook, or the member of a zip archive")
    add_argument("--encoding", metavar="NAME", help="the text encoding, if not UTF-8, UTF-16 or Windows-1252")
    add_argument("--day-first", action="store_const", const=True, help="01/02/2024 is 1 February")
    add_argument("--month-first", action="store_const", const=False, dest="day_first", help="01/02/2024 is 2 January")
    add_argument("--year-first", action="store_const", const=True, help="24-03-01 is 1 March 2024")
    add_argument("--time-unit", metavar="UNIT", help=f"the unit of numeric times: {', '.join(TIME_UNITS)}")
    add_argument("--column-numbers", choices=["header", "data"], help="how to interpret a first line of 0,1,2")
    if include_attributes:
        add_argument("--user-features", metavar="FILE", help="a table of user attributes, such as u.user")
        add_argument("--item-features", metavar="FILE", help="a table of item attributes, such as movies.csv")


def get_read_options(args: Namespace) -> ReadKeywords:
    """Return the keywords for `halfstar.read` that the command line sets."""
    values = {name: getattr(args, name, None) for name in ReadKeywords.__annotations__}
    return cast(ReadKeywords, {name: value for name, value in values.items() if value is not None})
