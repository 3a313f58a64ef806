"""What the memory-based models share: CSR matrices in a state, and scoring grouped by user or by item."""

from collections.abc import Callable

import numpy as np

from halfstar.kernels.sorting import argsort_keys
from halfstar.kernels.sparse import CsrMatrix
from halfstar.training.state import State
from halfstar.utils.arrays import Array
from halfstar.utils.progress import track_progress
from halfstar.utils.threads import ThreadPool


def score_by_group(
    score_rows: Callable[[Array], Array],
    group_indices: Array,
    pair_costs: Array,
    group_costs: Array,
    batch_cost: float,
    workers: ThreadPool,
) -> Array:
    """Call `score_rows(rows)` on batches of pairs sorted by group, and return the scores in the original order.

    A batch costs about `batch_cost`: the `pair_costs` of its pairs, plus `group_costs` once per group.
    """
    order = argsort_keys(group_indices)
    sorted_groups = group_indices[order]
    is_group_start = np.diff(sorted_groups, prepend=-1) > 0
    costs = pair_costs[order] + np.where(is_group_start, group_costs[sorted_groups], 0)
    scores = np.empty(len(group_indices))
    with track_progress("predicting", len(group_indices)) as advance_progress:

        def score_batch(start: int, stop: int) -> None:
            rows = order[start:stop]
            scores[rows] = score_rows(rows)
            advance_progress(stop - start)

        workers.map_row_ranges(score_batch, np.concatenate([[0], np.cumsum(costs)]), batch_cost)
    return scores


def serialize_csr(prefix: str, matrix: CsrMatrix) -> dict[str, Array]:
    """Return the three arrays of a CSR matrix under their state keys."""
    return {f"{prefix}_starts": matrix.indptr, f"{prefix}_others": matrix.indices, f"{prefix}_values": matrix.data}


def deserialize_csr(state: State, prefix: str) -> CsrMatrix:
    """Invert `serialize_csr`."""
    return CsrMatrix(state[f"{prefix}_starts"], state[f"{prefix}_others"], state[f"{prefix}_values"])
