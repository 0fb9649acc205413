"""How series relate to the cutoff: the upper privacy bound of the time, after which no row is observed.

A series' inactivity is the time from its last row to the cutoff. All times are in cells of the time column.
"""

import numpy as np
from msgspec import Struct

from tabdit._program.arrays import Array
from tabdit._program.cells import MAX_ABS_CELL


class Censoring(Struct, frozen=True, forbid_unknown_fields=True):
    # The (bins + 1,) ascending edges of the next-event model's half-open bins of time deltas. Empty if no
    # series stops before the cutoff, so that the decoder's time deltas need no correction.
    delta_edges: tuple[int, ...] = ()
    # Whether time deltas beyond the last edge are absent only because the observed period is too short.
    has_open_tail: bool = False
    # Groups of series by ascending minimum length, and the limit on the inactivity of each. It is None for a
    # group in which series often stop before the cutoff.
    min_lengths: tuple[int, ...] = ()
    max_inactivities: tuple[int | None, ...] = ()

    def get_max_inactivities(self, lengths: np.ndarray) -> np.ndarray:
        """Return the limits on the inactivity of series of (series,) `lengths`, or MAX_ABS_CELL."""
        limits = [MAX_ABS_CELL if limit is None else limit for limit in (None, *self.max_inactivities)]
        return np.array(limits)[np.searchsorted(self.min_lengths, lengths, side="right")]

    def compute_exposures(self, max_deltas: Array) -> Array:
        """Return the (rows, bins) fraction of each bin that is at most the (rows,) `max_deltas`."""
        edges = np.array(self.delta_edges)
        return ((max_deltas[:, None] + 1 - edges[:-1]) / np.diff(edges)).clip(0, 1)
