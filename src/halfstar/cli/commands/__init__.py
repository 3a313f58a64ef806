"""One module for each command.

A module's docstring is the command's help. It defines `configure_parser(parser)` and `run_command(args)`, which may
return an exit status.
"""
