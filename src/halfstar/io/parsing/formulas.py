"""Escaping of text that a spreadsheet would evaluate as a formula (CSV injection)."""

import pyarrow as pa
import pyarrow.compute as pc

# The escape is a leading apostrophe. Formulas that already follow apostrophes are escaped too, so that
# `unescape_formulas` can remove exactly one and leave an id such as 'til unchanged.
_FORMULA_PREFIX = r"'*[=+\-@\t\r]"
# Without brackets, quotes, `|` or `!`, text such as -Kx20 or +15550100 cannot call a function or open a link.
_INERT_FORMULA = r"^[+\-][0-9A-Za-z_.\-]*$"


def escape_formulas(texts: pa.Array) -> pa.Array:
    """Prefix an apostrophe to every text that starts like a formula."""
    return pc.replace_substring_regex(texts, f"^({_FORMULA_PREFIX})", r"'\1")


def unescape_formulas(texts: pa.Array) -> pa.Array:
    """The inverse of `escape_formulas`. An array that is not of strings is returned unchanged."""
    if not pa.types.is_string(texts.type) or not pc.any(pc.starts_with(texts, "'")).as_py():
        return texts
    return pc.replace_substring_regex(texts, f"^'({_FORMULA_PREFIX})", r"\1")


def find_unsafe_formulas(texts: pa.Array) -> pa.Array:
    """A boolean mask of the texts that could call a function or open a link."""
    is_formula = pc.match_substring_regex(texts, f"^{_FORMULA_PREFIX}")
    return pc.and_not(is_formula, pc.match_substring_regex(texts, _INERT_FORMULA))


def escape_unsafe_formulas(texts: pa.Array) -> pa.Array:
    """Like `escape_formulas`, but inert text is unchanged. For files whose readers do not unescape."""
    return pc.if_else(find_unsafe_formulas(texts), escape_formulas(texts), texts)
