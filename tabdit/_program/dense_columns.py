"""Dense numeric columns, whose values the signal DiT generates as continuous channels."""

import numpy as np
from msgspec import Struct

from tabdit._program.cells import MAX_ABS_CELL
from tabdit._program.queries import FieldQuery

_MAX_LOG_CELL = np.log(MAX_ABS_CELL)


class DenseColumn(Struct, frozen=True, forbid_unknown_fields=True):
    """The map between a column's cells and its channel, which has zero mean and unit variance."""

    column: int
    field: int  # holds the cell itself
    # The support that a statistic of the channel needs, in privacy units.
    min_support: int
    is_logarithmic: bool = False
    mean: float = 0.0  # of the cells, or of their logarithms
    standard_deviation: float = 1.0
    point_masses: tuple[int, ...] = ()  # cells far more frequent than their neighbors
    # The decoder samples the cell modulo this: the resolution, or a power of ten far below a row's change.
    digit_modulus: int = 1

    def find_continuous_cells(self, query: FieldQuery) -> np.ndarray:
        """Return the (rows,) mask of the observed cells that are not missing, forced or a point mass."""
        return query.is_active & (query.low < query.high) & ~np.isin(query.observed_codes, self.point_masses)

    def to_channel(self, cells: np.ndarray) -> np.ndarray:
        """Return the channel values of finite `cells`, which may be fractional."""
        values = np.log(np.maximum(cells, 0.5)) if self.is_logarithmic else cells
        return (values - self.mean) / self.standard_deviation

    def to_cells(self, channel: np.ndarray, decoder_cells: np.ndarray) -> np.ndarray:
        """Return the cells nearest to the (rows,) `channel` that have the last digits of `decoder_cells`."""
        values = self.mean + self.standard_deviation * channel.astype(np.float64)
        if self.is_logarithmic:
            values = np.exp(values.clip(max=_MAX_LOG_CELL))
        last_digits = decoder_cells % self.digit_modulus
        multiples = np.rint((values.clip(-MAX_ABS_CELL, MAX_ABS_CELL) - last_digits) / self.digit_modulus)
        return multiples.astype(np.int64) * self.digit_modulus + last_digits
