"""Decide, in a table with few series, which rows count by row block and which only by entity.

A row block is a range of consecutive rows of one series, and block indices ascend along each series.
The methods of `RowBlocks` return a privacy unit for each row: its block index, or another block index of its
series that it shares with other rows, so that these rows count once. No result depends on the row order.
"""

import numpy as np
import pandas as pd

from tabdit._privacy.support import compute_min_series
from tabdit._program.cells import MISSING, is_finite
from tabdit._program.column_metadata import ColumnMetadata

_MAX_SERIES = 9
# A column varies in a series if it has this many distinct values there, or this many runs of one value.
_MIN_VARIATION = 5
# A short series needs runs in a majority of its rows, and at least this many.
_MIN_SHORT_SERIES_RUNS = 3
# A value in this fraction of a series' rows is nearly constant, unless it has _MIN_VARIATION runs.
_CONSTANT_FRACTION = 0.9
# Series are outliers if they exceed the others' range by this many times its width per other series.
_OUTLIER_DISTANCE = 4
_ROW_BLOCKS_PER_MIN_ENTITY = 20


def has_few_series(lengths: np.ndarray, min_entities: int) -> bool:
    """Return whether series of these (entities,) `lengths` are so few that row blocks may be counted."""
    return bool(np.count_nonzero(lengths) <= min(2 * min_entities - 1, _MAX_SERIES))


