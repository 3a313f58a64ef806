"""Errors, argument validation, arrays, threads, locks and progress reporting."""
