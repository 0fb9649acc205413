"""Split series into windows, and group windows of similar size into batches."""

from collections.abc import Iterator

import numpy as np

from tabdit._program.segments import Segments

_MAX_PARTITION_SIZE = 2**20
_SIZE_SIGNIFICANT_BITS = 3
# Random jitter on the log of a window's size. Batches of a single size would bias each step toward it.
_LOG_SIZE_JITTER = 0.3


def iter_random_partitions(count: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Partition `range(count)` at random into ascending index arrays that are small enough to shuffle."""
    partition_count = max(-(-count // _MAX_PARTITION_SIZE), 1)
    block_starts = np.arange(0, count, partition_count)
    shifts = rng.integers(partition_count, size=len(block_starts))
    for partition in range(partition_count):
        indices = block_starts + (shifts + partition) % partition_count
        yield indices[indices < count]


def split_into_windows(
    lengths: np.ndarray, window: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (windows,) series indices and start positions, for series of (series,) `lengths` rows.

    The first and the last window of a series are aligned to its ends. The others have a random offset.
    """
    last_starts = np.maximum(lengths - window, 0)
    segments = Segments(1 + -(-last_starts // window))
    series = segments.indices
    aligned_starts = segments.positions * window
    offsets = rng.integers(window // 2, size=len(lengths))
    shifted_starts = (aligned_starts - offsets[series]).clip(min=0)
    return series, np.where(aligned_starts >= last_starts[series], last_starts[series], shifted_starts)


def round_up_window_sizes(sizes: np.ndarray) -> np.ndarray:
    """Round `sizes` up to few significant bits, because a CPU compiles a bfloat16 kernel for each shape."""
    bit_counts = np.log2(sizes).astype(int) + 1
    units = 2 ** np.maximum(bit_counts - _SIZE_SIGNIFICANT_BITS, 0)
    return -(-sizes // units) * units


def group_windows_by_size(sizes: np.ndarray, batch_rows: int, rng: np.random.Generator) -> list[np.ndarray]:
    """Return shuffled groups of window indices, each of which fills `batch_rows` after padding."""
    order = np.argsort(-np.log(sizes + 2) + _LOG_SIZE_JITTER * rng.random(len(sizes)))
    groups = []
    while len(order):
        max_sizes = np.maximum.accumulate(sizes[order[:batch_rows]])
        padded_row_counts = max_sizes * np.arange(1, len(max_sizes) + 1)
        window_count = max(int((padded_row_counts <= batch_rows).sum()), 1)
        groups.append(order[:window_count])
        order = order[window_count:]
    return [groups[index] for index in rng.permutation(len(groups))]
