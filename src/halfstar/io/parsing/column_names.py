"""Known column names and their roles. The tables hold names as `normalize_column_name` returns them."""

import re
from collections.abc import Sequence
from functools import lru_cache

ID_ROLES = ("user", "item")
ROLES = (*ID_ROLES, "rating", "time")
CLOCK_ROLE = "time of day"  # of a column that complements a column of dates
CLOCK_NAMES = ("timeofday", "clock", "clocktime", "hour")  # in addition to the names for the role "time"
TITLE_NAMES = ("itemname", "productname", "movietitle", "booktitle", "title")  # titles need not be unique

# Columns of an exported prediction table, spelled as they are written.
EXTRA_COLUMNS = ("fallback", "user_ratings", "item_ratings")
REFERENCE_MODEL_NAME = "bias"  # as the last column of a file with all `EXTRA_COLUMNS`, it was added by `evaluate`

# Columns of a prediction log: the model's name, the time of the prediction, and the sample weight.
MODEL_COLUMN_NAMES = ("algorithm", "algo", "model", "modelname", "recommender", "system", "method")
SERVING_TIME_NAMES = (
    *("servedat", "served", "servedtime", "servetime", "predictedat", "predictiontime", "scoredat"),
    *("loggedat", "logtime", "requestedat", "requesttime", "eventtime"),
)
WEIGHT_NAMES = ("weight", "weights", "sampleweight", "propensity")


def _expand_id_names(nouns: str, other_names: str) -> tuple[str, ...]:
    """Each noun with the common id affixes, followed by `other_names`. Both arguments are space-separated."""
    stems = nouns.split()
    suffixed_names = [stem + suffix for suffix in ("id", "", "s", "ids", "idx", "no") for stem in stems]
    return (*suffixed_names, *(f"id{stem}" for stem in stems), *other_names.split())


# Each role's names are in descending order of priority.
NAMES_BY_ROLE = {
    "user": _expand_id_names(
        "user customer cust reviewer member rater client viewer reader person critic visitor account",
        "uid username reviewername customername",
    ),
    "item": _expand_id_names(
        "item movie product book film business anime joke song track game recipe show article beer place",
        "iid mid isbn parentasin asin sku " + " ".join(TITLE_NAMES),
    ),
    "rating": (
        *("rating", "ratings", "rui", "stars", "star", "starrating", "overall", "userrating", "myrating"),
        *("yourrating", "myscore", "yourscore"),
        *("bookrating", "movierating", "truth", "actual", "truerating", "actualrating", "ytrue"),
        *("true", "observed", "groundtruth", "actualscore", "truescore", "ratingtrue", "ratingactual"),
    ),
    "time": (
        *("timestamp", "time", "unixreviewtime", "unixtime", "ts", "datetime", "date", "ratedat", "createdat"),
        *("ratingdate", "ratingtime", "daterated", "reviewdate", "reviewtime", "timestampms", "dateadded"),
    ),
    # Ambiguous names: a rating if no other column is one, but equally common for predictions.
    "value": ("score", "reviewscore", "value", "rate", "grade", "label", "target", "vote"),
    "prediction": (
        *("prediction", "predictions", "predicted", "pred", "est", "estimate", "predictedrating"),
        *("predrating", "ratingpred", "ypred", "yhat"),
    ),
    "other": (
        *("id", "index", "row", "rank", "source", "lower", "upper", "details", "name", "comment", "comments"),
        *("note", "notes", "review", "text", "genre", "genres", "fold"),
        *("err", "error", "abserror", "squarederror", "residual", "iu", "ui"),  # the last two are Surprise's counts
    ),
}
_ROLE_BY_NAME = {name: role for role, names in NAMES_BY_ROLE.items() for name in names}
_INDEX_NAME_REGEX = re.compile(r"|unnamed\d+|indexlevel\d+|level\d")
_SUMMARY_LABEL_REGEX = re.compile(r"(grand|row|column)?(totals?|sum|mean|average|avg|count)")


@lru_cache(1024)
def normalize_column_name(name: str) -> str:
    """Case-fold `name`, and remove spaces, punctuation and a type suffix such as RecBole's `:token`."""
    return re.sub(r":(token|float)$|[\W_]", "", name.strip().casefold())


def get_name_role(name: str) -> str | None:
    """The key of `NAMES_BY_ROLE` that lists `name`, or None."""
    return _ROLE_BY_NAME.get(normalize_column_name(name))


def find_column_index(header: Sequence[str], name: str) -> int | None:
    """The index of `name` in `header`, by exact match or else after normalization; None if it is absent."""
    if name in header:
        return header.index(name)
    normalized_name = normalize_column_name(name)
    return next((index for index, cell in enumerate(header) if normalize_column_name(cell) == normalized_name), None)


def is_index_name(name: str) -> bool:
    """Whether `name` is the label of an exported data frame index, such as `Unnamed: 0` or the empty string."""
    return bool(_INDEX_NAME_REGEX.fullmatch(normalize_column_name(name)))


def is_reserved_name(name: str) -> bool:
    """Whether `name` labels an index, has a known role, or is one of `EXTRA_COLUMNS`."""
    return is_index_name(name) or get_name_role(name) is not None or name.lower() in EXTRA_COLUMNS


def is_r_index_name(name: str) -> bool:
    """Whether `name` is R's label for row numbers that it wrote and read back, such as `X` or `...1`."""
    return bool(re.fullmatch(r"X(\.\d+)?|\.\.\.\d+", name))


def is_id_name(name: str) -> bool:
    """Whether `name` ends in the word `id`, as `session_id` and `imdbId` do and `hybrid` does not."""
    return bool(re.search(r"(\b|_)(?i:id)$|[a-z]I[dD]$", name))


def is_date_name(name: str) -> bool:
    """Whether a time column's name implies dates, as `review_date` and `created_at` do and `timestamp` does not."""
    return bool(re.search(r"date|day|year|month|at$", normalize_column_name(name)))


def is_summary_label(name: str) -> bool:
    """Whether `name` labels an aggregate row or column of a spreadsheet, such as `Total` or `Mean`."""
    return bool(_SUMMARY_LABEL_REGEX.fullmatch(normalize_column_name(name)))


def get_matrix_orientation(corner_cell: str) -> str | None:
    """What a matrix's rows are, "users" or "items", if its top-left cell is a name such as `user` or `item\\user`."""
    role = get_name_role(re.split(r"[\\/]", corner_cell)[0])
    return f"{role}s" if role in ID_ROLES else None
