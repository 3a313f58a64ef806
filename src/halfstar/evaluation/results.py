"""The result types of an evaluation. Errors are in the units of the ratings, and shares are in [0, 1].

Field names are internal: the JSON keys are in `reporting/serialization.py`.
"""

from dataclasses import dataclass
from typing import Any, Literal

type Interval = tuple[float, float]  # the lower and upper bound of a 95% confidence interval
type Entity = Literal["user", "item"]
type AveragingUnit = Literal["rating", "user", "item"]

AVERAGING_UNITS: tuple[AveragingUnit, ...] = ("rating", "user", "item")


@dataclass(frozen=True, kw_only=True)
class ErrorMetrics:
    mae: float
    mse: float
    rmse: float

    def get_error(self, loss: str) -> float:
        return self.mae if loss == "mae" else self.rmse


@dataclass(frozen=True, kw_only=True)
class ErrorIntervals:
    """None with fewer than two distinct ratings."""

    rmse: Interval | None = None
    mae: Interval | None = None

    def get_interval(self, loss: str) -> Interval | None:
        return self.mae if loss == "mae" else self.rmse


@dataclass(frozen=True, kw_only=True)
class EvaluationSetMetrics:
    rating_count: int
    errors: ErrorMetrics | None  # None if the set is empty


@dataclass(frozen=True, kw_only=True)
class ModelMetrics:
    """One model's metrics on the evaluation set that ranks the models."""

    name: str
    is_reference: bool
    update_policy: str
    rating_count: int
    coverage: float  # the share of all held-out ratings that the model predicted without a fallback
    errors: ErrorMetrics  # micro-averaged
    intervals: ErrorIntervals
    per_user: ErrorMetrics  # macro-averaged over users
    per_item: ErrorMetrics  # macro-averaged over items
    mean_error: float  # prediction minus rating
    large_error_share: float
    off_scale_count: int
    by_evaluation_set: dict[str, EvaluationSetMetrics]  # by `missing` strategy; an unavailable set is absent
    seconds: float | None
    selected_settings: list[dict[str, Any]]  # hyperparameters, by fold

    def get_average(self, unit: AveragingUnit) -> ErrorMetrics:
        return {"rating": self.errors, "user": self.per_user, "item": self.per_item}[unit]


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """A paired comparison of two models. `model` is the better one, unless `orient` has swapped them."""

    model: str
    other_model: str
    improvement: float  # how much lower the error, or higher the nDCG, of `model` is
    interval: Interval | None  # of `improvement`
    is_significant: bool
    better_user_share: float  # the users for whom `model` is better
    worse_user_share: float

    def involves(self, name: str) -> bool:
        return name in (self.model, self.other_model)

    def orient(self, name: str) -> Comparison:
        """The same comparison with `name`, one of its two models, as `model`."""
        if self.model == name:
            return self
        return Comparison(
            model=self.other_model,
            other_model=self.model,
            improvement=-self.improvement,
            interval=self.interval and (-self.interval[1], -self.interval[0]),
            is_significant=self.is_significant,
            better_user_share=self.worse_user_share,
            worse_user_share=self.better_user_share,
        )


@dataclass(frozen=True)
class AveragedMetric:
    """An error metric and the unit over which it is averaged, such as RMSE per user."""

    loss: str
    unit: AveragingUnit


@dataclass(frozen=True, kw_only=True)
class RankReversal:
    """Two models that `metric` orders opposite to the ranking."""

    metric: AveragedMetric
    better_model: str
    worse_model: str


@dataclass(frozen=True, kw_only=True)
class MetricAgreement:
    ranking_metric: AveragedMetric
    ranks: dict[AveragedMetric, dict[str, int]]  # from 1, by model name; tied models share a rank
    reversals: list[RankReversal]


@dataclass(frozen=True, kw_only=True)
class SliceMetrics:
    mae: float
    rmse: float
    mean_error: float
    squared_error_share: float  # of the model's total squared error

    def get_error(self, loss: str) -> float:
        return self.mae if loss == "mae" else self.rmse


@dataclass(frozen=True, kw_only=True)
class Slice:
    """One group of a built-in partition of the ratings."""

    label: str
    rating_count: int
    rating_share: float
    models: dict[str, SliceMetrics]


@dataclass(frozen=True, kw_only=True)
class BuiltInSlices:
    has_training_counts: bool  # if false, activity and popularity count the held-out ratings
    cold_start: list[Slice] | None  # None without training counts
    user_activity: list[Slice]
    item_popularity: list[Slice]
    true_rating: list[Slice]


@dataclass(frozen=True, kw_only=True)
class Timeline:
    by_period: list[Slice]
    by_history_length: list[Slice]  # by the number of the user's earlier ratings


@dataclass(frozen=True, kw_only=True)
class ColumnSliceMetrics:
    """Only `coverage` is defined if no rating of the slice is in the evaluation set."""

    coverage: float
    errors: ErrorMetrics | None = None
    mean_error: float | None = None
    intervals: ErrorIntervals = ErrorIntervals()

    def get_error(self, loss: str) -> float | None:
        return None if self.errors is None else self.errors.get_error(loss)


@dataclass(frozen=True, kw_only=True)
class ColumnSlice:
    """The ratings that have one value in a column requested with `slice`."""

    column: str
    label: str
    rating_count: int
    rating_share: float
    models: dict[str, ColumnSliceMetrics]
    comparisons: list[Comparison]  # of the overall best model with each other model


@dataclass(frozen=True, kw_only=True)
class EntityError:
    """The error of one user or item."""

    id: int | str
    rating_count: int
    error: float


@dataclass(frozen=True, kw_only=True)
class ErrorDistribution:
    """The distribution of one model's per-user or per-item errors."""

    percentiles: dict[int, float]
    worst_entities: list[EntityError]


@dataclass(frozen=True, kw_only=True)
class FoldErrors:
    """Each list has an entry for each nonempty fold."""

    fold_indices: list[int]
    rating_counts: list[int]
    errors: dict[str, dict[str, list[float]]]  # by model name and loss


@dataclass(frozen=True, kw_only=True)
class TopPredictionMetrics:
    errors: ErrorMetrics
    precision: float | None
    ndcg: float | None
    concordance: float | None


@dataclass(frozen=True, kw_only=True)
class TopPredictions:
    """Metrics on the `list_length` held-out items of each user with the highest predictions."""

    list_length: int
    min_liked_rating: float
    list_count: int
    models: dict[str, TopPredictionMetrics]


@dataclass(frozen=True, kw_only=True)
class ListMetrics:
    """The metrics of one model's top-N lists over the whole catalogue."""

    name: str
    is_reference: bool
    ndcg: float
    ndcg_interval: Interval | None
    recall: float
    precision: float
    disliked_share: float | None  # of the listed items that have a held-out rating
    distinct_item_count: int
    list_count: int


@dataclass(frozen=True, kw_only=True)
class CalibrationGain:
    before: ErrorMetrics
    after: ErrorMetrics
    comparison: Comparison  # its `improvement` is the error before calibration minus the error after
