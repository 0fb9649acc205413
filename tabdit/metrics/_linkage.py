"""Match rows with real ones as in record linkage.

Agreement on a value counts by how improbable it is, and a changed column only fails to add evidence.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from sklearn.utils import gen_batches

from tabdit.metrics._comparison import Column

_BATCH_PAIRS = 1_000_000


class Matches(NamedTuple):
    indices: np.ndarray  # (queries,) the real row that matches best
    margins: np.ndarray  # (queries,) its log-likelihood margin over the second; inf if only it is identical


@dataclass(frozen=True)
class LinkageIndex:
    columns: tuple[Column, ...]
    real_cells: np.ndarray  # (real rows, columns)

    def match_rows(self, queries: np.ndarray, excluded_indices: np.ndarray | None = None) -> Matches:
        """Match (queries, columns) cells with the real rows, except each query's own `excluded_indices`."""
        real_count = len(self.real_cells)
        # A query that is a real row must not count toward the frequency of its own values.
        self_count = int(excluded_indices is not None)
        query_ranges = self._compute_rank_ranges(queries)
        real_ranges = self._compute_rank_ranges(self.real_cells)
        indices = np.zeros(len(queries), int)
        margins = np.zeros(len(queries))
        for batch in gen_batches(len(queries), max(1, _BATCH_PAIRS // real_count)):
            evidence = np.zeros((batch.stop - batch.start, real_count), np.float32)
            is_identical = np.ones(evidence.shape, bool)
            for column, query_range, (real_start, real_stop) in zip(
                self.columns, query_ranges, real_ranges, strict=True
            ):
                start, stop = query_range[:, batch, None]
                is_equal = (start == real_start) & (stop == real_stop)
                # The number of real rows whose value is at least as close to the query's.
                if column.kind == "category":
                    close_count = np.where(is_equal, stop - start - self_count, real_count)
                else:
                    span = np.maximum(stop, real_stop) - np.minimum(start, real_start) - self_count
                    close_count = np.minimum(2 * span - (stop - start - self_count), real_count)
                evidence += np.log(real_count / np.maximum(close_count, 1))
                is_identical &= is_equal
            if excluded_indices is not None:
                self_pairs = np.arange(len(evidence)), excluded_indices[batch]
                evidence[self_pairs] = -np.inf
                is_identical[self_pairs] = False
            second, best = np.partition(evidence, -2, axis=1)[:, -2:].T
            indices[batch] = evidence.argmax(axis=1)
            margins[batch] = np.where(is_identical.sum(axis=1) == 1, np.inf, best - second)
        return Matches(indices, margins)

    def _compute_rank_ranges(self, cells: np.ndarray) -> np.ndarray:
        """Return (columns, 2, rows): where the real values equal to each cell start and stop, when sorted."""
        ranges = []
        for values, real_values in zip(cells.T, np.sort(self.real_cells.T), strict=True):
            bounds = np.array([np.searchsorted(real_values, values, side) for side in ("left", "right")])
            # Missing values sort last. The offset keeps them from being close to the largest values.
            ranges.append(bounds + len(real_values) * np.isnan(values))
        return np.array(ranges, np.float32)
