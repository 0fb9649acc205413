"""Pairwise independence tests between the columns of a table of cells."""

import math

import numpy as np
from scipy import stats
from scipy.special import betainc, chdtrc, xlogy

from tabdit._program.cells import MISSING, is_finite

# Bounds on the level count of a discretized column, which otherwise follows from the expected cell count.
_MIN_LEVELS = 2
_COARSE_LEVELS = 4
_MAX_LEVELS = 16
_EXPECTED_CELL_COUNT = 5
# The correlation of two columns that are both nearly constant has heavier tails than the t distribution.
_MAX_MODE_FRACTION = 0.6
_MAX_LAG = 128
_RIDGE = 1e-3
_TEST_COUNT = 4
# The budget of the G-tests, in pairs of columns times rows.
_MAX_CONTINGENCY_CELLS = 30_000_000
_MIN_CANDIDATES = 4
_BATCH_CELLS = 200_000


def compute_p_values(cells: np.ndarray, is_ordered: np.ndarray, design_effects: np.ndarray) -> np.ndarray:
    """Return the (columns, columns) p-values of independence for (rows, columns) `cells`.

    Each is the Bonferroni-corrected minimum of four tests: rank correlation, partial rank correlation
    given all other columns, and G-tests at two resolutions. `design_effects` divide the row count.
    """
    row_count, column_count = cells.shape
    ranks = standardize_ranks(cells)
    correlations = ranks.T @ ranks
    precision = np.linalg.inv(correlations + _RIDGE * np.eye(column_count))
    scales = np.sqrt(precision.diagonal())
    effective_counts = row_count / design_effects
    p_values = np.minimum(
        _test_correlations(correlations, effective_counts - 2),
        _test_correlations(precision / np.outer(scales, scales), effective_counts - column_count),
    )
    is_skewed = stats.mode(ranks, axis=0).count > _MAX_MODE_FRACTION * row_count
    p_values[np.outer(is_skewed, is_skewed)] = 1

    max_levels = int(np.clip(np.sqrt(row_count / _EXPECTED_CELL_COUNT), _MIN_LEVELS, _MAX_LEVELS))
    pairs = _select_pairs(ranks)
    for level_count in {min(_COARSE_LEVELS, max_levels), max_levels}:
        levels = np.array(
            [_discretize_column(*column, level_count) for column in zip(cells.T, is_ordered, strict=True)]
        )
        p_values = np.minimum(p_values, _test_contingency(levels, pairs, design_effects))
    return (_TEST_COUNT * p_values).clip(max=1)


