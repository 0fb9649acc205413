"""Align the rows of a table of signals to a regular time grid, on which absent rows are missing samples."""

from dataclasses import dataclass

import numpy as np

from tabdit._data.signal_rows import SignalRows
from tabdit._data.signals import Signals

# A longer time delta, in sampling intervals, starts a new segment. This bounds the grid's size.
_MAX_INTERVALS_PER_ROW = 64
_MIN_INTERVAL_RATIO = 0.75


def estimate_sampling_interval(rows: SignalRows) -> float | None:
    """Return the median time delta within the series, or None if each has one row."""
    intervals = rows.compute_intervals()[rows.is_continuation]
    return float(np.quantile(intervals, 0.5, method="lower")) if len(intervals) else None


def check_sampling_interval(rows: SignalRows, expected_interval: float) -> None:
    """Raise unless the rows fit the grid. Rows at a multiple of `expected_interval` have missing samples."""
    interval = estimate_sampling_interval(rows) or expected_interval
    if not _MIN_INTERVAL_RATIO <= interval / expected_interval <= _MAX_INTERVALS_PER_ROW:
        raise ValueError(
            f"Table {rows.table_name!r} has a median sampling interval of {interval:g}, but the training "
            f"signals have {expected_interval:g} (in seconds, for dates). Resample it to that interval, and "
            "give its time column the same unit."
        )


@dataclass(frozen=True)
class SamplingGrid:
    sample_indices: np.ndarray  # (rows,) the index on the grid of each sorted row
    starts: np.ndarray  # (segments,)
    lengths: np.ndarray  # (segments,)
    entity_indices: np.ndarray  # (segments,)

    @classmethod
    def from_rows(cls, rows: SignalRows, sampling_interval: float) -> "SamplingGrid":
        """Round each time delta to a positive multiple of `sampling_interval`."""
        if not len(rows.order):
            return cls(*np.zeros((4, 0), np.int64))
        steps = np.rint(rows.compute_intervals() / sampling_interval)
        is_boundary = (steps > _MAX_INTERVALS_PER_ROW) | ~rows.is_continuation
        steps[is_boundary] = 1
        sample_indices = np.append(0, steps.clip(min=1).cumsum(dtype=np.int64))
        first_rows = np.append(0, np.flatnonzero(is_boundary) + 1)
        starts = sample_indices[first_rows]
        lengths = np.diff(starts, append=sample_indices[-1] + 1)
        return cls(sample_indices, starts, lengths, rows.entity_indices[first_rows])

    def build_signals(self, row_values: np.ndarray) -> Signals:
        """Return the signals with the sorted (rows, channels) `row_values`."""
        values = np.full((self.lengths.sum(), row_values.shape[1]), np.nan, np.float32)
        values[self.sample_indices] = row_values
        return Signals(values, self.starts, self.lengths, self.entity_indices)
