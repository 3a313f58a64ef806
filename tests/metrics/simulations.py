"""Seeded model pairs with skewed or heavy-tailed errors, to measure the size and power of paired comparisons."""

import numpy as np

from halfstar.data.id_encoding import encode_id_column
from halfstar.data.ratings import Ratings
from halfstar.evaluation.comparison import compare_all_models
from halfstar.evaluation.evaluation_set import EvaluationSet
from halfstar.evaluation.table import PredictionTable
from halfstar.reporting.serialization import serialize_comparison

USER_COUNT = 150
ITEM_COUNT = 400
ROW_COUNT = 2500

# Keywords of `simulate_errors`, under which both models have the same distribution of errors.
SHAPES = {
    "normal": {},
    "dominant users": {"user_skew": 1.5},
    "dominant users and items": {"user_skew": 1.0, "item_skew": 1.0},
    "heavy-tailed errors": {"noise_dof": 2},
    "heavy-tailed user effects": {"effect_dof": 2},
    "dominant users, heavy tails": {"user_skew": 1.5, "noise_dof": 3, "effect_dof": 3},
    "log-normal user scales": {"user_skew": 1.0, "scale_sigma": 1.0},
    "outliers of 999": {"outlier_rate": 1.5 / ROW_COUNT},
}


def simulate_pairs(rng, user_skew=0.0, item_skew=0.0):
    """Distinct pairs, whose users' and items' frequencies follow Zipf's law with these exponents."""
    weights = np.outer(np.arange(1.0, USER_COUNT + 1) ** -user_skew, np.arange(1.0, ITEM_COUNT + 1) ** -item_skew)
    cells = np.argpartition(rng.exponential(size=weights.size) / weights.ravel(), ROW_COUNT)[:ROW_COUNT]
    return np.divmod(cells, ITEM_COUNT)


def simulate_errors(
    rng, user_skew=0.0, item_skew=0.0, noise_dof=1e6, effect_dof=1e6, scale_sigma=0.0, outlier_rate=0.0
):
    """Users, items and two models' errors. `noise_dof` and `effect_dof` are degrees of freedom of Student's t."""
    users, items = simulate_pairs(rng, user_skew, item_skew)
    shared_errors = rng.normal(0, 0.8, ROW_COUNT)

    def draw_errors():
        effects = 0.2 * rng.standard_t(effect_dof, USER_COUNT)[users] + rng.normal(0, 0.2, ITEM_COUNT)[items]
        scales = 0.3 * rng.lognormal(0, scale_sigma, USER_COUNT)[users]
        errors = shared_errors + effects + scales * rng.standard_t(noise_dof, ROW_COUNT)
        return np.where(rng.random(ROW_COUNT) < outlier_rate, 999, errors)

    return users, items, draw_errors(), draw_errors()


def compare_errors(users, items, first_errors, second_errors, loss="rmse"):
    """The comparison of two models, "first" and "second", that have these errors."""
    user_ids, user_indices = encode_id_column(users, "user")
    item_ids, item_indices = encode_id_column(items, "item")
    truth = Ratings(
        user_ids=user_ids, item_ids=item_ids, users=user_indices, items=item_indices, values=np.zeros(len(users))
    )
    table = PredictionTable(truth=truth, predictions={"first": first_errors, "second": second_errors})
    evaluation_set = EvaluationSet(table, None, 1)
    ranking = sorted(evaluation_set.model_names, key=lambda name: evaluation_set.compute_metrics(name).get_error(loss))
    return serialize_comparison(compare_all_models(evaluation_set, loss, ranking)[0])


def measure_false_positive_rate(shape, run_count):
    rng = np.random.default_rng(0)
    return np.mean([compare_errors(*simulate_errors(rng, **SHAPES[shape]))["clear"] for _ in range(run_count)])
