"""Funk SVD with error curves."""
