"""Item-based and user-based k-nearest neighbors.

A pair's target is the entity whose neighbors are used (the item, for `item-knn`), and its group is the other one.
"""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from halfstar.estimator.model import Model
from halfstar.kernels.neighbors.knn import GROUP_BATCH_SIZE, predict_knn_block, predict_knn_pairs
from halfstar.kernels.neighbors.similarities import SimilarityMeasure
from halfstar.kernels.simd import allocate_aligned_zeros
from halfstar.kernels.sparse import CsrMatrix
from halfstar.models.neighbors.common import deserialize_csr, score_by_group, serialize_csr
from halfstar.models.neighbors.search import MAX_DENSE_CELLS_PER_RATING, find_nearest_neighbors
from halfstar.training.algorithm import BUILTIN_TAGS
from halfstar.training.baseline import Baseline, center_moments, compute_damped_means
from halfstar.training.params import param
from halfstar.training.state import State
from halfstar.training.state_validation import StateValidator, require
from halfstar.training.training_set import ITEMS, USERS, Queries, Training
from halfstar.utils.arrays import Array
from halfstar.utils.threads import ThreadPool

# Tuned, as are the parameters' defaults.
_DEFAULT_SHRINKAGE = 25.0
_DEFAULT_DAMPING = 0.1

# Limits on time and memory.
_MIN_BLOCK_NEIGHBORS = 20  # mean neighbors per target from which block scoring is faster than pairwise scoring
_MIN_BLOCK_USERS = 16  # likewise, for the users in a block
_MAX_TOTAL_NEIGHBORS = 40_000_000  # stored over all targets, unless `keep` is set
_STORED_NEIGHBOR_RANGE = 100, 2000  # per target; takes precedence over `_MAX_TOTAL_NEIGHBORS`
_BATCH_COST = 1e7  # CSR entries visited per scoring task


def _declare_neighbor_count(default: int) -> Any:
    return param(int, default=default, valid=(1, 10_000), search=(10, 200), help="maximum neighbours per prediction")


