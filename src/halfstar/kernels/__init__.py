"""Numba kernels on plain arrays, with their compiler options and their on-disk cache."""
