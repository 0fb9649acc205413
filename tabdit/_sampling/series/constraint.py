"""The interface of a series rule in the row loop, and what its implementations share."""

from dataclasses import replace

import numpy as np
from msgspec import structs

from tabdit._program.bounds import CellRestrictions
from tabdit._program.cell_filters import CellFilter
from tabdit._program.cells import MAX_ABS_CELL, UNKNOWN, RowContext
from tabdit._program.executor import ColumnStep
from tabdit._program.model_spec import ModelSpec
from tabdit._program.queries import CellCondition, FieldQuery, LogitBias, clip_bounds

# If single cells cover less of a column's rows than this, cells within its bins are listed too.
_MIN_SINGLE_CELL_COVERAGE = 0.9
_CELLS_PER_BIN = 10


class SeriesConstraint:
    """The state of one rule for a batch of series. A row's `context` covers the batch's first series."""

    def prescribe_cells(self, position: int, context: RowContext) -> None:
        """Write the cells that the rule determines into the unobserved cells of `context.row`."""

    def compute_condition(self, step: ColumnStep, position: int, context: RowContext) -> CellCondition | None:
        """Return the condition on the step's cell, given the cells that are generated before it."""
        return None

    def record_row(self, position: int, context: RowContext, is_valid: np.ndarray) -> np.ndarray:
        """Update the state, and return the new (rows,) mask `is_valid`. An invalid row ends its series."""
        return is_valid

    def restrict_end_query(self, query: FieldQuery, position: int, context: RowContext) -> None:
        """Require or forbid the end of series after the row, in place."""


def make_condition(row_count: int, filters: tuple[CellFilter, ...] = ()) -> CellCondition:
    """Return a condition without bounds."""
    low = np.full(row_count, -MAX_ABS_CELL)
    return CellCondition(low, -low, np.full(row_count, UNKNOWN), filters=filters)


def merge_conditions(primary: CellCondition | None, other: CellCondition | None) -> CellCondition | None:
    """Return the conjunction of the conditions. Where they conflict, `primary` takes precedence."""
    if primary is None or other is None:
        return primary or other
    low, high = clip_bounds(primary.low, primary.high, (other.low, other.high))
    has_presence = primary.required_presence != UNKNOWN
    return replace(
        primary,
        low=low,
        high=high,
        required_presence=np.where(has_presence, primary.required_presence, other.required_presence),
        logit_bias=_add_logit_biases(primary.logit_bias, other.logit_bias),
        filters=primary.filters + other.filters,
    )


def _add_logit_biases(first: LogitBias | None, second: LogitBias | None) -> LogitBias | None:
    if first is None or second is None:
        return first or second
    return lambda rows, starts, ends: first(rows, starts, ends) + second(rows, starts, ends)


def compute_rule_bounds(
    step: ColumnStep, context: RowContext, *, is_time: bool, uses_privacy_bounds: bool
) -> CellRestrictions:
    """Return the restrictions of the step's row rules, with each approximate rule applied where it can be."""
    return (step if uses_privacy_bounds else structs.replace(step, privacy_bounds=None)).compute_bounds(
        context,
        np.zeros(len(context.row), bool),
        lambda query: query.high,
        None,
        is_time=is_time,
        uses_privacy_bounds=uses_privacy_bounds,
    )


def get_column_step(spec: ModelSpec, column: int) -> ColumnStep:
    return next(step for step in spec.program.steps if step.column == column)


def list_column_cells(spec: ModelSpec, column: int) -> np.ndarray:
    """Return the ascending finite cells that can be sampled in a column with few values."""
    step = get_column_step(spec, column)
    if not step.encodings:
        return np.zeros(0, np.int64)
    field = step.encodings[0].field if step.cell_value_field is None else step.cell_value_field
    vocabulary = spec.fields[field].vocabulary
    is_single_cell = vocabulary.token_widths == 1
    if np.average(is_single_cell, weights=vocabulary.token_counts) >= _MIN_SINGLE_CELL_COVERAGE:
        return np.unique(vocabulary.token_starts[is_single_cell])
    offsets = vocabulary.token_widths[:, None] * np.arange(_CELLS_PER_BIN) // _CELLS_PER_BIN
    return np.unique((vocabulary.token_starts[:, None] + offsets).clip(vocabulary.low, vocabulary.high))
