"""Training batches for the imputer: windows of series, masked as in imputation and conditional sampling."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch

from tabdit._nn.imputer.featurizer import CellFeatures, ImputerFeaturizer
from tabdit._nn.imputer.inputs import MaskedBatch
from tabdit._nn.imputer.neighbors import NEIGHBOR_BEFORE, Neighbors, find_neighbors
from tabdit._program.cells import MISSING, UNKNOWN, is_finite
from tabdit._program.segments import Segments
from tabdit._training.batching import Batcher
from tabdit._training.windows import iter_random_partitions, split_into_windows

# Each window masks single cells, blocks of consecutive rows, or whole columns.
_MASK_PATTERN_PROBABILITIES = (0.55, 0.2, 0.25)
_COLUMN_PATTERN = 2
_MAX_MASK_BLOCK_ROWS = 24
# A window's mask rate is linear in the square of a uniform variate. That favors few masked cells, and few
# observed columns. A rate above 1 masks all columns.
_MIN_CELL_MASK_RATE = 0.08
_CELL_MASK_RATE_RANGE = 0.87
_MAX_COLUMN_MASK_RATE = 1.1

# The probabilities that a window:
_ROW_MASK_PROBABILITY = 0.15  # masks whole rows
_SEQUENTIAL_PROBABILITY = 0.4  # has all earlier cells observed, as in autoregressive sampling
_IMPUTATION_PROBABILITY = 0.6  # masks its MISSING cells, as `impute` does
_OBSERVED_TIME_PROBABILITY = 0.8  # has all its times observed
_NO_NEIGHBORS_PROBABILITY = 0.25  # has no observed cells of other rows, given that it masks whole columns


class MaskedBatcher:
    def __init__(self, batcher: Batcher, featurizer: ImputerFeaturizer) -> None:
        self.batcher = batcher
        self.featurizer = featurizer
        # Each column's index in the sampling order.
        self._column_ranks = np.argsort([step.column for step in batcher.spec.program.steps])

    def iter_batches(
        self, entities: np.ndarray, rng: np.random.Generator
    ) -> Iterator[Callable[[slice], MaskedBatch]]:
        """Yield one epoch over the series of `entities`, without the last batch if it is incomplete."""
        lengths = self.batcher.lengths
        window = self.batcher.config.window
        batch_rows = self.batcher.config.batch_rows
        for partition in iter_random_partitions(len(entities), rng):
            series, start_positions = split_into_windows(lengths[entities[partition]], window, rng)
            order = rng.permutation(len(series))
            window_entities = entities[partition][series[order]]
            start_positions = start_positions[order]
            sizes = np.minimum(lengths[window_entities] - start_positions, window)
            ends = np.cumsum(sizes)
            start = 0
            while start < len(sizes):
                stop = int(ends.searchsorted(ends[start] - sizes[start] + batch_rows)) + 1
                windows = slice(start, stop)
                # Truncate to batch_rows, because a CPU compiles a bfloat16 kernel for each shape.
                batch_sizes = np.diff(np.cumsum(sizes[windows]).clip(max=batch_rows), prepend=0)
                if batch_sizes.sum() == batch_rows or start == 0:
                    seed = int(rng.integers(2**63))
                    yield partial(
                        self._make_batch,
                        window_entities[windows],
                        start_positions[windows],
                        Segments(batch_sizes),
                        seed,
                    )
                start = stop

    def _make_batch(
        self, entities: np.ndarray, start_positions: np.ndarray, windows: Segments, seed: int, shard: slice
    ) -> MaskedBatch:
        """Return the rows `shard` of the batch with these (windows,) `entities` and `start_positions`."""
        rng = np.random.default_rng(seed)
        column_count = self.featurizer.column_count
        time_column = self.featurizer.time_column
        row_entities = windows.repeat_values(entities)
        positions = windows.repeat_values(start_positions) + windows.positions
        target_features = self.featurizer.compute_features(
            self.batcher.gather_cells(row_entities, positions),
            self.batcher.gather_cells(row_entities, positions - 1),
        )
        features = target_features[:, :column_count]

        # `is_given` stands for the caller's cells. `is_observed` adds those sampled earlier in the row.
        is_given, masks_columns = self._sample_given_mask(windows, rng)
        is_sequential = _sample_window_mask(windows, _SEQUENTIAL_PROBABILITY, rng) | masks_columns
        if time_column is not None:
            has_times = _sample_window_mask(windows, _OBSERVED_TIME_PROBABILITY, rng) & ~masks_columns
            is_given[:, [time_column]] |= has_times
        sampled_counts = rng.integers(column_count, size=(len(positions), 1))
        is_observed = is_given | (is_sequential & (self._column_ranks < sampled_counts))
        is_imputing = _sample_window_mask(windows, _IMPUTATION_PROBABILITY, rng) & ~masks_columns
        is_observed &= ~(is_imputing & (features.cells == MISSING))

        if self.batcher.spec.is_series:
            is_isolated = masks_columns & _sample_window_mask(windows, _NO_NEIGHBORS_PROBABILITY, rng)
            neighbors = self._find_neighbors(features, windows, is_given & ~is_isolated, is_sequential)
        else:
            neighbors = Neighbors.make_empty(*is_given.shape)

        is_nullable = self.featurizer.is_nullable[:column_count]
        is_missingness_target = ~is_observed & ~is_imputing & (features.cells != UNKNOWN) & is_nullable
        # The derived fields are observed where the time is.
        derived_count = self.featurizer.feature_column_count - column_count
        source_columns = [*range(column_count), *[time_column] * derived_count]
        parents = self.batcher.parents[torch.as_tensor(row_entities, device=self.batcher.device)]
        batch = MaskedBatch(
            target_features, is_observed[:, source_columns], neighbors, parents, is_missingness_target
        )
        return batch[shard]

    def _find_neighbors(
        self, features: CellFeatures, windows: Segments, is_given: np.ndarray, is_sequential: np.ndarray
    ) -> Neighbors:
        """Return the neighbors among the observed cells. Sequential windows see all earlier values."""
        neighbors = find_neighbors(features.apply_mask(is_given), windows.lengths)
        is_value_column = np.arange(self.featurizer.column_count) != self.featurizer.time_column
        is_sampled = is_sequential & is_finite(features.cells) & is_value_column
        previous_rows = windows.find_previous_rows(is_sampled)
        neighbors.gather_neighbor(NEIGHBOR_BEFORE, features, previous_rows, np.arange(len(previous_rows)))
        return neighbors

    def _sample_given_mask(
        self, windows: Segments, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the (rows, columns) mask of observed cells, and the (rows, 1) mask of the column pattern."""
        window_count = len(windows.lengths)
        positions = windows.positions
        row_count = len(positions)
        patterns = rng.choice(len(_MASK_PATTERN_PROBABILITIES), window_count, p=_MASK_PATTERN_PROBABILITIES)
        masks_columns = patterns == _COLUMN_PATTERN
        random_block_sizes = rng.integers(2, _MAX_MASK_BLOCK_ROWS, size=window_count)
        block_sizes = np.choose(patterns, [1, random_block_sizes, row_count])
        squared_uniforms = rng.random(window_count) ** 2
        mask_rates = np.where(
            masks_columns,
            _MAX_COLUMN_MASK_RATE - _MAX_COLUMN_MASK_RATE * squared_uniforms,
            _MIN_CELL_MASK_RATE + _CELL_MASK_RATE_RANGE * squared_uniforms,
        )
        uniforms = rng.random((row_count, self.featurizer.column_count), np.float32)
        row_masks_columns = windows.repeat_values(masks_columns)[:, None]
        masks_rows = _sample_window_mask(windows, _ROW_MASK_PROBABILITY, rng) & ~row_masks_columns
        uniforms = np.where(masks_rows, uniforms[:, :1], uniforms)
        block_starts = np.arange(row_count) - positions % windows.repeat_values(block_sizes)
        is_given = uniforms[block_starts] >= windows.repeat_values(mask_rates)[:, None]
        return is_given, row_masks_columns


def _sample_window_mask(windows: Segments, probability: float, rng: np.random.Generator) -> np.ndarray:
    """Return a (rows, 1) mask that selects each whole window with `probability`."""
    return windows.repeat_values(rng.random(len(windows.lengths)) < probability)[:, None]
