import pytest

import halfstar as hs
from halfstar.io.new_user import read_single_user_ratings
from halfstar.io.predictions import read_predictions
from halfstar.io.reading import read, read_test_set, stream_pairs
from halfstar.utils.errors import HalfstarError

REVISED_RATINGS_CSV = "user,item,rating,time\na,x,2,1\na,x,3,2\na,x,0,3\nb,x,0,1\nb,x,4,2\nc,x,0,1\nc,y,5,1\n"


@pytest.mark.parametrize("reader", [read, read_test_set])
def test_unrated_option_matches_reading_from_file(create_file, get_rows, reader):
    actual = reader(read(create_file(REVISED_RATINGS_CSV)), unrated=0, scale="1,5")
    expected = read(create_file(REVISED_RATINGS_CSV), unrated=0)
    assert (
        sorted(get_rows(actual)) == sorted(get_rows(expected)) == [("a", "x", 3, 2), ("b", "x", 4, 2), ("c", "y", 5, 1)]
    )
    assert (get_rows(actual.previous_versions), actual.duplicate_count, actual.scale) == (
        get_rows(expected.previous_versions),
        1,
        (1, 5),
    )


def test_unrated_option_applies_to_single_user_ratings(get_rows):
    assert get_rows(read_single_user_ratings(read([("a", "x", 0), ("a", "y", 4)]), unrated=0)) == [("a", "y", 4)]


def test_removed_pair_is_not_restored_from_previous_versions(create_file, get_rows):
    assert get_rows(read(read(create_file(REVISED_RATINGS_CSV)).take(slice(2, None)), unrated=0)) == [("c", "y", 5, 1)]


def test_unrated_option_excluding_every_rating_is_rejected():
    with pytest.raises(HalfstarError, match="none is left"):
        read(read([("a", "x", 3)]), unrated=3)


def test_scale_is_enforced_on_previous_versions(create_file):
    with pytest.raises(HalfstarError, match="repeated pair: the rating 9 is outside"):
        read(read(create_file("user,item,rating,time\na,x,9,1\na,x,3,2\n")), scale="1,5")


@pytest.mark.parametrize(
    "reader", [read, read_test_set, read_predictions, lambda *args, **kwargs: list(stream_pairs(*args, **kwargs))]
)
def test_inapplicable_options_are_logged(caplog, reader):
    ratings = read([("a", "x", 3)])
    reader(ratings, times=False, threads=1, unrated="none")
    assert "Not applied" not in caplog.text
    reader(ratings, columns="2,1,3", day_first=False)
    assert "read already: columns, day_first" in caplog.text


def test_empty_ratings_are_rejected():
    ratings = hs.simulate(300)
    empty_ratings = ratings.take([])
    assert repr(empty_ratings) == "<no ratings>"
    for function in (hs.read, hs.evaluate, hs.Bias().fit, lambda test: hs.evaluate(ratings, "bias", test=test)):
        with pytest.raises(HalfstarError, match="has no rows"):
            function(empty_ratings)
