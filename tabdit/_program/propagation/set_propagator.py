"""Propagate observed cells backward through rules with sets of values, which intervals cannot represent.

The domain of a cell is a mask over its column's values, of which the first is MISSING. A rule between two
columns of a row is a boolean matrix, and a value stays in a domain if it is compatible with some value in the
domain of each later column. Transitions carry that from the last row of a series to its first.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from tabdit._program.cell_filters import CellFilter, restrict_mask
from tabdit._program.cells import MISSING, UNKNOWN, RowContext, is_finite
from tabdit._program.executor import Program
from tabdit._program.expressions import Cell
from tabdit._program.propagation.cell_states import SeriesCells, iter_index_batches
from tabdit._program.rule import Rule, find_referenced_cells
from tabdit._program.value_sets import ValuesByKey, find_cell_indices, get_transition_table

_MAX_RELATION_SIZE = 2**22


class _Relation(NamedTuple):
    source_column: int
    rule: Rule


class ValueSetPropagator:
    """Computes the domains of the columns that rules connect to a rule with a set of values.

    `candidates` holds the possible cells of each column that has few of them. With `has_fixed_lengths`, every
    row of `series` will exist, so a state without successors is avoided before the last one.
    """

    def __init__(
        self,
        program: Program,
        series: SeriesCells,
        candidates: Mapping[int, np.ndarray],
        *,
        has_fixed_lengths: bool,
    ) -> None:
        self._steps = {step.column: step for step in program.steps}
        self._values = _collect_values(program, candidates)
        # By source column, each later column and the (its values, source values) matrix of compatible pairs.
        self._relations: dict[int, list[tuple[int, np.ndarray]]] = {}
        for source_column, rule in self._find_connected_relations():
            matrix = self._compute_relation_matrix(source_column, rule)
            self._relations.setdefault(source_column, []).append((rule.column, matrix))
        # By column, the (rows, values) states after each row from which its series can be completed.
        self._viable_states: dict[int, np.ndarray] = {}
        for step in reversed(program.steps):
            for rule in step.rules:
                if transitions := get_transition_table(rule.allowed_values, step.column):
                    matrix = self._compute_transition_matrix(step.column, transitions, has_fixed_lengths)
                    self._viable_states[step.column] = self._find_viable_states(step.column, matrix, series)

    def compute_restriction(
        self, column: int, context: RowContext, rows: np.ndarray
    ) -> tuple[CellFilter, np.ndarray] | None:
        """Return the filter and the (rows,) required presence of `column`, or None if it has no domain.

        `context` and the filter's row indices are aligned with the (rows,) table indices `rows`.
        """
        if column not in self._relations and column not in self._viable_states:
            return None
        values = self._values[column]
        domain = self._compute_domain(column, context, rows, {}, has_history=True)
        can_be_missing = domain[:, 0]
        can_be_present = domain[:, 1:].any(axis=1)
        required_presence = np.where(can_be_missing == can_be_present, UNKNOWN, can_be_present)
        # A number that is not among `values` is allowed only if all of them are.
        is_allowed = np.column_stack([domain, domain[:, 1:].all(axis=1)])

        def contains_cells(indices: np.ndarray, cells: np.ndarray) -> np.ndarray:
            return is_allowed[indices[:, None], find_cell_indices(values, cells)]

        return CellFilter(contains_cells, values[1:]), required_presence

    def _iter_relations(self) -> Iterator[_Relation]:
        """Yield the rules that read nothing but one other column of their row."""
        for column, values in self._values.items():
            for rule in self._steps[column].rules:
                match list(find_referenced_cells(rule)):
                    case [Cell(source_column, "row")] if source_column in self._values:
                        is_small = len(values) * len(self._values[source_column]) <= _MAX_RELATION_SIZE
                        if is_small and (rule.is_exact or rule.allowed_values):
                            yield _Relation(source_column, rule)

    def _find_connected_relations(self) -> list[_Relation]:
        columns = {
            column for column, step in self._steps.items() if any(rule.allowed_values for rule in step.rules)
        }
        relations = list(self._iter_relations()) if columns else []
        while True:
            connected = [entry for entry in relations if columns & {entry.source_column, entry.rule.column}]
            reached_columns = {column for source, rule in connected for column in (source, rule.column)}
            if reached_columns <= columns:
                return connected
            columns |= reached_columns

    def _compute_relation_matrix(self, source_column: int, rule: Rule) -> np.ndarray:
        source_values = self._values[source_column]
        cells = np.broadcast_to(source_values[:, None], (len(source_values), len(self._steps)))
        is_compatible = ~rule.find_violating_cells(RowContext(*[cells] * 4), self._values[rule.column][None])
        return is_compatible.T.astype(np.float32)

    def _compute_transition_matrix(
        self, column: int, transitions: dict[int, tuple[int, ...]], has_fixed_lengths: bool
    ) -> np.ndarray:
        """Return the (next states, states) matrix. State 0 is the start of a series instead of MISSING."""
        values = self._values[column]
        matrix = np.full((len(values), len(values)), not has_fixed_lengths, np.float32)
        matrix[:, 0] = 1
        for index, state in enumerate([UNKNOWN, *values[1:].tolist()]):
            if state in transitions:
                matrix[:, index] = np.isin(values, transitions[state])
        return matrix

    def _find_viable_states(self, column: int, matrix: np.ndarray, series: SeriesCells) -> np.ndarray:
        """Run the backward pass. An observed state decouples the rows before it from those after it."""
        has_state = is_finite(series.read_cell_state(Cell(column)).values)
        is_viable = np.ones((len(has_state), len(matrix)), bool)
        for layer in series.group_rows_backward(has_state):
            for rows in iter_index_batches(layer):
                context = series.make_row_context(rows + 1)
                domain = self._compute_domain(column, context, rows + 1, {}, has_history=False)
                next_states = restrict_mask(
                    domain[:, 1:], is_viable[rows + 1, 1:] | has_state[rows + 1, None]
                )
                predecessors = next_states @ matrix[1:] > 0
                # A row without a state passes on the state of the row before it.
                is_viable[rows] = np.where(
                    next_states.any(axis=1)[:, None], predecessors, is_viable[rows + 1]
                )
        return is_viable

    def _compute_domain(
        self,
        column: int,
        context: RowContext,
        rows: np.ndarray,
        cache: dict[int, np.ndarray],
        *,
        has_history: bool,
    ) -> np.ndarray:
        """Return the (rows, values) domain. Without `has_history`, the earlier rows are not yet known."""
        if column in cache:
            return cache[column]
        step = self._steps[column]
        values = self._values[column]
        domain = np.ones((len(rows), len(values)), bool)
        domain[:, 0] = step.presence_field is not None
        for rule in step.rules:
            is_lagged = any(cell.source not in ("row", "parent") for cell in find_referenced_cells(rule))
            if rule.is_exact and (has_history or not is_lagged):
                domain = restrict_mask(domain, ~rule.find_violating_cells(context, values[None]))
        for later_column, matrix in self._relations.get(column, ()):
            later_domain = self._compute_domain(later_column, context, rows, cache, has_history=has_history)
            domain = restrict_mask(domain, later_domain @ matrix > 0)
        if has_history and column in self._viable_states:
            is_viable = self._viable_states[column][rows]
            # A missing cell keeps the latest state, or the start of the series.
            latest_indices = find_cell_indices(values, context.latest[:, column]) % len(values)
            is_viable[:, 0] = is_viable[np.arange(len(rows)), latest_indices]
            domain = restrict_mask(domain, is_viable)

        cells = context.row[:, column, None]
        observed_domain = restrict_mask(np.broadcast_to(values != MISSING, domain.shape), cells == values)
        observed_domain = np.where(cells == MISSING, values == MISSING, observed_domain)
        cache[column] = np.where(cells == UNKNOWN, domain, observed_domain)
        return cache[column]


def _collect_values(program: Program, candidates: Mapping[int, np.ndarray]) -> dict[int, np.ndarray]:
    """Return MISSING and the ascending finite cells of each column that has candidates or is in a set."""
    values = dict(candidates)
    for step in program.steps:
        for rule in step.rules:
            if isinstance(value_set := rule.allowed_values, ValuesByKey):
                values.setdefault(step.column, value_set.listed_cells)
                if isinstance(value_set.key, Cell) and value_set.key.source == "row":
                    values.setdefault(value_set.key.column, np.array(value_set.keys, np.int64))
    return {column: np.append(MISSING, np.sort(cells[is_finite(cells)])) for column, cells in values.items()}
