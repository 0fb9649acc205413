"""Generate series that end in their terminal states, at a length within their sampled range."""

from collections.abc import Sequence

import numpy as np

from tabdit._program.cell_filters import CellFilter
from tabdit._program.cells import UNKNOWN, RowContext, is_finite
from tabdit._program.executor import ColumnStep
from tabdit._program.expressions import Cell
from tabdit._program.model_spec import ModelSpec
from tabdit._program.queries import CellCondition, FieldQuery
from tabdit._program.rule import find_referenced_cells
from tabdit._program.series_rules import TerminalStates
from tabdit._program.value_sets import find_cell_indices
from tabdit._sampling.series.constraint import (
    SeriesConstraint,
    get_column_step,
    list_column_cells,
    make_condition,
)


class StateGraph:
    """The states of the one column that `rules` name, and the transitions that its row rules allow."""

    def __init__(self, spec: ModelSpec, rules: Sequence[TerminalStates]) -> None:
        self.column = rules[0].column
        self.states = list_column_cells(spec, self.column)
        self.is_required = any(rule.is_required for rule in rules)
        self.is_absorbing = np.zeros(len(self.states), bool)  # (states,)
        self.is_final = np.ones(len(self.states), bool)  # (states,) whether a series may end in it
        for rule in rules:
            is_listed = np.isin(self.states, rule.states)
            self.is_absorbing |= is_listed & rule.is_absorbing
            self.is_final &= is_listed | (not rule.is_required)
        is_allowed = self._evaluate_transitions(spec)
        self.is_initial = is_allowed[-1]  # (states,)
        self.transitions = is_allowed[:-1] & ~self.is_absorbing[:, None]  # (states, next states)

    def count_endings(self, max_length: int) -> np.ndarray:
        """Return (max_length + 1, states) cumulative counts.

        Entry (n, state) counts the k below n for which a series can end exactly k rows after that state.
        """
        counts = np.zeros((max_length + 1, len(self.states)), np.int32)
        can_end = self.is_final
        for step_count in range(max_length):
            counts[step_count + 1] = counts[step_count] + can_end
            can_end = self.transitions @ can_end
        return counts

    def list_feasible_lengths(self, max_length: int) -> np.ndarray:
        """Return the ascending positive lengths up to `max_length` that some path has."""
        can_end = np.diff(self.count_endings(max_length), axis=0) > 0
        return np.flatnonzero(can_end @ self.is_initial) + 1

    def _evaluate_transitions(self, spec: ModelSpec) -> np.ndarray:
        """Return the (states + 1, next states) mask of allowed pairs. The last row is a series' start."""
        previous_states, next_states = np.meshgrid(
            np.append(self.states, UNKNOWN), self.states, indexing="ij"
        )
        # Every column of the context holds the state, which suffices for rules that read no other column.
        shape = (next_states.size, len(spec.program.steps))
        row = np.broadcast_to(next_states.reshape(-1, 1), shape)
        previous = np.broadcast_to(previous_states.reshape(-1, 1), shape)
        context = RowContext(row, previous, previous, row)
        lagged_cells = {Cell(self.column, "previous"), Cell(self.column, "latest")}
        is_allowed = np.ones(next_states.size, bool)
        for rule in get_column_step(spec, self.column).rules:
            if find_referenced_cells(rule) <= lagged_cells:
                is_allowed &= rule.is_satisfied(context)
        return is_allowed.reshape(next_states.shape)


def make_state_graph(spec: ModelSpec) -> StateGraph | None:
    rules = [rule for rule in spec.series_rules if isinstance(rule, TerminalStates)]
    return StateGraph(spec, rules) if rules else None


class TerminalStateConstraint(SeriesConstraint):
    """Allows only the states from which a series can end at (batch,) `min_lengths` to `max_lengths` rows."""

    def __init__(self, graph: StateGraph, min_lengths: np.ndarray, max_lengths: np.ndarray) -> None:
        self.graph = graph
        self.min_lengths = min_lengths
        self.max_lengths = max_lengths
        self.ending_counts = graph.count_endings(int(max_lengths.max()))

    def compute_condition(self, step: ColumnStep, position: int, context: RowContext) -> CellCondition | None:
        graph = self.graph
        if step.column != graph.column:
            return None
        batch = slice(len(context.row))
        min_steps = (self.min_lengths[batch] - position - 1).clip(min=0)
        max_steps = (self.max_lengths[batch] - position - 1).clip(min=0)
        can_end = self.ending_counts[max_steps + 1] > self.ending_counts[min_steps]
        # The second filter matters only where no path has a length in the range.
        can_continue = ~(graph.is_absorbing & (min_steps[:, None] > 0))
        condition = make_condition(
            len(min_steps), (make_state_filter(graph, can_end), make_state_filter(graph, can_continue))
        )
        if graph.is_required:
            latest_indices = find_cell_indices(graph.states, context.latest[:, graph.column])
            # A missing cell leaves the state unchanged, which must not make the end unreachable.
            can_keep_state = np.pad(can_end, ((0, 0), (0, 1)))[np.arange(len(can_end)), latest_indices]
            can_keep_state |= ~is_finite(context.latest[:, graph.column]) & (can_end @ graph.is_initial)
            condition.required_presence[(max_steps == 0) | ~can_keep_state] = 1
        return condition

    def restrict_end_query(self, query: FieldQuery, position: int, context: RowContext) -> None:
        graph = self.graph
        cells = context.row[:, graph.column]
        is_absorbed = np.isin(cells, graph.states[graph.is_absorbing])
        must_end = is_absorbed & (position + 1 >= self.min_lengths[: len(cells)])
        can_end = np.isin(cells, graph.states[graph.is_final]) | (not graph.is_required)
        query.low = query.low | must_end
        query.high = query.low | (query.high & can_end)


def make_state_filter(graph: StateGraph, is_allowed: np.ndarray) -> CellFilter:
    """Return the filter of the (rows, states) mask. Cells that are no state are rejected."""
    padded_mask = np.pad(is_allowed, ((0, 0), (0, 1)))

    def contains_cells(rows: np.ndarray, cells: np.ndarray) -> np.ndarray:
        return padded_mask[rows[:, None], find_cell_indices(graph.states, cells)]

    return CellFilter(contains_cells, graph.states)
