"""The log-likelihood of each cell of an encoded table, given its parent and the cells before it."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch

from tabdit._data.encoded import EncodedTable
from tabdit._nn.model import TableModel
from tabdit._program.cells import UNKNOWN, RowContext
from tabdit._program.executor import ColumnStep
from tabdit._program.queries import FieldQuery
from tabdit._program.segments import Segments
from tabdit._sampling.autoregressive.recurrent_sampler import RecurrentFieldSampler
from tabdit._sampling.autoregressive.row_loop import generate_series_cells
from tabdit._sampling.capacity import iter_batches_by_length
from tabdit._sampling.field_scores import compute_field_scores
from tabdit._sampling.replay import make_latent_free_sampler, make_replay_request


@torch.inference_mode()
def compute_cell_scores(model: TableModel, table: EncodedTable, has_value: np.ndarray) -> np.ndarray:
    """Return the (rows, columns) log-likelihoods of the cells of `table`, none of which is UNKNOWN.

    Outside the (rows, columns) mask `has_value`, only a cell's presence is scored.
    """
    scores = np.zeros(table.cells.shape)
    start_rows, lengths, overlaps = _split_into_chunks(table.segments, model.config.window)
    for chunks in iter_batches_by_length(model, lengths):
        key_hashes = np.zeros(len(chunks), np.int64)  # nothing is sampled
        request = make_replay_request(model, table, start_rows[chunks], lengths[chunks], key_hashes)
        sampler = make_latent_free_sampler(model, request)
        scorer = _CellScorer(sampler, start_rows[chunks], overlaps[chunks], has_value, scores)
        generate_series_cells(scorer, model.spec, request, scorer.track_steps)
    return scores


def _split_into_chunks(series: Segments, window: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the (chunks,) first rows, lengths, and numbers of leading rows that are only history.

    The chunks of a long series are scored in parallel. Their boundaries do not depend on later rows.
    """
    overlap = window // 2
    stride = 2 * window - overlap
    chunk_counts = np.maximum(-(-(series.lengths - overlap) // stride), series.lengths > 0)
    chunks = Segments(chunk_counts)
    start_positions = chunks.positions * stride
    lengths = np.minimum(chunks.repeat_values(series.lengths) - start_positions, stride + overlap)
    return chunks.repeat_values(series.starts) + start_positions, lengths, overlap * (start_positions > 0)


class _CellScorer:
    """A `FieldSampler` for observed rows, which adds the score of each field to its cell in `scores`."""

    def __init__(
        self,
        sampler: RecurrentFieldSampler,
        start_rows: np.ndarray,
        overlaps: np.ndarray,
        has_value: np.ndarray,
        scores: np.ndarray,
    ) -> None:
        self.sampler = sampler
        self.start_rows = start_rows
        self.overlaps = overlaps
        self.has_value = has_value
        self.scores = scores

    def track_steps(self, position: int, context: RowContext) -> Callable[[ColumnStep], None]:
        """A `Conditioner` without conditions, through which the executor reports its current column."""
        return self._start_step

    def start_row(self, position: int, series_count: int) -> None:
        self.rows = self.start_rows[:series_count] + position
        self.is_scored = self.overlaps[:series_count] <= position
        self.sampler.start_row(position, series_count)

    def sample_field(self, query: FieldQuery) -> np.ndarray:
        fields = self.sampler.spec.fields
        # The end-of-series flag is no part of a row.
        if query.field < len(fields) - 1:
            if fields[query.field].role == "value":
                query = replace(query, is_active=query.is_active & self.has_value[self.rows, self.column])
            codes = np.where(self.is_scored, query.active_observed_codes, UNKNOWN)
            self.scores[self.rows, self.column] += compute_field_scores(self.sampler, query, codes)
        return self.sampler.sample_field(query)

    def finish_row(self) -> None:
        self.sampler.finish_row()

    def _start_step(self, step: ColumnStep) -> None:
        self.column = step.column
