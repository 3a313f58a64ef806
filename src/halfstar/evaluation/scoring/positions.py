"""The position of each entry in its user's top-N list, from ranks or scores."""

from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc

from halfstar.data.arrow import to_numpy
from halfstar.data.ratings import Pairs
from halfstar.evaluation.scoring.pairs import format_pair, has_duplicates
from halfstar.utils.arrays import Array
from halfstar.utils.errors import HalfstarError

_ONE_LIST_HINT = "Keep one list for each user, or tell the lists apart with a column named model."


@dataclass(frozen=True)
class ListEntries:
    """One system's list entries, grouped by user and sorted by position."""

    pairs: Pairs
    positions: Array  # from 0; float64, as a rank may exceed every integer type
    is_tied: Array  # whether the entry shares its rank or score with another of the same user


def compute_positions(system_name: str, pairs: Pairs, values: Array, has_ranks: bool, seed: int) -> ListEntries:
    """Order each user's entries by ascending rank or descending score. Identical rows count once.

    Ties are shuffled with `seed`, independently of the row order, which may reflect the true ratings.
    """
    sort_keys = values.astype(np.float64) * (1 if has_ranks else -1)
    user_order = to_numpy(pc.rank(pairs.user_ids.strings))
    item_order = to_numpy(pc.rank(pairs.item_ids.strings))
    order = np.lexsort((item_order[pairs.items], sort_keys, user_order[pairs.users]))
    order = order[_mark_group_starts(pairs.compute_pair_keys()[order], sort_keys[order])]
    pairs = pairs.take(order)
    sort_keys = sort_keys[order]

    is_tie_start = _mark_group_starts(pairs.users, sort_keys)
    tie_indices = np.cumsum(is_tie_start) - 1
    tie_sizes = np.bincount(tie_indices)[tie_indices]
    if has_ranks:
        positions = _convert_ranks(system_name, sort_keys, tie_sizes) + _index_within_groups(is_tie_start)
        _check_tied_ranks(system_name, pairs, sort_keys, positions)
    else:
        _check_unique_pairs(system_name, pairs)
        positions = _index_within_groups(_mark_group_starts(pairs.users))

    order = np.arange(len(pairs))
    tied_rows = np.flatnonzero(tie_sizes > 1)
    random_keys = np.random.default_rng(seed).random(len(tied_rows))
    order[tied_rows] = tied_rows[np.lexsort((random_keys, tie_indices[tied_rows]))]
    return ListEntries(pairs.take(order), positions, tie_sizes > 1)


def _convert_ranks(system_name: str, ranks: Array, tie_sizes: Array) -> Array:
    """The first position that each rank denotes. A tie has its first rank (1, 2, 2, 4) or its mean (1, 2.5, 2.5, 4)."""
    first_ranks = ranks - (tie_sizes - 1) / 2 if (ranks % 1).any() else ranks
    if (is_invalid := (first_ranks < 0) | (first_ranks % 1 != 0)).any():
        raise HalfstarError(
            f"{system_name} has the rank {ranks[is_invalid][0]:g}. Ranks are whole numbers from 0 or 1, lowest for "
            "the best item. If higher is better, name the column score."
        )
    return np.asarray(first_ranks - min(first_ranks.min(), 1))


def _check_tied_ranks(system_name: str, pairs: Pairs, ranks: Array, positions: Array) -> None:
    """Raise for ties that look like several lists of one user: they overlap the next rank, or no other rank occurs."""
    is_conflict = pairs.users[1:] == pairs.users[:-1]
    if ranks.min() < ranks.max():
        is_conflict &= positions[1:] <= positions[:-1]
    if is_conflict.any():
        row = int(is_conflict.argmax())
        user_id = pairs.user_ids.strings[pairs.users[row]].as_py()
        raise HalfstarError(
            f"{system_name} gives user {user_id!r} the same rank twice ({ranks[row]:g}). {_ONE_LIST_HINT} "
            "Number ties as 1, 2, 2, 4."
        )


def _check_unique_pairs(system_name: str, pairs: Pairs) -> None:
    if has_duplicates(keys := pairs.compute_pair_keys()):
        _, first_rows, counts = np.unique(keys, return_index=True, return_counts=True)
        pair = format_pair(pairs, int(first_rows[counts.argmax()]))
        raise HalfstarError(f"{system_name} has several scores for {pair}. {_ONE_LIST_HINT}")


def _mark_group_starts(*columns: Array) -> Array:
    """A mask of the rows that differ from the previous row in any of `columns`."""
    return np.append(True, np.any([column[1:] != column[:-1] for column in columns], axis=0))


def _index_within_groups(is_group_start: Array) -> Array:
    """Each row's index within its group, as float64."""
    indices = np.arange(len(is_group_start), dtype=np.float64)
    return np.asarray(indices - np.maximum.accumulate(indices * is_group_start))
