"""Columns that are standardized within each series, as recorded signals often are."""

import numpy as np
from msgspec import Struct

from tabdit._program.cells import is_finite


def compute_series_moments(
    cells: np.ndarray, series_indices: np.ndarray, ddof: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and the standard deviation of each cell's series. All arrays are (rows,)."""
    counts = np.bincount(series_indices)[series_indices]
    means = np.bincount(series_indices, cells)[series_indices] / counts
    sums_of_squares = np.bincount(series_indices, (cells - means) ** 2)[series_indices]
    return means, np.sqrt(sums_of_squares / np.maximum(counts - ddof, 1))


class SeriesScaling(Struct, frozen=True, forbid_unknown_fields=True):
    """A rule on the moments of a complete series. It is the only rule that is applied after generation."""

    text: str
    column: int
    mean: float
    standard_deviation: float
    ddof: int

    def rescale_cells(self, cells: np.ndarray, series_indices: np.ndarray) -> None:
        """Rescale this column of the (rows, columns) `cells` in place. `series_indices` is (rows,)."""
        has_value = is_finite(cells[:, self.column])
        values = cells[has_value, self.column]
        means, deviations = compute_series_moments(values, series_indices[has_value], self.ddof)
        z_scores = (values - means) / np.where(deviations > 0, deviations, 1)
        cells[has_value, self.column] = np.rint(self.mean + self.standard_deviation * z_scores)
