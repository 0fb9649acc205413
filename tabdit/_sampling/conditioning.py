"""Condition the decoder on the observed cells that follow the cell being sampled.

Rules between them become bounds. The rest is Bayes' rule: the likelihood of the later cells given a value is
proportional to the ratio of the imputer's probabilities of that value with and without them.
"""

from collections.abc import Callable

import numpy as np

from tabdit._nn.decoder.history import MASKED_LOGIT
from tabdit._nn.imputer.distribution import CellDistribution
from tabdit._nn.imputer.neighbors import NEIGHBOR_BEFORE, Neighbors, find_neighbors
from tabdit._nn.imputer.state import ImputerState
from tabdit._nn.model import TableModel
from tabdit._nn.random import derive_seeds, generate_random_bits, to_uniform
from tabdit._program.cells import MAX_ABS_CELL, UNKNOWN, RowContext, is_finite
from tabdit._program.column_domains import RestrictedStep
from tabdit._program.executor import ColumnStep
from tabdit._program.propagation.propagator import ConstraintPropagator
from tabdit._program.queries import CellCondition, LogitBias, TimeMover
from tabdit._program.segments import Segments
from tabdit._sampling.autoregressive.row_loop import GenerationRequest
from tabdit._sampling.pilot_cells import draw_pilot_cells, is_pilot_final

# The weight of the marginal distribution in both terms of the ratio, which is unreliable in the far tails.
_SMOOTHING_WEIGHT = 0.003
_MIN_PROBABILITY = 1e-12
# Above MASKED_LOGIT, so that a token outside the propagated domain still ranks above one outside the bounds.
_INFEASIBLE_LOGIT_BIAS = MASKED_LOGIT / 4
# The assumed distance in rows to a column's latest value, where the previous row has none.
_DEFAULT_NEIGHBOR_DISTANCE = 3
# A stream of a series' seed. See latents.py for the others.
_PILOT_STREAM = -11


class LikelihoodConditioner:
    """The conditioner of one request. Without `uses_later_rows`, only the same row's cells are evidence."""

    def __init__(self, model: TableModel, request: GenerationRequest, *, uses_later_rows: bool) -> None:
        featurizer = model.imputer.featurizer
        self.imputer = model.imputer
        self.spec = model.spec
        self.request = request
        self.uses_later_rows = uses_later_rows
        self.end_positions = request.max_lengths
        if request.prefix is None:
            self.start_positions = np.zeros_like(self.end_positions)
        else:
            self.start_positions = request.prefix.lengths

        # Replicas of a series share its observed cells, which are stored once and without padding.
        series_count, padded_length = request.observed_cells.shape[:2]
        starts = self.start_positions[:series_count]
        ends = self.end_positions[:series_count]
        positions = np.arange(padded_length)
        cells = request.observed_cells[(positions >= starts[:, None]) & (positions < ends[:, None])]
        segments = Segments(ends - starts)
        self.row_offsets = np.tile(segments.starts, request.replica_count)
        self.propagator = ConstraintPropagator(
            self.spec.program,
            cells,
            segments.lengths,
            request.parent_cells[:series_count],
            featurizer.candidates,
            is_imputing=False,
            has_fixed_lengths=request.should_force_length,
        )
        self.restricted_steps = [step for step in self.spec.program.steps if isinstance(step, RestrictedStep)]
        self.neighbors = None
        self.has_later_observations: np.ndarray = np.zeros(len(cells), bool)
        if uses_later_rows:
            columns = list(range(featurizer.column_count))
            features = featurizer.compute_features(cells, np.full_like(cells, UNKNOWN), columns)
            self.neighbors = find_neighbors(features, segments.lengths)
            next_rows = segments.find_next_rows(is_finite(features.cells))
            self.has_later_observations = (next_rows >= 0).any(axis=1)

    def __call__(self, position: int, context: RowContext) -> Callable[[ColumnStep], CellCondition | None]:
        """Return the function that gives each step's condition, for the batch's rows at `position`."""
        is_active = (self.start_positions <= position) & (position < self.end_positions)
        series_indices = np.flatnonzero(is_active[: len(context.row)])
        if not len(series_indices):
            return lambda _: None
        row_indices = self.row_offsets[series_indices] + position - self.start_positions[series_indices]
        return _RowConditioner(self, position, context, series_indices, row_indices).compute_condition


