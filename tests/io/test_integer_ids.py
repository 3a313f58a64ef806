import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

import halfstar as hs

ROWS = [(user, item, float(1 + user * item % 5)) for user in range(12) for item in range(14) if (user + item) % 4]
FRAME = pd.DataFrame(ROWS, columns=["user", "item", "rating"])
PIVOT = FRAME.pivot(index="user", columns="item", values="rating")


def get_id_dtype_kinds(ratings):
    return "".join(ratings.columns()[role].dtype.kind for role in ("user", "item"))


SOURCES = {
    "pandas": FRAME,
    "polars": pl.from_pandas(FRAME),
    "categories": FRAME.astype({"user": "category", "item": "category"}),
    "nullable": FRAME.astype({"user": "Int32", "item": "UInt64"}),
    "dict": FRAME.to_dict("list"),
    "rows": ROWS,
    "integral floats": np.array(ROWS),
    "pivot": PIVOT,
    "array": PIVOT.to_numpy(),
    "sparse": sparse.coo_array((FRAME.rating, (FRAME.user, FRAME.item))),
}


@pytest.mark.parametrize("source_type", SOURCES)
def test_integer_ids_are_returned_as_integers(source_type):
    ratings = hs.read(SOURCES[source_type], matrix="users" if source_type == "array" else None)
    assert get_id_dtype_kinds(ratings) == "ii"
    assert sorted(zip(*ratings.columns().values(), strict=True)) == ROWS


@pytest.mark.parametrize("frame", [FRAME, PIVOT])
def test_parquet_keeps_integer_ids(tmp_path, frame):
    frame.to_parquet(tmp_path / "r.parquet")
    assert get_id_dtype_kinds(hs.read(tmp_path / "r.parquet")) == "ii"


def test_string_ids_are_returned_as_strings(tmp_path):
    FRAME.to_csv(csv_path := tmp_path / "r.csv")
    FRAME.to_json(json_path := tmp_path / "r.jsonl", orient="records", lines=True)
    FRAME.to_excel(workbook_path := tmp_path / "r.xlsx")
    assert [get_id_dtype_kinds(hs.read(path)) for path in (csv_path, json_path, workbook_path)] == ["OO"] * 3
    assert (
        get_id_dtype_kinds(hs.read(FRAME.astype({"item": str})))
        == get_id_dtype_kinds(hs.read(PIVOT.rename(columns=str)))
        == "iO"
    )
    assert get_id_dtype_kinds(hs.read([FRAME[:9], FRAME[9:].astype({"user": str})])) == "Oi"
    assert get_id_dtype_kinds(hs.read([(1, 1.5, 3), ("2", 2.0, 4)])) == "OO"
    assert get_id_dtype_kinds(hs.read({"user": np.uint64([2**63]), "item": [-1], "rating": [3]})) == "Oi"


def test_model_returns_integer_ids_before_and_after_saving(tmp_path):
    fitted_model = hs.Bias().fit(FRAME)
    fitted_model.save(tmp_path / "m.halfstar")
    for model in (fitted_model, hs.load(tmp_path / "m.halfstar")):
        assert {recommendation.item for recommendation in model.recommend(0, min_ratings=1)} == {0, 4, 8, 12}
        assert {type(neighbor.item) for neighbor in model.similar_items(1, min_ratings=1)} == {int}
        assert model.recommend_all(min_ratings=1).to_pandas()[["user", "item"]].dtypes.tolist() == [np.int64] * 2


def test_evaluation_results_have_integer_ids():
    result = hs.evaluate(FRAME, ["bias"], split="holdout:0.3")
    assert pd.DataFrame(result.predictions())[["user", "item"]].dtypes.tolist() == [np.int64] * 2
    assert pd.DataFrame(result.per_user()).user.dtype == np.int64


def test_external_model_is_queried_with_training_id_type(tmp_path):
    observed_dtype_kinds = set()

    class ConstantModel:
        def fit(self, ratings):
            observed_dtype_kinds.add(get_id_dtype_kinds(ratings))

        def predict(self, users, items):
            observed_dtype_kinds.add(users.dtype.kind + items.dtype.kind)
            return np.full(len(users), 3.0)

    FRAME[::5].to_csv(tmp_path / "test.csv", index=False)
    hs.evaluate(FRAME.drop(FRAME.index[::5]), [ConstantModel()], test=tmp_path / "test.csv")
    assert observed_dtype_kinds == {"ii"}


@pytest.mark.parametrize(
    "records", [[(1, 2, 4, 5)], [(1, 2, 99, 0), (2, 3, 5, 1)], [("ann", "Total", 4, 1_700_000_000)]]
)
def test_inline_records_skip_heuristic_checks(records):
    frame = pd.DataFrame(records, columns=["user", "item", "rating", "time"])
    for source in (records, frame, frame.to_dict("list")):
        assert list(zip(*hs.read(source).columns().values(), strict=True)) == records
