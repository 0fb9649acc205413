"""Reduce the solved cases of a row to the domain of one column.

The bounds come from the cheapest cases. An interval cannot express a set such as "the cities of this country"
or "a Monday", so individual values are also probed: the row is solved again with the cell fixed to each.
A column with candidates gets a mask over them, and any other column is fixed to one feasible value.
"""

from dataclasses import dataclass

import numpy as np

from tabdit._program.cell_filters import CellFilter
from tabdit._program.cells import MISSING, UNKNOWN, RowContext
from tabdit._program.expressions import Calendar, Cell, Lookup, Product, Sum
from tabdit._program.propagation.calendar_solver import reads_calendar
from tabdit._program.propagation.cell_states import (
    CellState,
    CellStates,
    iter_index_batches,
    take_cell_states,
)
from tabdit._program.propagation.column_constraints import ColumnConstraint
from tabdit._program.propagation.constraint_group import ConstraintGroup
from tabdit._program.propagation.intervals import MAX_BOUND, Interval, make_point_interval
from tabdit._program.propagation.narrowing import (
    APPROXIMATE_LEVEL,
    INFINITE_COST,
    VIOLATION_COSTS,
    Constraint,
    DomainStore,
)
from tabdit._program.rule import find_referenced_cells, iter_subexpressions

# Above this count, candidates that all lookups map to the same values form a class and share one probe.
_MAX_ENUMERATED_CANDIDATES = 64
_PROBE_COUNT = 64
# Its multiples modulo 1 are a low-discrepancy sequence from any starting index.
_INVERSE_GOLDEN_RATIO = (5**0.5 - 1) / 2


@dataclass
class CellDomain:
    """The values that one column's cell may take in a number of rows."""

    low: np.ndarray  # (rows,) inclusive bounds on a finite cell
    high: np.ndarray
    required_presence: np.ndarray  # (rows,) 1 if it must have a value, 0 if it must be missing, else UNKNOWN
    # (rows, candidates), in addition to the bounds. All True where no allowed candidate is within the bounds.
    is_allowed: np.ndarray | None = None
    filters: tuple[CellFilter, ...] = ()


