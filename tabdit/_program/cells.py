"""Every cell is one int64: a category's code, an index on its column's grid, or a sentinel."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tabdit._program.arrays import Array, get_table_like, search_sorted

MISSING = -(2**63)
NEGATIVE_INFINITY = MISSING + 1
POSITIVE_INFINITY = MISSING + 2
# An unobserved or nonexistent cell, such as one in the row before the first. MISSING is an observed value.
UNKNOWN = MISSING + 3
# The limit on the magnitude of finite cells, so that sums and differences do not overflow.
MAX_ABS_CELL = 2**61
POWERS_OF_TEN = 10 ** np.arange(19, dtype=np.int64)


def is_finite(cells: Array) -> Array:
    return cells > UNKNOWN


def compute_magnitude(values: Array) -> Array:
    """Return the decimal exponent of each non-negative value's leading digit, and 0 for 0."""
    return search_sorted(get_table_like(POWERS_OF_TEN, values)[1:], values, "right")


def round_down_to_power_of_ten(value: int) -> int:
    return 10 ** (len(str(value)) - 1)


@dataclass
class RowContext:
    """The cells that a rule may read. Each array is (rows, columns)."""

    row: Array
    previous: Array  # the previous row; UNKNOWN in a series' first row
    latest: Array  # each column's latest finite cell in earlier rows; UNKNOWN if there is none
    parent: Array

    def map_arrays(self, function: Callable[[Array], Array]) -> "RowContext":
        """Return a context with `function` applied to each of the four arrays."""
        return RowContext(
            row=function(self.row),
            previous=function(self.previous),
            latest=function(self.latest),
            parent=function(self.parent),
        )

    def select_rows(self, rows: Array | slice) -> "RowContext":
        """Return the context of `rows`: a copy for indices or a mask, a view for a slice."""
        return self.map_arrays(lambda cells: cells[rows])
