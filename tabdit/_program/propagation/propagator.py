"""The entry point: the domain that later observed cells, in its row or series, leave to a cell."""

from collections.abc import Mapping

import numpy as np

from tabdit._program.cells import MAX_ABS_CELL, UNKNOWN, RowContext, is_finite
from tabdit._program.column_domains import RestrictedStep
from tabdit._program.executor import Program
from tabdit._program.expressions import Cell
from tabdit._program.propagation.calendar_solver import CalendarSolver
from tabdit._program.propagation.cell_states import SeriesCells, iter_index_batches, take_cell_states
from tabdit._program.propagation.column_constraints import (
    ColumnConstraint,
    find_constraint_groups,
    iter_rule_constraints,
)
from tabdit._program.propagation.column_solver import CellDomain, ColumnSolver
from tabdit._program.propagation.constraint_group import ConstraintGroup
from tabdit._program.propagation.exclusions import compute_time_window, has_sign_test
from tabdit._program.propagation.intervals import Interval
from tabdit._program.propagation.set_propagator import ValueSetPropagator
from tabdit._program.propagation.wide_sums import WideSumPropagator


class ConstraintPropagator:
    """Computes the domains of the unobserved (UNKNOWN) cells of consecutive series.

    `cells` is (rows, columns), `lengths` is (series,) and `parents` is (series, parent columns).
    `candidates` holds the possible cells of each column that has few of them.

    Approximate rules are satisfied where the exact rules and the observed cells allow it, and privacy bounds
    where all rules do. Unless `is_imputing`, a column's own approximate rules are left to its flag fields.
    Without `has_fixed_lengths`, a series may end before its last row.
    """

    def __init__(
        self,
        program: Program,
        cells: np.ndarray,
        lengths: np.ndarray,
        parents: np.ndarray,
        candidates: Mapping[int, np.ndarray],
        *,
        is_imputing: bool,
        has_fixed_lengths: bool = True,
    ) -> None:
        series = SeriesCells(cells, lengths, parents)
        column_order = [step.column for step in program.steps]
        self._time_column = program.time_column
        self._set_propagator = ValueSetPropagator(
            program, series, candidates, has_fixed_lengths=has_fixed_lengths
        )
        # None if no observed cell constrains a calendar part of an unobserved time.
        self.calendar_solver: CalendarSolver | None = None
        if program.time_column is not None:
            calendar_solver = CalendarSolver(program, program.time_column)
            # A column with a domain can become observed while its row is generated.
            domain_columns = [step.column for step in program.steps if isinstance(step, RestrictedStep)]
            eventual_cells = np.where(np.isin(np.arange(len(column_order)), domain_columns), 0, cells)
            if calendar_solver.is_constrained(eventual_cells).any():
                self.calendar_solver = calendar_solver
                self._time_deadlines = calendar_solver.compute_deadlines(series)
        self._exclusion_constraints = [
            constraint
            for step in program.steps
            for rule in step.rules
            if rule.is_exact and has_sign_test(rule)
            for constraint in iter_rule_constraints(rule)
        ]
        self._sum_propagator = WideSumPropagator(program)
        interval_program = self._sum_propagator.remaining_program
        self._column_solvers: dict[int, ColumnSolver] = {}
        for columns, constraints in find_constraint_groups(interval_program, (cells == UNKNOWN).any(axis=0)):
            # The executor applies a column's own rules, so only the inputs of rules need a solver.
            input_columns = columns & _find_input_columns(constraints)
            if not input_columns:
                continue
            group = ConstraintGroup(program, columns, constraints, series, candidates)
            for column in input_columns:
                later_columns = column_order[column_order.index(column) + 1 :]
                later_constraints = [entry for entry in constraints if entry.column in later_columns]
                column_constraints = [
                    entry
                    for entry in constraints
                    if entry.column == column and (is_imputing or entry.is_exact)
                ]
                self._column_solvers[column] = ColumnSolver(
                    column, group, column_constraints, later_constraints, candidates.get(column)
                )
        if self._time_column in self._column_solvers:
            times = cells[:, self._time_column]
            next_rows = series.find_first_marked_rows(is_finite(times))
            self._next_observed_times = np.where(next_rows < 0, MAX_ABS_CELL, times[next_rows])

    def compute_time_window(self, time_column: int, context: RowContext) -> Interval:
        """Return the (rows,) times at which no rule excludes an observed cell of the same row."""
        return compute_time_window(self._exclusion_constraints, Cell(time_column), context)

    def compute_domain(self, column: int, context: RowContext, rows: np.ndarray) -> CellDomain:
        """Return the domain of `column` in the (rows,) table indices `rows`.

        `context` is aligned with `rows`, and holds the cells that are observed or already generated.
        """
        domain = self._compute_interval_domain(column, context, rows)
        self._sum_propagator.restrict_domain(domain, column, context)
        if restriction := self._set_propagator.compute_restriction(column, context, rows):
            cell_filter, presence = restriction
            domain.filters = (cell_filter,)
            domain.required_presence = np.where(presence == UNKNOWN, domain.required_presence, presence)
        if column == self._time_column and self.calendar_solver is not None:
            deadlines = self._time_deadlines[rows]
            is_reachable = deadlines >= np.maximum(domain.low, context.latest[:, column])
            domain.high = np.where(is_reachable, np.minimum(domain.high, deadlines), domain.high)
        return domain

    def _compute_interval_domain(self, column: int, context: RowContext, rows: np.ndarray) -> CellDomain:
        domain = CellDomain(
            low=np.full(len(rows), -MAX_ABS_CELL),
            high=np.full(len(rows), MAX_ABS_CELL),
            required_presence=np.full(len(rows), UNKNOWN),
        )
        solver = self._column_solvers.get(column)
        if solver is None:
            return domain
        states = solver.read_cell_states(context)
        indices = np.flatnonzero((context.row[:, column] == UNKNOWN) & solver.group.needs_propagation[rows])
        if solver.is_enumerated and len(indices):
            domain.is_allowed = np.ones((len(rows), len(solver.candidates)), bool)
        for batch in iter_index_batches(indices):
            batch_domain = solver.compute_domain(take_cell_states(states, batch), rows[batch])
            domain.low[batch] = batch_domain.low
            domain.high[batch] = batch_domain.high
            domain.required_presence[batch] = batch_domain.required_presence
            if domain.is_allowed is not None:
                domain.is_allowed[batch] = batch_domain.is_allowed
        if column == self._time_column:
            # Rows stay sorted even where the minimum time delta does not fit between two observed times.
            previous_times = context.latest[indices, column]
            next_times = self._next_observed_times[rows[indices]]
            domain.low[indices] = domain.low[indices].clip(previous_times, next_times)
            domain.high[indices] = domain.high[indices].clip(previous_times, next_times)
        return domain


def _find_input_columns(constraints: list[ColumnConstraint]) -> set[int]:
    """Return the columns that are read by a rule on another column or from another row."""
    return {
        cell.column
        for entry in constraints
        for cell in entry.referenced_cells - {Cell(entry.column)}
        if cell.source != "parent"
    }
