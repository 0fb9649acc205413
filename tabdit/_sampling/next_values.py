"""The distribution of one column in the row that follows each series.

The fields before the column, such as the time, are marginalized by Monte Carlo: the column's distribution is
averaged over several draws of them. Its own distribution is exact, so rare values get a probability too.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain

import numpy as np
import torch

from tabdit._data.encoded import EncodedTable
from tabdit._nn.model import TableModel
from tabdit._program.cells import RowContext
from tabdit._program.executor import PRESENCE_FINITE, ColumnStep
from tabdit._program.model_spec import ModelSpec
from tabdit._program.queries import CellCondition, FieldQuery, clip_bounds
from tabdit._program.segments import Segments
from tabdit._program.series_rules import UniqueKey
from tabdit._program.value_sets import find_cell_indices
from tabdit._sampling.autoregressive.recurrent_sampler import RecurrentFieldSampler
from tabdit._sampling.autoregressive.row_loop import Conditioner, GenerationRequest, generate_series_cells
from tabdit._sampling.capacity import iter_batches_by_length
from tabdit._sampling.replay import make_latent_free_sampler, make_replay_request
from tabdit._sampling.series.enforcer import SeriesRuleEnforcer
from tabdit._sampling.series.uniqueness import UniquenessConstraint

_MAX_DRAWS = 64
_MIN_DRAWS = 16
# The number of draws falls from the maximum to the minimum as it would exceed this many logits per series.
_MAX_LOGITS_PER_SERIES = 32_000
_MAX_BATCH_PROBABILITIES = 8_000_000


def find_unique_key(spec: ModelSpec, column: int) -> UniqueKey | None:
    """Return the rule that `column` never repeats within a series, if there is one."""
    keys = (rule for rule in spec.series_rules if isinstance(rule, UniqueKey))
    return next((key for key in keys if key.columns == (column,) and not key.is_per_time), None)


def iter_next_probabilities(
    model: TableModel, history: EncodedTable, key_hashes: np.ndarray, step: ColumnStep, candidates: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield (batch,) series indices, and the (batch, candidates) probabilities in their next rows.

    `candidates` are ascending cells of the step's column. The probabilities are conditional on there being a
    next row, and are 0 for a series that a rule ends. They disregard the rule of `find_unique_key`.
    """
    draw_count = _choose_draw_count(model.spec, step, len(candidates))
    # The decoder is trained on windows that include the predicted row.
    lengths = np.minimum(history.lengths, model.config.window - 1)
    start_rows = history.segments.ends - lengths
    max_series_count = max(_MAX_BATCH_PROBABILITIES // (draw_count * len(candidates)), 1)
    batches = iter_batches_by_length(model, lengths + (lengths > 0), draw_count)
    for series in chain.from_iterable(
        np.split(batch, range(max_series_count, len(batch), max_series_count)) for batch in batches
    ):
        request = make_replay_request(
            model,
            history,
            start_rows[series],
            lengths[series],
            key_hashes[series],
            new_row_count=1,
            replica_count=draw_count,
        )
        enforcer = _make_enforcer(model, request, history, series, step.column)
        with torch.inference_mode():
            recorder = _ProbabilityRecorder(make_latent_free_sampler(model, request), step, candidates)
            conditioner = recorder.wrap_conditioner(enforcer)
            row_counts, _ = generate_series_cells(recorder, model.spec, request, conditioner, enforcer)
        has_row = row_counts.reshape(draw_count, -1, 1) > 0
        probabilities = recorder.probabilities.reshape(draw_count, len(series), -1)[..., :-1]
        yield series, (probabilities * has_row).sum(axis=0) / has_row.sum(axis=0).clip(min=1)


def _choose_draw_count(spec: ModelSpec, step: ColumnStep, candidate_count: int) -> int:
    earlier_fields = range(step.encodings[0].field)
    if not any(spec.fields[field].is_sampled and field != step.presence_field for field in earlier_fields):
        return 1
    return int(np.clip(_MAX_LOGITS_PER_SERIES // max(candidate_count, 1), _MIN_DRAWS, _MAX_DRAWS))


def _make_enforcer(
    model: TableModel, request: GenerationRequest, history: EncodedTable, series: np.ndarray, column: int
) -> SeriesRuleEnforcer:
    """Return the enforcer of the series rules, apart from the uniqueness of `column`."""
    assert request.prefix is not None
    segments = Segments(history.lengths[series])
    rows = segments.repeat_values(history.series_starts[series]) + segments.positions
    prefix = replace(request.prefix, history=(history.cells[rows], segments.lengths))
    enforcer = SeriesRuleEnforcer(model, replace(request, prefix=prefix), None)
    unique_key = find_unique_key(model.spec, column)
    enforcer.constraints = [
        constraint
        for constraint in enforcer.constraints
        if not (isinstance(constraint, UniquenessConstraint) and constraint.key == unique_key)
    ]
    return enforcer


class _ProbabilityRecorder:
    """A `FieldSampler` that records the distribution of the step's cell in each series' last row."""

    def __init__(self, sampler: RecurrentFieldSampler, step: ColumnStep, candidates: np.ndarray) -> None:
        self.sampler = sampler
        self.step = step
        self.candidates = candidates
        self.encodings = {encoding.field: encoding for encoding in step.encodings}
        self.last_positions = sampler.request.max_lengths - 1
        self.presence_probabilities = np.ones(len(self.last_positions), np.float32)
        # The last column takes the cells that are no candidates.
        self.probabilities = np.zeros((len(self.last_positions), len(candidates) + 1), np.float32)

    def wrap_conditioner(self, conditioner: Conditioner) -> Conditioner:
        """Return `conditioner`, extended to keep each row's context for the bases of the encodings."""

        def start_row(position: int, context: RowContext) -> Callable[[ColumnStep], CellCondition | None]:
            self.context = context
            return conditioner(position, context)

        return start_row

    def start_row(self, position: int, series_count: int) -> None:
        self.is_last = self.last_positions[:series_count] == position
        self.sampler.start_row(position, series_count)

    def sample_field(self, query: FieldQuery) -> np.ndarray:
        if query.field == self.step.presence_field:
            query = self._require_presence(query)
        elif query.field in self.encodings:
            base = self.encodings[query.field].base.evaluate(self.context)
            for rows, codes, probabilities in self._iter_distributions(query):
                is_shifted = base[rows].any()
                indices = find_cell_indices(
                    self.candidates, codes + base[rows, None] if is_shifted else codes
                )
                weighted = probabilities * self.presence_probabilities[rows, None]
                self.probabilities[rows[:, None], indices] = weighted
        return self.sampler.sample_field(query)

    def finish_row(self) -> None:
        self.sampler.finish_row()

    def _require_presence(self, query: FieldQuery) -> FieldQuery:
        """Record the probability of a value, and return a query that gives one wherever that is possible."""
        for rows, codes, probabilities in self._iter_distributions(query):
            self.presence_probabilities[rows] = (probabilities * (codes == PRESENCE_FINITE)).sum(axis=1)
        is_required = self.is_last & (self.presence_probabilities[: len(self.is_last)] > 0)
        low = np.where(is_required, PRESENCE_FINITE, query.low)
        return replace(query, low=low, high=np.where(is_required, PRESENCE_FINITE, query.high))

    def _iter_distributions(self, query: FieldQuery) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Yield (rows,) indices of last rows, (rows or 1, n) codes and their (rows, n) probabilities."""
        vocabulary = self.sampler.spec.fields[query.field].vocabulary
        head = self.sampler.heads[query.field]
        low, high = clip_bounds(query.low, query.high, (vocabulary.low, vocabulary.high))
        is_selected = self.is_last & query.is_active
        is_sampled = is_selected & (low < high)
        if len(rows := np.flatnonzero(is_selected & ~is_sampled)):
            yield rows, low[rows, None], np.ones((len(rows), 1), np.float32)
        if head is None or not is_sampled.any():
            return
        # A bin of several codes is no single value.
        tokens = np.flatnonzero(vocabulary.token_widths == 1)
        for chunk_mask, head_input in self.sampler.iter_head_inputs(query, is_sampled):
            probabilities = head.predict_distribution(head_input).compute_token_probabilities().cpu().numpy()
            yield np.flatnonzero(chunk_mask), vocabulary.token_starts[None, tokens], probabilities[:, tokens]
