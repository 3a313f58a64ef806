"""List the models, with their parameters and defaults.

Other commands take a model as a SPEC: name, or name:key=value,key=value.

examples:
  halfstar models
  halfstar models sgd bayes
"""

from argparse import Namespace

from halfstar.cli.parser import CommandParser
lazy from halfstar.api.models import describe_models


def configure_parser(parser: CommandParser) -> None:
    parser.add_argument("names", metavar="NAME", nargs="*", default=[], help="the models to list (default: all)")


def run_command(args: Namespace) -> None:
    print(describe_models(args.names))
    print("\nA SPEC is name or name:key=value,key=value. 'auto' adapts to the data.")
