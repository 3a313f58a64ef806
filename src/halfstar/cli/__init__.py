"""The command line: it parses arguments, calls `halfstar.api` and prints the result."""
