"""Solve the constraints on a connected set of columns, over all rows of a series.

Terms
-----
link
    A reference to an earlier row ("previous" or "latest") that is unobserved somewhere. Links are the
    only way in which one row constrains another.
requirement
    A strictness level and one interval per link. A row has several alternative requirements. If the values
    that it passes to the next row satisfy one of them, the rest of the series can be completed at that level.
case
    A row combined with one of its requirements and one value of each branching column. Cases are
    solved independently and in parallel, as the elements of a `DomainStore`.

Algorithm
---------
1. Every row starts with one unbounded requirement per strictness level.
2. The backward pass visits each run of rows with unobserved links from its last row to its first. It solves
   the row, takes the intervals of the links in the cheapest cases, merges those that overlap, and stores
   them as the requirements of the previous row. Their number is limited, so the cost is linear in the rows.
3. During generation, `solve_rows` is called with the cells generated so far. The stored requirements
   summarize all later rows, so only the current row is solved.

For example, take `balance = previous balance + amount` with amounts from 1 to 4, where only the balance of
row 2 is observed, as 10. The backward pass requires a balance from 6 to 9 of row 1, and from 2 to 8 of row 0.
"""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from tabdit._program.cells import MISSING, UNKNOWN
from tabdit._program.column_domains import RestrictedStep
from tabdit._program.executor import ColumnStep, Program
from tabdit._program.expressions import Cell, Coalesce, Expression, Product
from tabdit._program.propagation.cell_states import (
    CellState,
    CellStates,
    SeriesCells,
    iter_index_batches,
    take_cell_states,
)
from tabdit._program.propagation.column_constraints import ColumnConstraint
from tabdit._program.propagation.interval_evaluation import IntervalNode, evaluate_interval, make_cell_node
from tabdit._program.propagation.intervals import (
    MAX_BOUND,
    UNBOUNDED_INTERVAL,
    Interval,
    make_point_interval,
)
from tabdit._program.propagation.narrowing import (
    PRIVACY_LEVEL,
    SIGN_LEVEL,
    STRICTNESS_LEVELS,
    Constraint,
    DomainStore,
)
from tabdit._program.propagation.requirements import Requirements, RequirementTable
from tabdit._program.rule import find_referenced_cells, iter_subexpressions
from tabdit._program.segments import Segments

# The limit on the combinations of branching values in one row.
_MAX_BRANCHES = 64
# The limit on the requirements of one row at one strictness level.
_MAX_REQUIREMENTS = 64


