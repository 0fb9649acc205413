"""Constraints that span a whole series. Unlike a `Rule`, they depend on its length or on all of its rows."""

from typing import Literal

import numpy as np
from msgspec import Struct

from tabdit._program.cells import RowContext, is_finite
from tabdit._program.expressions import Expression, Lookup

AggregateFunction = Literal["count", "sum", "first", "last", "minimum", "maximum"]
# By function, the one whose value is subtracted to give the distance that a series' rows must span.
START_FUNCTIONS: dict[AggregateFunction, AggregateFunction] = {"last": "first", "maximum": "minimum"}


class Increments(Struct, frozen=True, forbid_unknown_fields=True):
    """The distribution of what one row adds to a total, in cells."""

    low: int
    high: int
    # The variance within a series, divided by the squared distance of the series' mean from `low`.
    dispersion: float


class Formula(Struct, frozen=True, forbid_unknown_fields=True):
    """The `expression` that computes a column. It is affine in `input_column`, its last sampled input."""

    expression: Expression
    input_column: int


class ParentAggregate(Struct, frozen=True, tag="parent_aggregate", forbid_unknown_fields=True):
    """A parent column that equals `function` of the finite cells of `column`, or the number of rows."""

    text: str
    function: AggregateFunction
    parent_column: int
    value: Expression  # the parent's cell as a row count, or on the grid of `column`
    column: int | None = None  # None for a count
    is_missing_if_empty: bool = False  # whether the parent's cell is missing exactly if there is no row
    increments: Increments | None = None  # for a sum, and for the last cell of a running total or a time
    formula: Formula | None = None
    allows_empty: bool = False  # whether a parent with a value may have no rows, as an unused account does

    def compute_values(self, parent_cells: np.ndarray) -> np.ndarray:
        """Return the (series,) aggregates that (series, parent columns) `parent_cells` state."""
        return self.value.evaluate(RowContext(parent_cells, parent_cells, parent_cells, parent_cells))


class TerminalStates(Struct, frozen=True, tag="terminal_states", forbid_unknown_fields=True):
    """The cells of `column` with which a series ends."""

    text: str
    column: int
    states: tuple[int, ...]
    is_absorbing: bool  # whether no row follows one of `states`
    is_required: bool  # whether the last row has one of `states`


class UniqueKey(Struct, frozen=True, tag="unique_key", forbid_unknown_fields=True):
    """Columns whose combination occurs at most once in a series, or at each of its times if `is_per_time`."""

    text: str
    columns: tuple[int, ...]  # in sampling order, without the time column
    is_per_time: bool
    # One per column: the code that rare categories share, or None. Like a missing value, it may repeat.
    placeholder_codes: tuple[int | None, ...]


class ConditionalConstant(Struct, frozen=True, tag="conditional_constant", forbid_unknown_fields=True):
    """A column whose finite cells are equal in all of a series' rows in which `guard` is finite."""

    text: str
    column: int
    guard: Lookup  # reads one column of the row, which is sampled before `column`

    def select_rows(self, cells: np.ndarray) -> np.ndarray:
        """Return the mask of the rows of (rows, columns) `cells` that meet the condition."""
        return is_finite(self.guard.evaluate(RowContext(cells, cells, cells, cells)))


SeriesRule = ParentAggregate | TerminalStates | UniqueKey | ConditionalConstant