class _KNN(Model):
    """The implementation of both k-NN models. `_entity` is the entity whose rows are compared."""

    _entity: ClassVar[int]

    neighbours: int = _declare_neighbor_count(30)
    min_neighbours: int = param(int, default=1, valid=(1, 10_000), help="abstain with fewer neighbours than this")
    centre: str = param(
        str,
        default="baseline",
        valid=("baseline", "mean", "z-score", "none"),
        help="rating normalisation; all but baseline give the textbook models",
    )
    similarity: str = param(
        str,
        default="cosine",
        valid=("pearson", "cosine", "msd"),
        search=("pearson", "cosine"),
        help="measure on baseline residuals, or on co-ratings for any other centre",
    )
    shrinkage: float | None = param(
        float, default=None, valid=(0, 1e6), search=(2, 2000), help="co-rating count at which a similarity is halved"
    )
    damping: float | None = param(
        float, default=None, valid=(0, 1000), search=(0.005, 2), help="constant added to the sum of similarities"
    )
    keep: int | None = param(int, default=None, valid=(1, 10_000_000), help="neighbours stored per user or item")

    @property
    def _is_textbook(self) -> bool:
        """Whether similarities are computed on raw co-ratings, by default without shrinkage or damping."""
        return self.centre != "baseline"

    @property
    def _effective_shrinkage(self) -> float:
        if self.shrinkage is not None:
            return self.shrinkage
        return 0.0 if self._is_textbook else _DEFAULT_SHRINKAGE

    @property
    def _effective_damping(self) -> float:
        if self.damping is not None:
            return self.damping
        return 0.0 if self._is_textbook else _DEFAULT_DAMPING

    @property
    def _uses_full_norms(self) -> bool:
        """Whether a row's norm covers all its ratings rather than only the co-ratings."""
        return self.similarity == "cosine" and not self._is_textbook

    def _resolve_stored_neighbor_count(self, training: Training) -> int:
        budget = int(np.clip(_MAX_TOTAL_NEIGHBORS // training.shape[self._entity], *_STORED_NEIGHBOR_RANGE))
        return self.keep or max(self.neighbours, budget)

    def _build_measure(self, squared_norms: Array, rating_unit: float) -> SimilarityMeasure:
        """`rating_unit` is one normalized unit on the original rating scale."""
        shrinkage = self._effective_shrinkage
        subtracts_means = self._is_textbook and self.similarity == "pearson"
        # A correlation is undefined for a single co-rating, and shrinkage reduces its similarity to 0.
        min_overlap = 1 if self._is_textbook and not shrinkage and not subtracts_means else 2
        distance_unit = rating_unit if self.similarity == "msd" else 0.0
        return SimilarityMeasure(squared_norms, subtracts_means, distance_unit, shrinkage, min_overlap)

    def learn(self, training: Training) -> State:
        entity = self._entity
        workers = training.workers
        target_count = training.shape[entity]
        max_neighbors = self._resolve_stored_neighbor_count(training)
        baseline, stds = _fit_normalization(training, self.centre, entity)

        def build_similarity_input(row_entity: int) -> CsrMatrix:
            if not self._is_textbook:
                return _compute_residuals(training, baseline, row_entity)
            # Cosine depends on the zero of the original scale. The other measures are shift-invariant, and centering
            # on the middle of the scale reduces their rounding error.
            origin = 1 - training.scale.low / training.scale.unit if self.similarity == "cosine" else 3
            indptr, indices, data = training.get_csr(row_entity)
            return CsrMatrix(indptr, indices, data - np.float32(origin))

        matrix, transposed = workers.map(build_similarity_input, (entity, 1 - entity))
        squared_norms = _compute_squared_norms(matrix) if self._uses_full_norms else np.zeros(0, np.float32)
        measure = self._build_measure(squared_norms, training.scale.unit)
        neighbors = find_nearest_neighbors(
            matrix, transposed, measure, target_count, max_neighbors, True, workers, self.name
        )
        residuals = _compute_residuals(training, baseline, 1 - entity) if self._is_textbook else transposed
        arrays = serialize_csr("rated", residuals) | serialize_csr("neighbours", neighbors)
        if stds is not None:
            arrays |= {"spreads": stds, "rated_values": (residuals.data / stds[residuals.indices]).astype(np.float32)}
        settings = {"keep": max_neighbors, "shrinkage": self._effective_shrinkage, "damping": self._effective_damping}
        return State(arrays, {"size": target_count}, settings).with_baseline(baseline)

    def _get_groups_and_targets(self, pairs: Queries) -> tuple[Array, Array]:
        return (pairs.users, pairs.items) if self._entity == ITEMS else (pairs.items, pairs.users)

    def _denormalize_residuals(self, state: State, users: Array, items: Array, residuals: Array) -> Array:
        if self.centre == "z-score":
            residuals = residuals * state["spreads"][users if self._entity == USERS else items]
        return np.asarray(state.baseline.predict(users, items) + residuals)

    def estimate(self, state: State, pairs: Queries) -> Array:
        groups, targets = self._get_groups_and_targets(pairs)
        mean_residuals = predict_knn_pairs(
            groups,
            targets,
            deserialize_csr(state, "rated"),
            deserialize_csr(state, "neighbours"),
            self.neighbours,
            self.min_neighbours,
            self._effective_damping,
            np.full(int(state.numbers["size"]), np.nan, np.float32),
        )
        return self._denormalize_residuals(state, pairs.users, pairs.items, mean_residuals)

    def estimate_all(self, state: State, pairs: Queries, workers: ThreadPool) -> Array:
        groups, targets = self._get_groups_and_targets(pairs)
        pair_costs = np.diff(state["neighbours_starts"])[targets] + 20
        group_costs = np.diff(state["rated_starts"])
        return score_by_group(
            lambda rows: self.estimate(state, pairs.take(rows)), groups, pair_costs, group_costs, _BATCH_COST, workers
        )

    def block_scorer(self, state: State, items: Array) -> Callable[[Array], Array]:
        score_pairwise = super().block_scorer(state, items)
        target_count = int(state.numbers["size"])
        residuals = deserialize_csr(state, "rated")
        neighbors = deserialize_csr(state, "neighbours")
        aggregation_args = self.neighbours, self.min_neighbours, self._effective_damping

        def average_residuals(groups: Array, targets: Array) -> Array:
            # The kernel is fastest if adjacent groups have similar rating counts.
            order = np.argsort(residuals.indptr[groups + 1] - residuals.indptr[groups])
            scratch = allocate_aligned_zeros(target_count, GROUP_BATCH_SIZE)
            scratch[:] = np.nan
            means = np.empty((len(groups), len(targets)), np.float32)
            means[order] = predict_knn_block(groups[order], targets, residuals, neighbors, *aggregation_args, scratch)
            return means

        def score_users(users: Array) -> Array:
            if len(users) < _MIN_BLOCK_USERS or len(neighbors.indices) < _MIN_BLOCK_NEIGHBORS * target_count:
                return score_pairwise(users)
            means = average_residuals(users, items) if self._entity == ITEMS else average_residuals(items, users).T
            return np.ascontiguousarray(self._denormalize_residuals(state, users[:, None], items, means), np.float32)

        return score_users

    def verify(self, check: StateValidator) -> None:
        check.baseline()
        id_counts = check.users, check.items
        target_count = id_counts[self._entity]
        stored_count = check.number("size")
        require(stored_count == target_count, f"size must equal the id count, {target_count}; got {stored_count}")
        check.number("keep", least=1)
        check.rows("rated", id_counts[1 - self._entity], target_count)
        similarities = check.rows("neighbours", target_count, target_count).data
        require(((similarities >= 0) & (similarities <= 1)).all(), "neighbours_values must be between 0 and 1")
        if self.centre == "z-score":
            check.array("spreads", np.float64, target_count)

    def _estimate_memory_bytes(self, training: Training) -> float:
        co_rating_count = float(np.square(training.counts[1 - self._entity], dtype=float).sum())
        target_count = training.shape[self._entity]
        neighbors_per_target = min(self._resolve_stored_neighbor_count(training), target_count)
        neighbor_bytes = 8 * min(target_count * neighbors_per_target, co_rating_count)
        dense_table_bytes = 4 * MAX_DENSE_CELLS_PER_RATING * training.rating_count
        return 28 * training.rating_count + neighbor_bytes + max(neighbor_bytes, dense_table_bytes)


class ItemKNN(_KNN):
    """Item-based k-nearest neighbours on the residuals of the baseline.

    Predicts `baseline + sum(similarity * residual) / (sum(similarity) + damping)` over the most similar items that
    the user rated. Only positive similarities count, and each is shrunk by `(n - 1) / (n - 1 + shrinkage)` for `n`
    co-ratings. No loss is optimised. It abstains on unknown users and items, and with fewer than `min_neighbours`
    neighbours.

    See Koren (2010).
    """

    name = "item-knn"
    tags = BUILTIN_TAGS
    _entity = ITEMS

    def item_similarities(self, state: State, item: int) -> Array:
        indptr, indices, similarities = deserialize_csr(state, "neighbours")
        entries = slice(indptr[item], indptr[item + 1])
        return np.bincount(indices[entries], similarities[entries], minlength=len(indptr) - 1)


class UserKNN(_KNN):
    """User-based k-nearest neighbours on the residuals of the baseline.

    Predicts `baseline + sum(similarity * residual) / (sum(similarity) + damping)` over the most similar users who
    rated the item, with similarities as in `item-knn`. No loss is optimised. It abstains on unknown users and items,
    and with fewer than `min_neighbours` neighbours.
    """

    name = "user-knn"
    tags = BUILTIN_TAGS
    _entity = USERS

    neighbours: int = _declare_neighbor_count(60)


def _fit_normalization(training: Training, method: str, entity: int) -> tuple[Baseline, Array | None]:
    """Return the baseline to subtract and, for the method "z-score", each user's or item's standard deviation."""
    baseline = training.baseline
    if method == "baseline":
        return baseline, None
    moments = training.moments[entity]
    biases = [0 * baseline.user_biases, 0 * baseline.item_biases]
    if method != "none":
        biases[entity] = compute_damped_means(center_moments(moments, baseline.mean), 0)[0]
    baseline = baseline._replace(user_biases=biases[USERS], item_biases=biases[ITEMS])
    if method != "z-score":
        return baseline, None
    variances = center_moments(moments, baseline.mean + biases[entity][:-1])[:, 2] / np.maximum(moments[:, 0], 1)
    # Rows with constant ratings use the global variance.
    global_variance = max(center_moments(moments, baseline.mean)[:, 2].sum() / training.rating_count, 1e-9)
    return baseline, np.sqrt(np.where(variances > 1e-9, variances, global_variance))


def _compute_residuals(training: Training, baseline: Baseline, entity: int) -> CsrMatrix:
    """Return the ratings minus the baseline, as a CSR matrix with one row per user or item."""
    biases = baseline.user_biases, baseline.item_biases
    indptr, indices, normalized_ratings = training.get_csr(entity)
    residuals = (-baseline.mean - biases[1 - entity]).astype(np.float32)[indices]
    residuals += normalized_ratings
    residuals -= np.repeat(biases[entity][:-1].astype(np.float32), np.diff(indptr))
    return CsrMatrix(indptr, indices, residuals)


def _compute_squared_norms(matrix: CsrMatrix) -> Array:
    indptr, _, data = matrix
    squared_norms = np.zeros(len(indptr) - 1, np.float32)
    nonempty_rows = np.flatnonzero(np.diff(indptr))
    squared_norms[nonempty_rows] = np.add.reduceat(np.square(data), indptr[nonempty_rows])
    return squared_norms
