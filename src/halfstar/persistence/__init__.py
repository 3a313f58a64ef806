"""Model files: the archive, and a module for each format with its keys as literals."""
