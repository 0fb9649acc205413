"""Bin a column's values for a plot, so that no bin or axis limit discloses a rare value."""

from itertools import combinations, pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

from tabdit._privacy.bounds import compute_supported_range
from tabdit._privacy.support import count_support
from tabdit.metrics._comparison import DISPLAY_POLICY, REAL, SYNTHETIC, Column, Comparison
from tabdit.metrics._formatting import format_quantity

PAIR_BIN_COUNT = 6  # per column, in plots and statistics of two columns
_MIN_HISTOGRAM_BINS = 4
_MAX_HISTOGRAM_BINS = 36
_MIN_ROWS_PER_BIN = 15  # narrower bins would have too little support to be shown
_TAIL_FRACTION = 0.003  # of the rows at each end, which the outermost bins of a histogram absorb
_MIN_SKEW_FOR_LOG_AXIS = 20  # the ratio of the upper limit to the median


class Binning(NamedTuple):
    codes: np.ndarray  # (rows,) the bin of each row, or -1 for none
    labels: list[str]


def compute_bin_fractions(data: Comparison, codes: np.ndarray, bin_count: int) -> np.ndarray:
    """Return the (2, bin_count) fractions of real and synthetic rows, given (rows,) `codes`.

    Negative codes are ignored. A bin with too little support on one side gets 0 there.
    """
    fractions = np.zeros((2, bin_count))
    for side in (REAL, SYNTHETIC):
        is_selected = (data.row_sides == side) & (codes >= 0)
        bins, support = count_support(codes[is_selected], data.series_indices[is_selected])
        shown_bins = bins[DISPLAY_POLICY.select_categories(support)]
        row_counts = np.bincount(codes[is_selected], minlength=bin_count)
        fractions[side, shown_bins] = row_counts[shown_bins] / is_selected.sum()
    return fractions


def clip_to_supported_range(data: Comparison, column: Column, side: int = REAL) -> np.ndarray:
    """Return the non-missing values of `side`, clipped to the range that enough entities reach.

    The result is empty if there are too few entities for such a range.
    """
    is_selected = (data.row_sides == side) & ~np.isnan(column.values)
    series_indices = data.series_indices[is_selected]
    if len(np.unique(series_indices)) < 2 * DISPLAY_POLICY.min_support:
        return np.empty(0)
    distinct, ranks = np.unique(column.values[is_selected], return_inverse=True)
    min_rank, max_rank = compute_supported_range(ranks, series_indices, DISPLAY_POLICY.min_support)
    return distinct[ranks.clip(min_rank, max_rank)]


