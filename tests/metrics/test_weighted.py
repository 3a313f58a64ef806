import numpy as np
import pytest

from halfstar.data.id_encoding import encode_id_column
from halfstar.data.ratings import Ratings
from halfstar.evaluation.comparison import compare_models, compute_error_intervals
from halfstar.evaluation.evaluation_set import EvaluationSet
from halfstar.evaluation.table import PredictionTable

USER_COUNT = 150
ITEM_COUNT = 100
RUN_COUNT = 300


def sample_evaluation_set(rng, selection_bias, sampling_unit):
    """Errors of two equal models with an MSE of 1, sampled less often where larger, with inverse propensity weights."""
    users, items = np.divmod(np.arange(USER_COUNT * ITEM_COUNT), ITEM_COUNT)
    difficulty = {"pair": rng.normal(size=len(users)), "user": rng.normal(size=USER_COUNT)[users]}.get(sampling_unit)
    difficulty = rng.normal(size=ITEM_COUNT)[items] if difficulty is None else difficulty
    propensities = np.minimum(0.1 * np.exp(-selection_bias * difficulty), 1)
    is_observed = rng.random(len(users)) < propensities
    users, items = users[is_observed], items[is_observed]
    error_scales = np.exp(0.1 * difficulty[is_observed] - 0.01)

    def draw_errors():
        effects = 0.3 * rng.normal(size=USER_COUNT)[users] + 0.4 * rng.normal(size=ITEM_COUNT)[items]
        return error_scales * (effects + 0.75**0.5 * rng.normal(size=len(users)))

    user_ids, user_indices = encode_id_column(users, "user")
    item_ids, item_indices = encode_id_column(items, "item")
    truth = Ratings(
        user_ids=user_ids, item_ids=item_ids, users=user_indices, items=item_indices, values=np.zeros(len(users))
    )
    table = PredictionTable(
        truth=truth, predictions={"a": draw_errors(), "b": draw_errors()}, weights=1 / propensities[is_observed]
    )
    return EvaluationSet(table, None, 1)


def measure_interval_rates(selection_bias, sampling_unit, run_count=RUN_COUNT):
    """The coverage of the RMSE interval, and the false positive rate of the comparison."""
    rng = np.random.default_rng(0)
    covered_count = 0
    significant_count = 0
    for _ in range(run_count):
        evaluation_set = sample_evaluation_set(rng, selection_bias, sampling_unit)
        low, high = compute_error_intervals(evaluation_set, "a").rmse
        covered_count += low <= 1 <= high
        low, high = compare_models(evaluation_set, "rmse", "a", "b", 1).interval
        significant_count += not low <= 0 <= high
    return covered_count / run_count, significant_count / run_count


@pytest.mark.parametrize(("selection_bias", "sampling_unit"), [(0, "pair"), (1, "pair"), (1, "user"), (1, "item")])
def test_inverse_propensity_intervals_cover_population_error(selection_bias, sampling_unit):
    coverage, false_positive_rate = measure_interval_rates(selection_bias, sampling_unit)
    assert 0.91 <= coverage <= 0.99
    assert false_positive_rate <= 0.08
