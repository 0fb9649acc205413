"""Continue series from their observed history."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from tabdit._data.encoded import EncodedTable
from tabdit._nn.inputs import make_parent_tensors
from tabdit._nn.model import TableModel
from tabdit._nn.random import derive_seeds
from tabdit._program.cells import MISSING, UNKNOWN
from tabdit._program.segments import Segments
from tabdit._sampling.autoregressive.row_loop import GenerationRequest, Prefix
from tabdit._sampling.capacity import MAX_LENGTH, get_max_batch_series, iter_batches_by_length
from tabdit._sampling.generation import IndexedRequest, generate_batches


@torch.inference_mode()
def forecast_series(
    model: TableModel,
    history: EncodedTable,
    future: EncodedTable | int,
    key_hashes: np.ndarray,
    draw_count: int,
    seed: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (draw_count * series,) lengths and the (rows, columns) cells of the forecast, draw by draw.

    `future` is the number of rows to add to each series, or those rows with UNKNOWN in unobserved cells.
    The (series,) `key_hashes` seed each series separately.
    """
    horizons = future if isinstance(future, EncodedTable) else np.full(len(key_hashes), future)
    batcher = ForecastBatcher(model, history, horizons)

    def iter_requests() -> Iterator[IndexedRequest]:
        chunk_count = math.ceil(draw_count / get_max_batch_series(model.spec))
        for draws in np.array_split(np.arange(draw_count), chunk_count):
            for series in iter_batches_by_length(model, batcher.total_lengths, len(draws)):
                output_indices = (draws[:, None] * len(key_hashes) + series).ravel()
                seeds = derive_draw_seeds(model, key_hashes[series], draws, seed)
                yield output_indices, batcher.make_request(series, seeds.flatten())

    is_conditional = isinstance(future, EncodedTable) and history.cells.shape[1] > 0
    return generate_batches(
        model, iter_requests(), draw_count * len(key_hashes), is_conditional=is_conditional
    )


def derive_draw_seeds(model: TableModel, key_hashes: np.ndarray, draws: np.ndarray, seed: int) -> Tensor:
    """Return the (draws, series) seeds of the draw indices `draws` of the series with these `key_hashes`."""
    device = next(model.parameters()).device
    series_seeds = derive_seeds(torch.tensor(key_hashes, device=device), seed)
    return derive_seeds(series_seeds, torch.as_tensor(draws[:, None], device=device))


class ForecastBatcher:
    """Makes the requests that continue `history` by the rows of `future`, or by (series,) numbers of rows."""

    def __init__(
        self,
        model: TableModel,
        history: EncodedTable,
        future: EncodedTable | np.ndarray,
        max_prefix_rows: int = MAX_LENGTH,
    ) -> None:
        self.model = model
        self.history = history
        self.future = future if isinstance(future, EncodedTable) else None
        # The decoder is trained on at most one window of history.
        prefix_lengths = np.minimum(history.lengths, min(model.config.window, max_prefix_rows))
        self.prefix_starts = history.series_starts + history.lengths - prefix_lengths
        self.prefix = _make_prefix(history, self.prefix_starts, prefix_lengths)
        horizons = future.lengths if isinstance(future, EncodedTable) else future
        self.total_lengths = np.where(horizons > 0, prefix_lengths + horizons, 0)

    def make_request(self, series: np.ndarray, seeds: Tensor) -> GenerationRequest:
        """Return a request that tiles the indices `series` to the length of the (batch,) `seeds`."""
        replica_count = len(seeds) // len(series)
        replicas = np.tile(series, replica_count)
        parent_cells = self.history.parents[replicas]
        prefix = Prefix(
            self.prefix.lengths[replicas],
            self.prefix.previous[replicas],
            self.prefix.latest[replicas],
            self._select_history(series) if self.model.spec.series_rules else None,
        )
        return GenerationRequest(
            seeds=seeds,
            min_lengths=self.total_lengths[replicas],
            max_lengths=self.total_lengths[replicas],
            parents=make_parent_tensors(self.model.spec, parent_cells, seeds.device),
            parent_cells=parent_cells,
            observed_cells=self._make_observed_cells(series),
            is_open_ended=True,
            is_position_free=True,
            prefix=prefix,
            replica_count=replica_count,
            should_force_length=self.future is not None,
        )

    def _select_history(self, series: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the (rows, columns) cells and the (series,) lengths of these series' history."""
        history = self.history.select_series(series)
        return history.cells, history.lengths

    def _make_observed_cells(self, series: np.ndarray) -> np.ndarray:
        """Return the (series, rows, columns) cells of the prefix, followed by those of the future."""
        total_lengths = self.total_lengths[series]
        is_row = np.arange(total_lengths[0]) < total_lengths[:, None]
        # Padding rows are MISSING, which counts as observed, so that they are not sampled.
        fill_values = np.where(is_row, UNKNOWN, MISSING)
        observed_cells = np.repeat(fill_values[..., None], self.history.cells.shape[1], axis=2)

        def copy_rows(
            table: EncodedTable, source_starts: np.ndarray, lengths: np.ndarray, target_starts: np.ndarray
        ) -> None:
            segments = Segments(lengths)
            source_rows = segments.repeat_values(source_starts) + segments.positions
            target_rows = segments.repeat_values(target_starts) + segments.positions
            cells = self.model.spec.program.mask_invalid_missing(table.cells[source_rows])
            observed_cells[segments.indices, target_rows] = cells

        prefix_lengths = self.prefix.lengths[series]
        copy_rows(self.history, self.prefix_starts[series], prefix_lengths, np.zeros_like(prefix_lengths))
        if (future := self.future) is not None:
            copy_rows(future, future.series_starts[series], future.lengths[series], prefix_lengths)
        return observed_cells


def _make_prefix(history: EncodedTable, start_rows: np.ndarray, lengths: np.ndarray) -> Prefix:
    """Return the prefix of (series,) `lengths` rows from the (series,) `start_rows` of `history`."""
    context = history.compute_context()
    has_history = lengths > 0
    previous = np.full((len(lengths), history.cells.shape[1]), UNKNOWN)
    latest = previous.copy()
    previous[has_history] = context.previous[start_rows[has_history]]
    latest[has_history] = context.latest[start_rows[has_history]]
    return Prefix(lengths, previous, latest)
