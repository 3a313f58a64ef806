"""The ratings that a model holds: those of training, as the update log has changed and extended them."""

import hashlib
from copy import copy
from typing import Any, NamedTuple

import numpy as np

from halfstar.data.ratings import Pairs, Ratings
from halfstar.kernels.online.kalman import RATING_COUNT
from halfstar.kernels.online.state import TrainingHistory, find_training_pairs
from halfstar.kernels.online.update_log import ITEM, USER, UpdateLog, list_entries
from halfstar.kernels.sorting import sort_keys
from halfstar.kernels.sparse import CsrMatrix
from halfstar.online.filter_bank import FilterBank, get_slots
from halfstar.online.vocabulary import GrowingVocabulary
from halfstar.pipeline.fitted import FittedPipeline
from halfstar.training.training_set import ITEMS, USERS, Queries, Training
from halfstar.utils.arrays import Array, locate_csr_rows, pack_index_pairs, take_with_default

DIGEST_SIZE = 16  # bytes
_SORT_BATCH_SIZE = 1 << 16


class UpdateBatch(NamedTuple):
    """Ratings to learn, in order, as indices and normalized ratings."""

    users: Array
    items: Array
    times: Array | None
    scores: Array
    has_time: Array | None = None  # in a stored log: false where `times` holds the model's clock at the update

    def select_rows(self, rows: Array | slice) -> UpdateBatch:
        columns: list[Any] = [None if column is None else column[rows] for column in self]
        return UpdateBatch(*columns)

    def compute_digest(self, label: str) -> bytes:
        """A hash of a label and of the rows, whatever the order of their pairs."""
        digest = hashlib.sha256(repr((label, len(self.users), self.times is None)).encode())
        order = np.argsort(pack_index_pairs(self.users, self.items), kind="stable")
        for column in (self.users, self.items, self.scores, *([] if self.times is None else [self.times])):
            digest.update(column[order].astype(np.float64).data)
        return digest.digest()[:DIGEST_SIZE]


