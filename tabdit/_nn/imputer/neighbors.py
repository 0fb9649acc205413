"""For each cell, the nearest observed cells of its column in earlier and later rows of its series."""

from dataclasses import dataclass

import numpy as np

from tabdit._nn.imputer.featurizer import CellFeatures
from tabdit._program.cells import UNKNOWN, is_finite
from tabdit._program.segments import Segments

# The slots on the last axis of `Neighbors`.
NEIGHBOR_COUNT = 5
NEIGHBOR_BEFORE = 0
NEIGHBOR_AFTER = 1
SECOND_NEIGHBOR_BEFORE = 2
SECOND_NEIGHBOR_AFTER = 3
NEIGHBOR_MEAN = 4  # the mean of the other observed cells within _MEAN_RADIUS rows

_MEAN_RADIUS = 48
# The weight of that mean is count / (count + _MEAN_PSEUDOCOUNT).
_MEAN_PSEUDOCOUNT = 4


@dataclass
class Neighbors:
    cells: np.ndarray  # (rows, columns, 2): the nearest before and the nearest after
    tokens: np.ndarray  # (rows, columns, 2)
    normal_scores: np.ndarray  # (rows, columns, NEIGHBOR_COUNT)
    inverse_distances: np.ndarray  # (rows, columns, NEIGHBOR_COUNT), in 1 / rows; 0 for an empty slot

    @classmethod
    def make_empty(cls, row_count: int, column_count: int) -> "Neighbors":
        nearest_shape = (row_count, column_count, 2)
        shape = (row_count, column_count, NEIGHBOR_COUNT)
        return cls(
            cells=np.full(nearest_shape, UNKNOWN),
            tokens=np.zeros(nearest_shape, np.int64),
            normal_scores=np.zeros(shape, np.float32),
            inverse_distances=np.zeros(shape, np.float32),
        )

    def __getitem__(self, rows: np.ndarray | slice) -> "Neighbors":
        return Neighbors(
            self.cells[rows], self.tokens[rows], self.normal_scores[rows], self.inverse_distances[rows]
        )

    def set_neighbor(self, slot: int, features: CellFeatures, distances: np.ndarray) -> None:
        """Write the (rows, columns) `features` that have a value, and their `distances`, into `slot`."""
        has_value = is_finite(features.cells)
        np.copyto(self.normal_scores[..., slot], features.normal_scores, where=has_value)
        np.divide(1, distances, out=self.inverse_distances[..., slot], where=has_value, casting="unsafe")
        if slot in (NEIGHBOR_BEFORE, NEIGHBOR_AFTER):
            np.copyto(self.cells[..., slot], features.cells, where=has_value)
            np.copyto(self.tokens[..., slot], features.tokens, where=has_value)

    def gather_neighbor(
        self, slot: int, features: CellFeatures, neighbor_rows: np.ndarray, rows: np.ndarray
    ) -> None:
        """Fill `slot` from the (rows, columns) `neighbor_rows` of `features`, except where they are -1.

        `rows` is the (rows,) index in `features` of each row of this object.
        """
        columns = np.arange(neighbor_rows.shape[1])
        neighbor_features = features[neighbor_rows, columns].apply_mask(neighbor_rows >= 0)
        self.set_neighbor(slot, neighbor_features, np.abs(neighbor_rows - rows[:, None]))


def find_neighbors(features: CellFeatures, lengths: np.ndarray) -> Neighbors:
    """Return the neighbors of (rows, columns) `features`, which hold consecutive series of `lengths` rows."""
    neighbors = Neighbors.make_empty(*features.cells.shape)
    segments = Segments(lengths)
    has_value = is_finite(features.cells)
    rows = np.arange(len(has_value))
    for nearest_slot, second_slot, find_rows in (
        (NEIGHBOR_BEFORE, SECOND_NEIGHBOR_BEFORE, segments.find_previous_rows),
        (NEIGHBOR_AFTER, SECOND_NEIGHBOR_AFTER, segments.find_next_rows),
    ):
        nearest_rows = find_rows(has_value)
        second_rows = np.where(nearest_rows < 0, -1, np.take_along_axis(nearest_rows, nearest_rows, 0))
        neighbors.gather_neighbor(nearest_slot, features, nearest_rows, rows)
        neighbors.gather_neighbor(second_slot, features, second_rows, rows)

    first_rows = np.maximum(rows - _MEAN_RADIUS, segments.repeat_values(segments.starts))
    last_rows = np.minimum(rows + _MEAN_RADIUS, segments.repeat_values(segments.ends) - 1)
    counts = _sum_other_rows(has_value, first_rows, last_rows)
    score_sums = _sum_other_rows(features.normal_scores, first_rows, last_rows)
    neighbors.normal_scores[..., NEIGHBOR_MEAN] = score_sums / counts.clip(min=1) * (counts > 0)
    neighbors.inverse_distances[..., NEIGHBOR_MEAN] = counts / (counts + _MEAN_PSEUDOCOUNT)
    return neighbors


def _sum_other_rows(values: np.ndarray, first_rows: np.ndarray, last_rows: np.ndarray) -> np.ndarray:
    """Sum (rows, columns) `values` over each row's inclusive range, without the row itself."""
    cumulative = np.cumsum(values, axis=0, dtype=np.float64)
    return cumulative[last_rows] - cumulative[first_rows] + values[first_rows] - values
