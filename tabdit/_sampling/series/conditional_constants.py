"""Generate series in which a column has one value in all rows that meet a condition."""

import numpy as np

from tabdit._program.cells import UNKNOWN, RowContext, is_finite
from tabdit._program.executor import ColumnStep
from tabdit._program.queries import CellCondition
from tabdit._program.segments import Segments
from tabdit._program.series_rules import ConditionalConstant
from tabdit._sampling.autoregressive.row_loop import GenerationRequest
from tabdit._sampling.series.constraint import SeriesConstraint, make_condition


def find_series_constants(rule: ConditionalConstant, cells: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Return each series' last value under the condition, or UNKNOWN, from (rows, columns) `cells`."""
    rows = np.flatnonzero(rule.select_rows(cells) & is_finite(cells[:, rule.column]))
    constants = np.full(len(lengths), UNKNOWN)
    constants[Segments(lengths).indices[rows]] = cells[rows, rule.column]
    return constants


def restrict_to_constants(
    condition: CellCondition, rule: ConditionalConstant, row_cells: np.ndarray, constants: np.ndarray
) -> None:
    """Set the bounds of `condition` to the (rows,) `constants` in the rows that the rule applies to."""
    is_fixed = rule.select_rows(row_cells) & is_finite(constants)
    condition.low[is_fixed] = constants[is_fixed]
    condition.high[is_fixed] = constants[is_fixed]


class ConstantConstraint(SeriesConstraint):
    """Repeats the value that a series has in its observed rows, or else the first one that is sampled."""

    def __init__(self, rule: ConditionalConstant, request: GenerationRequest) -> None:
        self.rule = rule
        series_count, row_count, column_count = request.observed_cells.shape
        observed_cells = request.observed_cells.reshape(-1, column_count)
        constants = find_series_constants(rule, observed_cells, np.full(series_count, row_count))
        if request.prefix is not None and request.prefix.history is not None:
            history_constants = find_series_constants(rule, *request.prefix.history)
            constants = np.where(is_finite(constants), constants, history_constants)
        self.constants = np.tile(constants, request.replica_count)

    def compute_condition(self, step: ColumnStep, position: int, context: RowContext) -> CellCondition | None:
        if step.column != self.rule.column:
            return None
        condition = make_condition(len(context.row))
        restrict_to_constants(condition, self.rule, context.row, self.constants[: len(context.row)])
        return condition

    def record_row(self, position: int, context: RowContext, is_valid: np.ndarray) -> np.ndarray:
        constants = self.constants[: len(context.row)]
        is_first = self.rule.select_rows(context.row) & ~is_finite(constants)
        constants[is_first] = context.row[is_first, self.rule.column]
        return is_valid
