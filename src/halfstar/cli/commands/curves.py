"""Show Funk SVD's error curve for each feature.

examples:
  halfstar curves ratings.csv
  halfstar curves ratings.csv --model funk:features=40 --plot curves.png
"""

from argparse import Namespace

from halfstar.api.outputs import check_file_outputs
from halfstar.cli import options
from halfstar.cli.outputs import WritersByPath, format_json, write_outputs
from halfstar.cli.parser import CommandParser
from halfstar.utils.errors import logger
lazy from halfstar.api.training import curves


def configure_parser(parser: CommandParser) -> None:
    options.add_ratings_argument(parser)
    options.add_model_option(parser, "a funk model (default: funk)", default="funk")
    parser.add_argument(
        "--feature",
        type=options.parse_positive_integer,
        default=1,
        metavar="N",
        help="the feature whose curve is shown in full (default: 1)",
    )
    parser.add_argument("--plot", metavar="FILE", help="plot the curves, as .png or .svg")
    options.add_probe_option(parser)
    options.add_report_option(parser)
    options.add_json_option(parser)
    options.add_loss_option(parser)
    options.add_seed_option(parser)
    options.add_threads_option(parser)
    options.add_read_options(parser)


def run_command(args: Namespace) -> None:
    check_file_outputs([args.ratings, args.probe], image_path=args.plot, report_path=args.report)
    feature_curves = curves(
        args.ratings,
        args.model,
        probe=args.probe,
        loss=args.loss,
        seed=args.seed,
        threads=args.threads,
        **options.get_read_options(args),
    )
    feature = min(args.feature, len(feature_curves.records))  # the feature count is known only after the fit
    if 0 < feature < args.feature:
        logger.warning("--feature %d exceeds the number of fitted features; showing feature %d.", args.feature, feature)
    writers: WritersByPath = {
        args.plot: lambda path: feature_curves.plot(path, feature),
        args.report: lambda path: feature_curves.report(path, args.command_line, feature),
    }
    with write_outputs(writers):
        print(format_json(feature_curves.to_dict()) if args.json else feature_curves.text(feature))
