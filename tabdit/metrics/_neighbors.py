"""Nearest-neighbor search among series.

Summary statistics, which are robust to noise and dropped rows, select a few candidates. A row-by-row
distance then ranks them, and separates a perturbed copy from a merely similar series.
"""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from tabdit.metrics._comparison import SYNTHETIC, Column, Comparison
from tabdit.metrics._point_search import PointSearch

MAX_COPY_RATIO = 0.5  # a copy is at most half as far from its original as from the second neighbor
_CANDIDATE_COUNT = 6
_BLOCK_COUNT = 4  # a series is averaged as a whole, and in this many row blocks
_INDICATOR_COUNT = 24  # the categories of a column are hashed into this many indicators
_ROW_SHIFTS = range(-2, 3)  # the alignment offsets that are tried, because rows may be dropped or inserted
# The distance between different categories, or a value and a missing value. Random ranks differ by 1/3.
_MISMATCH_COST = 0.4
_SCALE_FLOOR = 0.05  # keeps a nearly constant summary from amplifying noise


class NeighborMatches(NamedTuple):
    """(queries,) arrays that describe the two nearest series of each query."""

    indices: np.ndarray
    distances: np.ndarray
    second_distances: np.ndarray
    ratios: np.ndarray  # distances / second_distances, or 1 where both are 0


class NeighborIndex:
    """An index of the real and held-out series, and one of the synthetic series. No series may be empty."""

    def __init__(self, data: Comparison, *, compares_lengths: bool = True) -> None:
        self._length_cost = _MISMATCH_COST if compares_lengths else 0.0
        self.real_indices = np.flatnonzero(data.sides != SYNTHETIC)
        is_real_row = data.row_sides != SYNTHETIC
        ranked_columns = tuple(convert_to_ranks(column, is_real_row) for column in data.columns)
        self._data = replace(data, columns=ranked_columns)
        summaries = _summarize_series(self._data)
        real_summaries = summaries.iloc[self.real_indices]
        standardized = (summaries - real_summaries.mean()) / (real_summaries.std() + _SCALE_FLOOR)
        points = standardized.fillna(0).round(9).to_numpy()
        is_varying = np.ptp(points, axis=0) > 0
        is_varying[0] &= compares_lengths
        is_varying[-1] = True  # a search needs one dimension
        self._points = np.ascontiguousarray(points[:, is_varying]) + 0.0  # the addition turns -0.0 into 0.0
        self._real_search = PointSearch(self._points[self.real_indices])

    @cached_property
    def duplicate_ids(self) -> np.ndarray:
        """(series,) IDs that are equal for exact duplicates."""
        return pd.factorize(np.array([point.tobytes() for point in self._points], object))[0]

    def select_unique(self, indices: np.ndarray) -> np.ndarray:
        """Return the series `indices` that have no exact duplicate among `indices`."""
        ids = self.duplicate_ids[indices]
        return indices[np.bincount(ids)[ids] == 1]

    def find_nearest(self, indices: np.ndarray) -> NeighborMatches:
        """Return the nearest real series of each of the series `indices`, excluding itself."""
        neighbors = self._real_search.find_neighbors(self._points[indices], _CANDIDATE_COUNT + 1)
        return self._rank_candidates(indices, self.real_indices[neighbors])

    def find_nearest_synthetic(self, indices: np.ndarray) -> NeighborMatches:
        """Return the nearest synthetic series of each of the real or held-out series `indices`."""
        synthetic_indices = self._data.find_series(SYNTHETIC)
        search = PointSearch(self._points[synthetic_indices])
        neighbors = search.find_neighbors(self._points[indices], _CANDIDATE_COUNT)
        return self._rank_candidates(indices, synthetic_indices[neighbors])

    def _rank_candidates(self, indices: np.ndarray, candidates: np.ndarray) -> NeighborMatches:
        """Compare the (queries,) series `indices` row by row with their (queries, count) `candidates`."""
        self_last_order = np.argsort(candidates == indices[:, None], axis=1, kind="stable")
        candidates = np.take_along_axis(candidates, self_last_order[:, :_CANDIDATE_COUNT], axis=1)
        queries = self._data.select_series(indices)
        distances = np.column_stack([self._compute_distances(queries, others) for others in candidates.T])
        smallest, second_smallest = np.sort(distances, axis=1).T[:2]
        ratios = np.divide(smallest, second_smallest, out=np.ones_like(smallest), where=second_smallest > 0)
        nearest = candidates[np.arange(len(indices)), distances.argmin(axis=1)]
        return NeighborMatches(nearest, smallest, second_smallest, ratios)

    def _compute_distances(self, queries: Comparison, candidates: np.ndarray) -> np.ndarray:
        """Return the (queries,) mean distance from a query's rows to the aligned rows of its candidate."""
        lengths = self._data.lengths[candidates]
        length_ratios = lengths / queries.lengths
        row_starts = self._data.segments.starts[candidates][queries.series_indices]
        max_positions = lengths[queries.series_indices] - 1
        aligned_positions = ((queries.positions + 0.5) * length_ratios[queries.series_indices]).astype(int)
        row_distances = np.full(len(aligned_positions), np.inf)
        for shift in [0] if queries.has_independent_rows else _ROW_SHIFTS:
            rows = row_starts + np.clip(aligned_positions + shift, 0, max_positions)
            shifted_distances = sum(
                compute_cell_distances(query_column, column.values[rows])
                for query_column, column in zip(queries.columns, self._data.columns, strict=True)
            )
            row_distances = np.minimum(row_distances, shifted_distances)
        return queries.compute_means(row_distances) + self._length_cost * np.abs(np.log(length_ratios))


