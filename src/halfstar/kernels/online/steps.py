"""Steps on the filter of one user or item, shared by learning, retracting and predicting."""

import numpy as np

from halfstar.kernels.jit import inline
from halfstar.kernels.online.kalman import RATING_COUNT, FilterPrior, FilterStates, compute_gains, reset_filter
from halfstar.kernels.online.state import KalmanState, count_item_ratings, get_row, get_training_range
from halfstar.kernels.online.update_log import UpdateLog
from halfstar.utils.arrays import Array

EFFECT_SUM, PRIOR_MEAN = range(2)  # the rows of `FilterStates.implicit_terms`


@inline
def get_next_rating_count(state: KalmanState, slot: int) -> float:
    """A user's rating count after one more rating, as the implicit-feedback regression takes it."""
    return max(state.users.counters[slot, RATING_COUNT] + 1, state.model.min_rating_count)


@inline
def _regress_prior_mean(regression: Array, term: int, rating_count: float, effect_sum: float) -> float:
    """The prior mean of a user's term, from the number of their ratings and the summed effects of their items."""
    slope_term = regression[1, term] * np.log(rating_count)
    return regression[0, term] + slope_term + effect_sum / np.sqrt(rating_count)  # type: ignore[no-any-return]


@inline
def compute_implicit_shift(
    state: KalmanState, slot: int, term: int, rating_count: float, effect: float
) -> tuple[float, float]:
    """A user's new prior mean for a term after rating an item with this `effect`, and the shift of that term.

    The term follows its prior mean in proportion to the share of its prior variance that remains.
    """
    users, regression = state.users, state.model.implicit_regression
    index = len(state.user_prior.transient_variances) + term
    prior_mean = _regress_prior_mean(
        regression, term, rating_count, users.implicit_terms[slot, EFFECT_SUM, term] + effect
    )
    remaining_share = users.covariances[slot, index, index] / regression[2, term]
    return prior_mean, (prior_mean - users.implicit_terms[slot, PRIOR_MEAN, term]) * remaining_share


@inline
def apply_implicit_feedback(state: KalmanState, slot: int, item: int, commit: bool) -> float:
    """What the mere fact that a user rates an item adds to their prediction for it. Only `commit` keeps the shift."""
    model, users = state.model, state.users
    transient_count = len(state.user_prior.transient_variances)
    row = get_row(model.item_loadings, item)
    rating_count = get_next_rating_count(state, slot)
    correction = 0.0
    for term in range(model.implicit_effects.shape[1]):
        effect = model.implicit_effects[row, term]
        prior_mean, shift = compute_implicit_shift(state, slot, term, rating_count, effect)
        correction += shift * model.item_loadings[row, term]
        if commit:
            users.implicit_terms[slot, EFFECT_SUM, term] += effect
            users.implicit_terms[slot, PRIOR_MEAN, term] = prior_mean
            users.means[slot, transient_count + term] += shift
    return correction


@inline
def reset_user(state: KalmanState, slot: int, user: int) -> None:
    """Return a user's filter to its state after the fit."""
    model, rated_items = state.model, state.training.items
    implicit_terms = state.users.implicit_terms[slot]
    term_count = implicit_terms.shape[1]
    start, stop = get_training_range(state.training, user)
    reset_filter(state.users, state.user_prior, slot, stop - start, model.item_loadings, rated_items, start, stop)
    for term in range(term_count):
        implicit_terms[EFFECT_SUM, term] = implicit_terms[PRIOR_MEAN, term] = 0.0
    for index in range(start, stop):
        for term in range(term_count):
            implicit_terms[EFFECT_SUM, term] += model.implicit_effects[rated_items[index], term]
    rating_count = max(stop - start, model.min_rating_count)
    for term in range(term_count if stop > start else 0):
        effect_sum = implicit_terms[EFFECT_SUM, term]
        implicit_terms[PRIOR_MEAN, term] = _regress_prior_mean(
            model.implicit_regression, term, rating_count, effect_sum
        )


@inline
def reset_item(state: KalmanState, slot: int, item: int) -> None:
    """Return an item's filter to its state after the fit."""
    rating_count = count_item_ratings(state.training, item)
    reset_filter(
        state.items, state.item_prior, slot, rating_count, state.model.item_loadings, state.training.items, 0, 0
    )


@inline
def write_item_design(state: KalmanState, user: int, slot: int, design: Array) -> None:
    """Write what an item's terms multiply for this user: 1, then the user's current components at unit variance."""
    model = state.model
    transient_count = len(state.user_prior.transient_variances)
    row = get_row(model.user_components, user)
    design[0] = 1
    for k in range(1, len(design)):
        learned = state.users.means[slot, transient_count + k] if slot >= 0 else 0.0
        design[k] = (model.user_components[row, k] + learned) * model.component_scales[k]


@inline
def compute_entry_gains(
    states: FilterStates,
    prior: FilterPrior,
    slot: int,
    design: Array,
    log: UpdateLog,
    entry: int,
    entity: int,
    work: Array,
) -> float:
    """`compute_gains` for an entry of the log. Transient biases that it does not inform add to its variance."""
    uses_transients = log.uses_transients[entry, entity]
    variance = compute_gains(states, prior, slot, design, log.times[entry], uses_transients, work)
    for j in range(0 if uses_transients else len(prior.transient_variances)):
        variance += prior.transient_variances[j]
    return variance
