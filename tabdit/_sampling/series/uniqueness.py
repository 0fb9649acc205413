"""Generate series in which no combination of a key's values repeats."""

import numpy as np

from tabdit._program.cell_filters import CellFilter
from tabdit._program.cells import RowContext, is_finite
from tabdit._program.executor import ColumnStep
from tabdit._program.model_spec import ModelSpec
from tabdit._program.queries import CellCondition
from tabdit._program.segments import Segments
from tabdit._program.series_rules import UniqueKey
from tabdit._program.value_sets import find_cell_indices
from tabdit._sampling.autoregressive.row_loop import GenerationRequest
from tabdit._sampling.series.constraint import SeriesConstraint, list_column_cells, make_condition


def list_key_cells(spec: ModelSpec, key: UniqueKey) -> list[np.ndarray]:
    """Return, for each of the key's columns, the ascending cells that must not repeat."""
    domains = [list_column_cells(spec, column) for column in key.columns]
    return [cells[cells != code] for cells, code in zip(domains, key.placeholder_codes, strict=True)]


class UniquenessConstraint(SeriesConstraint):
    """Excludes the combinations that a series has used, at its current time if the key includes the time."""

    def __init__(self, key: UniqueKey, spec: ModelSpec, request: GenerationRequest) -> None:
        series_count = len(request.seeds)
        self.key = key
        self.time_column = spec.program.time_column if key.is_per_time else None
        self.domains = list_key_cells(spec, key)
        self.is_used = np.zeros((series_count, *map(len, self.domains)), bool)
        self.prefix_lengths = np.zeros(series_count, np.int64)
        if request.prefix is not None:
            self.prefix_lengths = request.prefix.lengths
            if request.prefix.history is not None:
                self._record_history(*request.prefix.history)
            self.is_used = np.concatenate(
                [self.is_used[: len(request.observed_cells)]] * request.replica_count
            )

    def compute_condition(self, step: ColumnStep, position: int, context: RowContext) -> CellCondition | None:
        row_count = len(context.row)
        if step.column == self.time_column:
            latest_times = context.latest[:, step.column]
            is_exhausted = self.is_used[:row_count].reshape(row_count, -1).all(axis=1) & is_finite(
                latest_times
            )
            condition = make_condition(row_count)
            condition.low[is_exhausted] = latest_times[is_exhausted] + 1
            return condition
        if step.column not in self.key.columns:
            return None
        axis = self.key.columns.index(step.column)
        domain = self.domains[axis]
        # A value is used once all of its combinations with the later columns are.
        series, indices = self._find_combinations(context.row, axis)
        is_available = np.ones((row_count, len(domain) + 1), bool)
        later_axes = tuple(range(2, len(self.domains) - axis + 1))
        is_available[series, :-1] = ~self.is_used[series, *indices].all(axis=later_axes)
        is_available[self._find_new_times(context)] = True
        # Unlisted categories are the placeholder, which may repeat. Unlisted numbers could not be tracked.
        is_available[:, -1] = step.privacy_bounds is None

        def contains_cells(rows: np.ndarray, cells: np.ndarray) -> np.ndarray:
            return is_available[rows[:, None], find_cell_indices(domain, cells)]

        return make_condition(row_count, (CellFilter(contains_cells, domain),))

    def record_row(self, position: int, context: RowContext, is_valid: np.ndarray) -> np.ndarray:
        is_generated = self.prefix_lengths[: len(is_valid)] <= position
        self.is_used[np.flatnonzero(is_generated & self._find_new_times(context))] = False
        series, indices = self._find_combinations(context.row, len(self.domains))
        is_duplicate = np.zeros(len(is_valid), bool)
        is_duplicate[series] = self.is_used[series, *indices]
        self.is_used[series, *indices] |= is_generated[series]
        # A duplicate means that the other rules and the observed cells leave no unused combination.
        return is_valid & ~is_duplicate

    def _find_new_times(self, context: RowContext) -> np.ndarray:
        """Return the (rows,) mask of the rows whose time starts a new set of combinations."""
        if self.time_column is None:
            return np.zeros(len(context.row), bool)
        return context.row[:, self.time_column] != context.latest[:, self.time_column]

    def _find_combinations(self, cells: np.ndarray, column_count: int) -> tuple[np.ndarray, list[np.ndarray]]:
        """Return the rows of (rows, columns) `cells` that have the key's first `column_count` columns.

        The second result has the (selected rows,) index into the domain of each of those columns.
        """
        is_listed = np.ones(len(cells), bool)
        indices = []
        for column, domain in zip(self.key.columns[:column_count], self.domains, strict=False):
            indices.append(find_cell_indices(domain, cells[:, column]))
            is_listed &= indices[-1] < len(domain)
        return np.flatnonzero(is_listed), [column_indices[is_listed] for column_indices in indices]

    def _record_history(self, cells: np.ndarray, lengths: np.ndarray) -> None:
        """Mark the combinations in the (rows, columns) `cells` of series with (series,) `lengths`."""
        segments = Segments(lengths)
        series_indices = segments.indices
        if self.time_column is not None:
            times = cells[:, self.time_column]
            is_current = times == times[segments.ends[series_indices] - 1]
            cells = cells[is_current]
            series_indices = series_indices[is_current]
        rows, indices = self._find_combinations(cells, len(self.domains))
        self.is_used[series_indices[rows], *indices] = True
