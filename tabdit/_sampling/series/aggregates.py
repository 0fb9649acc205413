"""Generate series whose aggregates equal their parents' cells.

One row of a series has a prescribed cell: the first, the last, or a random one for a minimum or a maximum.
In the other rows, bounds keep the aggregate attainable. For a total, each cell is also reweighted by the
likelihood that the later rows add up to the remainder, so that the last row's cell is a typical one.
"""

from dataclasses import replace

import numpy as np

from tabdit._program.cells import MAX_ABS_CELL, MISSING, UNKNOWN, RowContext, is_finite
from tabdit._program.executor import ColumnStep
from tabdit._program.model_spec import ModelSpec
from tabdit._program.queries import CellCondition, LogitBias, clip_bounds
from tabdit._program.series_rules import Increments, ParentAggregate
from tabdit._sampling.series.constraint import (
    SeriesConstraint,
    compute_rule_bounds,
    get_column_step,
    make_condition,
)

# Relative to a cell that leaves the expected remainder. The upper limit protects heavy tails, whose
# likelihood a gamma distribution underestimates.
_LOGIT_BIAS_RANGE = (-60.0, 4.0)


class AggregateConstraint(SeriesConstraint):
    """Enforces `rule` where the (batch,) `targets` are finite, in series of (batch,) `lengths` rows.

    The (batch,) `positions` are those of the rows with a prescribed cell.
    """

    def __init__(
        self,
        rule: ParentAggregate,
        spec: ModelSpec,
        targets: np.ndarray,
        lengths: np.ndarray,
        positions: np.ndarray,
    ) -> None:
        assert rule.column is not None
        self.rule = rule
        self.column = rule.column
        self.is_time = rule.column == spec.program.time_column
        self.is_nullable = get_column_step(spec, rule.column).presence_field is not None
        self.sampled_column = rule.formula.input_column if rule.formula else rule.column
        self.is_active = is_finite(targets)
        # A sum's target decreases by each generated cell.
        self.targets = np.where(self.is_active, targets, 0)
        self.lengths = lengths
        self.positions = positions
        self.mean_increments = np.full(len(targets), np.nan)

    def prescribe_cells(self, position: int, context: RowContext) -> None:
        batch = slice(len(context.row))
        cells = self.targets[batch]
        is_prescribed = self.positions[batch] == position
        increments = self.rule.increments
        if self.rule.function == "sum" and self.is_nullable and increments:
            is_complete = (cells == 0) & (not increments.low <= 0 <= increments.high)
            is_prescribed |= is_complete
            cells = np.where(is_complete, MISSING, cells)
        is_prescribed &= self.is_active[batch] & (context.row[:, self.column] == UNKNOWN)
        context.row[is_prescribed, self.column] = cells[is_prescribed]

    def compute_condition(self, step: ColumnStep, position: int, context: RowContext) -> CellCondition | None:
        if step.column != self.sampled_column or self.rule.function == "first":
            return None
        is_active = self.is_active[: len(context.row)]
        condition = self._compute_cell_condition(position, context)
        if self.rule.formula is not None:
            is_active = is_active & self._convert_to_input(condition, step, context)
        # Row rules take precedence in all rows but the one with the prescribed cell.
        rule_bounds = compute_rule_bounds(step, context, is_time=self.is_time, uses_privacy_bounds=False)
        low, high = clip_bounds(rule_bounds.low, rule_bounds.high, (condition.low, condition.high))
        return CellCondition(
            np.where(is_active, low, -MAX_ABS_CELL),
            np.where(is_active, high, MAX_ABS_CELL),
            np.where(is_active, condition.required_presence, UNKNOWN),
            condition.logit_bias,
        )

    def record_row(self, position: int, context: RowContext, is_valid: np.ndarray) -> np.ndarray:
        if self.rule.function == "sum":
            cells = context.row[:, self.column]
            self.targets[: len(cells)] -= np.where(is_finite(cells), cells, 0)
        return is_valid

    def _compute_cell_condition(self, position: int, context: RowContext) -> CellCondition:
        """Return the condition on the aggregated column."""
        batch = slice(len(context.row))
        targets = self.targets[batch]
        condition = make_condition(len(targets))
        if self.rule.function == "minimum":
            condition.low = targets
        elif self.rule.function == "maximum":
            condition.high = targets
        increments = self.rule.increments
        if increments is None:
            return condition

        later_counts = (self.lengths[batch] - 1 - position).clip(min=0)
        is_sum = self.rule.function == "sum"
        bases = np.zeros_like(targets) if is_sum else context.latest[:, self.column]
        has_base = is_finite(bases) & self.is_active[batch]
        means = np.where(has_base, (targets - bases) / (later_counts + 1), np.nan)
        # A total beyond the range of the increments is shared evenly.
        min_increments = np.fmin(np.floor(means), increments.low)
        max_increments = np.fmax(np.ceil(means), increments.high)
        condition.low = targets - _to_cells(later_counts * max_increments)
        condition.high = targets - _to_cells(later_counts * min_increments)
        if is_sum:
            condition.required_presence[(condition.low > 0) | (condition.high < 0)] = 1
        first_means = self.mean_increments[batch]
        np.copyto(first_means, means, where=np.isnan(first_means))
        condition.logit_bias = make_remainder_bias(increments, targets, later_counts, first_means)
        return condition

    def _convert_to_input(
        self, condition: CellCondition, step: ColumnStep, context: RowContext
    ) -> np.ndarray:
        """Restate `condition` for the formula's input in place. Return the (rows,) mask of success."""
        assert self.rule.formula is not None
        min_input, max_input = step.privacy_bounds or (0, 1)
        results = []
        for input_cell in (min_input, max_input):
            row = context.row.copy()
            row[:, step.column] = input_cell
            results.append(self.rule.formula.expression.evaluate(replace(context, row=row)))
        is_invertible = is_finite(results[0]) & is_finite(results[1]) & (results[0] != results[1])
        slopes = np.where(is_invertible, (results[1] - results[0]) / max(max_input - min_input, 1), 1)
        intercepts = np.where(is_invertible, results[0] - slopes * min_input, 0)
        input_bounds = (np.stack([condition.low, condition.high]) - intercepts) / slopes
        condition.low = _to_cells(np.ceil(input_bounds.min(axis=0)))
        condition.high = np.maximum(_to_cells(np.floor(input_bounds.max(axis=0))), condition.low)
        if (cell_bias := condition.logit_bias) is not None:

            def compute_input_bias(rows: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
                cells = intercepts[rows, None] + slopes[rows, None] * (starts + ends - 1) / 2
                return cell_bias(rows, cells, cells + 1) * is_invertible[rows, None]

            condition.logit_bias = compute_input_bias
        return is_invertible


def _to_cells(values: np.ndarray) -> np.ndarray:
    return values.clip(-MAX_ABS_CELL, MAX_ABS_CELL).astype(np.int64)


def make_remainder_bias(
    increments: Increments, targets: np.ndarray, later_counts: np.ndarray, mean_increments: np.ndarray
) -> LogitBias:
    """Return the log-likelihood that `later_counts` increments add up to `targets` minus the cell.

    All arrays are (rows,). An increment's excess over `increments.low` is modeled as gamma-distributed
    around the series' `mean_increments`. Rows in which that is NaN get no bias.
    """
    has_bias = ~np.isnan(mean_increments) & (later_counts > 0)
    # Half a cell corrects for the discreteness of the increments.
    mean_excesses = np.fmax(mean_increments - increments.low, 0) + 0.5
    shapes = later_counts / increments.dispersion
    expected_excesses = later_counts.clip(min=1) * mean_excesses
    max_excesses = targets - later_counts * (increments.low - 0.5)

    def compute_logit_bias(rows: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        # A bin that reaches beyond the upper bound counts by the center of its feasible part.
        centers = (starts + np.minimum(ends - 1, max_excesses[rows, None])) / 2
        ratios = (max_excesses[rows, None] - centers).clip(min=0.5) / expected_excesses[rows, None]
        log_likelihoods = (shapes[rows, None] - 1) * np.log(ratios) - shapes[rows, None] * (ratios - 1)
        # A logarithmic tail keeps the order of tokens that are all far from the expected remainder.
        min_bias, max_bias = _LOGIT_BIAS_RANGE
        tails = np.log1p((min_bias - log_likelihoods).clip(min=0))
        biases = log_likelihoods.clip(min_bias, max_bias) - tails
        return (biases * has_bias[rows, None]).astype(np.float32)

    return compute_logit_bias
