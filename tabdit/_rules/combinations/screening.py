"""Score pairs of discrete columns by how much of their joint range is empty in a subsample."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

# The limit on the values of all columns together. The cost is quadratic in it.
MAX_TOTAL_VALUES = 2048
# A combination counts as empty if it has at most this fraction of its expected rows.
_MAX_EMPTY_RATIO = 0.05
_MIN_Z_SCORE = 3


def score_column_pairs(columns: Sequence[np.ndarray]) -> np.ndarray:
    """Return the (columns, columns) expected rows of the empty combinations, in excess of chance.

    Each column is (rows,). The score is 0 where the excess is within the sampling noise.
    """
    ranks = [_rank_by_frequency(cells) for cells in columns]
    value_counts = _allocate_value_counts(np.array([column_ranks.max() + 1 for column_ranks in ranks]))
    indicators = np.hstack(
        [
            column_ranks[:, None] == np.arange(value_count)
            for column_ranks, value_count in zip(ranks, value_counts, strict=True)
        ],
        dtype=np.float32,
    )  # (rows, values)
    row_counts = indicators.T @ indicators
    totals = row_counts.diagonal()
    expected_counts = np.outer(totals, totals / len(indicators))
    empty_probabilities = np.exp(-expected_counts)
    is_empty = row_counts <= _MAX_EMPTY_RATIO * expected_counts
    column_starts = value_counts.cumsum() - value_counts

    def sum_by_column_pair(values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(np.add.reduceat(values, column_starts, axis=1), column_starts, axis=0)

    excess = sum_by_column_pair(expected_counts * (is_empty - empty_probabilities))
    variance = sum_by_column_pair(expected_counts**2 * empty_probabilities * (1 - empty_probabilities))
    return np.where(excess > _MIN_Z_SCORE * np.sqrt(1 + variance), excess, 0)


def _rank_by_frequency(cells: np.ndarray) -> np.ndarray:
    """Return (rows,) codes that are 0 for the most frequent of the (rows,) `cells`, and so on."""
    codes, _ = pd.factorize(cells)
    return np.argsort(np.argsort(-np.bincount(codes), kind="stable"))[codes]


def _allocate_value_counts(cardinalities: np.ndarray) -> np.ndarray:
    """Return the (columns,) `cardinalities`, capped so that their sum is at most MAX_TOTAL_VALUES."""
    caps = np.arange(1, cardinalities.max() + 1)
    totals = np.minimum(cardinalities, caps[:, None]).sum(axis=1)
    return cardinalities.clip(max=max((totals <= MAX_TOTAL_VALUES).sum(), 1))
