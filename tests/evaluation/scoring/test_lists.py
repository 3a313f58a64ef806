"""Files of top-N lists: ranks with gaps and ties, scores, several systems and TREC runs."""

import json
import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import halfstar as hs

CASES = Path(__file__).parents[2] / "cases"
TRUTH = CASES / "lists-truth.csv"


def get_ndcgs(result):
    return {row["name"]: row["ndcg"] for row in result.lists}


def make_list(ranks, items):
    return {"user": ["1"] * len(ranks), "rank": ranks, "item": list(items)}


def score_list(table, **options):
    """The result for one user who likes only the item `a`."""
    return hs.score([("1", "a", 5), ("1", "b", 1)], {"system": table}, lists=10, **options)


def get_hit_rank(table, **options):
    return round(2 ** (1 / get_ndcgs(score_list(table, **options))["system"]) - 1)


@pytest.mark.parametrize(
    ("file_name", "length", "expected"),
    [
        ("rank-gaps.csv", 10, {"rank-gaps": 1 / math.log2(3) / 3}),
        ("several-systems.csv", 2, {"als": 1, "pop": 1 / 3}),
        ("scores-only.csv", 2, {"scores-only": 1}),
        ("trec-run.txt", 2, {"trec-run": 1}),
    ],
)
def test_list_cases_have_expected_ndcg(cli, file_name, length, expected):
    rows = json.loads(cli("score", TRUTH, CASES / file_name, "--lists", length, "--json").out)["lists"]
    assert {row["name"]: row["ndcg"] for row in rows} == pytest.approx(expected)


def test_rank_gaps_are_reported_separately_from_missing_lists():
    (note,) = hs.score(TRUTH, CASES / "rank-gaps.csv", lists=10).run.notes
    assert "skip 21 positions in the top 10" in note


@pytest.mark.parametrize(
    ("ranks", "expected"),
    [([1, 3, 4, 7], 7), ([0, 1, 2, 5], 6), ([1, 2, 2, 4], 4), ([1, 2.5, 2.5, 4], 4), ([2, 2, 2, 9], 9)],
)
def test_rank_determines_position(ranks, expected):
    assert get_hit_rank(make_list(ranks, "xyza")) == expected


@pytest.mark.parametrize(("ranks", "message"), [([1, 1, 2, 2], "same rank twice"), ([-1, 1, 2, 3], "the rank -1")])
def test_invalid_ranks_are_rejected(ranks, message):
    with pytest.raises(hs.HalfstarError, match=message):
        score_list(make_list(ranks, "xyza"))


def test_identical_rows_count_once():
    assert get_hit_rank(make_list([1, 1, 2, 2], "xxaa")) == 2


def test_tie_breaking_is_independent_of_row_order():
    table = pd.DataFrame({"user": np.repeat(np.arange(600), 4), "item": list("abcd") * 600, "score": 1.0})
    truth = table[table.item == "a"].assign(rating=5)[["user", "item", "rating"]]
    result = hs.score(truth, {"first": table, "last": table[::-1]}, lists=1, scale=(1, 5))
    assert get_ndcgs(result)["first"] == get_ndcgs(result)["last"] == pytest.approx(0.25, abs=0.06)
    assert "600 tied entries" in result.run.notes[0]


@given(st.lists(st.integers(-3, 3), min_size=3, max_size=8), st.sampled_from(["min", "average"]))
def test_ranks_derived_from_scores_give_same_lists(scores, method):
    table = pd.DataFrame({"user": "1", "item": list("acdefghijkl")[: len(scores) + 3], "score": [*scores, 5, 5, -5]})
    ranked = table.assign(rank=table.score.rank(method=method, ascending=False))
    assert get_hit_rank(ranked) == get_hit_rank(table)


@pytest.mark.parametrize("name", ["score", "Prediction", "rating", "probability"])
def test_scores_determine_list_order(name):
    assert get_hit_rank({"user": [1, 1, 1], "item": list("axy"), name: [0.5, 0.9, -2], "label": [1, 0, 0]}) == 2


def test_multiple_score_columns_require_selection():
    table = {"user": [1, 1], "item": list("ax"), "score": [1, 2], "prediction": [2, 1], "ctr": [0.1, 0.2]}
    with pytest.raises(hs.HalfstarError, match="several scores"):
        score_list(table)
    assert [get_hit_rank(table, columns={"prediction": name}) for name in ("score", "prediction", "ctr")] == [2, 1, 2]


def test_conflicting_scores_are_rejected():
    with pytest.raises(hs.HalfstarError, match="several scores for user '1' and item 'x'"):
        score_list({"user": [1, 1, 1], "item": list("axx"), "score": [1, 2, 3]})


def test_predictions_of_held_out_pairs_are_not_lists():
    with pytest.raises(hs.HalfstarError, match="holds rating predictions"):
        hs.score(CASES / "base.csv", CASES / "live.csv", lists=5)


def test_systems_that_share_one_list_are_merged():
    assert get_hit_rank(make_list([1, 2], "xa") | {"method": ["als", "popular"]}) == 2


def test_system_names_are_prefixed_with_source_name():
    assert get_ndcgs(hs.score(TRUTH, {"v1": CASES / "several-systems.csv"}, lists=2)).keys() == {"v1/als", "v1/pop"}


def test_trec_run_with_several_tags_and_constant_ranks(tmp_path):
    (tmp_path / "runs").write_text("1\tQ0\tx\t0\t1\tgood\n1\tQ0\ta\t0\t2\tgood\n1\tQ0\tx\t0\t2\tbad\n")
    assert get_ndcgs(hs.score([("1", "a", 5), ("1", "b", 1)], tmp_path / "runs", lists=2)) == {"good": 1, "bad": 0}


def test_truth_with_only_liked_ratings_requires_scale(cli):
    arguments = "score", CASES / "liked-only-truth.csv", CASES / "lists.csv", "--lists", 2, "--json"
    completed = cli(*arguments)
    assert completed.status == 2 and "only from 4 to 5" in completed.err and "--scale 1,5" in completed.err
    (row,) = json.loads(cli(*arguments, "--scale", "1,5").out)["lists"]
    assert row["ndcg"] == pytest.approx((1 / (1 + 1 / math.log2(3)) + 2) / 3)


def test_scale_is_optional_if_relevance_is_unambiguous():
    result = hs.score([("1", "a", 5), ("1", "b", 2)], {"system": make_list([1], "a")}, lists=1)
    assert get_ndcgs(result) == {"system": 1}
