"""Inference of column roles from a header: by known names, then by name tokens, then by elimination."""

import re
from dataclasses import dataclass

from halfstar.io.parsing.cells import are_mostly_numeric, are_row_numbers, is_nonblank, is_number
from halfstar.io.parsing.column_names import (
    CLOCK_NAMES,
    ID_ROLES,
    NAMES_BY_ROLE,
    ROLES,
    TITLE_NAMES,
    get_name_role,
    is_date_name,
    is_id_name,
    is_index_name,
    is_reserved_name,
    normalize_column_name,
)
from halfstar.io.parsing.headers import has_user_and_item_names
from halfstar.io.parsing.name_heuristics import get_head_noun, has_role_prefix, is_attribute_name, suggest_role
from halfstar.io.parsing.raw_table import RawTable, Row
from halfstar.io.parsing.times import is_time
from halfstar.io.schema.guesses import GuessReason, RoleColumns, RoleGuesses, make_schema_error
from halfstar.io.schema.layouts import ReadMode
from halfstar.io.schema.time_columns import add_clock_role, holds_dates
from halfstar.utils.errors import HalfstarError


@dataclass
class SchemaInferrer:
    """Updates `roles` and `guesses` in place. `validate_guesses` later checks the guesses against the data."""

    table: RawTable
    header: Row
    read_mode: ReadMode
    roles: RoleColumns
    guesses: RoleGuesses
    fold_column: int | None = None  # gets no role

    def assign_roles(self, unassigned_roles: list[str]) -> None:
        """Find columns for `unassigned_roles`, applying the most reliable rules first."""
        for role in unassigned_roles:
            self._assign_by_known_name(role)
        for role in ID_ROLES:
            if role not in self.roles:
                self._guess_id_by_tokens(role)
            elif (
                role in unassigned_roles
                and self._get_normalized_name(self.roles[role]) in TITLE_NAMES
                and self._find_unassigned_columns()
            ):
                self._prefer_item_id_to_title()
        needs_rating = "rating" in unassigned_roles and self.read_mode in ("ratings", "test")
        if needs_rating:
            self._guess_rating_by_tokens()
        if "time" in unassigned_roles:
            if "time" in self.roles:
                self._assign_clock()
            else:
                self._guess_time_from_last_column()
        for role in ID_ROLES:
            if role not in self.roles:
                matches = [index for index in self._find_unknown_columns() if has_role_prefix(self.header[index], role)]
                self._record_guess(role, matches, GuessReason.ELIMINATION)
        missing_roles = [role for role in ID_ROLES if role not in self.roles]
        if len(missing_roles) == 1:
            self._guess_id_by_elimination(missing_roles[0])
        if needs_rating and "rating" not in self.roles and {"user", "item"} <= self.roles.keys():
            self._guess_rating_by_elimination()

    def _assign_by_known_name(self, role: str) -> None:
        matches = self._find_named_columns(role)
        if role == "time":  # a column without digits holds a category, such as "Weekend"
            matches = [
                index
                for index in matches
                if any(re.search(r"\d", cell) for cell in self.table.get_sample_column(index))
            ]
            if len(matches) > 1:
                matches.sort(key=lambda index: not holds_dates(self.table, index))
        elif role == "rating":
            matches = self._select_rating_candidates(matches)
        if len(matches) > 1:
            is_duplicate_name = self._get_normalized_name(matches[0]) == self._get_normalized_name(matches[1])
            if is_duplicate_name or (role == "rating" and self.read_mode != "pairs"):
                raise self._make_ambiguity_error(matches, role)
        if matches:
            self.roles[role] = matches[0]

    def _select_rating_candidates(self, matches: list[int]) -> list[int]:
        """Drop blank columns where ratings are optional, and fall back on names such as `score` if none remains."""
        if self.read_mode != "ratings":
            nonblank = [index for index in matches if any(map(is_nonblank, self.table.get_sample_column(index)))]
            matches = nonblank or (matches if self.read_mode == "predictions" else [])
        if matches:
            return matches
        if self.read_mode != "predictions":
            return self._find_named_columns("value") or self._find_named_columns("prediction")
        has_prediction = "prediction" in self.roles or self._find_named_columns("prediction")
        return self._find_named_columns("value") if has_prediction else []

    def _guess_id_by_tokens(self, role: str) -> None:
        matches = self._find_suggested_columns(role)
        if len({get_head_noun(self.header[index]) for index in matches}) == 1:  # prefer `wine_id` to `wine_name`
            matches = [index for index in matches if self._get_normalized_name(index).endswith("id")] or matches
        self._record_guess(role, matches, GuessReason.NAME_TOKEN)

    def _prefer_item_id_to_title(self) -> None:
        """Titles need not be unique, so use a column of item ids if there is one."""
        self.guesses["item"] = GuessReason.COMPETING_COLUMN
        id_columns = [index for index in self._find_suggested_columns("item") if is_id_name(self.header[index])]
        if not id_columns:
            id_columns = [
                index
                for index in self._find_unassigned_columns()
                if self._get_normalized_name(index) == "id" and self._is_item_id_column(index)
            ]
        self._record_guess("item", id_columns, GuessReason.NAME_TOKEN)

    def _is_item_id_column(self, column: int) -> bool:
        """Whether a column named `id` identifies items rather than rows. Raises if the sample fits both."""
        ids = self.table.get_sample_column(column)
        titles = self.table.get_sample_column(self.roles["item"])
        if len(set(ids)) < len(ids):
            return len(set(zip(ids, titles, strict=True))) == len(set(ids))
        if len(set(titles)) == len(titles) and not are_row_numbers(ids):
            raise self._make_ambiguity_error([column, self.roles["item"]], "item")
        return False

    def _guess_rating_by_tokens(self) -> None:
        matches = [index for index in self._find_suggested_columns("rating") if self._could_be_ratings(index)]
        if "rating" not in self.roles:
            self._record_guess("rating", matches, GuessReason.NAME_TOKEN)
        elif get_name_role(self.header[self.roles["rating"]]) == "value":  # an ambiguous name, such as `score`
            self._record_guess("rating", [self.roles["rating"], *matches], GuessReason.COMPETING_COLUMN)
        elif matches:
            self.guesses["rating"] = GuessReason.COMPETING_COLUMN

    def _guess_time_from_last_column(self) -> None:
        column = self.table.column_count - 1
        if not 2 <= column < len(ROLES) or column not in self._find_unknown_columns():
            return
        cells = self.table.get_sample_column(column)
        if all(map(is_time, cells)) and not (has_user_and_item_names(self.header) and is_number(cells[0])):
            self._record_guess("time", [column], GuessReason.ELIMINATION)

    def _assign_clock(self) -> None:
        clock_columns = [
            index for index in self._find_unassigned_columns() if self._get_normalized_name(index) in CLOCK_NAMES
        ]
        time_columns = [index for index in self._find_named_columns("time") if not is_date_name(self.header[index])]
        add_clock_role(self.table, self.roles, time_columns + clock_columns)

    def _guess_id_by_elimination(self, role: str) -> None:
        candidates = self._find_unknown_columns() or [
            index for index in self._find_unassigned_columns() if self._get_normalized_name(index) in ("name", "id")
        ]
        has_values = "rating" in self.roles or any(map(self._find_named_columns, ("prediction", "value")))
        if len(candidates) == 2 and not has_values and self._could_be_ratings(candidates[1]):
            candidates = candidates[:1]
        if len(candidates) == 1:
            self._record_guess(role, candidates, GuessReason.ELIMINATION)

    def _guess_rating_by_elimination(self) -> None:
        candidates = [
            index
            for index in self._find_unassigned_columns()
            if not is_reserved_name(self.header[index]) and not is_attribute_name(self.header[index])
        ]
        if len(candidates) == 1 and candidates == self._find_unknown_columns() and self._could_be_ratings(*candidates):
            self._record_guess("rating", candidates, GuessReason.ELIMINATION)
        elif any(are_mostly_numeric(self.table.get_sample_column(index)) for index in candidates):
            raise make_schema_error(self.table, "which column holds the rating")

    def _get_normalized_name(self, column: int) -> str:
        return normalize_column_name(self.header[column])

    def _find_unassigned_columns(self) -> list[int]:
        """The columns without a role, except indexes, folds and a column named `split`."""
        assigned_columns = {*self.roles.values(), self.fold_column}
        return [
            index
            for index, name in enumerate(self.header)
            if index not in assigned_columns and not is_index_name(name) and normalize_column_name(name) != "split"
        ]

    def _find_named_columns(self, role: str) -> list[int]:
        """The unassigned columns whose names are in `NAMES_BY_ROLE[role]`, in its order."""
        assigned_columns = {*self.roles.values(), self.fold_column}
        matches = [
            index
            for index, name in enumerate(self.header)
            if get_name_role(name) == role and index not in assigned_columns
        ]
        return sorted(matches, key=lambda index: NAMES_BY_ROLE[role].index(self._get_normalized_name(index)))

    def _find_suggested_columns(self, role: str) -> list[int]:
        return [index for index in self._find_unassigned_columns() if suggest_role(self.header[index]) == role]

    def _find_unknown_columns(self) -> list[int]:
        """The unassigned columns whose names neither suggest nor exclude any role."""
        names = {index: self.header[index] for index in self._find_unassigned_columns()}
        return [
            index
            for index, name in names.items()
            if not (is_reserved_name(name) or is_attribute_name(name) or suggest_role(name))
        ]

    def _could_be_ratings(self, column: int) -> bool:
        return are_mostly_numeric(self.table.get_sample_column(column)) and not is_id_name(self.header[column])

    def _record_guess(self, role: str, matches: list[int], reason: GuessReason) -> None:
        """Assign `role` if `matches` has one column, and raise if it has several."""
        if len(matches) > 1:
            raise self._make_ambiguity_error(matches, role)
        if matches:
            self.roles[role] = matches[0]
            self.guesses[role] = reason

    def _make_ambiguity_error(self, columns: list[int], role: str) -> HalfstarError:
        alternatives = " or ".join(map(self.table.format_column, columns[:2]))
        return make_schema_error(self.table, f"whether {alternatives} is the {role}")