class ConstraintGroup:
    """The solver for `columns`. Construction runs the backward pass over `series`.

    `candidates` holds the possible cells of each column that has few of them.
    """

    def __init__(
        self,
        program: Program,
        columns: set[int],
        constraints: list[ColumnConstraint],
        series: SeriesCells,
        candidates: Mapping[int, np.ndarray],
    ) -> None:
        self.steps = {step.column: step for step in program.steps if step.column in columns}
        self.time_column = program.time_column
        self.referenced_cells = {Cell(column) for column in columns}
        for constraint in constraints:
            self.referenced_cells |= constraint.referenced_cells
        self._constraints = constraints
        self._branch_values = self._select_branch_values(candidates)

        states = {cell: series.read_cell_state(cell) for cell in self.referenced_cells}
        self._links = [
            cell
            for cell in sorted(states, key=repr)
            if cell.source != "row" and states[cell].is_unobserved.any()
        ]
        self.needs_propagation = self._find_constrained_rows(states, series)
        self._requirements = RequirementTable(len(self.needs_propagation), len(self._links))
        if self._links:
            self._propagate_backward(states)

    def _select_branch_values(self, candidates: Mapping[int, np.ndarray]) -> dict[Cell, np.ndarray]:
        """Return the factors to enumerate, with their values. As an interval, a sign would include 0."""
        factors: set[Cell] = set()
        for column_constraint in self._constraints:
            for expression in iter_subexpressions(column_constraint.constraint.expression):
                if isinstance(expression, Product):
                    factors |= find_referenced_cells(expression)

        branch_values = {}
        branch_count = 1
        enumerable_columns = self.steps.keys() & candidates.keys()
        for column in sorted(enumerable_columns, key=lambda column: len(candidates[column])):
            step = self.steps[column]
            has_presence_rule = any(rule.required_presence is not None for rule in step.rules)
            if Cell(column) not in factors or (step.presence_field is not None and has_presence_rule):
                continue
            extended_count = branch_count * len(candidates[column])
            if 0 < extended_count <= _MAX_BRANCHES:
                branch_values[Cell(column)] = candidates[column]
                branch_count = extended_count
        return branch_values

    def _find_constrained_rows(self, states: CellStates, series: SeriesCells) -> np.ndarray:
        """Return the (rows,) mask of rows that an observed cell constrains. The rest are sampled freely."""
        observed_masks = [~state.is_unobserved for cell, state in states.items() if cell.source == "row"]
        is_constrained = np.any(observed_masks, axis=0)
        if self._links:
            is_constrained = series.find_first_marked_rows(is_constrained) >= 0
        has_domain = any(isinstance(step, RestrictedStep) for step in self.steps.values())
        return is_constrained | self._has_deadline | has_domain

    @property
    def _has_deadline(self) -> bool:
        """Whether the time has an upper bound that is constant within a series."""
        if self.time_column not in self.steps:
            return False
        return any(
            all(cell.source == "parent" for cell in find_referenced_cells(rule.high))
            for rule in self.steps[self.time_column].rules
            if rule.high is not None
        )

    def _propagate_backward(self, states: CellStates) -> None:
        has_unobserved_link = np.any([states[link].is_unobserved for link in self._links], axis=0)
        for layer in _group_by_distance_to_run_end(has_unobserved_link & self.needs_propagation):
            for rows in iter_index_batches(layer):
                store = self.solve_rows(take_cell_states(states, rows), rows, self._constraints)
                counts, requirements = self._compute_previous_requirements(store)
                self._requirements.set_rows(rows - 1, counts, requirements)

    def _compute_previous_requirements(self, store: DomainStore) -> tuple[np.ndarray, Requirements]:
        """Return how many requirements each row of `store` imposes on its previous row, and all of them."""
        # A level that fails in this row inherits the cases of the best less strict level.
        costs = store.compute_costs()
        min_costs = np.array(
            [store.compute_row_minimum(costs, store.levels <= level) for level in STRICTNESS_LEVELS]
        )  # (levels, rows)
        levels, cases = np.nonzero(costs == min_costs[:, store.row_indices])

        # Merge the cases of one row and level whose intervals overlap in every link.
        row_level_keys = store.row_indices[cases] * len(STRICTNESS_LEVELS) + levels
        link_intervals = [store.get_interval(link).take_rows(cases) for link in self._links]
        labels = row_level_keys
        for interval in link_intervals:
            labels = interval.find_connected_components(labels)
        hulls = [interval.compute_group_hulls(labels) for interval in link_intervals]
        _, first_cases = np.unique(labels, return_index=True)
        merged_keys = row_level_keys[first_cases]

        is_retained = Segments(np.bincount(merged_keys)).positions < _MAX_REQUIREMENTS
        row_indices, levels = np.divmod(merged_keys[is_retained], len(STRICTNESS_LEVELS))
        requirements = Requirements(levels, [hull.take_rows(is_retained) for hull in hulls])
        return np.bincount(row_indices), requirements

    def solve_rows(
        self,
        states: CellStates,
        rows: np.ndarray,
        constraints: Sequence[ColumnConstraint],
        target: Cell | None = None,
        uses_later_rows: bool = True,
    ) -> DomainStore:
        """Return the domains of the unobserved cells in every case of the (rows,) table indices `rows`.

        `states` is aligned with `rows`. The `target` cell gets separate cases for being present and
        missing. If `uses_later_rows` is False, the requirements on the target's column are ignored.
        """
        row_indices, requirement_indices, states = self._expand_cases(states, rows, target)
        requirements = self._requirements.take_requirements(requirement_indices)
        nodes = {cell: self._make_cell_node(cell, state, cell == target) for cell, state in states.items()}
        store = DomainStore(nodes, row_indices, requirements.levels)
        unobserved_masks = {
            column: states[Cell(column)].is_unobserved
            for column in self.steps
            if states[Cell(column)].is_unobserved.any()
        }

        # The order is the priority: a constraint that conflicts with earlier ones narrows nothing.
        store.add_constraints(entry.constraint for entry in constraints if entry.is_exact)
        for link, interval in zip(self._links, requirements.intervals, strict=True):
            if uses_later_rows or Cell(link.column) != target:
                store.add_constraints([Constraint(_make_link_expression(link), interval)])
        store.add_constraints(self._iter_range_constraints(unobserved_masks, SIGN_LEVEL))
        store.add_constraints(entry.constraint for entry in constraints if not entry.is_exact)
        for column, is_unobserved in unobserved_masks.items():
            _prefer_present_cells(store, self.steps[column], is_unobserved)
        store.add_constraints(self._iter_range_constraints(unobserved_masks, PRIVACY_LEVEL))
        return store

    def _expand_cases(
        self, states: CellStates, rows: np.ndarray, target: Cell | None
    ) -> tuple[np.ndarray, np.ndarray, CellStates]:
        """Return, for each case, its index into `rows`, its requirement's index, and its cell states."""
        row_indices, requirement_indices = self._requirements.find_requirements(rows)
        states = take_cell_states(states, row_indices)

        branch_values = dict(self._branch_values)
        if target is not None:
            can_be_missing = self.steps[target.column].presence_field is not None
            branch_values[target] = np.array([UNKNOWN, MISSING] if can_be_missing else [UNKNOWN])
        for cell, alternatives in branch_values.items():
            branches = Segments(np.where(states[cell].is_unobserved, len(alternatives), 1))
            source_cases = branches.indices
            row_indices = row_indices[source_cases]
            requirement_indices = requirement_indices[source_cases]
            states = take_cell_states(states, source_cases)
            state = states[cell]
            values = np.where(state.is_unobserved, alternatives[branches.positions], state.values)
            states[cell] = CellState(values, values == UNKNOWN)
        return row_indices, requirement_indices, states

    def _make_cell_node(self, cell: Cell, state: CellState, must_be_present: bool) -> IntervalNode:
        observed_interval = make_point_interval(state.values)
        if not state.is_unobserved.any():
            return IntervalNode(observed_interval, null_value=state.values)
        step = self.steps[cell.column]
        is_nullable = step.presence_field is not None and not must_be_present
        full_interval = Interval(*step.representable_range, is_nullable)
        # A null "latest" cell is UNKNOWN, because it skips missing cells.
        null_value = state.values
        if cell.source != "latest":
            null_value = np.where(state.is_unobserved, MISSING, state.values)
        return make_cell_node(
            cell, full_interval.select_where(state.is_unobserved, observed_interval), null_value
        )

    def _iter_range_constraints(
        self, unobserved_masks: dict[int, np.ndarray], level: int
    ) -> Iterator[Constraint]:
        """Yield the privacy bounds at PRIVACY_LEVEL, or their sign at SIGN_LEVEL. The time is exempt."""
        for column, is_unobserved in unobserved_masks.items():
            bounds = self.steps[column].privacy_bounds
            if bounds is None or column == self.time_column:
                continue
            low, high = bounds if level == PRIVACY_LEVEL else _widen_to_sign(*bounds)
            interval = Interval(low, high, is_nullable=True)
            yield Constraint(Cell(column), interval.select_where(is_unobserved, UNBOUNDED_INTERVAL), level)