def compute_row_block_size(lengths: np.ndarray, min_entities: int) -> int:
    """Return the rows per block for (entities,) `lengths`: 1% of all rows if `min_entities` is 5."""
    block_count = _ROW_BLOCKS_PER_MIN_ENTITY * min_entities
    return -(-int(lengths.sum()) // block_count)  # rounds up


class RowBlocks:
    """Assigns privacy units to rows, given their (rows,) `block_indices` and `entity_indices`."""

    def __init__(self, block_indices: np.ndarray, entity_indices: np.ndarray, min_entities: int) -> None:
        self._block_indices = block_indices
        self._series_indices, entities = pd.factorize(entity_indices, sort=True)
        self._series_count = len(entities)
        self._min_entities = min_entities
        self._min_series = compute_min_series(self._series_count, min_entities)
        # The unit of a row that counts once per entity: the first block of its series.
        self._entity_units = (
            pd.Series(block_indices).groupby(self._series_indices).transform("min").to_numpy()
        )

    def assign_column_units(
        self, cells: np.ndarray, metadata: ColumnMetadata, *, is_time: bool
    ) -> np.ndarray:
        """Return the (rows,) privacy units for the bounds and the tokens of a column's (rows,) cells."""
        is_present = cells != MISSING
        if not self._has_min_series(is_present):
            return self._entity_units
        # The codec has already replaced the private values of these kinds.
        if metadata.kind in ("category", "identifier"):
            return self._block_indices
        privacy_units = (
            self._block_indices if is_time else self._assign_units(cells, is_present, is_ordered=True)
        )
        return np.where(self._find_outliers(cells), self._entity_units, privacy_units)

    def assign_value_units(self, codes: np.ndarray, is_present: np.ndarray) -> np.ndarray:
        """Return the (rows,) privacy units for the support of each of the (rows,) integer codes."""
        if not self._has_min_series(is_present):
            return self._entity_units
        return self._assign_units(codes, is_present, is_ordered=False)

    def _has_min_series(self, is_present: np.ndarray) -> bool:
        return len(pd.unique(self._series_indices[is_present])) >= self._min_series

    def _assign_units(self, codes: np.ndarray, is_present: np.ndarray, *, is_ordered: bool) -> np.ndarray:
        """Count a value by block where it is transient and enough series have it, else once per series."""
        series = self._series_indices[is_present]
        blocks = self._block_indices[is_present]
        pair_indices, pairs = self._compute_pair_statistics(codes[is_present], series, blocks)
        is_shared = pairs["series_count"] >= self._min_series
        is_universal = pairs["series_count"] == max(self._series_count, 2)
        is_transient = (
            (pairs["run_count"] >= _MIN_VARIATION)
            | ((pairs["run_count"] > 1) & (pairs["fraction"] < _CONSTANT_FRACTION))
            | (is_universal & (pairs["fraction"] < 1))
        )
        merged_units = pairs["first_block"].to_numpy()[pair_indices]
        if is_ordered:
            # The distinct values of a slowly changing column must not add up to a range that is one entity's.
            is_varying = self._find_varying_series(pairs)[series]
            merged_units = np.where(is_varying, merged_units, self._entity_units[is_present])
        privacy_units = self._block_indices.copy()
        counts_by_block = (is_shared & is_transient).to_numpy()[pair_indices]
        privacy_units[is_present] = np.where(counts_by_block, blocks, merged_units)
        return privacy_units

    def _compute_pair_statistics(
        self, codes: np.ndarray, series: np.ndarray, blocks: np.ndarray
    ) -> tuple[np.ndarray, pd.DataFrame]:
        """Return each row's (series, value) pair index, and the statistics of each pair.

        `run_count` is a lower bound on the runs of the value in the series, given only its blocks.
        """
        value_indices = pd.factorize(codes)[0]
        pair_indices, pair_keys = pd.factorize(value_indices * self._series_count + series)
        pair_values, pair_series = np.divmod(pair_keys, self._series_count)
        block_ranks, distinct_blocks = pd.factorize(blocks, sort=True)
        occurrences = np.sort(pd.unique(pair_indices * len(distinct_blocks) + block_ranks))
        occurrence_pairs, occurrence_blocks = np.divmod(occurrences, len(distinct_blocks))
        is_first = np.diff(occurrence_pairs, prepend=-1) != 0
        starts_span = is_first | (np.diff(occurrence_blocks, prepend=-1) > 1)
        span_counts = np.bincount(occurrence_pairs, starts_span)
        # One run shares at most two blocks with other values: its first and its last.
        is_mixed_block = np.bincount(occurrence_blocks) > 1
        mixed_counts = np.bincount(occurrence_pairs, is_mixed_block[occurrence_blocks])
        row_counts = np.bincount(pair_indices)
        return pair_indices, pd.DataFrame(
            {
                "series": pair_series,
                "series_count": np.bincount(pair_values)[pair_values],
                "first_block": distinct_blocks[occurrence_blocks[is_first]],
                "run_count": np.maximum(span_counts, np.ceil(mixed_counts / 2)),
                "row_count": row_counts,
                "fraction": row_counts / np.bincount(series)[pair_series],
            }
        )

    def _find_varying_series(self, pairs: pd.DataFrame) -> np.ndarray:
        """Return whether the column varies in each series. It varies in none unless it does in enough."""
        run_counts = np.bincount(pairs["series"], pairs["run_count"], self._series_count)
        row_counts = np.bincount(pairs["series"], pairs["row_count"], self._series_count)
        min_run_counts = np.clip(row_counts // 2 + 1, _MIN_SHORT_SERIES_RUNS, _MIN_VARIATION)
        is_varying = run_counts >= min_run_counts
        # A series of a few rows is no evidence that the column is constant.
        tested_count = int(np.count_nonzero(is_varying | (row_counts >= _MIN_VARIATION)))
        return is_varying & (is_varying.sum() >= compute_min_series(tested_count, self._min_entities))

    def _find_outliers(self, cells: np.ndarray) -> np.ndarray:
        """Return which rows lie in a range that only a minority of series reach, far from the others."""
        has_value = is_finite(cells)
        ranges = (
            pd.Series(cells[has_value]).groupby(self._series_indices[has_value]).agg(["min", "max", "size"])
        )
        min_inliers = 1 if len(ranges) == 2 else compute_min_series(len(ranges), self._min_entities)
        is_outlier = np.zeros(len(cells), bool)
        while split := _split_outlier_series(ranges, min_inliers):
            ranges, is_high = split
            is_outside = cells > ranges["max"].max() if is_high else cells < ranges["min"].min()
            is_outlier |= has_value & is_outside
        return is_outlier


def _split_outlier_series(ranges: pd.DataFrame, min_inliers: int) -> tuple[pd.DataFrame, bool] | None:
    """Return the `ranges` that remain without the outliers at one end, and whether that is the high end."""
    for inlier_count in range(len(ranges) - 1, min_inliers - 1, -1):
        for end, is_high in (("max", True), ("min", False)):
            ordered = ranges.sort_values(end, ascending=is_high)
            inliers = ordered.iloc[:inlier_count]
            low = int(inliers["min"].min())
            high = int(inliers["max"].max())
            distance = abs(int(ordered[end].iloc[inlier_count]) - (high if is_high else low))
            tolerance = _OUTLIER_DISTANCE * (high - low) / inlier_count
            if inlier_count == 1:
                # Each of two series is equally far from the other, so only magnitude marks an outlier.
                tolerance = max(tolerance, 2 * abs(low), 2 * abs(high))
            if distance > tolerance and inliers["size"].sum() >= _MIN_VARIATION:
                return inliers, is_high
    return None
