"""Move a sampled time to where the observed columns that rules compute from it, such as its weekday, hold.

The decoder cannot sample such a time directly: a daily series has no token for a delta of seven days. So the
time moves to the nearest one that satisfies the rules, by whole hours, months and days. That keeps its finer
parts, such as the time of day, distributed as they were sampled.
"""

from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np

from tabdit._program.cells import MAX_ABS_CELL, MISSING, UNKNOWN, RowContext, is_finite
from tabdit._program.executor import ColumnStep, Program
from tabdit._program.expressions import Calendar, Cell, ConvertTimeGrid, Expression, Lookup, Sum
from tabdit._program.propagation.cell_states import SeriesCells
from tabdit._program.rule import Rule, find_referenced_cells, iter_subexpressions
from tabdit._program.time_grid import (
    MICROSECONDS_PER_DAY,
    MICROSECONDS_PER_HOUR,
    TimeGrid,
    convert_days_to_months,
    convert_months_to_days,
)

# "step" is one step of the time column's grid.
_Unit = Literal["hour", "month", "day", "step"]
# The units in the order of the search, each with the distances up to which its successive searches reach.
_SEARCH_RADII: dict[_Unit, tuple[int, ...]] = {
    "hour": (24,),
    "month": (12, 120),
    "day": (7, 62, 450),
    "step": (7, 62, 450),
}
# A search by one of these units must satisfy all rules, and one by another unit only those of that unit.
_FINAL_UNITS = ("day", "step")
_UNIT_MICROSECONDS = {"hour": MICROSECONDS_PER_HOUR, "day": MICROSECONDS_PER_DAY}
_MAX_SEARCH_CELLS = 2**20


