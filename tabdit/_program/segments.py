"""Ragged indexing: rows that are stored in consecutive segments, such as the series of a table."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np


@dataclass(frozen=True, eq=False)
class Segments:
    """Consecutive segments of rows, given by their (segments,) `lengths`. A segment may be empty.

    >>> segments = Segments(np.array([2, 0, 3]))
    >>> segments.indices.tolist(), segments.positions.tolist()
    ([0, 0, 2, 2, 2], [0, 1, 0, 1, 2])
    """

    lengths: np.ndarray

    @cached_property
    def ends(self) -> np.ndarray:
        """(segments,) the row after each segment's last."""
        return np.cumsum(self.lengths)

    @property
    def starts(self) -> np.ndarray:
        """(segments,) each segment's first row."""
        return self.ends - self.lengths

    @property
    def indices(self) -> np.ndarray:
        """(rows,) the segment of each row."""
        return self.repeat_values(np.arange(len(self.lengths)))

    @property
    def positions(self) -> np.ndarray:
        """(rows,) the zero-based position of each row in its segment."""
        row_starts = self.repeat_values(self.starts)
        return np.arange(len(row_starts)) - row_starts

    def repeat_values(self, values: np.ndarray) -> np.ndarray:
        """Expand (segments, ...) `values` to (rows, ...)."""
        return np.repeat(values, self.lengths, axis=0)

    def find_segments(self, rows: np.ndarray) -> np.ndarray:
        """Return the segment of each of `rows`, without an array over all rows."""
        return np.searchsorted(self.ends, rows, side="right")

    def find_previous_rows(self, is_marked: np.ndarray) -> np.ndarray:
        """Return, for each cell of (rows, columns) `is_marked`, the last earlier marked row, or -1.

        Only rows of the same segment and the same column count.
        """
        marked_rows = np.where(is_marked, np.arange(len(is_marked))[:, None], -1)
        previous_rows = np.full(is_marked.shape, -1)
        previous_rows[1:] = np.maximum.accumulate(marked_rows)[:-1]
        return np.where(previous_rows >= self.repeat_values(self.starts)[:, None], previous_rows, -1)

    def find_next_rows(self, is_marked: np.ndarray) -> np.ndarray:
        """Return the first later marked row of each cell, or -1. The mirror of `find_previous_rows`."""
        reversed_rows = Segments(self.lengths[::-1]).find_previous_rows(is_marked[::-1])[::-1]
        return np.where(reversed_rows < 0, -1, len(is_marked) - 1 - reversed_rows)