class RatingHistory:
    """The ids and the current ratings of a model. `mode` holds the permission bits of their sources."""

    def __init__(self, pipeline: FittedPipeline, mode: int) -> None:
        self.ids = GrowingVocabulary(pipeline.user_ids, "user"), GrowingVocabulary(pipeline.item_ids, "item")
        self.mode = mode
        self.batch_digests: dict[bytes, None] = {}  # of the batches learned, in order, to recognize a retry
        self.format_2_entry_count = 0  # the first entries of the log, which were learned without limits
        self.transaction_start: int | None = None  # the first entry of the log that may still be rolled back
        self.training_end = -np.inf  # the time of the last training rating, once there are filters
        self.latest_time = -np.inf  # of the entries of the log
        self.bank: FilterBank | None = None  # the filters whose log is read
        self._pipeline = pipeline

    def __copy__(self) -> RatingHistory:
        """A history that changes independently of this one, once it has a `bank` of its own."""
        duplicate = RatingHistory.__new__(RatingHistory)
        duplicate.__dict__ = self.__dict__ | {
            "ids": tuple(map(copy, self.ids)),
            "batch_digests": copy(self.batch_digests),
        }
        return duplicate

    @property
    def log(self) -> UpdateLog:
        assert self.bank is not None
        return self.bank.state.log

    @property
    def entry_count(self) -> int:
        """The number of ratings learned since the fit, including those of an open transaction."""
        return 0 if self.bank is None else int(self.bank.state.log.size[0])

    @property
    def committed_count(self) -> int:
        return self.entry_count if self.transaction_start is None else self.transaction_start

    @property
    def current_time(self) -> float:
        """The model's clock: the latest time seen, or 0 without times."""
        time = max(self.latest_time, self.training_end + 1)
        return time if np.isfinite(time) else 0.0

    def encode_pairs(self, pairs: Pairs) -> Queries:
        """Pairs in the model's indices, with `UNKNOWN_INDEX` for other ids."""
        if pairs.user_ids is self._pipeline.user_ids and pairs.item_ids is self._pipeline.item_ids:
            return Queries(pairs.users, pairs.items, pairs.times)
        users = self.ids[USERS].get_indices(pairs.user_ids)[pairs.users]
        items = self.ids[ITEMS].get_indices(pairs.item_ids)[pairs.items]
        return Queries(users, items, pairs.times)

    def encode_ratings(self, ratings: Ratings) -> UpdateBatch:
        """Ratings as a batch in order of time. New ids are added to the vocabularies."""
        ratings = sort_by_time(ratings)
        users = self.ids[USERS].encode_rows(ratings.user_ids, ratings.users)
        items = self.ids[ITEMS].encode_rows(ratings.item_ids, ratings.items)
        return UpdateBatch(users, items, ratings.exact_times, self._pipeline.scale.normalize(ratings.values))

    def export_log(self) -> UpdateBatch:
        """The ratings since the fit, as they were learned. Later updates do not change the result."""
        log = self.log
        rows = slice(self.entry_count)
        users, items = log.indices[rows, USER].copy(), log.indices[rows, ITEM].copy()
        return UpdateBatch(users, items, log.times[rows], log.scores[rows], log.has_time[rows])

    def count_ratings(self, entity: int, indices: Array) -> Array:
        """The number of ratings of these users, or items, in training and since."""
        training_counts = (self._pipeline.user_counts, self._pipeline.item_counts)[entity]
        counts = take_with_default(training_counts, indices)
        if self.bank is not None and self.entry_count:
            states = (self.bank.state.users, self.bank.state.items)[entity]
            slots = get_slots(states, indices)
            counts[slots >= 0] = states.counters[slots[slots >= 0], RATING_COUNT]
        return counts

    def get_user_ratings(self, training: TrainingHistory, users: Array) -> CsrMatrix:
        """These users' items and current scores: those of `training`, followed by the later ones."""
        indptr, entries = locate_csr_rows(training.indptr, users)
        scores = training.scores[entries] if len(training.scores) else training.scores
        rows = CsrMatrix(indptr, training.items[entries], scores)
        return self._apply_log(rows, users) if self.entry_count else rows

    def find_repeated_pairs(self, users: Array, items: Array) -> Array:
        """A mask of the pairs that are also in training, in the log, or elsewhere among these."""
        assert self.bank is not None
        keys = pack_index_pairs(users, items)
        logged = self.log.indices[: self.entry_count]
        sorted_keys = np.sort(np.concatenate([keys, pack_index_pairs(logged[:, USER], logged[:, ITEM])]))
        repeated_keys = sorted_keys[1:][sorted_keys[1:] == sorted_keys[:-1]]
        return np.isin(keys, repeated_keys) | find_training_pairs(self.bank.state.training, users, items)

    def _apply_log(self, rows: CsrMatrix, users: Array) -> CsrMatrix:
        assert self.bank is not None
        states, log = self.bank.state.users, self.log
        slots = get_slots(states, users)
        if not len(updated_rows := np.flatnonzero(slots >= 0)):
            return rows
        entries_by_row = [list_entries(states, log, slot, USER) for slot in slots[updated_rows]]
        entries = np.concatenate(entries_by_row)
        entry_rows = np.repeat(updated_rows, list(map(len, entries_by_row)))
        items = log.indices[entries, ITEM].astype(np.uint32)
        scores = log.scores[entries]
        is_revision = log.is_training_pair[entries]
        row_indices = np.repeat(np.arange(len(users)), np.diff(rows.indptr))
        revised_keys = pack_index_pairs(entry_rows[is_revision], items[is_revision])
        rows.data[np.searchsorted(pack_index_pairs(row_indices, rows.indices), revised_keys)] = scores[is_revision]
        row_indices = np.append(row_indices, entry_rows[~is_revision])
        order = np.argsort(row_indices, kind="stable")
        return CsrMatrix(
            np.searchsorted(row_indices[order], np.arange(len(users) + 1)),
            np.append(rows.indices, items[~is_revision])[order],
            np.append(rows.data, scores[~is_revision])[order],
        )


def sort_by_time(ratings: Ratings) -> Ratings:
    """The ratings in the order in which they are learned: by time, and otherwise as given."""
    if ratings.exact_times is None or len(ratings) <= 1:
        return ratings
    return ratings.select_rows(np.argsort(ratings.exact_times, kind="stable"))


def build_training_history(training: Training) -> TrainingHistory:
    """Take over the training set's layout by user, and sort each row by item."""
    indptr, items, scores = training.get_csr(USERS)
    times = training.sort_times_by_user()

    def sort_rows(start: int, stop: int) -> None:
        entries = slice(indptr[start], indptr[stop])
        row_keys = np.repeat(np.arange(stop - start) * training.shape[ITEMS], np.diff(indptr[start : stop + 1]))
        order = sort_keys(row_keys + items[entries])
        for column in filter(len, (items, scores, times)):
            column[entries] = column[entries].take(order)

    training.workers.map_row_ranges(sort_rows, indptr, _SORT_BATCH_SIZE)
    return TrainingHistory(indptr, items, scores, times, np.append(training.counts[ITEMS], 0))
