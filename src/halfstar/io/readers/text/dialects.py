"""Detecting how a text file delimits and quotes its fields."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

from halfstar.io.parsing.headers import MAX_PREAMBLE_ROWS, has_user_and_item_names
from halfstar.io.parsing.raw_table import Row
from halfstar.utils.errors import HalfstarError

_DELIMITERS = ("\t", ";", "|", ",")
_UNIT_SEPARATOR = "\x1f"  # replaces a delimiter that is not a single character
# A space-separated user, item and rating. The groups are the two ids and the rating's decimal digits.
_SPACE_SEPARATED_ROW = re.compile(r"\s*([^\s,]+)\s+([^\s,]+)\s+-?\d+(?:[.,](\d+))?(?:\s|$)")
# The id and year of a row of movie_titles.txt, whose titles contain unquoted commas.
_NETFLIX_TITLES = r"(?m)^(\d+),(\d{4}|NULL),"
_MAX_HEADER_CHARACTERS = 10_000  # searched for column names


@dataclass(frozen=True)
class Dialect:
    """The delimiter and quoting rules of a text file."""

    delimiter: str  # one character, "::" or _NETFLIX_TITLES; a space means any run of spaces and tabs
    has_quoting: bool = True
    escape_character: str | None = None

    @property
    def normalized_delimiter(self) -> str:
        """The single character between the fields of text from `normalize_delimiters`."""
        return self.delimiter if len(self.delimiter) == 1 else _UNIT_SEPARATOR

    def normalize_delimiters(self, text: bytes) -> bytes:
        """Replace each delimiter with `normalized_delimiter`."""
        if self.delimiter == "::":
            return text.replace(b"::", _UNIT_SEPARATOR.encode())
        if self.delimiter == _NETFLIX_TITLES:
            return re.sub(_NETFLIX_TITLES.encode(), rf"\1{_UNIT_SEPARATOR}\2{_UNIT_SEPARATOR}".encode(), text)
        return text.replace(b"\t", b" ") if self.delimiter == " " else text

    def parse_rows(
        self, name: str, lines: Iterable[str], first_line: int, strict: bool = True
    ) -> Iterator[tuple[int, Row]]:
        """Yield the starting line number and the cells of each nonblank row in normalized `lines`."""
        reader = csv.reader(
            map(self._strip_padding, lines),
            delimiter=self.normalized_delimiter,
            quoting=csv.QUOTE_MINIMAL if self.has_quoting else csv.QUOTE_NONE,
            escapechar=self.escape_character,
            skipinitialspace=True,
            strict=strict,
        )
        line_number = first_line
        try:
            for row in reader:
                if any(cells := [cell.strip() for cell in row]):
                    yield line_number, cells
                line_number = first_line + reader.line_num
        except csv.Error as error:
            location = f"{name}, line {line_number}"
            if "limit" in str(error):
                problem = f"a field is longer than the limit of {csv.field_size_limit():,} characters"
                raise HalfstarError(f"{location}: {problem}. Look for an unclosed quote.") from None
            raise HalfstarError(
                f'{location}: a quote is not closed at the end of its field. Write a " inside quotes as "".'
            ) from None

    def _strip_padding(self, line: str) -> str:
        if self.delimiter == " " or (line.endswith(" ") and line.startswith('"') and line.count('"') % 2 == 0):
            line = line.strip(" ")
        return line + "\n"


type DialectDetector = Callable[[list[str]], Dialect]


def detect_dialect(lines: list[str]) -> Dialect:
    """Infer the dialect of a file from its leading `lines`."""
    text = "\n".join(lines)
    dialect = Dialect(_detect_delimiter([line for line in lines if line.strip()]))
    delimiter_pattern = re.escape(dialect.delimiter)
    if dialect.delimiter not in (",", ";", " "):
        # With these delimiters an unquoted field may start with a quote, as in 5|"Nosferatu" (1922)|Horror.
        quoted_field_pattern = rf'(?m)(^|{delimiter_pattern}) *"(?:[^"]|"")*+"(?= *(?:{delimiter_pattern}|$))'
        unquoted_text = re.sub(quoted_field_pattern, r"\1", text)
        if dialect.delimiter == _NETFLIX_TITLES or re.search(rf'(?m)(^|{delimiter_pattern})"[^"\n]*"', unquoted_text):
            return replace(dialect, has_quoting=False)
    # Book-Crossing and MySQL write \" for a quote. In other files a backslash is literal, even at the end of a field.
    escaped_quote = re.search(rf'\\"(?!"|{delimiter_pattern}|$)', text, re.MULTILINE)
    return replace(dialect, escape_character="\\") if escaped_quote else dialect


def detect_id_list_dialect(lines: list[str]) -> Dialect:
    """Like `detect_dialect`, for a list of ids, where a line such as `Product 104` or `Matrix, The` is one id."""
    dialect = detect_dialect(lines)
    rows = [line.split() for line in lines if line.strip()]
    if dialect.delimiter == " ":
        is_table = len(rows) > 2 and all(_has_digit(row[0]) and len(row) == len(rows[0]) for row in rows[1:])
        is_single_column = not is_table and not all(_has_digit(word) for row in rows[1:] or rows for word in row)
    else:
        has_only_prose_commas = not any(re.search(r",(?! [^\W\d])", line) for line in lines)
        is_single_column = dialect.delimiter == "," and has_only_prose_commas and "," not in "".join(lines[:1])
    return replace(dialect, delimiter=_UNIT_SEPARATOR) if is_single_column else dialect


def _has_digit(text: str) -> bool:
    return any(map(str.isdigit, text))


def _is_space_separated(line: str, delimiter: str) -> bool:
    """Whether `line` is like `1 2 3,5` or `1 2<tab>3`, and not two fields with spaces inside, like `User 4,Item 7`."""
    match = _SPACE_SEPARATED_ROW.match(line)
    if match is None or line.count(delimiter) > 1:
        return False
    has_half_step = delimiter == "," and match[3] in (None, "0", "5", "00", "50")
    return has_half_step or (_has_digit(match[1]) and _has_digit(match[2]))


def _detect_delimiter(lines: list[str]) -> str:
    """Use a `sep=` line, else a header that names both id columns, else the delimiter counts of `lines`."""
    directive = re.match(r'"?sep=([\t -/:-@|])', lines[0], re.IGNORECASE) if lines else None
    if directive and directive[1] != '"':
        return directive[1]
    for line in lines[:MAX_PREAMBLE_ROWS]:
        for delimiter in (*_DELIMITERS, "::"):
            if has_user_and_item_names(line[:_MAX_HEADER_CHARACTERS].split(delimiter)):
                return delimiter
    title_line_count = sum(bool(re.match(_NETFLIX_TITLES + "[A-Za-z]", line)) for line in lines)
    if 2 * title_line_count > len(lines) and len({line.count(",") for line in lines}) > 1:
        return _NETFLIX_TITLES

    body = [re.sub(r'"[^"]*"', "q", line) for line in lines[min(len(lines) // 2, MAX_PREAMBLE_ROWS) :]]
    line_counts = {delimiter: sum(delimiter in line for line in body) for delimiter in ("::", *_DELIMITERS)}
    min_line_count = max(1, len(body) / 2, *line_counts.values())
    candidates = [delimiter for delimiter, line_count in line_counts.items() if line_count >= min_line_count]
    if not candidates:
        return " " if 2 * sum(len(line.split()) > 1 for line in body) > len(body) else ","
    if candidates in (["\t"], [","]) and all(_is_space_separated(line, candidates[0]) for line in body):
        return " "
    # Commas and pipes also occur inside fields, as decimal separators and in lists; "::" and tabs rarely do.
    if candidates[0] in ("::", "\t"):
        return candidates[0]
    consistent = [delimiter for delimiter in candidates if len({line.count(delimiter) for line in body}) == 1]
    return max(consistent or candidates, key=lambda delimiter: min(body[-1].count(delimiter), 2))
