"""The meaning of a column's cells, as far as rules and networks need it."""

from dataclasses import dataclass
from fractions import Fraction
from typing import Literal

import numpy as np
from msgspec.structs import replace

from tabdit._program.cells import is_finite
from tabdit._program.time_grid import ClockChanges, TimeGrid


@dataclass(frozen=True)
class ColumnMetadata:
    """The part of a column's codec that is independent of its dtype and text format.

    A category's codes are 0 to `len(labels) - 1`. An identifier's cell is 0 or missing. A number's
    or a duration's cell n represents `origin + n * step` (durations in microseconds); without a
    step, cells only preserve the order of the values. A time's cell is an index on `time_grid`.
    """

    name: str
    kind: Literal["category", "identifier", "number", "duration", "time"]
    labels: tuple[str, ...] = ()
    placeholder_code: int | None = None  # the code that rare categories share
    step: Fraction | None = None
    origin: Fraction = Fraction(0)
    time_grid: TimeGrid | None = None
    # The range of cells that the column's dtype can hold, if it is narrower than that of finite cells.
    representable_range: tuple[int, int] | None = None
    # The daylight saving of a time column whose grid is regular in UTC.
    clock_changes: ClockChanges | None = None

    @property
    def calendar_grid(self) -> TimeGrid:
        """The grid from which a time's local date and hour are computed."""
        assert self.time_grid
        return replace(self.time_grid, clock_changes=self.clock_changes)

    def to_floats(self, cells: np.ndarray) -> np.ndarray:
        """Return the values of a number's or a duration's `cells`, with NaN where they are not finite."""
        return np.where(is_finite(cells), float(self.origin) + cells * float(self.step or 1), np.nan)