def compute_cell_distances(column: Column, other_values: np.ndarray) -> np.ndarray:
    """Return the distances between a column from `convert_to_ranks` and (rows,) `other_values` of it."""
    if column.kind == "category":
        return _MISMATCH_COST * (column.values != other_values)
    distances = np.abs(column.values - other_values)
    is_one_missing = np.isnan(column.values) != np.isnan(other_values)
    return np.where(np.isnan(distances), _MISMATCH_COST * is_one_missing, distances)


def convert_to_ranks(column: Column, is_real_row: np.ndarray) -> Column:
    """Map numbers to [0, 1] by the real empirical CDF, interpolated so that it is continuous."""
    if column.kind == "category":
        return replace(column, values=column.codes_with_missing)
    values = column.values
    distinct, counts = np.unique(values[is_real_row & ~np.isnan(values)], return_counts=True)
    if len(distinct) < 2:
        return replace(column, values=values * 0)  # NaN stays NaN
    mid_ranks = (np.cumsum(counts) - counts / 2) / counts.sum()
    return replace(column, values=np.interp(values, distinct, mid_ranks))


def _summarize_series(data: Comparison) -> pd.DataFrame:
    """Return the (series, statistics) summaries of columns from `convert_to_ranks`, the length first."""
    series_indices = data.series_indices
    block_ids = series_indices * _BLOCK_COUNT + data.positions * _BLOCK_COUNT // data.lengths[series_indices]
    summaries = [np.log(data.lengths)]
    for column in data.columns:
        if column.kind == "category":
            buckets = column.values % _INDICATOR_COUNT
            summaries += [data.compute_means(buckets == bucket) for bucket in np.unique(buckets)]
            continue
        ranks = column.values
        means = data.compute_means(ranks)
        summaries += [data.compute_means(np.isnan(ranks)), means]
        if not data.has_independent_rows:
            summaries.append(np.sqrt(data.compute_means((ranks - means[series_indices]) ** 2)))
            block_means = pd.Series(ranks).groupby(block_ids).mean().reindex(range(len(means) * _BLOCK_COUNT))
            block_offsets = block_means.to_numpy().reshape(-1, _BLOCK_COUNT).T - means  # (blocks, series)
            summaries += list(np.nan_to_num(block_offsets) / np.sqrt(_BLOCK_COUNT))
    return pd.DataFrame(np.column_stack(summaries))
