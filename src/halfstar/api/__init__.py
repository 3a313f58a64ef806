"""The public functions, and the file-based operations behind each command."""
