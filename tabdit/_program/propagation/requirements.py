"""Storage for what later rows require of each row. `constraint_group` defines the terms."""

from typing import NamedTuple

import numpy as np

from tabdit._program.propagation.intervals import UNBOUNDED_INTERVAL, Interval
from tabdit._program.propagation.narrowing import STRICTNESS_LEVELS
from tabdit._program.segments import Segments


class Requirements(NamedTuple):
    """A batch of requirements. All arrays are (requirements,)."""

    levels: np.ndarray
    intervals: list[Interval]  # one per link


class RequirementTable:
    """A variable number of requirements for each row, in one append-only buffer.

    A record is a level, followed by the low bound, high bound and nullability of each link. All rows
    initially share the first records, which are unbounded.
    """

    def __init__(self, row_count: int, link_count: int) -> None:
        unbounded_links = list(UNBOUNDED_INTERVAL) * link_count
        self._records = np.array([[level, *unbounded_links] for level in STRICTNESS_LEVELS])
        self._record_count = len(self._records)
        self._row_starts = np.zeros(row_count, np.int64)
        self._row_counts = np.full(row_count, self._record_count)

    def set_rows(self, rows: np.ndarray, counts: np.ndarray, requirements: Requirements) -> None:
        """Assign `counts[i]` consecutive `requirements` to `rows[i]`."""
        link_columns = [array for interval in requirements.intervals for array in interval]
        records = np.column_stack([requirements.levels, *link_columns])
        start = self._record_count
        end = start + len(records)
        if end > len(self._records):
            self._records = np.resize(self._records, (2 * end, records.shape[1]))
        self._records[start:end] = records
        self._record_count = end
        self._row_starts[rows] = start + Segments(counts).starts
        self._row_counts[rows] = counts

    def find_requirements(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return, for each requirement of `rows`, its index into `rows` and its index in this table."""
        segments = Segments(self._row_counts[rows])
        return segments.indices, segments.repeat_values(self._row_starts[rows]) + segments.positions

    def take_requirements(self, indices: np.ndarray) -> Requirements:
        columns = self._records[indices].T
        links = columns[1:].reshape(-1, len(Interval._fields), len(indices))
        intervals = [Interval(low, high, is_nullable > 0) for low, high, is_nullable in links]
        return Requirements(columns[0], intervals)
