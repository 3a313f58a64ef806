"""Stable sorting of non-negative integer keys. This module does not import Numba."""

import numpy as np

from halfstar.utils.arrays import Array

_CHUNK_SIZE = 1 << 16


def sort_keys(keys: Array) -> Array:
    """Stably sort non-negative int64 `keys` in place, and return the original index of each sorted key.

    If it fits, each key's index is packed into its low bits, so one sort gives both results without copying `keys`.
    """
    index_bits = len(keys).bit_length()
    if int(keys.max(initial=0)).bit_length() + index_bits > 63:
        order = np.argsort(keys, kind="stable")
        keys[:] = keys[order]
        return order
    for start in range(0, len(keys), _CHUNK_SIZE):
        chunk = keys[start : start + _CHUNK_SIZE]
        chunk <<= index_bits
        chunk |= np.arange(start, start + len(chunk))
    keys.sort()
    order = np.empty(len(keys), np.int32 if index_bits < 32 else np.int64)
    np.bitwise_and(keys, (1 << index_bits) - 1, out=order, casting="unsafe")
    keys >>= index_bits
    return order


def argsort_keys(keys: Array) -> Array:
    """Return `np.argsort(keys, kind="stable")` for non-negative integers, several times faster than NumPy."""
    return sort_keys(keys.astype(np.int64))
