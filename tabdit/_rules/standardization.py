"""Find the columns that are standardized within each series."""

from collections.abc import Iterator, Sequence

import numpy as np

from tabdit._data.encoded import EncodedTable
from tabdit._data.store import iter_blocks
from tabdit._program.cells import is_finite
from tabdit._program.column_metadata import ColumnMetadata
from tabdit._program.standardization import SeriesScaling

# In standard deviations. The standard error of the mean of 10,000 independent rows is ten times larger.
_TOLERANCE = 1e-3
_MAX_GRID_STEP = 10 * _TOLERANCE
_MIN_SERIES_COUNT = 5


def find_scalings(data: EncodedTable, columns: Sequence[ColumnMetadata]) -> Iterator[SeriesScaling]:
    """Yield the columns in which every series has mean 0 and standard deviation 1."""
    for column, metadata in enumerate(columns):
        if metadata.kind != "number" or metadata.step is None or metadata.step > _MAX_GRID_STEP:
            continue
        # The mean 0 and the standard deviation 1, in cells.
        mean = float(-metadata.origin / metadata.step)
        deviation = float(1 / metadata.step)
        # Any subsample of standardized series has a mean near 0, so this avoids a pass over the full table.
        finite_cells = data.cells[is_finite(data.cells[:, column]), column]
        if not len(finite_cells) or abs(finite_cells.mean() - mean) > deviation:
            continue
        counts, sums, square_sums = _compute_series_power_sums(data.full_table, column, mean, deviation)
        if len(counts) < _MIN_SERIES_COUNT:
            continue
        mean_error = np.abs(sums / counts).max()
        centered_square_sums = (square_sums - sums**2 / counts).clip(min=0)
        for ddof in (0, 1):
            variances = centered_square_sums / np.maximum(counts - ddof, 1)
            deviation_error = np.abs(np.sqrt(variances) - 1).max()
            if max(mean_error, deviation_error) < _TOLERANCE + metadata.step / 2:
                text = f"{metadata.name} is standardised within a series"
                yield SeriesScaling(text, column, mean, deviation, ddof)
                break


def _compute_series_power_sums(data: EncodedTable, column: int, mean: float, deviation: float) -> np.ndarray:
    """Return the (3, series with a value) sums of the standardized values to the powers 0, 1 and 2."""
    power_sums = np.zeros((3, len(data.lengths)))
    for row_slice in iter_blocks(*data.cells.shape):
        cells = data.take_rows(row_slice)[:, column]
        finite_rows = np.flatnonzero(is_finite(cells))
        entity_indices = data.get_entity_indices(row_slice.start + finite_rows)
        standardized_values = (cells[finite_rows] - mean) / deviation
        for power, sums in enumerate(power_sums):
            np.add.at(sums, entity_indices, standardized_values**power)
    return power_sums[:, power_sums[0] > 0]
