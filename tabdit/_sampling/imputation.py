"""Fill the unobserved cells of given series from the imputer's distributions, subject to the rules."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch

from tabdit._data.encoded import EncodedTable
from tabdit._nn.imputer.distribution import CellDistribution
from tabdit._nn.imputer.neighbors import NEIGHBOR_BEFORE, Neighbors, find_neighbors
from tabdit._nn.imputer.state import ImputerState
from tabdit._nn.inputs import make_parent_tensors
from tabdit._nn.model import TableModel
from tabdit._nn.random import derive_seeds, generate_random_bits, to_uniform
from tabdit._program.cell_filters import apply_filters, move_to_allowed_cells, restrict_mask
from tabdit._program.cells import MAX_ABS_CELL, MISSING, UNKNOWN, RowContext, is_finite
from tabdit._program.executor import PRESENCE_FINITE, ColumnStep
from tabdit._program.model_spec import ModelSpec
from tabdit._program.propagation.propagator import ConstraintPropagator
from tabdit._program.queries import CellCondition
from tabdit._program.rule import find_referenced_cells
from tabdit._program.segments import Segments
from tabdit._sampling.capacity import get_max_batch_series
from tabdit._sampling.series.constraint import merge_conditions
from tabdit._sampling.series.imputation import SeriesRuleImputation

_MAX_CHUNK_CELLS = 2**21
# Rows with far more values than any training row are out of distribution. So a sampled cell becomes an
# input with a probability of this multiple of the fraction of its column's training cells that have a value.
_FEEDBACK_RATE_FACTOR = 2


@dataclass(frozen=True)
class ImputationOptions:
    seed: int | None  # None selects the median, or the mode of a categorical column, instead of sampling
    mean_columns: frozenset[int]  # the columns that get the mean instead of the median
    excluded_codes: dict[int, int]  # by column, a category that is selected only if no other is feasible


@torch.inference_mode()
def impute_cells(
    model: TableModel, data: EncodedTable, key_hashes: np.ndarray, options: ImputationOptions
) -> np.ndarray:
    """Return the (rows, columns) cells of `data` with each UNKNOWN cell imputed.

    The (series,) `key_hashes` seed each series, so that its result does not depend on the others.
    """
    cells = data.cells.copy()
    row_offsets = np.append(data.series_starts, len(cells))
    chunk_indices = data.series_starts * cells.shape[1] // _MAX_CHUNK_CELLS
    chunk_starts = np.unique(chunk_indices, return_index=True)[1]
    for start, stop in pairwise([*chunk_starts, len(key_hashes)]):
        chunk_cells = cells[row_offsets[start] : row_offsets[stop]]
        if (chunk_cells == UNKNOWN).any():
            series = slice(start, stop)
            chunk = EncodedTable(
                chunk_cells, data.lengths[series], data.parents[series], np.zeros(0, np.int64)
            )
            series_rules = SeriesRuleImputation(model.spec, chunk)
            while (chunk_cells == UNKNOWN).any():
                _ChunkImputer(model, chunk, key_hashes[series], options, series_rules).impute_chunk()
                if not series_rules.correct_violations():
                    break
    return cells


class _ChunkImputer:
    """Imputes the cells of a chunk of whole series, in place."""

    def __init__(
        self,
        model: TableModel,
        data: EncodedTable,
        key_hashes: np.ndarray,
        options: ImputationOptions,
        series_rules: SeriesRuleImputation,
    ) -> None:
        segments = Segments(data.lengths)
        self.imputer = model.imputer
        self.featurizer = model.imputer.featurizer
        self.spec = model.spec
        self.options = options
        self.series_rules = series_rules
        self.cells = data.cells
        self.is_unobserved = data.cells == UNKNOWN
        self.entity_indices = segments.indices
        self.positions = segments.positions
        self.parent_cells = data.parents
        self.parents = make_parent_tensors(self.spec, data.parents, self.imputer.token_table.device)
        self.seeds = None if options.seed is None else derive_seeds(torch.tensor(key_hashes), options.seed)
        self.propagator = ConstraintPropagator(
            self.spec.program,
            self.cells.copy(),
            data.lengths,
            data.parents,
            self.featurizer.candidates,
            is_imputing=True,
        )
        # Sampled cells are added to these features, so that later samples are conditioned on them.
        previous_cells = self._get_previous_cells(np.arange(len(self.cells)))
        self.cell_features = self.featurizer.compute_features(self.cells, previous_cells)
        self.neighbors = None
        if self.spec.is_series:
            column_features = self.cell_features[:, : self.featurizer.column_count]
            self.neighbors = find_neighbors(column_features, data.lengths)
        # For each cell, the last earlier row whose cell has a value or is to be imputed.
        self.earlier_rows = segments.find_previous_rows(is_finite(self.cells) | self.is_unobserved)
        self.latest_cells = np.full_like(self.cells, UNKNOWN)
        if self.featurizer.time_column is not None:
            has_time = is_finite(self.cells[:, [self.featurizer.time_column]])
            self.next_time_rows = segments.find_next_rows(has_time)[:, 0]

    def impute_chunk(self) -> None:
        max_batch_rows = get_max_batch_series(self.spec)
        for rows in self._group_rows_by_depth():
            for batch_rows in np.array_split(rows, -(-len(rows) // max_batch_rows)):
                self._impute_rows(batch_rows)

    def _group_rows_by_depth(self) -> list[np.ndarray]:
        """Return the rows with unobserved cells, in groups that depend only on earlier groups."""
        if self.seeds is None:
            lagged_columns = _find_lagged_columns(self.spec)
        else:
            lagged_columns = list(range(self.featurizer.column_count))
        earlier_rows = self.earlier_rows[:, lagged_columns]
        has_dependency = (self.is_unobserved[earlier_rows, lagged_columns] & (earlier_rows >= 0)).any(axis=1)
        is_incomplete = self.is_unobserved.any(axis=1)
        # A row's depth is the number of incomplete rows since the last row without a dependency.
        incomplete_counts = np.cumsum(is_incomplete) - is_incomplete
        root_counts = np.maximum.accumulate(np.where(has_dependency, 0, incomplete_counts))
        depths = (incomplete_counts - root_counts)[is_incomplete]
        rows = np.flatnonzero(is_incomplete)[np.argsort(depths, kind="stable")]
        return np.split(rows, np.bincount(depths).cumsum()[:-1])

    def _get_previous_cells(self, rows: np.ndarray) -> np.ndarray:
        return np.where(self.positions[rows, None] > 0, self.cells[rows - 1], UNKNOWN)

    def _impute_rows(self, rows: np.ndarray) -> None:
        context = self._make_context(rows)
        state = self._make_imputer_state(rows)
        uniforms = self._sample_uniforms(rows)
        for step in self.spec.program.steps:
            column = step.column
            is_unobserved = self.is_unobserved[rows, column]
            indices = np.flatnonzero(is_unobserved)
            if not len(indices):
                continue
            distribution = state.predict_distribution(column, indices)
            levels = None if uniforms is None else uniforms[indices, column, 0]
            context.row[indices, column] = self._select_cells(
                step, context.select_rows(indices), rows[indices], distribution, levels
            )
            if uniforms is not None:
                feedback_rate = _FEEDBACK_RATE_FACTOR * _get_present_fraction(self.spec, step)
                is_input = is_unobserved & (uniforms[:, column, 1] < feedback_rate)
                self._observe_column(state, context, rows, column, is_input)
        self.cells[rows] = context.row

    def _make_context(self, rows: np.ndarray) -> RowContext:
        """Return the context of `rows`, and record their latest values for later rows."""
        columns = np.arange(self.featurizer.column_count)
        earlier_rows = self.earlier_rows[rows]
        latest_cells = np.where(earlier_rows >= 0, self.cells[earlier_rows, columns], UNKNOWN)
        # A rule may have imputed that earlier cell as MISSING.
        latest_cells = np.where(
            latest_cells == MISSING, self.latest_cells[earlier_rows, columns], latest_cells
        )
        self.latest_cells[rows] = latest_cells
        parent_cells = self.parent_cells[self.entity_indices[rows]]
        return RowContext(self.cells[rows], self._get_previous_cells(rows), latest_cells, parent_cells)

    def _make_imputer_state(self, rows: np.ndarray) -> ImputerState:
        if self.neighbors is None:
            neighbors = Neighbors.make_empty(len(rows), self.featurizer.column_count)
        else:
            neighbors = self.neighbors[rows]
        neighbors.gather_neighbor(NEIGHBOR_BEFORE, self.cell_features, self.earlier_rows[rows], rows)
        parents = self.parents[self.imputer.to_tensor(self.entity_indices[rows])]
        return ImputerState(self.imputer, self.cell_features[rows], neighbors, parents)

    def _sample_uniforms(self, rows: np.ndarray) -> np.ndarray | None:
        """Return (rows, columns, 2) variates: a quantile level, and one that decides on feedback."""
        if self.seeds is None:
            return None
        seeds = derive_seeds(self.seeds[self.entity_indices[rows]], torch.as_tensor(self.positions[rows]))
        bits = generate_random_bits(seeds, 2 * self.featurizer.column_count)
        return to_uniform(bits).view(len(rows), -1, 2).double().numpy()

    def _observe_column(
        self, state: ImputerState, context: RowContext, rows: np.ndarray, column: int, is_input: np.ndarray
    ) -> None:
        """Make the sampled cells of `column` inputs of later predictions, in the (rows,) mask `is_input`."""
        columns = self.featurizer.get_feature_columns(column)
        features = self.featurizer.compute_features(context.row, context.previous, columns)
        state.observe_cells(features.apply_mask(is_input[:, None]), columns)
        self.cell_features[rows[is_input], column] = features[is_input, 0]

    def _select_cells(
        self,
        step: ColumnStep,
        context: RowContext,
        rows: np.ndarray,
        distribution: CellDistribution,
        levels: np.ndarray | None,
    ) -> np.ndarray:
        """Return the (rows,) cells of the step's column that satisfy the rules."""
        is_time = step.column == self.featurizer.time_column
        domain = self.propagator.compute_domain(step.column, context, rows)
        condition = CellCondition(domain.low, domain.high, domain.required_presence, filters=domain.filters)
        is_observed = np.zeros(len(rows), bool)
        # Each flag takes its highest value, so that an approximate rule holds wherever it can.
        low, high, presence, soft_high, filters = step.compute_bounds(
            context,
            is_observed,
            lambda query: query.high,
            merge_conditions(condition, self.series_rules.compute_condition(step.column, rows, context)),
            is_time=is_time,
            uses_privacy_bounds=not is_time,
        )
        uses_mean = step.column in self.options.mean_columns and distribution.vocabulary.is_ordered
        is_allowed = domain.is_allowed
        candidates = self.featurizer.candidates.get(step.column)
        if filters and candidates is not None:
            is_in_sets = apply_filters(filters, np.arange(len(rows)), candidates[None], low, high)
            is_allowed = is_in_sets if is_allowed is None else restrict_mask(is_in_sets, is_allowed)
        if is_time:
            hard_high = high
            high = soft_high.clip(low, high)
            cells = self._select_time_cells(step, context, rows, distribution, levels, low, high)
            if (solver := self.propagator.calendar_solver) is not None:
                # The observed calendar parts take precedence over the minimum time delta.
                latest_times = context.latest[:, step.column]
                hard_low = np.where(is_finite(latest_times), np.minimum(low, latest_times), low)
                cells = solver.move_times(context, cells, [(low, high), (hard_low, hard_high)])
        elif uses_mean and is_allowed is None:
            cells = distribution.compute_mean(low, high)
        else:
            cells = distribution.select_cells(
                levels, low, high, self._get_allowed_mask(step.column, is_allowed)
            )
        if filters and step.privacy_bounds is not None:
            cells = move_to_allowed_cells(filters, cells, low, high, presence != 0)
        return np.where((presence == 0) | (not step.encodings), MISSING, cells)

    def _get_allowed_mask(self, column: int, is_allowed: np.ndarray | None) -> np.ndarray | None:
        excluded_code = self.options.excluded_codes.get(column)
        if excluded_code is None:
            return is_allowed
        if is_allowed is None:
            is_allowed = np.ones((1, 1), bool)
        return restrict_mask(is_allowed, self.featurizer.candidates[column] != excluded_code)

    def _select_time_cells(
        self,
        step: ColumnStep,
        context: RowContext,
        rows: np.ndarray,
        delta_distribution: CellDistribution,
        levels: np.ndarray | None,
        low: np.ndarray,
        high: np.ndarray,
    ) -> np.ndarray:
        """Return (rows,) times: the latest time plus a delta, or else extrapolated back from the next time.

        A series without any time starts at the midpoint of the privacy bounds.
        """
        latest_times = context.latest[:, step.column]
        has_latest = is_finite(latest_times)
        min_deltas = np.where(has_latest, low - latest_times, 0)
        max_deltas = np.where(has_latest, high - latest_times, MAX_ABS_CELL)
        deltas = delta_distribution.select_cells(levels, min_deltas, max_deltas, None)
        next_rows = self.next_time_rows[rows]
        extrapolated_times = self.cells[next_rows, step.column] - (next_rows - rows) * deltas
        midpoint = sum(step.privacy_bounds or (0, 0)) // 2
        first_times = np.where(next_rows >= 0, extrapolated_times, midpoint)
        return np.where(has_latest, latest_times + deltas, first_times).clip(low, high)


def _find_lagged_columns(spec: ModelSpec) -> list[int]:
    """Return the columns that rules read in earlier rows."""
    rules = [rule for step in spec.program.steps for rule in step.rules]
    cells = [cell for rule in rules for cell in find_referenced_cells(rule)]
    return sorted({cell.column for cell in cells if cell.source in ("previous", "latest")})


def _get_present_fraction(spec: ModelSpec, step: ColumnStep) -> float:
    """Return the fraction of the column's training cells that have a finite value."""
    if step.presence_field is None:
        return 1.0
    vocabulary = spec.fields[step.presence_field].vocabulary
    counts = dict(zip(vocabulary.exact_values, vocabulary.token_counts, strict=True))
    return counts.get(PRESENCE_FINITE, 0) / sum(vocabulary.token_counts)
