import numpy as np
import pytest
from samples import simulate_ratings

from halfstar.training import training_set
from halfstar.training.context import FitContext
from halfstar.utils.threads import ThreadPool


@pytest.mark.parametrize("entity", [0, 1])
@pytest.mark.parametrize("train_fraction", [0.7, 1])
def test_parallel_moments_and_csr_match_numpy(entity, train_fraction, monkeypatch):
    monkeypatch.setattr(training_set, "_MIN_PARTITION_SIZE", 100)
    monkeypatch.setattr(training_set, "_BLOCK_SIZE", 300)
    ratings = simulate_ratings(4000, 60, 90).take(np.random.default_rng(0).permutation(4000))
    rng = np.random.default_rng(1)
    training = training_set.Training(ratings, FitContext(0, ThreadPool(3)), rng.random(4000) < train_fraction)
    *indices, normalized_ratings = training.columns()
    assert len(training._partitions) > 1

    scores = rng.normal(size=training.shape[1 - entity])
    residuals = normalized_ratings - scores[indices[1 - entity]]
    for moments, values in (
        (training.moments[entity], normalized_ratings),
        (training.compute_residual_moments(entity, scores), residuals),
    ):
        expected = [np.bincount(indices[entity], values**power, len(moments)) for power in range(3)]
        np.testing.assert_allclose(moments.T, expected)

    order = np.argsort(indices[entity], kind="stable")
    np.testing.assert_array_equal(training.get_csr(entity).indices, indices[1 - entity][order])
    np.testing.assert_array_equal(training.get_csr(entity).data, normalized_ratings[order].astype(np.float32))
    np.testing.assert_array_equal(training.compute_csr_positions(entity)[order], np.arange(len(order)))
