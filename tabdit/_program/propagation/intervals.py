"""Arrays of integer intervals that may also contain null: a cell or a result that is not finite."""

from typing import NamedTuple

import numpy as np

from tabdit._program.arrays import Array
from tabdit._program.cells import MAX_ABS_CELL, is_finite

# Arithmetic saturates at this magnitude, so that the sum of two bounds does not overflow.
MAX_BOUND = 2 * MAX_ABS_CELL - 1
# An interval with this low bound contains no finite value.
EMPTY_LOW_BOUND = MAX_BOUND + 1


class Interval(NamedTuple):
    """The integers from `low` to `high` inclusive, plus null where `is_nullable`. The arrays broadcast."""

    low: Array
    high: Array
    is_nullable: Array

    @property
    def has_value(self) -> Array:
        return self.low <= self.high

    @property
    def is_satisfiable(self) -> Array:
        return self.has_value | self.is_nullable

    @property
    def contains_zero(self) -> Array:
        return (self.low <= 0) & (self.high >= 0)

    def contains_cells(self, cells: Array) -> Array:
        return np.where(is_finite(cells), (self.low <= cells) & (cells <= self.high), self.is_nullable)

    def intersect_intervals(self, other: "Interval") -> "Interval":
        return Interval(
            np.maximum(self.low, other.low),
            np.minimum(self.high, other.high),
            self.is_nullable & other.is_nullable,
        )

    def compute_hull(self, other: "Interval", where: Array) -> "Interval":
        """Return the smallest interval that contains this one and, in the rows `where`, also `other`."""
        includes_self = self.has_value
        includes_other = other.has_value & where
        low = np.minimum(
            np.where(includes_self, self.low, EMPTY_LOW_BOUND),
            np.where(includes_other, other.low, EMPTY_LOW_BOUND),
        )
        high = np.maximum(
            np.where(includes_self, self.high, -MAX_BOUND),
            np.where(includes_other, other.high, -MAX_BOUND),
        )
        return Interval(low, high, self.is_nullable | (other.is_nullable & where))

    def select_where(self, condition: Array, fallback: "Interval") -> "Interval":
        """Return this interval where `condition` holds, and `fallback` elsewhere."""
        return Interval(
            np.where(condition, self.low, fallback.low),
            np.where(condition, self.high, fallback.high),
            np.where(condition, self.is_nullable, fallback.is_nullable),
        )

    def take_rows(self, rows: np.ndarray) -> "Interval":
        return Interval(self.low[rows], self.high[rows], self.is_nullable[rows])

    def compute_group_hulls(self, labels: np.ndarray) -> "Interval":
        """Return the hull of the intervals with each label. The (rows,) `labels` count from 0."""
        group_count = labels.max() + 1
        has_value = self.has_value
        low = np.full(group_count, EMPTY_LOW_BOUND)
        high = np.full(group_count, -MAX_BOUND)
        is_nullable = np.zeros(group_count, bool)
        np.minimum.at(low, labels, np.where(has_value, self.low, EMPTY_LOW_BOUND))
        np.maximum.at(high, labels, np.where(has_value, self.high, -MAX_BOUND))
        np.maximum.at(is_nullable, labels, self.is_nullable)
        return Interval(low, high, is_nullable)

    def find_connected_components(self, groups: np.ndarray) -> np.ndarray:
        """Return (rows,) labels that split `groups` into chains of overlapping or adjacent intervals.

        Labels count from 0, in the order of the groups and then of the bounds. The intervals of a group
        that have no finite value form one component.
        """
        has_value = self.has_value
        low = np.where(has_value, self.low, EMPTY_LOW_BOUND)
        high = np.where(has_value, self.high, EMPTY_LOW_BOUND)
        low_order = np.lexsort((low, groups))
        high_order = np.lexsort((high, groups))
        # A component starts where as many intervals have ended as have started.
        is_disjoint = low[low_order[1:]] > high[high_order[:-1]] + 1
        is_new_group = np.diff(groups[low_order]) != 0
        sorted_labels = np.append(0, (is_disjoint | is_new_group).cumsum())
        return sorted_labels[low_order.argsort()]


UNBOUNDED_INTERVAL = Interval(-MAX_BOUND, MAX_BOUND, is_nullable=np.True_)
EMPTY_INTERVAL = Interval(EMPTY_LOW_BOUND, -MAX_BOUND, is_nullable=np.False_)


def make_point_interval(cells: Array) -> Interval:
    is_null = ~is_finite(cells)
    return Interval(np.where(is_null, EMPTY_LOW_BOUND, cells), cells, is_null)
