"""Small dense ridge regressions."""

import numpy as np

from halfstar.utils.arrays import Array


def fit_ridge(design: Array, targets: Array, sample_weights: Array, l2_penalties: Array) -> Array:
    """The coefficients that minimize the weighted squared error, with one L2 penalty for each column of `design`."""
    weighted_design = design.T * sample_weights
    return solve_normal_equations(weighted_design @ design, weighted_design @ targets, l2_penalties)


def solve_normal_equations(gram: Array, moments: Array, l2_penalties: Array | float) -> Array:
    """Solve `(gram + diag(l2_penalties)) @ coefficients = moments`."""
    return np.linalg.solve(gram + l2_penalties * np.eye(len(gram)), moments)
