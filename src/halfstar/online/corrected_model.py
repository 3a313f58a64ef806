"""One fitted algorithm with its filters: the fitted prediction, plus the correction learned since."""

from copy import copy

import numpy as np

from halfstar.data.vocabulary import UNKNOWN_INDEX
from halfstar.kernels.online.state import TrainingHistory
from halfstar.online.filter_bank import Corrections, FilterBank
from halfstar.online.priors import OnlinePriors
from halfstar.training.fitted_algorithm import FittedAlgorithm
from halfstar.training.training_set import ITEMS, USERS, Queries
from halfstar.utils.arrays import Array
from halfstar.utils.threads import ThreadPool


class CorrectedModel:
    """Indices beyond those of the fit are ids added later. `training_end` is the time of the last training rating."""

    def __init__(
        self, fitted: FittedAlgorithm, priors: OnlinePriors, training: TrainingHistory, training_end: float
    ) -> None:
        self.fitted = fitted
        self.priors = priors
        self.bank = FilterBank(priors, training)
        self._training_end = training_end

    def __copy__(self) -> CorrectedModel:
        """A model whose filters change independently of these."""
        duplicate = CorrectedModel.__new__(CorrectedModel)
        duplicate.__dict__ = self.__dict__ | {"bank": copy(self.bank)}
        return duplicate

    def set_priors(self, priors: OnlinePriors) -> None:
        """Replace the observation model or the limits, keeping what the filters have learned."""
        self.priors = priors
        self.bank.set_priors(priors)

    def predict_fitted_scores(self, pairs: Queries, workers: ThreadPool) -> tuple[Array, Array]:
        """The uncorrected score of any pair, and a mask of those that the algorithm estimated itself.

        Where it abstains, the score is the item's mean plus the user's components times the item's loadings.
        """
        fitted = self.fitted
        users = _mask_unknown(pairs.users, fitted.get_known_mask(USERS))
        items = _mask_unknown(pairs.items, fitted.get_known_mask(ITEMS))
        scores = fitted.predict_scores(Queries(users, items), workers)
        # The fit's time effects cover its own period. After it, the transient biases and the drifts do.
        if fitted.algorithm.uses_times and pairs.times is not None:
            is_in_training_period = pairs.times <= self._training_end
            if is_in_training_period.any():
                dated_pairs = Queries(users, items, pairs.times.astype(np.int64)).take(is_in_training_period)
                scores[is_in_training_period] = fitted.predict_scores(dated_pairs, workers)
        is_estimated = ~np.isnan(scores)
        if not is_estimated.all():
            model = self.priors.model
            users = _mask_unknown(pairs.users[~is_estimated], model.user_components)
            items = _mask_unknown(pairs.items[~is_estimated], model.item_loadings)
            products = model.user_components[users] * model.item_loadings[items, : model.user_components.shape[1]]
            scores[~is_estimated] = self.priors.item_means[items] + products.sum(axis=1)
        return scores, is_estimated

    def predict_scores(
        self, pairs: Queries, corrections: Corrections, is_known: tuple[Array, Array], workers: ThreadPool
    ) -> Array:
        """Corrected scores, NaN where the model abstains. `is_known` marks the pairs with a known user, and item."""
        scores, is_estimated = self.predict_fitted_scores(pairs, workers)
        if not is_estimated.all():
            is_covered = np.ones(len(scores), bool)
            is_new = np.zeros(len(scores), bool)
            for entity in self.fitted.algorithm.needs or (USERS, ITEMS):
                is_fitted = self.fitted.get_known_mask(entity)
                is_covered &= is_known[entity]
                is_new |= ~is_fitted[_mask_unknown((pairs.users, pairs.items)[entity], is_fitted)]
            scores[~(is_estimated | (is_covered & is_new))] = np.nan
        return np.asarray(scores + corrections.scores)

    def get_user_components(self, user_count: int) -> Array:
        """Each user's bias and full-covariance components: the fit's, plus what their filter has learned."""
        state = self.bank.state
        fitted_components = state.model.user_components
        components = fitted_components[_mask_unknown(np.arange(user_count), fitted_components)].astype(np.float64)
        updated_users = np.flatnonzero(state.users.slots[:user_count] >= 0)
        start = len(state.user_prior.transient_variances)
        columns = slice(start, start + components.shape[1])
        components[updated_users] += state.users.means[state.users.slots[updated_users], columns]
        return components


def _mask_unknown(indices: Array, table: Array) -> Array:
    """The indices as rows of a table that ends in a row for `UNKNOWN_INDEX`."""
    return np.where(indices < len(table) - 1, indices, np.int32(UNKNOWN_INDEX))
