"""The standard normal distribution from lookup tables: its CDF, its quantile function and random draws."""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from halfstar.kernels.jit import inline
from halfstar.kernels.rng import hash_counter
from halfstar.utils.arrays import Array

_MAX_Z = 8.0  # the CDF table covers -_MAX_Z to _MAX_Z
_INTERVAL_COUNT = 1024  # in the CDF and quantile tables
_SAMPLE_INDEX_BITS = 12


class NormalTables(NamedTuple):
    """Lookup tables of the standard normal distribution."""

    cdf: Array  # at evenly spaced z
    quantiles: Array  # of `(index / _INTERVAL_COUNT) ** 2 / 2`, which is densest in the tail; one padding element
    samples: Array  # equiprobable float32 values, scaled to a variance of 1


@cache
def get_normal_tables() -> NormalTables:
    """Return the lookup tables, which are built on the first call."""
    cdf = ndtr(np.linspace(-_MAX_Z, _MAX_Z, _INTERVAL_COUNT + 1))
    quantiles = np.maximum(ndtri(np.square(np.arange(_INTERVAL_COUNT + 2) / _INTERVAL_COUNT) / 2), -5.5)
    samples = ndtri((np.arange(1 << _SAMPLE_INDEX_BITS) + 0.5) / (1 << _SAMPLE_INDEX_BITS))
    return NormalTables(cdf, quantiles, (samples / samples.std()).astype(np.float32))


@inline
def _interpolate_table(table: Array, position: float) -> float:
    """Interpolate `table` linearly at the fractional index `position`."""
    index = np.uint64(np.int64(position))
    value: float = table[index] + (position - np.int64(position)) * (table[index + np.uint64(1)] - table[index])
    return value


@inline
def evaluate_cdf(cdf_table: Array, z: float) -> float:
    """Return `P(Z < z)` for a standard normal `Z`."""
    return _interpolate_table(
        cdf_table, (min(max(z, -_MAX_Z), _MAX_Z - 1e-9) + _MAX_Z) * (_INTERVAL_COUNT / (2 * _MAX_Z))
    )


@inline
def evaluate_quantile(quantile_table: Array, probability: float) -> float:
    """Return the `z` with `P(Z < z) = probability`."""
    tail_probability = max(0.5 - abs(probability - 0.5), 0.0)
    lower_quantile = _interpolate_table(quantile_table, np.sqrt(2 * tail_probability) * _INTERVAL_COUNT)
    return np.copysign(lower_quantile, probability - 0.5)  # type: ignore[no-any-return]


@inline
def sample_normal(sample_table: Array, seed: int, counter: int) -> float:
    """Return a standard normal draw determined by `seed` and `counter`."""
    return sample_table[hash_counter(seed, counter) >> np.uint64(64 - _SAMPLE_INDEX_BITS)]  # type: ignore[no-any-return]


@inline
def fill_with_normals(
    sample_table: Array, seed: int, first_counter: int, matrix: Array, row: int, sample_count: int
) -> None:
    """Fill `matrix[row, :sample_count]` with the draws for consecutive counters from `first_counter`."""
    for column in range(sample_count):
        matrix[row, column] = sample_normal(sample_table, seed, first_counter + column)