def compute_histogram_edges(data: Comparison, column: Column) -> tuple[np.ndarray, float | None]:
    """Return the bin edges, and the linear width of an asinh axis if the values are heavy-tailed."""
    real = clip_to_supported_range(data, column, REAL)
    synthetic = clip_to_supported_range(data, column, SYNTHETIC)
    bin_count = int(np.clip(len(real) // _MIN_ROWS_PER_BIN, _MIN_HISTOGRAM_BINS, _MAX_HISTOGRAM_BINS))
    # Synthetic outliers must not compress the real values into one bin.
    padding = np.ptp(real) or np.inf
    values = np.concatenate([real, synthetic.clip(real.min() - padding, real.max() + padding)])
    low, median, high = np.quantile(values, [_TAIL_FRACTION, 0.5, 1 - _TAIL_FRACTION], method="nearest")
    distinct = np.unique(values.clip(low, high))
    if len(distinct) == 1:
        return np.array([low - 0.5, low + 0.5]), None
    real_distinct = np.unique(real)
    grid = real_distinct if len(real_distinct) > bin_count else distinct
    step = max(np.diff(grid).min(), (high - low) / 1e6)
    if low >= 0 and high > _MIN_SKEW_FOR_LOG_AXIS * median and len(distinct) > bin_count:
        linear_width = max(np.quantile(values[values > 0], 0.05, method="nearest"), step)
        log_edges = np.linspace(np.log1p(low / linear_width), np.log1p(high / linear_width), bin_count)
        edges = np.expm1(log_edges) * linear_width
        grid_indices = np.unique(((edges - low) / step).round())
        return grid_indices * step + low - step / 2, linear_width
    # Every bin covers equally many grid points, which avoids aliasing.
    bin_width = step * np.ceil((high - low) / step / bin_count)
    edge_count = (high - low + step / 2) // bin_width + 2
    return low - step / 2 + bin_width * np.arange(edge_count), None


def bin_column(data: Comparison, column: Column, bin_count: int) -> Binning:
    """Bin the rows into about `bin_count` quantile intervals or most frequent categories.

    Missing categories get a bin of their own. Missing numbers get -1.
    """
    is_missing = np.isnan(column.values)
    if column.kind != "category":
        codes, labels = _bin_quantities(data, column, bin_count)
        return Binning(np.where(is_missing, -1, codes), labels)
    top_codes = range(min(column.rare_code, bin_count))
    shown_codes = [code for code in top_codes if data.has_real_support(column.values == code)]
    labels = [column.labels[code] for code in shown_codes] + ["(other)", "(missing)"]
    codes = pd.Index(shown_codes, dtype=float).get_indexer(column.values)
    codes = np.where(codes < 0, len(shown_codes) + is_missing, codes)
    used_codes, codes = np.unique(codes, return_inverse=True)
    return Binning(codes, [labels[code] for code in used_codes])


def _bin_quantities(data: Comparison, column: Column, bin_count: int) -> Binning:
    assert column.kind != "category"
    values = clip_to_supported_range(data, column)
    if not len(values):
        return Binning(np.zeros(len(column.values), int), ["(any)"])
    distinct = np.unique(values)
    if len(distinct) <= bin_count and all(
        data.has_real_support(column.values == value) for value in distinct
    ):
        midpoints = [(low + high) / 2 for low, high in pairwise(distinct)]
        labels = [format_quantity(value, column.kind) for value in distinct]
        return Binning(np.searchsorted(midpoints, column.values), labels)
    edges = np.unique(np.quantile(values, np.arange(1, bin_count) / bin_count))
    edge_texts = [format_quantity(edge, column.kind) for edge in edges]
    labels = [*(f"≤ {text}" for text in edge_texts), f"> {edge_texts[-1]}"]
    return Binning(np.searchsorted(edges, column.values), labels)


def compute_associations(data: Comparison) -> pd.DataFrame:
    """Return the real and synthetic Cramér's V of each pair of columns, the largest differences first."""
    binnings = [bin_column(data, column, PAIR_BIN_COUNT) for column in data.columns]
    # Row 0 and column 0 of each contingency table count the rows with code -1.
    table_size = 1 + max(len(binning.labels) for binning in binnings)
    offsets = data.row_sides * table_size**2 + table_size + 1
    pairs = pd.DataFrame(combinations(range(len(binnings)), 2), columns=["first", "second"])
    flat_counts = [
        np.bincount(offsets + table_size * binnings[i].codes + binnings[j].codes, minlength=2 * table_size**2)
        for i, j in pairs.to_numpy()
    ]
    counts = np.reshape(flat_counts, (-1, 2, table_size, table_size))[..., 1:, 1:]
    pairs[["real", "synthetic"]] = _compute_cramers_v(counts)
    # A difference on few rows matters less, and is often noise.
    pairs["difference"] = (pairs["real"] - pairs["synthetic"]).abs() * counts.sum((1, 2, 3))
    return pairs.sort_values("difference", ascending=False, kind="stable")


def _compute_cramers_v(counts: np.ndarray) -> np.ndarray:
    """Return the (...) V of (..., rows, columns) `counts`. Vectorized: 200 columns have 20,000 pairs."""
    row_totals = counts.sum(-1, keepdims=True)
    column_totals = counts.sum(-2, keepdims=True)
    phi_squared = (counts**2 / np.maximum(row_totals * column_totals, 1)).sum((-2, -1)) - 1
    row_count = np.count_nonzero(row_totals, axis=(-2, -1))
    column_count = np.count_nonzero(column_totals, axis=(-2, -1))
    max_phi_squared = np.minimum(row_count, column_count) - 1
    return np.sqrt(phi_squared.clip(min=0) / np.maximum(max_phi_squared, 1)) * (max_phi_squared > 0)