def compute_design_effects(cells: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Return the (columns, columns) factors by which autocorrelation inflates a correlation's variance.

    This is Bartlett's formula. `positions` is the (rows,) index of each row of `cells` in its series.
    """
    ranks = standardize_ranks(cells)
    lags = range(1, min(positions.max(), _MAX_LAG) + 1)
    autocovariances = np.zeros((len(lags), cells.shape[1]))
    for index, lag in enumerate(lags):
        rows = np.flatnonzero(positions >= lag)
        autocovariances[index] = np.einsum("rc,rc->c", ranks[rows], ranks[rows - lag])
        autocovariances[index] *= np.sqrt(len(cells) / len(rows))
    return (1 + 2 * autocovariances.T @ autocovariances).clip(min=1)


def standardize_ranks(cells: np.ndarray) -> np.ndarray:
    """Return (rows, columns) ranks with zero mean and unit norm per column; 0 for cells without a value."""
    has_value = is_finite(cells)
    # Sentinels are below all values, so they only shift the ranks of those.
    mean_ranks = len(cells) - (has_value.sum(axis=0) - 1) / 2
    ranks = np.where(has_value, stats.rankdata(cells, axis=0) - mean_ranks, 0)
    return ranks / np.linalg.norm(ranks, axis=0).clip(min=1e-9)


def _test_correlations(correlations: np.ndarray, degrees_of_freedom: np.ndarray) -> np.ndarray:
    """Return two-sided p-values of the t-test, and 1 where `degrees_of_freedom` or the statistic is below 1.

    The Bonferroni correction would raise the p-value of such a statistic to 1 anyway.
    """
    unexplained = (1 - correlations**2).clip(_RIDGE, 1)
    is_tested = (degrees_of_freedom >= 1) & ((1 - unexplained) * degrees_of_freedom >= unexplained)
    return betainc(degrees_of_freedom / 2, 0.5, unexplained, out=np.ones_like(unexplained), where=is_tested)


def _discretize_column(cells: np.ndarray, is_ordered: bool, level_count: int) -> np.ndarray:
    """Return (rows,) levels: 0 for an unknown cell, 1 for a missing one, and `level_count` more for values.

    Ordered values are cut at quantiles. The least frequent categories share the last level.
    """
    has_value = is_finite(cells)
    _, codes, counts = np.unique(cells[has_value], return_inverse=True, return_counts=True)
    if is_ordered and len(counts) > level_count:
        quantiles = (counts.cumsum() - counts / 2) / counts.sum()
        value_levels = (quantiles * level_count).astype(np.int64)
    else:
        value_levels = np.argsort(np.argsort(-counts, kind="stable")).clip(max=level_count - 1)
    levels = (cells == MISSING).astype(np.int64)
    levels[has_value] = 2 + value_levels[codes]
    return levels


def _select_pairs(ranks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the (pairs,) first and second columns to test, of the (rows, columns) standardized `ranks`.

    These are all pairs if the budget allows. Otherwise, each column gets those with which its rank or
    its squared rank correlates most.
    """
    row_count, column_count = ranks.shape
    candidate_count = max(_MAX_CONTINGENCY_CELLS // (row_count * column_count), _MIN_CANDIDATES)
    if column_count <= 2 * candidate_count:
        first, second = np.triu_indices(column_count)
        return first, second
    squares = ranks**2 - (ranks**2).mean(axis=0)
    squares /= np.linalg.norm(squares, axis=0).clip(min=1e-9)
    features = np.hstack([ranks, squares]).astype(np.float32)
    scores = np.square(features.T @ features).reshape(2, column_count, 2, column_count).sum(axis=(0, 2))
    candidate_columns = np.argpartition(-scores, candidate_count, axis=1)[:, :candidate_count]
    is_selected = np.eye(column_count, dtype=bool)
    np.put_along_axis(is_selected, candidate_columns, True, axis=1)
    first, second = np.nonzero(np.triu(is_selected | is_selected.T))
    return first, second


def _test_contingency(
    levels: np.ndarray, pairs: tuple[np.ndarray, np.ndarray], design_effects: np.ndarray
) -> np.ndarray:
    """Return (columns, columns) p-values of the G-test, over the rows in which neither level is 0.

    `levels` is (columns, rows). Pairs of columns that are not among `pairs` get 1.
    """
    size = max(levels.max() + 1, 2)
    p_values = np.ones(design_effects.shape)
    batch_count = math.ceil(len(pairs[0]) * max(levels.shape[1], size**2) / _BATCH_CELLS)
    for first, second in zip(*(np.array_split(columns, batch_count) for columns in pairs), strict=True):
        codes = (np.arange(len(first))[:, None] * size + levels[first]) * size + levels[second]
        counts = np.bincount(codes.ravel(), minlength=len(first) * size**2)
        observed = counts.reshape(len(first), size, size)[:, 1:, 1:]
        row_sums = observed.sum(axis=2, keepdims=True)
        column_sums = observed.sum(axis=1, keepdims=True)
        expected = row_sums * column_sums / row_sums.sum(axis=1, keepdims=True).clip(min=1)
        statistics = 2 * xlogy(observed, observed / expected.clip(min=1e-9)).sum(axis=(1, 2))
        degrees_of_freedom = ((row_sums > 0).sum(axis=(1, 2)) - 1) * ((column_sums > 0).sum(axis=(1, 2)) - 1)
        for cells in ((first, second), (second, first)):
            p_values[cells] = chdtrc(
                degrees_of_freedom.clip(min=1), statistics.clip(min=0) / design_effects[cells]
            )
    return p_values