class _RowConditioner:
    """Conditions one row of each active series.

    The posterior state has all observed cells as inputs, and the prior state only the earlier ones.
    """

    def __init__(
        self,
        conditioner: LikelihoodConditioner,
        position: int,
        context: RowContext,
        series_indices: np.ndarray,
        row_indices: np.ndarray,
    ) -> None:
        imputer = conditioner.imputer
        self.conditioner = conditioner
        self.featurizer = imputer.featurizer
        self.series_indices = series_indices  # into the batch
        self.row_indices = row_indices  # into the conditioner's observed cells
        self.batch_cells = context.row
        self.context = context.select_rows(series_indices)
        self.pending_columns = [step.column for step in conditioner.spec.program.steps]
        self.previous_column: int | None = None

        shape = self.context.row.shape
        prior_neighbors = Neighbors.make_empty(*shape)
        if conditioner.neighbors is None:
            posterior_neighbors = Neighbors.make_empty(*shape)
        else:
            posterior_neighbors = conditioner.neighbors[row_indices]
        columns = list(range(self.featurizer.column_count))
        latest = self.featurizer.compute_features(self.context.latest, np.full(shape, UNKNOWN), columns)
        distances = np.where(is_finite(self.context.previous), 1, _DEFAULT_NEIGHBOR_DISTANCE)
        prior_neighbors.set_neighbor(NEIGHBOR_BEFORE, latest, distances)
        posterior_neighbors.set_neighbor(NEIGHBOR_BEFORE, latest, distances)

        self.posterior_neighbors = posterior_neighbors
        self.parents = conditioner.request.parents[imputer.to_tensor(series_indices)]
        self.pilot_cells = np.full(shape, UNKNOWN)
        for step in conditioner.restricted_steps:
            self._draw_pilot_cells(step, position)
        self.is_observed = self.context.row != UNKNOWN
        self.posterior_state = self._make_posterior_state()
        no_features = self.featurizer.compute_features(np.full(shape, UNKNOWN), self.context.previous)
        self.prior_state = ImputerState(imputer, no_features, prior_neighbors, self.parents)

    def compute_condition(self, step: ColumnStep) -> CellCondition | None:
        """Return the condition on the step's column. Call it once for each step, in the program's order."""
        column = self.pending_columns.pop(0)
        is_time = step.column == self.featurizer.time_column
        if self.previous_column is not None:
            self._observe_column(self.previous_column)
        self.previous_column = column
        if self.is_observed[:, column].all():
            return None
        if isinstance(step, RestrictedStep):
            self.pilot_cells[:, column] = UNKNOWN
            self.posterior_state = self._make_posterior_state()
        if is_time and not self.conditioner.uses_later_rows:
            return self._compute_time_condition(column)
        domain = self.conditioner.propagator.compute_domain(column, self.context, self.row_indices)
        condition = CellCondition(
            self._expand_to_batch(domain.low, -MAX_ABS_CELL),
            self._expand_to_batch(domain.high, MAX_ABS_CELL),
            self._expand_to_batch(domain.required_presence, UNKNOWN),
        )
        condition.filters = tuple(
            cell_filter.expand_to_batch(self.series_indices, len(self.batch_cells))
            for cell_filter in domain.filters
        )
        if is_time:
            condition.move_times = self._make_time_mover(condition.high)
        has_evidence = (self.is_observed | (self.pilot_cells != UNKNOWN))[:, self.pending_columns].any(axis=1)
        has_evidence |= self.conditioner.has_later_observations[self.row_indices]
        rows = np.flatnonzero(has_evidence & ~self.is_observed[:, column])
        if len(rows) and not is_time:
            posterior = self.posterior_state.predict_distribution(column, rows)
            prior = self.prior_state.predict_distribution(column, rows)
            missing_logit_bias = np.zeros(len(self.row_indices), np.float32)
            missing_logit_bias[rows] = posterior.missing_log_odds - prior.missing_log_odds
            is_allowed = None if domain.is_allowed is None else domain.is_allowed[rows]
            condition.missing_logit_bias = self._expand_to_batch(missing_logit_bias, 0)
            condition.logit_bias = _make_logit_bias(self.series_indices[rows], posterior, prior, is_allowed)
        return condition

    def _make_posterior_state(self) -> ImputerState:
        cells = np.where(self.context.row == UNKNOWN, self.pilot_cells, self.context.row)
        features = self.featurizer.compute_features(cells, self.context.previous)
        return ImputerState(self.conditioner.imputer, features, self.posterior_neighbors, self.parents)

    def _draw_pilot_cells(self, step: RestrictedStep, position: int) -> None:
        """Draw the step's column given the observed cells and the earlier pilot cells."""
        conditioner = self.conditioner
        column = step.column
        seeds = conditioner.request.seeds[conditioner.imputer.to_tensor(self.series_indices)]
        for stream in (_PILOT_STREAM, position, column):
            seeds = derive_seeds(seeds, stream)
        uniforms = to_uniform(generate_random_bits(seeds, 1))[:, 0].cpu().numpy()
        distribution = self._make_posterior_state().predict_distribution(column, np.arange(len(seeds)))
        cells = self.context.row[:, column]
        pilot_cells = draw_pilot_cells(step, distribution, self.context, uniforms)
        self.pilot_cells[:, column] = np.where(step.domain.contains_cells(cells), cells, pilot_cells)
        if is_pilot_final(step, self.featurizer.candidates, self.featurizer.time_column):
            self.context.row[:, column] = self.pilot_cells[:, column]
            self.batch_cells[self.series_indices, column] = self.pilot_cells[:, column]

    def _compute_time_condition(self, column: int) -> CellCondition:
        """Return the condition that the observed cells of the same row put on the time."""
        window = self.conditioner.propagator.compute_time_window(column, self.context)
        last_times = self._expand_to_batch(window.high, MAX_ABS_CELL)
        # After the first row, a later time ends the series. As a bound, it would make the rows accumulate.
        is_first = ~is_finite(self.context.latest[:, column])
        high = self._expand_to_batch(np.where(is_first, window.high, MAX_ABS_CELL), MAX_ABS_CELL)
        low = self._expand_to_batch(window.low, -MAX_ABS_CELL)
        move_times = self._make_time_mover(high)

        def limit_times(
            times: np.ndarray, low: np.ndarray, high: np.ndarray
        ) -> tuple[np.ndarray, np.ndarray]:
            moved_times, is_exhausted = move_times(times, low, high) if move_times else (times, False)
            return moved_times, is_exhausted | (moved_times > last_times)

        return CellCondition(low, high, np.full_like(high, UNKNOWN), move_times=limit_times)

    def _make_time_mover(self, max_times: np.ndarray) -> TimeMover | None:
        """Return a mover that exceeds the high bound, up to the (batch,) `max_times`, only if it must."""
        solver = self.conditioner.propagator.calendar_solver
        if solver is None:
            return None
        active = self.series_indices

        def move_times(times: np.ndarray, low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            bounds = [(low[active], high[active]), (low[active], np.maximum(high, max_times)[active])]
            moved_times = times.copy()
            moved_times[active] = solver.move_times(self.context, times[active], bounds)
            is_exhausted = solver.find_exhausted_series(self.context, times[active])
            return moved_times, self._expand_to_batch(is_exhausted, False)

        return move_times

    def _observe_column(self, column: int) -> None:
        """Add the cells that the decoder has produced in `column` to both states."""
        self.context.row[:, column] = self.batch_cells[self.series_indices, column]
        columns = self.featurizer.get_feature_columns(column)
        features = self.featurizer.compute_features(self.context.row, self.context.previous, columns)
        self.prior_state.observe_cells(features, columns)
        self.posterior_state.observe_cells(features.apply_mask(~self.is_observed[:, [column]]), columns)

    def _expand_to_batch(self, values: np.ndarray, fill_value: int) -> np.ndarray:
        """Scatter (active series,) `values` into a (batch,) array."""
        batch_values = np.full(len(self.batch_cells), fill_value, values.dtype)
        batch_values[self.series_indices] = values
        return batch_values


def _make_logit_bias(
    series_indices: np.ndarray,
    posterior: CellDistribution,
    prior: CellDistribution,
    is_allowed: np.ndarray | None,
) -> LogitBias:
    """Return the log-likelihood ratio for the batch rows `series_indices`, which is 0 for all other rows.

    The distributions and the (series, candidates) mask `is_allowed` have one row per series index.
    """

    def compute_logit_bias(rows: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """Return the (rows, tokens) bias of the half-open cell ranges of shape (rows or 1, tokens)."""
        logit_bias = np.zeros((len(rows), starts.shape[1]), np.float32)
        _, output_rows, input_rows = np.intersect1d(
            rows, series_indices, assume_unique=True, return_indices=True
        )
        starts = starts if len(starts) == 1 else starts[output_rows]
        ends = ends if len(ends) == 1 else ends[output_rows]
        marginal_cdf = prior.empirical_cdf.compute_probability_below
        smoothing = _SMOOTHING_WEIGHT * (marginal_cdf(ends) - marginal_cdf(starts)) + _MIN_PROBABILITY
        posterior_mass = posterior[input_rows].compute_range_probability(starts, ends) + smoothing
        prior_mass = prior[input_rows].compute_range_probability(starts, ends) + smoothing
        logit_bias[output_rows] = np.log(posterior_mass / prior_mass)
        if is_allowed is not None:
            # A delta token or a bin can cover any number of candidates, including none.
            candidates = prior.vocabulary.token_starts
            allowed_counts = np.pad(is_allowed[input_rows].cumsum(axis=1), ((0, 0), (1, 0)))
            counts_at_start = np.take_along_axis(allowed_counts, candidates.searchsorted(starts), 1)
            counts_at_end = np.take_along_axis(allowed_counts, candidates.searchsorted(ends), 1)
            logit_bias[output_rows] += _INFEASIBLE_LOGIT_BIAS * (counts_at_start == counts_at_end)
        return logit_bias

    return compute_logit_bias
