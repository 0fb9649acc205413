"""Keep the time within its limit in series that must not end before a given length."""

import numpy as np

from tabdit._program.cells import MAX_ABS_CELL, RowContext, is_finite
from tabdit._program.executor import ColumnStep
from tabdit._program.model_spec import ModelSpec
from tabdit._program.queries import CellCondition
from tabdit._sampling.autoregressive.row_loop import GenerationRequest
from tabdit._sampling.series.constraint import SeriesConstraint, compute_rule_bounds, make_condition

# The normal score of the time delta that is reserved for each later row: the lower quartile.
_RESERVED_DELTA_SCORE = -0.67


class TimePacingConstraint(SeriesConstraint):
    """Reserves time for the later rows of the series in the (batch,) mask `is_paced`.

    Where the (batch,) `last_times` are finite, they replace the limit of the row rules and privacy bounds.
    """

    def __init__(
        self, spec: ModelSpec, request: GenerationRequest, is_paced: np.ndarray, last_times: np.ndarray
    ) -> None:
        vocabulary = spec.time_delta_vocabulary
        assert vocabulary is not None
        self.time_column = spec.program.time_column
        self.request = request
        self.is_paced = is_paced
        self.last_times = last_times
        self.min_delta = max(vocabulary.low, 0)
        self.reserved_delta = float(self.min_delta)
        if vocabulary.is_ordered:
            self.reserved_delta = np.interp(_RESERVED_DELTA_SCORE, vocabulary.knot_scores, vocabulary.knots)

    def compute_condition(self, step: ColumnStep, position: int, context: RowContext) -> CellCondition | None:
        if step.column != self.time_column:
            return None
        batch = slice(len(context.row))
        uses_privacy_bounds = not self.request.is_open_ended
        bounds = compute_rule_bounds(step, context, is_time=True, uses_privacy_bounds=uses_privacy_bounds)
        limits = np.where(is_finite(self.last_times[batch]), self.last_times[batch], bounds.limit)
        later_counts = (self.request.max_lengths[batch] - 1 - position).clip(min=0)
        even_deltas = (limits - bounds.low) / (later_counts + 1)
        reserved_deltas = np.minimum(even_deltas, self.reserved_delta).clip(min=self.min_delta)
        high = np.maximum(limits - (later_counts * reserved_deltas).astype(np.int64), bounds.low)
        condition = make_condition(len(high))
        condition.high = np.where(self.is_paced[batch], high, MAX_ABS_CELL)
        return condition

    def record_row(self, position: int, context: RowContext, is_valid: np.ndarray) -> np.ndarray:
        return is_valid | self.is_paced[: len(is_valid)]
