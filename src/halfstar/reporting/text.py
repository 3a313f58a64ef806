"""Plain-text rendering. Widths are in terminal cells; control characters are escaped, and nothing is truncated."""

import textwrap
from collections.abc import Collection, Iterable, Sequence

import pyarrow as pa
from rich.cells import cell_len, chop_cells

from halfstar.reporting.layout import Section, Table
from halfstar.utils.errors import escape_control_characters

LINE_WIDTH = 80
_COLUMN_SEPARATOR = "  "
_RESERVED_LABEL_WIDTH = 12  # a table is split before its labels get less than this

_LEFT_ALIGNED_LIST_COLUMNS = ("title", "because")
_EXPLANATION_INDENT = " " * 6
_MIN_EXPLANATION_WIDTH = 40


def align_columns(rows: Iterable[Sequence[object]], left_aligned: Collection[int] = (0,)) -> list[str]:
    """A line for each row, with columns two spaces apart. All rows, including any header, must be equally long.

    The columns whose indices are in `left_aligned` are padded on the right, and the others on the left.
    """
    columns = []
    for index, values in enumerate(zip(*rows, strict=True)):
        cells = [escape_control_characters(str(value)) for value in values]
        width = max(map(cell_len, cells))
        padded_cells = []
        for cell in cells:
            padding = " " * (width - cell_len(cell))
            padded_cells.append(cell + padding if index in left_aligned else padding + cell)
        columns.append(padded_cells)
    return [_COLUMN_SEPARATOR.join(cells).rstrip() for cells in zip(*columns, strict=True)]


def render_text(elements: Iterable[Section | str]) -> str:
    """Sections and paragraphs in `LINE_WIDTH` columns, separated by blank lines."""
    blocks = []
    for element in elements:
        if isinstance(element, str):
            blocks.append(_wrap_paragraph(element))
        else:
            section_blocks = [lines for table in element.tables for lines in _render_table(table)] or [[]]
            section_blocks[-1] += [line for paragraph in element.paragraphs for line in _wrap_paragraph(paragraph)]
            blocks += section_blocks
    return "\n\n".join("\n".join(lines) for lines in blocks if lines)


def _wrap_paragraph(text: str) -> list[str]:
    lines = textwrap.wrap(escape_control_characters(text), LINE_WIDTH, break_on_hyphens=False, break_long_words=False)
    return [fragment for line in lines for fragment in chop_cells(line, LINE_WIDTH)]


def _render_table(table: Table) -> list[list[str]]:
    """Blocks of lines: one, or several that repeat the labels if the columns exceed the line width."""
    headings = [heading.split("\n") for heading in table.header]
    header_height = max(map(len, headings))
    header_rows = zip(*([""] * (header_height - len(lines)) + lines for lines in headings), strict=True)
    rows = [[escape_control_characters(cell) for cell in row] for row in (*header_rows, *table.rows)]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]

    def get_total_width(column_indices: list[int]) -> int:
        return sum(len(_COLUMN_SEPARATOR) + widths[index] for index in column_indices)

    max_total_width = LINE_WIDTH - min(widths[0], _RESERVED_LABEL_WIDTH)
    column_groups: list[list[int]] = [[]]
    for index in range(1, len(widths)):
        if column_groups[-1] and get_total_width([*column_groups[-1], index]) > max_total_width:
            column_groups.append([])
        column_groups[-1].append(index)
    blocks = [
        _render_rows([[row[index] for index in (0, *group)] for row in rows], LINE_WIDTH - get_total_width(group))
        for group in column_groups
    ]
    return [_wrap_paragraph(table.title) + blocks[0], *blocks[1:]]


def _render_rows(rows: list[list[str]], max_label_width: int) -> list[str]:
    """A label wider than `max_label_width` is put on separate lines above its values."""
    inline_rows = [[label if cell_len(label) <= max_label_width else "", *values] for label, *values in rows]
    lines = []
    for (label, *_), line in zip(rows, align_columns(inline_rows), strict=True):
        if cell_len(label) > max_label_width:
            lines += chop_cells(label, LINE_WIDTH)
        lines.append(line)
    return lines


def render_recommendations(table: pa.Table, width: int) -> str:
    """Top-N lists as an aligned table, without the column `user` if there is only one.

    If a line would exceed `width`, each explanation (the column `because`) is put below its item.
    """
    columns: dict[str, list[object]] = table.to_pydict()
    columns["prediction"] = [f"{prediction:.2f}" for prediction in columns["prediction"]]
    if len(set(columns["user"])) < 2:
        del columns["user"]
    lines = _align_list_columns(columns)
    if "because" not in columns or max(map(cell_len, lines)) <= width:
        return "\n".join(lines)
    explanations = columns.pop("because")
    header, *item_lines = _align_list_columns(columns)
    wrapper = textwrap.TextWrapper(max(width, _MIN_EXPLANATION_WIDTH), _EXPLANATION_INDENT, _EXPLANATION_INDENT)
    lines = [header]
    for item_line, explanation in zip(item_lines, explanations, strict=True):
        lines.append(item_line)
        if explanation:
            lines += wrapper.wrap(f"because: {escape_control_characters(str(explanation))}")
    return "\n".join(lines)


def _align_list_columns(columns: dict[str, list[object]]) -> list[str]:
    left_aligned = [index for index, name in enumerate(columns) if name in _LEFT_ALIGNED_LIST_COLUMNS]
    return align_columns([list(columns), *zip(*columns.values(), strict=True)], left_aligned)
