"""Select the rows that represent an out-of-core table."""

import numpy as np

# Tables up to this size are processed in memory. It is also the size of a larger table's subsample.
MAX_IN_MEMORY_ROWS = 320_000
MAX_IN_MEMORY_CELLS = 20_000_000
_MIN_SUBSAMPLE_ENTITIES = 256
_MIN_RUNS_PER_SERIES = 4
_MAX_RUN_LENGTH = 64


def compute_max_in_memory_rows(column_count: int) -> int:
    return min(MAX_IN_MEMORY_ROWS, MAX_IN_MEMORY_CELLS // max(column_count, 1))


class RowSubsampler:
    """Selects about `row_count` rows of random entities: short series whole, long ones as spaced runs."""

    def __init__(self, lengths: np.ndarray, row_count: int) -> None:
        candidates = np.flatnonzero(lengths)
        entities = np.random.default_rng(0).choice(candidates, min(row_count, len(candidates)), replace=False)
        entity_lengths = lengths[entities]
        max_series_rows = max(row_count // _MIN_SUBSAMPLE_ENTITIES, _MIN_RUNS_PER_SERIES)
        while (
            max_series_rows < entity_lengths.max(initial=0)
            and entity_lengths.clip(max=2 * max_series_rows).sum() <= row_count
        ):
            max_series_rows *= 2
        self._run_length = min(_MAX_RUN_LENGTH, max_series_rows // _MIN_RUNS_PER_SERIES)
        strides = -(-entity_lengths // max_series_rows)
        selected_row_counts = -(-entity_lengths // strides)
        is_selected = np.cumsum(selected_row_counts) <= row_count
        # (entities,) every stride-th run is selected; 0 for an entity that is not selected.
        self._strides = np.zeros(len(lengths), np.int32)
        self._strides[entities[is_selected]] = strides[is_selected]

    def select_rows(self, entity_indices: np.ndarray, series_positions: np.ndarray) -> np.ndarray:
        """Return the indices of the selected rows. Both arguments are (rows,)."""
        strides = self._strides[entity_indices]
        run_indices = series_positions // self._run_length
        return np.flatnonzero((strides > 0) & (run_indices % strides.clip(min=1) == 0))