class ColumnSolver:
    """Computes the domain of a column that other constraints read.

    `later_constraints` belong to the columns that are generated after it in the same row.
    """

    def __init__(
        self,
        column: int,
        group: ConstraintGroup,
        column_constraints: list[ColumnConstraint],
        later_constraints: list[ColumnConstraint],
        candidates: np.ndarray | None,
    ) -> None:
        self.group = group
        self.candidates = np.zeros(0, np.int64) if candidates is None else candidates
        self._cell = Cell(column)
        self._constraints = column_constraints + later_constraints
        self._privacy_bounds = group.steps[column].privacy_bounds
        self._can_be_noncontiguous = any(
            self._is_noncontiguous(entry.constraint) for entry in later_constraints
        )

        lookups = {lookup for entry in later_constraints for lookup in self._find_lookups(entry.constraint)}
        has_few_candidates = 0 < len(self.candidates) <= _MAX_ENUMERATED_CANDIDATES
        self._uses_candidate_classes = len(self.candidates) > _MAX_ENUMERATED_CANDIDATES and bool(lookups)
        self.is_enumerated = has_few_candidates or self._uses_candidate_classes
        if self._uses_candidate_classes:
            # One member represents its class only in constraints that cannot distinguish the members.
            self._probe_constraints = [
                entry for entry in later_constraints if self._reads_only_through_lookups(entry.constraint)
            ]
            signatures = np.transpose([lookup.map_keys(self.candidates) for lookup in lookups])
        else:
            self._probe_constraints = self._constraints
            signatures = self.candidates[:, None]
        if self.is_enumerated:
            _, representatives, classes = np.unique(
                signatures, axis=0, return_index=True, return_inverse=True
            )
            self._candidate_classes = classes.ravel()  # NumPy 2.0.0 returns a column vector
            self._probe_values = np.append(self.candidates[representatives], MISSING)

    def _find_lookups(self, constraint: Constraint) -> list[Lookup]:
        """Return the lookups in `constraint` whose key is this column's cell."""
        return [
            expression
            for expression in iter_subexpressions(constraint.expression)
            if isinstance(expression, Lookup) and expression.key == self._cell
        ]

    def _reads_only_through_lookups(self, constraint: Constraint) -> bool:
        reference_count = list(iter_subexpressions(constraint.expression)).count(self._cell)
        return reference_count == len(self._find_lookups(constraint))

    def _is_noncontiguous(self, constraint: Constraint) -> bool:
        """Return whether the values that satisfy `constraint` may form more than one interval."""
        target = constraint.target_interval
        if target.low <= -MAX_BOUND or target.high >= MAX_BOUND:
            return False
        if self._cell.column == self.group.time_column and reads_calendar(
            constraint.expression, self._cell.column
        ):
            return False  # `CalendarSolver` moves the sampled time instead
        for expression in iter_subexpressions(constraint.expression):
            match expression:
                case Calendar(self._cell) | Product(Cell(), Cell()):
                    return True
                case Sum(terms) if any(abs(weight) > 1 for weight, _ in terms):
                    return True
                case Lookup(key, keys) if len(keys) > 2 and self._cell in find_referenced_cells(key):
                    return True
        return False

    def read_cell_states(self, context: RowContext) -> CellStates:
        """Return the states of the group's cells. Earlier rows are complete, so they count as observed."""
        states = {}
        for cell in self.group.referenced_cells:
            values = cell.evaluate(context)
            states[cell] = CellState(values, (values == UNKNOWN) & (cell.source == "row"))
        return states

    def compute_domain(self, states: CellStates, rows: np.ndarray) -> CellDomain:
        """Return the domain in the (rows,) table indices `rows`, with which `states` is aligned."""
        store = self.group.solve_rows(states, rows, self._constraints, self._cell)
        costs = store.compute_costs()
        has_value = store.get_interval(self._cell).has_value
        interval = self._select_min_cost_interval(store, np.where(has_value, costs, INFINITE_COST))
        required_presence = _infer_required_presence(
            present_costs=store.compute_row_minimum(costs, has_value),
            missing_costs=store.compute_row_minimum(costs, ~has_value),
        )
        is_allowed = None
        if self.is_enumerated:
            is_allowed, probed_presence, interval = self._probe_candidates(states, rows, interval)
            required_presence = np.where(required_presence == UNKNOWN, probed_presence, required_presence)
        elif self._can_be_noncontiguous and self._privacy_bounds is not None:
            interval = self._select_feasible_value(states, rows, interval, self._privacy_bounds)
        return CellDomain(interval.low, interval.high, required_presence, is_allowed)

    def _select_min_cost_interval(self, store: DomainStore, costs: np.ndarray) -> Interval:
        """Return the (rows,) hull of the cases with the lowest of the (cases,) `costs`.

        Without a candidate mask, the hull must not cover infeasible values between disjoint intervals.
        It is then limited to the component of the widest interval, with ties going to the nearest to zero.
        """
        interval = store.get_interval(self._cell)
        row_indices = store.row_indices
        min_costs = store.compute_row_minimum(costs)[row_indices]
        is_selected = costs == min_costs
        if not self.is_enumerated:
            is_inferior = _drop_privacy_costs(costs) > _drop_privacy_costs(min_costs)
            components = interval.find_connected_components(2 * row_indices + is_inferior)
            case_order = np.lexsort((np.abs(interval.low), interval.low - interval.high, costs, row_indices))
            best_cases = case_order[row_indices.searchsorted(row_indices)]
            is_selected &= components == components[best_cases]
        return interval.take_rows(is_selected).compute_group_hulls(row_indices[is_selected])

    def _probe_candidates(
        self, states: CellStates, rows: np.ndarray, interval: Interval
    ) -> tuple[np.ndarray, np.ndarray, Interval]:
        """Return the (rows, candidates) mask of the cheapest candidates, the presence and the interval."""
        costs = self._compute_value_costs(states, rows, self._probe_values, self._filter_probe_values(states))
        class_costs = costs[:, :-1]
        min_costs = class_costs.min(axis=1)
        is_allowed = (class_costs == min_costs[:, None])[:, self._candidate_classes]
        is_within_bounds = (interval.low[:, None] <= self.candidates) & (
            self.candidates <= interval.high[:, None]
        )
        if not self._uses_candidate_classes:
            # `interval` prefers the privacy bounds and ignores divisibility, so it can miss all solutions.
            inner_costs = np.where(is_within_bounds, class_costs[:, self._candidate_classes], INFINITE_COST)
            is_too_narrow = _drop_privacy_costs(inner_costs.min(axis=1)) > _drop_privacy_costs(min_costs)
            is_too_narrow &= is_within_bounds.any(axis=1)
            all_candidates = Interval(self.candidates.min(), self.candidates.max(), interval.is_nullable)
            interval = all_candidates.select_where(is_too_narrow, interval)
            is_within_bounds |= is_too_narrow[:, None]
        is_allowed |= ~(is_allowed & is_within_bounds).any(axis=1, keepdims=True)
        return (
            is_allowed,
            _infer_required_presence(present_costs=min_costs, missing_costs=costs[:, -1]),
            interval,
        )

    def _select_feasible_value(
        self, states: CellStates, rows: np.ndarray, interval: Interval, privacy_bounds: tuple[int, int]
    ) -> Interval:
        """Return `interval` in the rows where all probes cost the same, and the cheapest probe elsewhere."""
        privacy_low, privacy_high = privacy_bounds
        low = np.clip(privacy_low, interval.low, interval.high)[:, None]
        width = np.minimum(interval.high[:, None] - low, privacy_high - privacy_low) + 1
        probe_indices = np.arange(_PROBE_COUNT)
        sequence_indices = _PROBE_COUNT * rows[:, None] + probe_indices
        offsets = width * (sequence_indices * _INVERSE_GOLDEN_RATIO % 1)
        if self._cell.column == self.group.time_column:
            # Geometric spacing prefers a time soon after the previous row, which leaves slack for later rows.
            offsets = np.where(low > privacy_low, width ** (probe_indices / _PROBE_COUNT), offsets)
        probes = np.column_stack([low + offsets.astype(np.int64), low])
        is_probed = np.broadcast_to(width > 1, probes.shape)
        costs = _drop_privacy_costs(self._compute_value_costs(states, rows, probes, is_probed))
        best_probes = probes[np.arange(len(rows)), costs.argmin(axis=1)]
        return interval.select_where(np.ptp(costs, axis=1) == 0, make_point_interval(best_probes))

    def _compute_value_costs(
        self, states: CellStates, rows: np.ndarray, values: np.ndarray, is_probed: np.ndarray
    ) -> np.ndarray:
        """Return the (rows, values) cost of fixing the cell to each value, infinite unless `is_probed`."""
        costs = np.full(is_probed.shape, INFINITE_COST)
        values = np.broadcast_to(values, is_probed.shape)
        for flat_indices in iter_index_batches(np.flatnonzero(is_probed)):
            row_indices, value_indices = np.divmod(flat_indices, is_probed.shape[1])
            probe_states = take_cell_states(states, row_indices)
            probe_values = values[row_indices, value_indices]
            probe_states[self._cell] = CellState(probe_values, np.zeros(len(probe_values), bool))
            store = self.group.solve_rows(
                probe_states,
                rows[row_indices],
                self._probe_constraints,
                self._cell,
                uses_later_rows=not self._uses_candidate_classes,
            )
            costs[row_indices, value_indices] = store.compute_row_minimum(store.compute_costs())
        return costs

    def _filter_probe_values(self, states: CellStates) -> np.ndarray:
        """Return the (rows, probe values) mask of the values to solve for.

        Among many classes, this excludes those whose lookup directly contradicts an observed cell.
        """
        is_consistent = np.ones((len(states[self._cell].values), len(self._probe_values)), bool)
        if len(self._probe_values) <= _MAX_ENUMERATED_CANDIDATES:
            return is_consistent
        for entry in self._probe_constraints:
            match entry.constraint.expression:
                case Sum(((1, Cell() as dependent), (-1, Lookup(self._cell) as lookup))):
                    observed = make_point_interval(states[dependent].values[:, None])
                    expected = make_point_interval(lookup.map_keys(self._probe_values))
                    is_match = entry.constraint.target_interval.contains_cells(observed.high - expected.high)
                    is_consistent &= observed.is_nullable | expected.is_nullable | is_match
        has_consistent_class = is_consistent[:, :-1].any(axis=1, keepdims=True)
        return is_consistent | ~has_consistent_class


def _drop_privacy_costs(costs: np.ndarray) -> np.ndarray:
    """Return costs that compare equal if they differ only in privacy bounds or in level."""
    return costs // VIOLATION_COSTS[APPROXIMATE_LEVEL]


def _infer_required_presence(present_costs: np.ndarray, missing_costs: np.ndarray) -> np.ndarray:
    """Return 1 where a value is cheaper, 0 where a missing cell is, and UNKNOWN for a tie."""
    cost_difference = _drop_privacy_costs(missing_costs) - _drop_privacy_costs(present_costs)
    return np.where(cost_difference == 0, UNKNOWN, cost_difference > 0)