class CalendarSolver:
    """The rules that relate columns to calendar parts of the time, directly or through other such columns."""

    def __init__(self, program: Program, time_column: int) -> None:
        self._time_column = time_column
        self._grid: TimeGrid | None = None
        self._is_periodic = True  # whether every calendar part that a rule reads recurs
        self._input_columns: set[int] = set()  # the columns that these rules read
        # In generation order, each rule with the units by which a time must move to change its result.
        self._rules: list[tuple[Rule, set[_Unit]]] = []
        units_by_column: dict[int, set[_Unit]] = {time_column: set()}
        for step in program.steps:
            if step.column == time_column:
                self._min_delta = _find_min_delta(step)
                continue
            for rule in step.rules:
                columns = {cell.column for cell in find_referenced_cells(rule) if cell.source == "row"}
                if not columns <= units_by_column.keys():
                    continue
                units = set(self._iter_units(rule)).union(*(units_by_column[column] for column in columns))
                if units:
                    self._rules.append((rule, units))
                    self._input_columns |= columns
                if units and _is_equality(rule):
                    units_by_column[step.column] = units

    def is_constrained(self, cells: np.ndarray) -> np.ndarray:
        """Return the mask of the rows of (rows, columns) `cells` whose unobserved time a rule constrains."""
        has_observation = (cells[:, [rule.column for rule, _ in self._rules]] != UNKNOWN).any(axis=1)
        return has_observation & (cells[:, self._time_column] == UNKNOWN)

    def move_times(
        self, context: RowContext, times: np.ndarray, bounds: Sequence[tuple[np.ndarray, np.ndarray]]
    ) -> np.ndarray:
        """Return the nearest allowed times, and the given `times` where none is allowed. All are (rows,).

        Each (low, high) pair of `bounds` is tried in the rows where those before it leave no time.
        """
        latest_times = context.latest[:, self._time_column]
        has_latest = is_finite(latest_times)
        # If possible, a time keeps half of its delta. Otherwise short deltas would often become ties.
        half_deltas = np.where(has_latest, times - latest_times, 0) // 2
        first_low, first_high = bounds[0]
        preferred_low = np.where(has_latest, np.maximum(first_low, times - half_deltas), first_low)

        moved_times = times.copy()
        is_pending = self.is_constrained(context.row) & is_finite(times)
        previous_low = previous_high = np.full_like(times, UNKNOWN)
        for low, high in [(preferred_low, first_high), *bounds]:
            rows = np.flatnonzero(is_pending & ((low != previous_low) | (high != previous_high)))
            previous_low, previous_high = low, high
            if len(rows):
                found_times, is_found = self._search_times(
                    context.select_rows(rows), times[rows], low[rows], high[rows]
                )
                moved_times[rows[is_found]] = found_times[is_found]
                is_pending[rows[is_found]] = False
        return moved_times

    def find_exhausted_series(self, context: RowContext, times: np.ndarray) -> np.ndarray:
        """Return where the latest time is allowed and none from the (rows,) `times` on is."""
        is_exhausted = np.zeros(len(times), bool)
        if self._is_periodic:
            return is_exhausted
        latest_times = context.latest[:, self._time_column]
        rows = np.flatnonzero(self.is_constrained(context.row) & is_finite(times) & is_finite(latest_times))
        context = context.select_rows(rows)
        _, is_found = self._search_times(context, times[rows], times[rows], np.full(len(rows), MAX_ABS_CELL))
        is_exhausted[rows] = ~is_found & self._test_times(context, latest_times[rows, None], "step")[:, 0]
        return is_exhausted

    def compute_deadlines(self, series: SeriesCells) -> np.ndarray:
        """Return the (rows,) last times that leave an allowed time to the rows up to an observed one."""
        times = series.read_cell_state(Cell(self._time_column)).values
        has_time = is_finite(times)
        deadlines = np.where(has_time, times, MAX_ABS_CELL)
        needs_deadline = ~has_time & (series.find_first_marked_rows(has_time) >= 0)
        for layer in series.group_rows_backward(has_time):
            rows = layer[needs_deadline[layer]]
            deadlines[rows] = deadlines[rows + 1] - self._min_delta * (times[rows] == UNKNOWN)
            rows = rows[self.is_constrained(series.make_row_context(rows).row)]
            if len(rows):
                deadlines[rows] = self._find_last_times(series.make_row_context(rows), deadlines[rows])
        return deadlines

    def _iter_units(self, rule: Rule) -> Iterator[_Unit]:
        """Yield the unit of each part of the time that `rule` reads, and record the time's grid."""
        time = Cell(self._time_column)
        for expression in iter_subexpressions(rule):
            match expression:
                case Calendar(source, grid, part) if source == time:
                    self._grid = grid
                    self._is_periodic &= part != "year"
                    yield "hour" if part == "hour" else "month" if part in ("month", "year") else "day"
                case ConvertTimeGrid(source, grid, target_grid) if source == time and _is_equality(rule):
                    self._grid = grid
                    self._is_periodic = False
                    yield "month" if target_grid.unit == "month" else "day"
                case Lookup(key) if key == time:
                    yield "step"

    def _find_last_times(self, context: RowContext, high: np.ndarray) -> np.ndarray:
        """Return the (rows,) last allowed times up to `high`, or `high` where none is found."""
        times, is_found = self._search_times(context, high, np.full_like(high, -MAX_ABS_CELL), high)
        if self._grid is not None:
            period_ends = np.column_stack([times, *_iter_period_ends(self._grid, times)])
            period_ends = period_ends.clip(max=high[:, None])
            times = np.where(self._test_times(context, period_ends, "step"), period_ends, UNKNOWN).max(axis=1)
        return np.where(is_found, times, high)

    def _search_times(
        self, context: RowContext, times: np.ndarray, low: np.ndarray, high: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return (rows,) times within the bounds, and the mask of those that satisfy all rules."""
        times = times.copy()
        observed_units = {
            unit
            for rule, units in self._rules
            if (context.row[:, rule.column] != UNKNOWN).any()
            for unit in units
        }
        for unit, radii in _SEARCH_RADII.items():
            if unit != "step" and (self._grid is None or unit not in {"day", *observed_units}):
                continue
            rows = np.flatnonzero(~self._test_times(context, times[:, None], unit)[:, 0])
            for radius in radii:
                if not len(rows):
                    break
                offsets = np.array(sorted(range(radius, -radius - 1, -1), key=abs))
                is_found = np.zeros(len(times), bool)
                batch_size = max(_MAX_SEARCH_CELLS // (len(offsets) * context.row.shape[1]), 1)
                for start in range(0, len(rows), batch_size):
                    batch = rows[start : start + batch_size]
                    candidates = self._shift_times(times[batch, None], offsets, unit)
                    if unit in _FINAL_UNITS:
                        # The bounds can be within an allowed period that no whole shift reaches.
                        candidates = candidates.clip(low[batch, None], high[batch, None])
                    is_allowed = (low[batch, None] <= candidates) & (candidates <= high[batch, None])
                    is_allowed &= self._test_times(context.select_rows(batch), candidates, unit)
                    is_found[batch] = is_allowed.any(axis=1)
                    nearest_times = candidates[np.arange(len(batch)), is_allowed.argmax(axis=1)]
                    times[batch] = np.where(is_found[batch], nearest_times, times[batch])
                rows = rows[~is_found[rows]]
            if unit in _FINAL_UNITS and not len(rows):
                break
        return times, ~np.isin(np.arange(len(times)), rows)

    def _shift_times(self, times: np.ndarray, offsets: np.ndarray, unit: _Unit) -> np.ndarray:
        """Return the (rows, offsets) grid indices of the (rows, 1) `times` plus `offsets` in `unit`."""
        if unit == "step" or self._grid is None:
            return times + offsets
        instants = self._grid.to_instants(times)
        if unit != "month":
            return self._grid.round_down_to_index(instants + offsets * _UNIT_MICROSECONDS[unit])
        days = instants // MICROSECONDS_PER_DAY
        months = convert_days_to_months(days)
        shifted_days = convert_months_to_days(months + offsets) + days - convert_months_to_days(months)
        shifted_days = np.minimum(shifted_days, convert_months_to_days(months + offsets + 1) - 1)
        return self._grid.round_up_to_index(instants + (shifted_days - days) * MICROSECONDS_PER_DAY)

    def _test_times(self, context: RowContext, times: np.ndarray, unit: _Unit) -> np.ndarray:
        """Return which of the (rows, n) `times` satisfy the rules that a search by `unit` must satisfy."""
        probe = context.select_rows(np.arange(len(times)).repeat(times.shape[1]))
        probe.row[:, self._time_column] = times.ravel()
        is_allowed = np.ones(times.size, bool)
        for rule, units in self._rules:
            cells = probe.row[:, rule.column]
            is_unobserved = cells == UNKNOWN
            if (unit in _FINAL_UNITS or units == {unit}) and not is_unobserved.all():
                is_allowed &= is_unobserved | rule.is_satisfied(probe)
            if rule.column in self._input_columns and _is_equality(rule):
                cells[is_unobserved] = _compute_dependent_cells(rule, probe)[is_unobserved]
        return is_allowed.reshape(times.shape)


def reads_calendar(expression: Expression, time_column: int) -> bool:
    """Return whether `expression` has a calendar part of the time, or a lookup by the time."""
    time = Cell(time_column)
    return any(
        isinstance(node, Calendar | Lookup) and time in find_referenced_cells(node)
        for node in iter_subexpressions(expression)
    )


def _is_equality(rule: Rule) -> bool:
    return rule.low is not None and rule.low == rule.high


def _compute_dependent_cells(rule: Rule, context: RowContext) -> np.ndarray:
    assert rule.low is not None
    cells = rule.low.evaluate(context)
    if rule.required_presence is None:
        return cells
    return np.where(rule.required_presence.evaluate(context) == 0, MISSING, cells)


def _find_min_delta(time_step: ColumnStep) -> int:
    latest_terms = ((1, Cell(time_step.column, "latest")),)
    lows = [rule.low for rule in time_step.rules if rule.is_exact]
    return max(
        (low.constant for low in lows if isinstance(low, Sum) and low.terms == latest_terms), default=0
    )


def _iter_period_ends(grid: TimeGrid, times: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the last grid index of the hour, the day and the month of each of the (rows,) `times`."""
    instants = grid.to_instants(times)
    for microseconds in _UNIT_MICROSECONDS.values():
        yield grid.round_down_to_index((instants // microseconds + 1) * microseconds - 1)
    next_months = convert_days_to_months(instants // MICROSECONDS_PER_DAY) + 1
    yield grid.round_down_to_index(convert_months_to_days(next_months) * MICROSECONDS_PER_DAY - 1)
