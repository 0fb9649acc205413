"""Enforce the series rules on imputed cells.

Rows are imputed in parallel, so a pass can give two rows the same key, or miss a total. Those rows are then
corrected, and their other cells are imputed again.
"""

import numpy as np
import pandas as pd

from tabdit._data.encoded import EncodedTable
from tabdit._program.cell_filters import CellFilter
from tabdit._program.cells import MISSING, UNKNOWN, RowContext, is_finite
from tabdit._program.expressions import Cell
from tabdit._program.model_spec import ModelSpec
from tabdit._program.queries import CellCondition
from tabdit._program.series_rules import ConditionalConstant, ParentAggregate, UniqueKey
from tabdit._program.value_sets import find_cell_indices
from tabdit._sampling.series.conditional_constants import find_series_constants, restrict_to_constants
from tabdit._sampling.series.constraint import get_column_step, make_condition
from tabdit._sampling.series.lengths import compute_parent_counts
from tabdit._sampling.series.terminal_states import make_state_filter, make_state_graph

# An odd 64-bit constant that mixes the cells of a key into one hash.
_HASH_MULTIPLIER = 0x9E3779B97F4A7C15


class SeriesRuleImputation:
    """The series rules for `data`, whose UNKNOWN cells are imputed in place. Each series is complete."""

    def __init__(self, spec: ModelSpec, data: EncodedTable) -> None:
        self.spec = spec
        self.data = data
        self.cells = data.cells
        self.entity_indices = data.entity_indices
        self.later_counts = data.lengths[self.entity_indices] - 1 - data.segments.positions
        self.keys = [rule for rule in spec.series_rules if isinstance(rule, UniqueKey)]
        self.graph = make_state_graph(spec)
        counts = compute_parent_counts(spec, data.parents)
        is_complete = ~is_finite(counts) | (counts == data.lengths)
        # By rule, the (series,) aggregates, which are UNKNOWN for a series that lacks rows.
        self.targets = {
            rule: np.where(is_complete, rule.compute_values(data.parents), UNKNOWN)
            for rule in spec.parent_aggregates
            if rule.column is not None
        }
        self.is_imputed = self.cells == UNKNOWN
        for rule in self.targets:
            self._fill_determined_cells(rule)
        self.is_imputed = self.cells == UNKNOWN
        self.used_hashes = {key: self._list_used_hashes(key) for key in self.keys}
        self.duplicate_count = len(self.cells) + 1
        # By rule, the (series,) constants, which are UNKNOWN until a row has one.
        self.constants = {
            rule: find_series_constants(rule, self.cells, data.lengths)
            for rule in spec.series_rules
            if isinstance(rule, ConditionalConstant)
        }

    def compute_condition(self, column: int, rows: np.ndarray, context: RowContext) -> CellCondition:
        """Return the condition on `column` in the (rows,) indices `rows`, with which `context` is aligned."""
        filters = list(self._make_state_filters(column, rows))
        for key in self.keys:
            if column in self._get_key_columns(key):
                filters.append(self._make_key_filter(key, column, rows, context))
        condition = make_condition(len(rows), tuple(filters))
        for rule, targets in self.targets.items():
            if rule.column == column and rule.function in ("minimum", "maximum"):
                row_targets = targets[self.entity_indices[rows]]
                bounds = condition.low if rule.function == "minimum" else condition.high
                np.copyto(bounds, row_targets, where=is_finite(row_targets))
        for constant_rule, constants in self.constants.items():
            if constant_rule.column == column:
                restrict_to_constants(
                    condition, constant_rule, context.row, constants[self.entity_indices[rows]]
                )
            elif constant_rule.guard.key == Cell(column):
                condition.filters += (self._make_guard_filter(constant_rule, rows),)
        return condition

    def correct_violations(self) -> bool:
        """Correct the rows that violate a rule, and return whether some cells must be imputed again."""
        is_reset = np.zeros(len(self.cells), bool)
        for rule in self.targets:
            if rule.function == "sum" and rule.formula is None:
                is_reset |= self._share_remainders(rule)
            elif rule.function in ("minimum", "maximum") and rule.formula is None:
                is_reset |= self._attain_extremes(rule)
        for constant_rule in self.constants:
            is_reset |= self._choose_constants(constant_rule)
        is_duplicate = np.zeros(len(self.cells), bool)
        for key in self.keys:
            is_duplicate |= self._find_imputed_duplicates(key)
        # Duplicates that a pass did not reduce have no alternative.
        if is_duplicate.sum() < self.duplicate_count:
            self.duplicate_count = int(is_duplicate.sum())
            is_reset |= is_duplicate
        is_reset_cell = self.is_imputed & is_reset[:, None]
        self.cells[is_reset_cell] = UNKNOWN
        self.used_hashes = {key: self._list_used_hashes(key) for key in self.keys}
        return bool(is_reset_cell.any())

    def _choose_constants(self, rule: ConditionalConstant) -> np.ndarray:
        """Give a constant to the series that lacked one. Return the (rows,) mask of their deviating rows."""
        was_unknown = ~is_finite(self.constants[rule])
        cells = self.cells[:, rule.column]
        # A value that is observed, in a row whose key was imputed, takes precedence over imputed ones.
        is_observed = ~self.is_imputed[:, rule.column, None]
        for source_cells in (np.where(is_observed, self.cells, UNKNOWN), self.cells):
            constants = find_series_constants(rule, source_cells, self.data.lengths)
            np.copyto(self.constants[rule], constants, where=~is_finite(self.constants[rule]))
        is_deviating = is_finite(cells) & (cells != self.constants[rule][self.entity_indices])
        return is_deviating & rule.select_rows(self.cells) & was_unknown[self.entity_indices]

    def _make_guard_filter(self, rule: ConditionalConstant, rows: np.ndarray) -> CellFilter:
        """Exclude the rule's condition from the rows whose observed value is not their series' constant."""
        cells = self.cells[rows, rule.column]
        constants = self.constants[rule][self.entity_indices[rows]]
        is_deviating = is_finite(cells) & is_finite(constants) & (cells != constants)

        def contains_cells(indices: np.ndarray, key_cells: np.ndarray) -> np.ndarray:
            return ~(is_deviating[indices, None] & is_finite(rule.guard.map_keys(key_cells)))

        return CellFilter(contains_cells, np.zeros(0, np.int64))

    def _sum_by_series(self, values: np.ndarray) -> np.ndarray:
        """Return, for each of the (rows,) integer `values`, the sum over its series."""
        sums = np.zeros(len(self.data.lengths), np.int64)
        np.add.at(sums, self.entity_indices, values)
        return sums[self.entity_indices]

    def _compute_remainders(self, rule: ParentAggregate) -> np.ndarray:
        """Return the (rows,) part of each series' sum that its observed cells do not account for."""
        cells = self.cells[:, rule.column]
        is_observed = is_finite(cells) & ~self.is_imputed[:, rule.column]
        return self.targets[rule][self.entity_indices] - self._sum_by_series(np.where(is_observed, cells, 0))

    def _fill_determined_cells(self, rule: ParentAggregate) -> None:
        assert rule.column is not None
        values = self.targets[rule][self.entity_indices]
        is_unobserved = self.is_imputed[:, rule.column]
        is_determined = is_unobserved & is_finite(values)
        if rule.function == "first":
            is_determined &= self.data.segments.positions == 0
        elif rule.function == "last":
            is_determined &= self.later_counts == 0
        elif rule.function == "sum":
            values = self._compute_remainders(rule)
            is_nullable = get_column_step(self.spec, rule.column).presence_field is not None
            is_zero_valid = rule.increments is None or rule.increments.low <= 0 <= rule.increments.high
            # If the observed cells add up to the total, the others are missing in fact.
            is_missing = (values == 0) & (is_nullable and not is_zero_valid)
            is_determined &= is_missing | (self._sum_by_series(is_unobserved) == 1)
            values = np.where(is_missing, MISSING, values)
        else:
            return
        self.cells[is_determined, rule.column] = values[is_determined]

    def _share_remainders(self, rule: ParentAggregate) -> np.ndarray:
        """Rescale the imputed cells to each series' sum, and return the (rows,) mask of the changed rows."""
        cells = self.cells[:, rule.column]
        has_target = is_finite(self.targets[rule])[self.entity_indices]
        is_adjustable = self.is_imputed[:, rule.column] & is_finite(cells) & has_target
        rows = np.flatnonzero(is_adjustable)
        remainders = self._compute_remainders(rule)[rows]
        counts = self._sum_by_series(is_adjustable)[rows]
        min_cells = np.minimum(rule.increments.low if rule.increments else 0, remainders // counts)
        weights = pd.Series((cells[rows] - min_cells).clip(min=0) + 0.5).groupby(self.entity_indices[rows])
        # Rounding the cumulative shares makes the cells add up exactly.
        shares = (weights.cumsum() / weights.transform("sum")).to_numpy()
        cumulative_excesses = np.rint(shares * (remainders - counts * min_cells)).astype(np.int64)
        is_first = np.diff(self.entity_indices[rows], prepend=-1) != 0
        new_cells = min_cells + np.where(
            is_first, cumulative_excesses, np.diff(cumulative_excesses, prepend=0)
        )
        is_matched = self._sum_by_series(np.where(is_adjustable, cells, 0))[rows] == remainders
        return self._fix_cells(rule, rows[~is_matched], new_cells[~is_matched])

    def _attain_extremes(self, rule: ParentAggregate) -> np.ndarray:
        """Give the extreme to the nearest imputed cell where no cell has it. Return the (rows,) changes."""
        cells = self.cells[:, rule.column]
        targets = self.targets[rule][self.entity_indices]
        is_unattained = is_finite(targets) & (self._sum_by_series(cells == targets) == 0)
        rows = np.flatnonzero(self.is_imputed[:, rule.column] & is_finite(cells) & is_unattained)
        distances = pd.Series(np.abs(cells - targets)[rows], index=rows)
        nearest_rows = distances.groupby(self.entity_indices[rows]).idxmin().to_numpy(np.int64)
        return self._fix_cells(rule, nearest_rows, targets[nearest_rows])

    def _fix_cells(self, rule: ParentAggregate, rows: np.ndarray, cells: np.ndarray) -> np.ndarray:
        """Make `cells` the observed cells of the rule's column in `rows`, and return those as a mask."""
        self.cells[rows, rule.column] = cells
        self.is_imputed[rows, rule.column] = False
        return np.isin(np.arange(len(self.cells)), rows)

    def _make_state_filters(self, column: int, rows: np.ndarray) -> tuple[CellFilter, ...]:
        graph = self.graph
        if graph is None or column != graph.column:
            return ()
        later_counts = self.later_counts[rows]
        can_continue = ~(graph.is_absorbing & (later_counts[:, None] > 0))
        ending_counts = graph.count_endings(int(later_counts.max()) + 1)
        can_end = ending_counts[later_counts + 1] > ending_counts[later_counts]
        # An observed last state may be any state, since the series can be unfinished.
        can_end |= ~self.is_imputed[rows + later_counts, column, None]
        return make_state_filter(graph, can_continue), make_state_filter(graph, can_end)

    def _get_key_columns(self, key: UniqueKey) -> list[int]:
        time_column = self.spec.program.time_column
        return [*key.columns, *([time_column] if key.is_per_time and time_column is not None else [])]

    def _hash_rows(self, key: UniqueKey) -> tuple[np.ndarray, np.ndarray]:
        """Return the indices of the rows that have a complete key, and the hashes of those keys."""
        cells = self.cells[:, self._get_key_columns(key)]
        has_key = is_finite(cells).all(axis=1)
        for column, placeholder_code in zip(key.columns, key.placeholder_codes, strict=True):
            has_key &= self.cells[:, column] != placeholder_code
        rows = np.flatnonzero(has_key)
        return rows, _hash_cells([self.entity_indices[rows], *cells[rows].T])

    def _list_used_hashes(self, key: UniqueKey) -> np.ndarray:
        return np.unique(self._hash_rows(key)[1])

    def _make_key_filter(
        self, key: UniqueKey, column: int, rows: np.ndarray, context: RowContext
    ) -> CellFilter:
        def contains_cells(indices: np.ndarray, cells: np.ndarray) -> np.ndarray:
            key_cells = [
                cells if key_column == column else context.row[indices, key_column, None]
                for key_column in self._get_key_columns(key)
            ]
            hashes = _hash_cells([self.entity_indices[rows[indices], None], *key_cells])
            used_hashes = self.used_hashes[key]
            return find_cell_indices(used_hashes, hashes) == len(used_hashes)

        return CellFilter(contains_cells, np.zeros(0, np.int64))

    def _find_imputed_duplicates(self, key: UniqueKey) -> np.ndarray:
        """Return the (rows,) mask of the imputed keys that an observed or an earlier row also has."""
        rows, hashes = self._hash_rows(key)
        has_imputed_key = self.is_imputed[:, self._get_key_columns(key)].any(axis=1)
        order = np.argsort(has_imputed_key[rows], kind="stable")
        is_duplicate = np.zeros(len(self.cells), bool)
        is_duplicate[rows[order]] = pd.Index(hashes[order]).duplicated()
        return is_duplicate & has_imputed_key


def _hash_cells(columns: list[np.ndarray]) -> np.ndarray:
    """Return an int64 hash of each combination of the `columns`, which broadcast."""
    hashes = np.zeros(1, np.uint64)
    for cells in columns:
        hashes = (hashes ^ cells.astype(np.uint64)) * np.uint64(_HASH_MULTIPLIER)
        hashes ^= hashes >> np.uint64(32)
    return hashes.astype(np.int64)
