"""Building a table of top-N lists from other systems' files."""

from dataclasses import replace

import numpy as np

from halfstar.data.arrow import to_numpy
from halfstar.data.overlap import compute_overlap_mask, exclude_test_pairs
from halfstar.data.ratings import Pairs, Ratings
from halfstar.data.vocabulary import UNKNOWN_INDEX, Vocabulary
from halfstar.evaluation.reference_lists import append_reference_lists, build_reference_lists
from halfstar.evaluation.scoring.logs import MAX_SYSTEMS
from halfstar.evaluation.scoring.pairs import encode_groups, find_pair_rows
from halfstar.evaluation.scoring.positions import ListEntries, compute_positions
from halfstar.evaluation.scoring.sources import list_named_sources
from halfstar.evaluation.table import ListTable, RunInfo, make_unique_name
from halfstar.io.arguments import ReadKeywords, Source
from halfstar.io.lists import ListRows, read_lists
from halfstar.io.readers.paths import get_file_stem
from halfstar.io.reading import read
from halfstar.metrics.relevance import find_users_with_likes, merge_scales
from halfstar.utils.arrays import Array
from halfstar.utils.errors import HalfstarError, format_option

# A file that scores this fraction of the held-out pairs, and no other pair, holds rating predictions.
_MIN_HELD_OUT_COVERAGE = 0.9


def build_list_table(
    truth_source: Source,
    list_sources: Source | None,
    train_source: Source | None,
    list_length: int,
    seed: int,
    threads: int | None,
    read_keywords: ReadKeywords,
) -> tuple[ListTable, RunInfo]:
    """The table of lists that `score` evaluates. A user who is absent from a file has an empty list.

    With `train_source`, the reference lists are added.
    """
    if list_sources is None:
        raise HalfstarError(f"{format_option('lists')} needs files of user, rank and item after the true ratings.")
    truth = read(truth_source, times=False, threads=threads, **read_keywords)
    train_set = None
    if train_source is not None:
        train_set, _ = exclude_test_pairs(read(train_source, threads=threads, **read_keywords), truth)
    scale = truth.scale if train_set is None else merge_scales(train_set, truth)
    if scale[0] == scale[1]:
        raise HalfstarError(
            f"Every rating in {truth.name} is {scale[0]:g}, so it cannot tell which are liked. Give "
            f"{format_option('scale', (1, 5))}, say."
        )
    item_ids = truth.item_ids if train_set is None else train_set.item_ids.union(truth.item_ids)
    rated_item_count = len(item_ids)  # items that occur only in lists get higher indices
    user_indices = find_users_with_likes(truth, scale)
    user_ids = Vocabulary(truth.user_ids.strings.take(user_indices))
    system_lists: dict[str, Array] = {}
    notes = []
    for explicit_name, source in list_named_sources(list_sources):
        rows = read_lists(source, threads, read_keywords)
        _check_shared_ids(rows.name, "user", truth.user_ids, rows.pairs.user_ids)
        _check_shared_ids(rows.name, "item", item_ids, rows.pairs.item_ids)
        _reject_held_out_scores(rows, truth)
        item_ids = item_ids.union(rows.pairs.item_ids)
        for label, indices in _split_systems(rows, explicit_name).items():
            name = make_unique_name(label, system_lists)
            entries = compute_positions(name, rows.pairs.take(indices), rows.values[indices], rows.has_ranks, seed)
            entries = replace(entries, pairs=entries.pairs.reindex(user_ids, item_ids))
            system_lists[name] = _build_lists(entries, list_length)
            notes += _describe_positions(name, entries, list_length)
            if train_set is not None:
                notes += _describe_items(name, system_lists[name], entries.pairs, train_set, rated_item_count)
    baseline_lists = {}
    if train_set is not None:
        baseline_lists = build_reference_lists(train_set, train_set.user_ids.get_indices(user_ids), list_length)
    all_lists = append_reference_lists(system_lists, baseline_lists)
    table = ListTable(
        truth=truth,
        truth_folds=None,
        scale=scale,
        users=user_indices,
        folds=np.zeros(len(user_indices), np.int64),
        item_ids=item_ids,
        items=all_lists,
        references=frozenset(all_lists.keys() - system_lists.keys()),
    )
    run = RunInfo.from_ratings(truth, seed=seed, notes=tuple(notes))
    return table, replace(run, data_summary=replace(truth, explicit_scale=scale).summary())


def _check_shared_ids(source_name: str, entity: str, rated_ids: Vocabulary, listed_ids: Vocabulary) -> None:
    if (rated_ids.get_indices(listed_ids) == UNKNOWN_INDEX).all():
        raise HalfstarError(
            f"None of the {entity}s in {source_name} ({listed_ids.format_examples()}) is among the ratings' "
            f"({rated_ids.format_examples()}). Check that both spell ids alike."
        )


