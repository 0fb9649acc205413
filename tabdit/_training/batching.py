"""Training batches: windows of series, encoded as the program's fields."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch

from tabdit._config import Config
from tabdit._data.encoded import EncodedTable
from tabdit._nn.decoder.filtered_batch import FilteredWindowBatch
from tabdit._nn.inputs import WindowBatch, make_parent_tensors
from tabdit._program.cell_filters import compute_token_weights
from tabdit._program.cells import UNKNOWN
from tabdit._program.model_spec import ModelSpec
from tabdit._program.queries import FieldQuery, clip_bounds
from tabdit._program.segments import Segments
from tabdit._training.windows import (
    group_windows_by_size,
    iter_random_partitions,
    round_up_window_sizes,
    split_into_windows,
)

# Builds a slice of a batch's windows. Batches are lazy, so that a resumed fit skips them at no cost.
BatchFactory = Callable[[slice], WindowBatch]
FULL_BATCH = slice(None)


class Batcher:
    def __init__(self, data: EncodedTable, spec: ModelSpec, config: Config, device: torch.device) -> None:
        self.data = data
        self.spec = spec
        self.config = config
        self.device = device
        self.starts = data.series_starts
        self.lengths = data.lengths
        self.parents = make_parent_tensors(spec, data.parents, device)
        self.length_classes = spec.length_classes.classify_lengths(data.lengths)
        min_lengths, max_lengths = spec.length_classes.get_length_ranges(self.length_classes)
        # A series outside the privacy bounds on length is still trained on, with its length as its range.
        is_outside = (data.lengths < min_lengths) | (data.lengths > max_lengths)
        is_exact = is_outside | spec.has_exact_lengths
        self.min_lengths = np.where(is_exact, data.lengths, min_lengths)
        self.max_lengths = np.where(is_exact, data.lengths, max_lengths)

    def gather_cells(self, entities: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """Return the (..., columns) cells at the broadcast indices; UNKNOWN outside the entity's series."""
        is_row, rows = self._get_row_indices(entities, positions)
        cells = self.data.take_rows(rows).reshape(*is_row.shape, self.data.cells.shape[1])
        return np.where(is_row[..., None], cells, UNKNOWN)

    def iter_row_batches(self, entities: np.ndarray, rng: np.random.Generator) -> Iterator[BatchFactory]:
        """Yield one epoch over the rows of `entities`, as windows of one row."""
        segments = Segments(self.lengths[entities])
        series_starts = segments.starts
        batch_rows = self.config.batch_rows
        for partition in iter_random_partitions(int(segments.lengths.sum()), rng):
            for rows in np.split(rng.permutation(partition), range(batch_rows, len(partition), batch_rows)):
                series = segments.find_segments(rows)
                positions = rows - series_starts[series]
                yield partial(self._make_batch, entities[series], positions, 1, is_window=False)

    def iter_window_batches(self, entities: np.ndarray, rng: np.random.Generator) -> Iterator[BatchFactory]:
        """Yield one epoch over the series of `entities`. Window offsets are resampled in each epoch."""
        for partition in iter_random_partitions(len(entities), rng):
            yield from self._iter_partition_batches(entities[partition], rng)

    def _iter_partition_batches(
        self, entities: np.ndarray, rng: np.random.Generator
    ) -> Iterator[BatchFactory]:
        series, start_positions = split_into_windows(self.max_lengths[entities], self.config.window, rng)
        has_rows = start_positions < self.lengths[entities[series]]
        window_entities = entities[series[has_rows]]
        start_positions = start_positions[has_rows]
        sizes = np.minimum(round_up_window_sizes(self.max_lengths[window_entities]), self.config.window)
        for group in group_windows_by_size(sizes, self.config.batch_rows, rng):
            window_size = int(sizes[group].max())
            yield partial(
                self._make_batch, window_entities[group], start_positions[group], window_size, is_window=True
            )

    def _get_row_indices(self, entities: np.ndarray, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the mask of the `positions` inside their series, and the flat row indices (0 outside)."""
        is_row = (positions >= 0) & (positions < self.lengths[entities])
        return is_row, np.where(is_row, self.starts[entities] + positions, 0).ravel()

    def _make_batch(
        self,
        entities: np.ndarray,
        start_positions: np.ndarray,
        window_size: int,
        shard: slice,
        *,
        is_window: bool,
    ) -> WindowBatch:
        """Return the windows `shard` of the batch with these (windows,) `entities` and `start_positions`."""
        entities = entities[shard]
        start_positions = start_positions[shard]
        positions = start_positions[:, None] + np.arange(window_size)
        is_row, rows = self._get_row_indices(entities[:, None], positions)
        context = self.data.get_context(rows)

        fields = _FieldRecorder(self.spec, is_row.ravel())
        self.spec.program.replay(context, fields.record_query)
        end_query = self.spec.make_end_query(
            positions.ravel() + 1,
            self.min_lengths[entities].repeat(window_size),
            self.max_lengths[entities].repeat(window_size),
            self.lengths[entities].repeat(window_size),
        )
        fields.record_query(end_query)

        is_target = fields.compute_target_mask()
        if is_window:
            # The first row of a window that starts mid-series has no history, so it is context only.
            is_target &= ((positions == 0) | (positions > start_positions[:, None])).ravel()
        else:
            is_target[-1] = False  # the end-of-series field
        time_column = self.spec.program.time_column
        times = UNKNOWN if time_column is None else context.row[:, time_column].reshape(is_row.shape)

        shape = (len(self.spec.fields), *is_row.shape)
        to_tensor = partial(torch.as_tensor, device=self.device)
        return FilteredWindowBatch(
            codes=to_tensor(fields.codes.reshape(shape)),
            tokens=to_tensor(fields.tokens.reshape(shape)),
            normal_scores=to_tensor(fields.normal_scores.reshape(shape)),
            low=to_tensor(fields.low.reshape(shape)),
            high=to_tensor(fields.high.reshape(shape)),
            is_target=to_tensor(is_target.reshape(shape)),
            times=to_tensor(np.where(is_row, times, UNKNOWN)),
            is_row=to_tensor(is_row),
            start_positions=to_tensor(start_positions),
            max_lengths=to_tensor(self.max_lengths[entities]),
            parents=self.parents[to_tensor(entities)],
            token_weights={
                field: to_tensor(weights.reshape(*is_row.shape, -1))
                for field, weights in fields.token_weights.items()
            },
        )


class _FieldRecorder:
    """Collects the queries of a replayed program in (fields, rows) arrays."""

    def __init__(self, spec: ModelSpec, is_row: np.ndarray) -> None:
        shape = (len(spec.fields), len(is_row))
        self.fields = spec.fields
        self.is_row = is_row
        self.codes = np.empty(shape, np.int64)
        self.tokens = np.empty(shape, np.int64)
        self.normal_scores = np.empty(shape, np.float32)
        self.low = np.empty(shape, np.int64)
        self.high = np.empty(shape, np.int64)
        self.token_weights: dict[int, np.ndarray] = {}  # (rows, tokens), for the fields with filters

    def record_query(self, query: FieldQuery) -> None:
        index = query.field
        vocabulary = self.fields[index].vocabulary
        self.codes[index] = np.where(query.is_active & self.is_row, query.observed_codes, UNKNOWN)
        self.tokens[index] = vocabulary.to_tokens(self.codes[index])
        self.normal_scores[index] = vocabulary.to_normal_scores(self.codes[index])
        vocabulary_range = (vocabulary.low, vocabulary.high)
        self.low[index], self.high[index] = clip_bounds(query.low, query.high, vocabulary_range)
        if query.filters:
            rows = np.arange(len(self.is_row))
            self.token_weights[index] = compute_token_weights(
                query.filters, vocabulary, rows, self.low[index], self.high[index]
            )

    def compute_target_mask(self) -> np.ndarray:
        """Return the (fields, rows) mask of the codes that count in the loss."""
        # Codes outside the privacy bounds are excluded. Clipping would put a point mass on each bound.
        is_target = (self.low < self.high) & (self.codes >= self.low) & (self.codes <= self.high)
        # A vocabulary that was fitted on a subsample may have no token for a rare code.
        for index, field in enumerate(self.fields):
            vocabulary = field.vocabulary
            tokens = np.minimum(self.tokens[index], len(vocabulary.token_starts) - 1)
            starts = vocabulary.token_starts[tokens]
            ends = starts + vocabulary.token_widths[tokens]
            is_target[index] &= (self.codes[index] >= starts) & (self.codes[index] < ends)
            if index in self.token_weights:
                is_target[index] &= self.token_weights[index][np.arange(len(tokens)), tokens] > 0
        return is_target