def _group_by_distance_to_run_end(is_marked: np.ndarray) -> list[np.ndarray]:
    """Return the last row of every run of marked rows, then the second to last, and so on.

    The rows of one group do not depend on each other, so they are solved as a batch.
    """
    marked_rows = np.flatnonzero(is_marked)
    run_ends = np.append(np.flatnonzero(~is_marked), len(is_marked))
    distances = run_ends[run_ends.searchsorted(marked_rows)] - marked_rows
    sorted_rows = marked_rows[distances.argsort(kind="stable")]
    return np.split(sorted_rows, Segments(np.bincount(distances)).ends)


def _widen_to_sign(low: int, high: int) -> tuple[int, int]:
    if low >= 0:
        return 0, MAX_BOUND
    if high <= 0:
        return -MAX_BOUND, 0
    return -MAX_BOUND, MAX_BOUND


def _make_link_expression(link: Cell) -> Expression:
    """Return the expression, in this row, for the value that the next row reads as `link`."""
    if link.source == "previous":
        return Cell(link.column)
    return Coalesce(Cell(link.column), link)


def _prefer_present_cells(store: DomainStore, step: ColumnStep, is_unobserved: np.ndarray) -> None:
    """Exclude null from a column's unobserved cells, unless a rule may require it.

    A missing cell satisfies every bound, so otherwise the column would constrain nothing.
    """
    cell = Cell(step.column)
    if not store.get_interval(cell).is_nullable.any():
        return
    is_nullable = ~is_unobserved
    for rule in step.rules:
        if rule.required_presence is not None:
            presence = evaluate_interval(rule.required_presence, store.nodes).interval
            is_nullable = is_nullable | presence.contains_zero
    interval = UNBOUNDED_INTERVAL._replace(is_nullable=is_nullable)
    store.add_constraints([Constraint(cell, interval, SIGN_LEVEL, is_optional=True)])
