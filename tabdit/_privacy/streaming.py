"""Select, one chunk at a time, the few rows of a table that prove the support of its values and bounds."""

from collections.abc import Hashable, Sequence
from itertools import islice

import numpy as np
import pandas as pd

# A (value, privacy unit) pair is packed into an int64, with the unit in the low bits.
_PRIVACY_UNIT_BITS = 36


class SupportCounter:
    """Counts the privacy units that have each value, up to `min_support`."""

    def __init__(self, min_support: int) -> None:
        self._min_support = min_support
        self._indices_by_value: dict[Hashable, int] = {}
        self._support_counts = np.zeros(0, np.int64)
        # The pairs counted so far, only for the values that are still below `min_support`.
        self._value_unit_pairs = np.zeros(0, np.int64)
        self.is_complete = True

    def __len__(self) -> int:
        return len(self._indices_by_value)

    @property
    def supported_value_count(self) -> int:
        """The number of values that have reached `min_support`."""
        return int((self._support_counts >= self._min_support).sum())

    def add_rows(
        self, values: Sequence[Hashable], codes: np.ndarray, privacy_units: np.ndarray, max_value_count: int
    ) -> np.ndarray:
        """Count a chunk, and return the indices of its rows that increase a count.

        `codes` and `privacy_units` are (rows,). A row's value is `values[code]`; the code -1 is skipped.
        Once `max_value_count` values are known, new values are ignored and `is_complete` becomes False.
        """
        value_indices = self._assign_indices(values, max_value_count)
        self._support_counts = np.pad(self._support_counts, (0, len(self) - len(self._support_counts)))
        # The appended False is selected by the index -1.
        needs_support = np.append(self._support_counts < self._min_support, False)[value_indices]
        rows = np.flatnonzero(np.append(needs_support, False)[codes])
        row_values = value_indices[codes[rows]]
        pairs = row_values << _PRIVACY_UNIT_BITS | privacy_units[rows]

        is_in_chunk = np.zeros(len(self), bool)
        is_in_chunk[row_values] = True
        counted_pairs = self._value_unit_pairs[is_in_chunk[self._value_unit_pairs >> _PRIVACY_UNIT_BITS]]
        is_duplicate = pd.Index(np.append(counted_pairs, pairs)).duplicated()[len(counted_pairs) :]
        new_indices = np.flatnonzero(~is_duplicate)
        new_values = row_values[new_indices]
        ranks_within_value = pd.Series(new_indices).groupby(new_values, sort=False).cumcount().to_numpy()
        new_indices = new_indices[self._support_counts[new_values] + ranks_within_value < self._min_support]
        np.add.at(self._support_counts, row_values[new_indices], 1)

        all_pairs = np.append(self._value_unit_pairs, pairs[new_indices])
        pair_support = self._support_counts[all_pairs >> _PRIVACY_UNIT_BITS]
        self._value_unit_pairs = all_pairs[pair_support < self._min_support]
        return rows[new_indices]

    def _assign_indices(self, values: Sequence[Hashable], max_value_count: int) -> np.ndarray:
        """Return the index of each of `values`, or -1 for a new value beyond `max_value_count`."""
        value_indices = np.array([self._indices_by_value.get(value, -1) for value in values], np.int64)
        new_positions = np.flatnonzero(value_indices < 0).tolist()
        capacity = max(max_value_count - len(self), 0)
        if len(new_positions) > capacity:
            self.is_complete = False
        for position in islice(new_positions, capacity):
            value_indices[position] = self._indices_by_value.setdefault(values[position], len(self))
        return value_indices


class TopKByEntity:
    """Tracks the `count` privacy units with the highest maxima, and the row of each one's maximum."""

    def __init__(self, count: int) -> None:
        self._max_count = count
        # Each is (at most count,), in descending order of value.
        self._values = np.zeros(0, np.int64)
        self._privacy_units = np.zeros(0, np.int64)
        self.row_indices = np.zeros(0, np.int64)

    def add_rows(self, values: np.ndarray, privacy_units: np.ndarray, rows: np.ndarray) -> None:
        """Merge a chunk's (n,) integer `values`, with their `privacy_units` and their row indices."""
        is_full = len(self._values) == self._max_count
        contenders = values > self._values[-1] if is_full else slice(None)
        merged_values = np.append(self._values, values[contenders])
        merged_units = np.append(self._privacy_units, privacy_units[contenders])
        merged_rows = np.append(self.row_indices, rows[contenders])
        # Bitwise negation reverses the order without overflowing at the int64 minimum.
        descending_order = np.argsort(~merged_values, kind="stable")
        is_unit_maximum = ~pd.Index(merged_units[descending_order]).duplicated()
        top_indices = descending_order[is_unit_maximum][: self._max_count]
        self._values = merged_values[top_indices]
        self._privacy_units = merged_units[top_indices]
        self.row_indices = merged_rows[top_indices]
