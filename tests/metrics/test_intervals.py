import numpy as np
import pytest
from metrics.tables import build_result, simulate_columns
from scipy import stats

from halfstar.metrics.intervals import compute_t_critical_value


@pytest.mark.parametrize("degrees_of_freedom", [1, 1.5, 2, 4.3, 12, 35, 200, 1e4, 1e7])
@pytest.mark.parametrize("alpha", [0.05, 0.05 / 66])
def test_t_critical_value_matches_scipy(alpha, degrees_of_freedom):
    assert compute_t_critical_value(alpha, degrees_of_freedom) == pytest.approx(
        stats.t.isf(alpha / 2, degrees_of_freedom), rel=2e-3
    )


def simulate_equal_models(
    seed, user_count, item_count, row_count, skew=0.0, effect_std=0.3, repeat_count=1, model_count=2
):
    """The result for models with independent user and item effects, and the true RMSE that they share."""
    rng = np.random.default_rng(seed)
    weights = np.outer(np.arange(1.0, user_count + 1) ** -skew, np.arange(1.0, item_count + 1) ** -skew).ravel()
    cells = np.argsort(rng.exponential(size=user_count * item_count) / weights)[:row_count]
    users, items = np.divmod(np.tile(cells, repeat_count), item_count)
    ratings = np.tile(rng.integers(1, 6, row_count), repeat_count)
    shared_errors = np.tile(rng.normal(0, 0.7, row_count), repeat_count)

    def draw_predictions():
        effects = (
            rng.normal(0, effect_std, user_count)[users] * (user_count > 1)
            + rng.normal(0, effect_std, item_count)[items]
        )
        return ratings + shared_errors + effects + rng.normal(0, 0.3, len(users))

    folds = np.repeat(np.arange(repeat_count), row_count) if repeat_count > 1 else None
    result = build_result(
        users, items, ratings, {f"m{index}": draw_predictions() for index in range(model_count)}, folds=folds
    )
    return result, (0.7**2 + 0.3**2 + effect_std**2 * (1 + (user_count > 1))) ** 0.5


@pytest.mark.parametrize(
    "design",
    [
        {"user_count": 100, "item_count": 80, "row_count": 2000},
        {"user_count": 100, "item_count": 80, "row_count": 2000, "skew": 0.7},
        {"user_count": 100, "item_count": 80, "row_count": 2000, "effect_std": 0.5},
        {"user_count": 100, "item_count": 80, "row_count": 700, "repeat_count": 3},
        {"user_count": 1, "item_count": 100, "row_count": 100},
    ],
    ids=["even", "skewed", "strong effects", "repeats", "one user"],
)
def test_intervals_have_nominal_coverage_and_false_positive_rate(design):
    is_covered = []
    is_significant = []
    for seed in range(1000):
        result, true_rmse = simulate_equal_models(seed, **design)
        true_mae = true_rmse * (2 / np.pi) ** 0.5  # the errors are normal
        for model in result.models:
            rmse_low, rmse_high = model["rmse_interval"]
            mae_low, mae_high = model["mae_interval"]
            is_covered.append([rmse_low <= true_rmse <= rmse_high, mae_low <= true_mae <= mae_high])
        is_significant.append("too close to call" not in result.verdict)
    assert np.mean(is_covered, axis=0) == pytest.approx([0.95, 0.95], abs=0.02)
    assert np.mean(is_significant) <= 0.07  # 5%, and three standard errors of the simulation


@pytest.mark.parametrize(("user_count", "item_count", "row_count"), [(200, 5, 700), (5, 5, 25), (2, 60, 120)])
def test_false_positive_rate_holds_with_few_users_or_items(user_count, item_count, row_count):
    verdicts = [simulate_equal_models(seed, user_count, item_count, row_count)[0].verdict for seed in range(400)]
    assert np.mean(["beats" in verdict for verdict in verdicts]) <= 0.07


def test_multiple_comparisons_control_familywise_error_rate():
    results = (simulate_equal_models(seed, 60, 50, 800, model_count=6)[0].to_dict() for seed in range(150))
    assert np.mean([any(comparison["clear"] for comparison in result["comparisons"]) for result in results]) <= 0.06


def test_repeated_ratings_do_not_narrow_intervals():
    columns = simulate_columns(["a", "b"], abstention_rate=0)
    columns = {key: columns[key] for key in ("users", "items", "ratings", "predictions")}
    repeated_columns = {key: np.tile(columns[key], 3) for key in ("users", "items", "ratings")}
    repeated_columns["predictions"] = {name: np.tile(column, 3) for name, column in columns["predictions"].items()}
    expected = build_result(**columns).to_dict()
    actual = build_result(**repeated_columns, folds=np.repeat(np.arange(3), 3000)).to_dict()
    assert actual["models"][0]["rmse_interval"] == pytest.approx(expected["models"][0]["rmse_interval"])
    assert actual["comparisons"][0]["interval"] == pytest.approx(expected["comparisons"][0]["interval"], rel=1e-3)


def test_interval_matches_two_way_variance_on_large_grid():
    rng = np.random.default_rng(0)
    errors = rng.normal(2, 0.2, (300, 1)) + rng.normal(0, 0.2, 400) + rng.normal(0, 0.3, (300, 400))
    users, items = np.indices(errors.shape).reshape(2, -1)
    model = build_result(users, items, items % 5, {"a": items % 5 + errors.ravel()})["a"]
    losses = np.abs(errors)
    variance = losses.mean(1).var() / 300 + losses.mean(0).var() / 400 - losses.var() / losses.size
    assert np.diff(model["mae_interval"])[0] == pytest.approx(2 * 1.96 * variance**0.5, rel=0.01)
