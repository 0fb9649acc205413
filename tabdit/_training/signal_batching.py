"""The training data of the signal DiT."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch

from tabdit._nn.random import TrainingRng
from tabdit._nn.signal.gaussian import SignalGaussian
from tabdit._nn.signal.windows import SignalLayout, SignalWindows, make_signal_windows
from tabdit._program.segments import Segments
from tabdit._training.auto_config import SIGNAL_BATCH_TOKENS
from tabdit._training.batching import FULL_BATCH, Batcher
from tabdit._training.windows import iter_random_partitions

# The Gaussian model is fitted to this many cells of each kind of window, within the range of window counts.
_GAUSSIAN_CELLS = 2_000_000
_GAUSSIAN_WINDOW_RANGE = (256, 2048)


class SignalBatcher:
    def __init__(self, batcher: Batcher) -> None:
        self.batcher = batcher
        self.layout = SignalLayout(batcher.spec)
        self.batch_rows = SIGNAL_BATCH_TOKENS * self.layout.patch_rows

    def iter_batches(
        self, entities: np.ndarray, rng: np.random.Generator
    ) -> Iterator[Callable[[slice], SignalWindows]]:
        """Yield one epoch of lazy batches over the series of `entities`."""
        for partition in iter_random_partitions(len(entities), rng):
            window_entities, start_positions = self._split_into_windows(entities[partition], rng)
            sizes = self.layout.compute_window_sizes(self.batcher.lengths[window_entities] - start_positions)
            shapes = 2 * sizes + (start_positions > 0)
            groups = []
            for shape in np.unique(shapes):
                windows = rng.permutation(np.flatnonzero(shapes == shape))
                group_count = max(round(sizes[windows].sum() / self.batch_rows), 1)
                groups += np.array_split(windows, group_count)
            for index in rng.permutation(len(groups)):
                group = groups[index]
                yield partial(
                    self._make_batch, window_entities[group], start_positions[group], sizes[group[0]]
                )

    def fit_gaussian(self, gaussian: SignalGaussian, entities: np.ndarray, rng: np.random.Generator) -> None:
        """Fit `gaussian` to random windows of the series of `entities`."""
        window_cells = self.layout.window_rows * self.batcher.data.row_width
        max_window_count = np.clip(_GAUSSIAN_CELLS // window_cells, *_GAUSSIAN_WINDOW_RANGE)
        first_entities = rng.permutation(entities)[:max_window_count]
        window_entities, start_positions = self._split_into_windows(first_entities, rng)
        later_windows = rng.permutation(np.flatnonzero(start_positions))[:max_window_count]
        batches = [
            self._make_batch(window_entities[windows], start_positions[windows], self.layout.window_rows)
            for windows in (np.flatnonzero(start_positions == 0), later_windows)
            if len(windows)
        ]
        privacy_units = torch.as_tensor(self.batcher.data.entity_units[first_entities])
        min_support = max(column.min_support for column in self.batcher.spec.dense_columns)
        noise_rng = TrainingRng(int(rng.integers(2**62)), self.batcher.device)
        gaussian.fit_regressions(batches, privacy_units, min_support, noise_rng)

    def _split_into_windows(
        self, entities: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the (windows,) entities and start positions. Later windows have a random offset."""
        # A series beyond the privacy bound on the length has only the windows that a sample can have.
        max_length = self.batcher.spec.length_classes.max_lengths[-1]
        windows = Segments(self.layout.count_windows(self.batcher.lengths[entities].clip(max=max_length)))
        offsets = windows.repeat_values(rng.integers(self.layout.context_rows, size=len(entities)))
        return entities[windows.indices], (windows.positions * self.layout.stride - offsets).clip(min=0)

    def _make_batch(
        self, entities: np.ndarray, start_positions: np.ndarray, row_count: int, shard: slice = FULL_BATCH
    ) -> SignalWindows:
        batcher = self.batcher
        context_rows = self.layout.context_rows if start_positions[0] else 0
        lengths = batcher.lengths[entities]
        positions = np.minimum(start_positions[:, None] + np.arange(row_count), lengths[:, None] - 1)
        context = batcher.data.get_context((batcher.starts[entities, None] + positions).ravel())
        parents = batcher.parents[torch.as_tensor(entities, device=batcher.device)]
        return make_signal_windows(batcher.spec, context, start_positions, lengths, parents, context_rows)[
            shard
        ]
