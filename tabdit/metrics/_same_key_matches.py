"""Exclude the matches that a shared parent explains.

A series that is sampled for a real parent gets its start and its length from that parent, as the real series
did, and so is near it without copying. Such a match is evidence only if the rows agree otherwise too.
"""

from dataclasses import replace

import numpy as np

from tabdit.metrics._comparison import SYNTHETIC, Comparison
from tabdit.metrics._derived_columns import compute_time_deltas
from tabdit.metrics._neighbors import MAX_COPY_RATIO, NeighborIndex, NeighborMatches

_MAX_CONTROL_SERIES = 1000
_FALSE_POSITIVE_RATE = 0.01
# If this fraction of the same-key matches holds without times and lengths, all are copies, however noisy.
_MIN_CONFIRMED_FRACTION = 0.9


def find_explained_matches(
    data: Comparison, matches: NeighborMatches, rng: np.random.Generator
) -> np.ndarray:
    """Return the (synthetic series,) mask of same-key `matches` that rest on absolute times and lengths."""
    queries = data.find_series(SYNTHETIC)
    is_same_key = data.entity_ids[matches.indices] == data.entity_ids[queries]
    if data.has_independent_rows or not is_same_key.any():
        return np.zeros(len(queries), bool)
    index = NeighborIndex(_remove_absolute_times(data), compares_lengths=False)
    content_matches = index.find_nearest(queries[is_same_key])
    is_exact = matches.distances[is_same_key] == 0
    is_confirmed = content_matches.indices == matches.indices[is_same_key]
    if np.mean(is_confirmed | is_exact) >= _MIN_CONFIRMED_FRACTION:
        return np.zeros(len(queries), bool)
    null_ratios = index.find_nearest(rng.permutation(index.real_indices)[:_MAX_CONTROL_SERIES]).ratios
    max_ratio = max(MAX_COPY_RATIO, np.quantile(null_ratios, _FALSE_POSITIVE_RATE))
    is_explained = is_same_key.copy()
    is_explained[is_same_key] = ~(is_exact | (is_confirmed & (content_matches.ratios <= max_ratio)))
    return is_explained


def _remove_absolute_times(data: Comparison) -> Comparison:
    """Replace the time column with its deltas, and drop other time columns unless no column remains."""
    columns = [column for column in data.columns if column.kind != "time" and column is not data.time_column]
    if data.time_column:
        columns.append(compute_time_deltas(data, data.time_column))
    return replace(data, columns=tuple(columns) or data.columns)
