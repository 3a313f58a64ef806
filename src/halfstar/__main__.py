"""`python -m halfstar`."""

from halfstar.cli.app import start

raise SystemExit(start())