def _reject_held_out_scores(rows: ListRows, truth: Ratings) -> None:
    """Raise if only held-out pairs are scored, as such lists would outperform any list from the full catalog."""
    if rows.has_ranks or compute_overlap_mask(truth, rows.pairs).mean() < _MIN_HELD_OUT_COVERAGE:
        return
    if (find_pair_rows(rows.pairs, truth) >= 0).all():
        raise HalfstarError(
            f"{rows.name} scores only the pairs of {truth.name}, so it holds rating predictions, not top lists from "
            f"the whole catalogue. Leave out {format_option('lists')}, or add a column named rank."
        )


def _split_systems(rows: ListRows, explicit_name: str | None) -> dict[str, Array]:
    """Each system's row indices, by name.

    Systems are merged into one unless two of them share a pair or a user's rank or, without ranks, a user.
    """
    file_name = explicit_name or get_file_stem(rows.name)
    if rows.system_names is not None:
        encoded = rows.system_names.fill_null(file_name).dictionary_encode()
        names = encoded.dictionary.to_pylist()
        system_indices = to_numpy(encoded.indices)
        if rows.has_ranks:
            key_columns = [rows.pairs.compute_pair_keys(), encode_groups([rows.pairs.users, rows.values])]
        else:
            key_columns = [rows.pairs.users]
        if len(names) > 1 and any(
            encode_groups([keys, system_indices]).max() >= len(np.unique(keys)) for keys in key_columns
        ):
            if len(names) > MAX_SYSTEMS:
                raise HalfstarError(f"{rows.name} names {len(names):,} systems; the limit is {MAX_SYSTEMS}.")
            prefix = f"{explicit_name}/" if explicit_name else ""
            return {prefix + name: np.flatnonzero(system_indices == index) for index, name in enumerate(names)}
    return {file_name: np.arange(len(rows.pairs))}


def _build_lists(entries: ListEntries, list_length: int) -> Array:
    """Int32 item indices of shape (users, list_length); -1 at an empty position or a repeated item."""
    rows = np.flatnonzero((entries.pairs.users != UNKNOWN_INDEX) & (entries.positions < list_length))
    rows = rows[np.unique(entries.pairs.take(rows).compute_pair_keys(), return_index=True)[1]]
    lists = np.full((len(entries.pairs.user_ids), list_length), -1, np.int32)
    lists[entries.pairs.users[rows], entries.positions[rows].astype(np.intp)] = entries.pairs.items[rows]
    return lists


def _describe_positions(name: str, entries: ListEntries, list_length: int) -> list[str]:
    """Notes on missing lists, short lists, gaps and ties within the first `list_length` positions."""
    is_evaluated = entries.pairs.users != UNKNOWN_INDEX
    positions = entries.positions[is_evaluated]
    user_count = len(entries.pairs.user_ids)
    lengths = np.zeros(user_count)
    np.maximum.at(lengths, entries.pairs.users[is_evaluated], np.minimum(positions + 1, list_length))
    notes = []
    if missing_count := np.count_nonzero(lengths == 0):
        notes.append(f"{name} has no list for {missing_count:,} of the {user_count:,} users, who count as misses.")
    if 0 < lengths.max() < list_length:
        notes.append(f"The lists of {name} end at rank {lengths.max():,.0f}, and the other ranks count as misses.")
    if gap_count := lengths.sum() - np.count_nonzero(positions < list_length):
        notes.append(
            f"The ranks of {name} skip {gap_count:,.0f} positions in the top {list_length:,}, which count as misses. "
            "If items were removed after ranking, renumber the ranks or give only scores."
        )
    if tie_count := np.count_nonzero(entries.is_tied[is_evaluated] & (positions < list_length)):
        notes.append(f"{name} has {tie_count:,} tied entries in the top {list_length:,}; ties are ordered at random.")
    return notes


def _describe_items(name: str, lists: Array, pairs: Pairs, train_set: Ratings, rated_item_count: int) -> list[str]:
    """Notes on listed items that cannot be hits. `lists` uses the vocabularies of `pairs`."""
    user_indices, positions = np.nonzero(lists >= 0)
    listed_pairs = replace(pairs, users=user_indices.astype(np.int32), items=lists[user_indices, positions])
    notes = []
    if seen_count := np.count_nonzero(compute_overlap_mask(train_set, listed_pairs)):
        notes.append(
            f"{name} spends {seen_count:,} of its {len(listed_pairs):,} positions on items that the user rated in "
            "training."
        )
    if unrated_count := np.count_nonzero(lists >= rated_item_count):
        notes.append(
            f"{name} gives {unrated_count:,} of its positions to items that nobody has rated. Check their ids."
        )
    return notes
