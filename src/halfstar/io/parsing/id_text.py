"""Parsing of id columns, with the artifacts of exports: null markers and floating-point notation."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from halfstar.data.arrow import (
    cast_to_strings,
    from_numpy,
    from_strings,
    get_string_bytes,
    get_string_offsets,
    set_nulls,
    to_numpy,
)
from halfstar.data.id_encoding import normalize_ids
from halfstar.data.vocabulary import Vocabulary
from halfstar.io.parsing.formulas import unescape_formulas
from halfstar.utils.arrays import Array
from halfstar.utils.errors import HalfstarError, format_option

_NULL_MARKERS = ("\\N", "<NA>", "#N/A", "#REF!", "#VALUE!", "#NAME?", "#NUM!", "#NULL!", "#DIV/0!")
_NULL_WORDS = ("NULL", "null", "NA", "N/A", "n/a", "NaN", "nan", "None")  # which may also be names
_MAX_MARKER_LENGTH = max(map(len, _NULL_MARKERS + _NULL_WORDS))
_MIN_CODE_COUNT = 5  # ids that contain a digit, to show that a column holds codes and not names

_EXPONENT = r"^-?[0-9]([.,][0-9]+)?[eE]\+[0-9]{2}$"
# R writes a round number such as 100000 exactly, as 1e+05. Spreadsheets write E, and printf's %g six digits.
_ROUND_NUMBER = r"^-?[0-9](\.[0-9]{1,3})?e\+0"


def parse_id_column(column: pa.Array, role: str, delimiter: str | None) -> pa.Array:
    """Normalized ids, null where missing. Ids from delimited text, which has a `delimiter`, are also unescaped."""
    ids = _mask_missing_ids(normalize_ids(column, role))
    return unescape_formulas(ids) if delimiter else ids


def _mask_missing_ids(ids: pa.Array) -> pa.Array:
    """Replace null markers in normalized ids by nulls. A word such as NULL counts only if all other ids have digits."""
    if not pa.types.is_string(ids.type) or np.diff(get_string_offsets(ids)).min(initial=0xFF) > _MAX_MARKER_LENGTH:
        return ids
    is_candidate = to_numpy(pc.is_in(ids, value_set=from_strings(_NULL_MARKERS + _NULL_WORDS)))
    if not is_candidate.any():
        return ids
    others = ids.filter(from_numpy(~is_candidate))
    if pc.all(pc.match_substring_regex(others, "[0-9]"), min_count=_MIN_CODE_COUNT).as_py():
        return set_nulls(ids, is_candidate)
    return set_nulls(ids, to_numpy(pc.is_in(ids, value_set=from_strings(_NULL_MARKERS))))


def restore_numeric_ids(
    ids: Vocabulary, indices: Array, name: str, role: str, strip_zero_fraction: bool = True
) -> tuple[Vocabulary, Array]:
    """Undo the floating-point notation of ids, and reject ids that lost digits to it.

    `strip_zero_fraction` drops `.0` if every id is an integer. `name` and `role` are for the error message.
    Returns the new vocabulary, and `indices` mapped to it.
    """
    texts = ids.strings
    text_bytes = get_string_bytes(texts)
    if b"+" in text_bytes and (has_exponent := to_numpy(pc.match_substring_regex(texts, _EXPONENT))).any():
        mask = from_numpy(has_exponent)
        texts = pc.replace_with_mask(texts, mask, _expand_exponents(texts.filter(mask), name, role).cast(texts.type))
    if (
        strip_zero_fraction
        and b"." in text_bytes
        and pc.all(pc.match_substring_regex(texts, r"^(0|-?[1-9][0-9]*)(\.0)?$")).as_py()
    ):
        texts = pc.replace_substring(texts, ".0", "")
    if texts is ids.strings:
        return ids, indices
    merged = texts.dictionary_encode()
    return Vocabulary(merged.dictionary), to_numpy(merged.indices).take(indices)


def _expand_exponents(texts: pa.Array, name: str, role: str) -> pa.Array:
    """Write numbers in exponent notation in full, provided that each has all its integer digits."""
    exponents = to_numpy(pc.utf8_slice_codeunits(texts, -2).cast(pa.int32()))
    decimal_places = to_numpy(pc.utf8_length(pc.replace_substring_regex(texts, r"^-?[0-9][.,]?|[eE].*", "")))
    is_rounded = (decimal_places < exponents) & ~to_numpy(pc.match_substring_regex(texts, _ROUND_NUMBER))
    if is_rounded.any():
        raise HalfstarError(
            f"{name}: the {role} id {texts[int(is_rounded.argmax())].as_py()!r} was rounded to exponent notation, "
            "so different ids may have merged. Export the column again as text. Among ratings or pairs, "
            f"{format_option('columns')} can select another."
        )
    return cast_to_strings(normalize_ids(pc.replace_substring(texts, ",", ".").cast(pa.float64()), role))
