import pytest

from halfstar.io.reading import read
from halfstar.utils.errors import HalfstarError

ROWS = [("a", "x", 1), ("b", "x", 5)]


@pytest.mark.parametrize(
    ("scale", "message"),
    [
        ("-1e308,1e308", "too wide to compute"),
        ((0, 10**400), "such as 1,5"),
        ("-1e9,1e9", "too wide for models"),
        ("0,1e-300", "too narrow"),
        ("1,1.0000001", "too narrow"),
    ],
)
def test_numerically_unusable_scale_is_rejected(scale, message):
    for source in (ROWS, read(ROWS)):
        with pytest.raises(HalfstarError, match=message):
            read(source, scale=scale)


def test_wide_scale_and_constant_ratings_are_accepted():
    assert read(ROWS, scale="0,1e4").scale == (0, 10_000)
    assert read(ROWS[:1], scale="0,1e9").scale == (0, 1e9)
