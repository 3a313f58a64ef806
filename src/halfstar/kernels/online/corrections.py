"""What the filters add to the fitted prediction: for one pair, and as factors by user and by item.

correction = drifts + user's terms @ item's loadings + implicit shift + item's terms @ user's components
"""

import numpy as np

from halfstar.kernels.jit import inline, kernel
from halfstar.kernels.online.drifts import get_item_drift, get_user_drift
from halfstar.kernels.online.kalman import FilterPrior, FilterStates, predict_correction, sum_transient_biases
from halfstar.kernels.online.state import KalmanState, get_row, get_slot
from halfstar.kernels.online.steps import (
    apply_implicit_feedback,
    compute_implicit_shift,
    get_next_rating_count,
    write_item_design,
)
from halfstar.utils.arrays import Array


@inline
def predict_pair_correction(state: KalmanState, user: int, item: int, time: float, item_design: Array) -> float:
    """`item_design` is scratch space."""
    user_slot, item_slot = get_slot(state.users, user), get_slot(state.items, item)
    correction = get_user_drift(state, user) + get_item_drift(state, item)
    if user_slot >= 0:
        loadings = state.model.item_loadings[get_row(state.model.item_loadings, item)]
        correction += predict_correction(state.users, state.user_prior, user_slot, loadings, time)
        correction += apply_implicit_feedback(state, user_slot, item, False)
    if item_slot >= 0:
        write_item_design(state, user, user_slot, item_design)
        correction += predict_correction(state.items, state.item_prior, item_slot, item_design, time)
    return correction


@kernel
def factorize_corrections(
    state: KalmanState, user_count: int, item_count: int, time: float
) -> tuple[Array, Array, Array, Array]:
    """The factors of every pair's correction at `time`.

    By user: the terms that multiply the item's loadings, the slopes that multiply its implicit effects times those
    loadings, and the item design. By item: the terms that multiply that design.
    """
    model = state.model
    user_terms = np.zeros((user_count, model.item_loadings.shape[1]))
    effect_slopes = np.zeros((user_count, model.implicit_effects.shape[1]))
    item_designs = np.zeros((user_count, model.user_components.shape[1]))
    item_terms = np.zeros((item_count, model.user_components.shape[1]))
    for user in range(user_count):
        slot = get_slot(state.users, user)
        write_item_design(state, user, slot, item_designs[user])
        user_terms[user, 0] = get_user_drift(state, user)
        if slot >= 0:
            _add_terms(state.users, state.user_prior, slot, time, user_terms[user])
            rating_count = get_next_rating_count(state, slot)
            for term in range(effect_slopes.shape[1]):  # the shift is linear in the effect
                intercept = compute_implicit_shift(state, slot, term, rating_count, 0.0)[1]
                user_terms[user, term] += intercept
                effect_slopes[user, term] = compute_implicit_shift(state, slot, term, rating_count, 1.0)[1] - intercept
    for item in range(item_count):
        slot = get_slot(state.items, item)
        item_terms[item, 0] = get_item_drift(state, item)
        if slot >= 0:
            _add_terms(state.items, state.item_prior, slot, time, item_terms[item])
    return user_terms, effect_slopes, item_designs, item_terms


@inline
def _add_terms(states: FilterStates, prior: FilterPrior, slot: int, time: float, terms: Array) -> None:
    """Add a filter's static terms to `terms`, and its transient biases to the first, which multiplies 1."""
    terms[0] += sum_transient_biases(states, prior, slot, time)
    for k in range(len(terms)):
        terms[k] += states.means[slot, len(prior.transient_variances) + k]
