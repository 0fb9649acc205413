import numpy as np
import pytest

from tabdit._nn.imputer.featurizer import CellFeatures
from tabdit._nn.imputer.neighbors import (
    _MEAN_RADIUS,
    NEIGHBOR_AFTER,
    NEIGHBOR_BEFORE,
    NEIGHBOR_MEAN,
    SECOND_NEIGHBOR_AFTER,
    SECOND_NEIGHBOR_BEFORE,
    find_neighbors,
)
from tabdit._program.cells import UNKNOWN
from tabdit._program.segments import Segments

LENGTHS = np.array([0, 5, 1, 0, 130, 2, 0])
SERIES_INDICES = np.repeat(np.arange(len(LENGTHS)), LENGTHS)
IS_OBSERVED = np.random.default_rng(0).random((len(SERIES_INDICES), 3)) < [0.8, 0.2, 0]


def find_observed_rows(row, column):
    """Return the observed rows of a cell's series before it and after it, each nearest first."""
    rows = np.flatnonzero(IS_OBSERVED[:, column] & (SERIES_INDICES[row] == SERIES_INDICES))
    return rows[rows < row][::-1].tolist(), rows[rows > row].tolist()


def test_the_nearest_marked_rows_lie_in_the_same_series():
    actual = np.stack(
        [
            find(IS_OBSERVED)
            for find in (Segments(LENGTHS).find_previous_rows, Segments(LENGTHS).find_next_rows)
        ],
        -1,
    )
    for cell in np.ndindex(IS_OBSERVED.shape):
        assert actual[cell].tolist() == [[*rows, -1][0] for rows in find_observed_rows(*cell)]


def test_neighbors_are_the_nearest_other_observed_cells():
    values = np.arange(IS_OBSERVED.size).reshape(IS_OBSERVED.shape) + 1
    scores = np.sin(values).astype(np.float32)

    neighbors = find_neighbors(CellFeatures(values, scores, 2 * values).apply_mask(IS_OBSERVED), LENGTHS)

    for row, column in np.ndindex(IS_OBSERVED.shape):
        before, after = find_observed_rows(row, column)
        cell_neighbors = neighbors[row, column]
        nearest = {
            NEIGHBOR_BEFORE: before[:1],
            NEIGHBOR_AFTER: after[:1],
            SECOND_NEIGHBOR_BEFORE: before[1:2],
            SECOND_NEIGHBOR_AFTER: after[1:2],
        }
        for slot, rows in nearest.items():
            assert cell_neighbors.normal_scores[slot] == scores[rows, column].sum()
            assert cell_neighbors.inverse_distances[slot] == pytest.approx(
                sum(1 / abs(other_row - row) for other_row in rows)
            )
        for slot in (NEIGHBOR_BEFORE, NEIGHBOR_AFTER):
            assert cell_neighbors.cells[slot] == [*values[nearest[slot], column], UNKNOWN][0]
            assert cell_neighbors.tokens[slot] == 2 * values[nearest[slot], column].sum()
        rows_in_radius = [other_row for other_row in before + after if abs(other_row - row) <= _MEAN_RADIUS]
        assert cell_neighbors.normal_scores[NEIGHBOR_MEAN] == pytest.approx(
            scores[rows_in_radius, column].mean() if rows_in_radius else 0, abs=1e-5
        )
